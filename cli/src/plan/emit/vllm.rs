//! Writes the command that starts vLLM with a pipeline stage on each device.

use super::shell::{CommandLine, comma_list};
use crate::plan::cluster::Cluster;
use crate::plan::pipeline::CPU;
use crate::plan::source::Source;
use crate::plan::split::outcome::Split;
use anyhow::{Result, ensure};

pub fn command(
    source: &Source,
    cluster: &Cluster,
    split: &Split,
    context: usize,
    notes: &mut Vec<String>,
) -> Result<String> {
    ensure!(
        !split.device_for_entry.contains(&CPU),
        "the model does not fit, and vLLM has no pipeline stage on the CPU"
    );
    let devices = Vec::from_iter(split.devices.iter().map(|share| &cluster.devices[share.device]));
    let mut line = CommandLine::default();
    if devices.iter().any(|device| device.host != devices[0].host) {
        let labels = Vec::from_iter(split.devices.iter().map(|share| cluster.label(share.device)));
        notes.push(format!(
            "join the hosts as vLLM's manual says, with the stages in this order: {}",
            labels.join(", ")
        ));
    } else if let Some(ordinals) = devices.iter().map(|device| device.ordinal).collect::<Option<Vec<_>>>()
        && !ordinals.iter().copied().eq(0..ordinals.len())
    {
        line.push_plain(format!("CUDA_VISIBLE_DEVICES={}", comma_list(ordinals)));
    }
    line.push_plain(format!("VLLM_PP_LAYER_PARTITION={}", comma_list(split.devices.iter().map(|share| share.share))));
    line.push_plain("vllm serve");
    match source {
        Source::Local(folder) => line.push_path(folder)?,
        Source::Hub(name) => {
            line.push_text(&name.repository)?;
            if let Some(revision) = &name.revision {
                line.push_text(&format!("--revision={revision}"))?;
            }
        }
    }
    line.push_plain(format!("--pipeline-parallel-size {}", devices.len()));
    if context > 0 {
        line.push_plain(format!("--max-model-len {context}"));
    }
    Ok(line.finish())
}
