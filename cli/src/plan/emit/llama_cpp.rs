//! Writes the command that starts llama-server on gxcl's back end.

use super::shell::{CommandLine, comma_list};
use crate::plan::cluster::Cluster;
use crate::plan::options::Method;
use crate::plan::source::Source;
use crate::plan::split::outcome::Split;
use crate::plan::workload::Workload;
use anyhow::{Result, ensure};
use std::cmp::Reverse;

/// ggml counts its own back ends too, of which there may be two.
const MAX_DEVICES_BY_LAYERS: usize = 14;

/// The ranks on one host. They take its devices from the largest, so one that is larger than a used one has a rank too.
struct Host<'a> {
    name: Option<&'a str>,
    devices: Vec<usize>,
}

pub fn command(
    workload: &Workload,
    source: &Source,
    cluster: &Cluster,
    split: &Split,
    context: usize,
    notes: &mut Vec<String>,
) -> Result<String> {
    let is_by_tensors = split.method == Method::Tensors;
    let is_within_limit = is_by_tensors || split.devices.len() <= MAX_DEVICES_BY_LAYERS;
    ensure!(is_within_limit, "llama.cpp can split by layers over {MAX_DEVICES_BY_LAYERS} devices at most");
    let hosts = hosts(cluster, split);
    let device_of_rank = Vec::from_iter(hosts.iter().flat_map(|host| host.devices.iter().copied()));

    let mut line = CommandLine::default();
    line.push_plain("gxcl run --ggml");
    let first_name = cluster.devices[0].host.as_deref();
    if hosts.len() == 1 && hosts[0].name == first_name {
        line.push_plain(format!("-n {}", device_of_rank.len()));
    } else {
        line.push_plain("--hosts");
        line.push_text(&comma_list(hosts.iter().map(host_with_count)))?;
    }
    if let Some(name) = hosts[0].name.filter(|&name| Some(name) != first_name) {
        notes.push(format!("the server runs on {name}, which needs the model"));
    }

    // A worker reads no option after -dev, so that comes first.
    let rank_of = |device| device_of_rank.iter().position(|&other| other == device).unwrap_or_default();
    let names = comma_list(split.devices.iter().map(|share| format!("GXCL{}", rank_of(share.device))));
    line.push_plain(format!("-- llama-server -dev {names}"));
    line.push_plain(if is_by_tensors { "-sm tensor -fa on" } else { "-sm layer" });
    line.push_plain(format!("-ts {}", comma_list(split.devices.iter().map(|share| share.share))));
    // llama.cpp counts the head as a layer.
    let layers_on_devices =
        if is_by_tensors { workload.head() } else { split.devices.iter().map(|share| share.share).sum() };
    line.push_plain(format!("-ngl {layers_on_devices}"));
    if context > 0 {
        line.push_plain(format!("-c {context}"));
    }
    // The server's default of four slots would take four windows and four recurrent states.
    line.push_plain("-np 1");
    push_model(&mut line, workload, source)?;
    Ok(line.finish())
}

fn hosts<'a>(cluster: &'a Cluster, split: &Split) -> Vec<Host<'a>> {
    let mut hosts: Vec<Host> = Vec::new();
    for (index, device) in cluster.devices.iter().enumerate() {
        let name = device.host.as_deref();
        match hosts.iter_mut().find(|host| host.name == name) {
            Some(host) => host.devices.push(index),
            None => hosts.push(Host { name, devices: vec![index] }),
        }
    }
    for host in &mut hosts {
        host.devices.sort_by_key(|&device| Reverse(cluster.devices[device].budget_bytes));
        let last_used = host.devices.iter().rposition(|&device| split.uses(device));
        host.devices.truncate(last_used.map_or(0, |position| position + 1));
    }
    hosts.retain(|host| !host.devices.is_empty());
    hosts
}

fn host_with_count(host: &Host) -> String {
    let name = host.name.unwrap_or_default();
    let is_bare_ipv6 = name.contains(':') && !name.ends_with(']');
    let name = if is_bare_ipv6 { format!("[{name}]") } else { name.to_owned() };
    match host.devices.len() {
        1 => name,
        count => format!("{name}:{count}"),
    }
}

fn push_model(line: &mut CommandLine, workload: &Workload, source: &Source) -> Result<()> {
    let first_shard = &workload.model.shards[0];
    match source {
        Source::Local(folder) => {
            line.push_plain("-m");
            line.push_path(&folder.join(first_shard))
        }
        Source::Hub(name) => {
            let is_main = name.revision.as_deref().is_none_or(|revision| revision == "main");
            ensure!(is_main, "llama.cpp downloads only the main branch; download the file, and give its path");
            line.push_plain("-hf");
            line.push_text(&name.repository)?;
            line.push_plain("-hff");
            line.push_text(&first_shard.to_string_lossy())
        }
    }
}
