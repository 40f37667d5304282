//! Gives each device a run of whole layers, in the way that the engine can carry out.

use super::outcome::{Share, Split};
use super::traffic::Traffic;
use crate::plan::cluster::Cluster;
use crate::plan::options::{Engine, Method};
use crate::plan::pipeline;
use crate::plan::workload::Workload;
use anyhow::Result;
use gxcl::placement::{self, Tier};

/// A full device counts as this much slower, so that of equally fast splits the one with the most room left wins.
const FULLNESS_PENALTY: f64 = 0.02;

/// Entries that the engine keeps on one device.
struct Block {
    entries: Vec<usize>,
    bytes: usize,
    read_bytes: usize,
}

/// Lists the blocks in the order in which the devices get them. An entry in none of them stays in host memory.
fn blocks(workload: &Workload, device_count: usize) -> Vec<Block> {
    let head = workload.head();
    let mut groups: Vec<Vec<usize>> = (0..=head).map(|entry| vec![entry]).collect();
    // A checkpoint may store a head that is tied all the same.
    let is_tied =
        workload.entries[head].copy_bytes > 0 || workload.model.settings.flag("tie_word_embeddings") == Some(true);
    match workload.engine {
        // llama.cpp looks tokens up on the CPU.
        Some(Engine::LlamaCpp) => {
            groups.remove(0);
        }
        // transformers needs tied weights on one device.
        Some(Engine::Transformers) if is_tied => {
            groups.pop();
            groups[0].push(head);
        }
        // vLLM's first stage has the embedding, and its last has all that follows the model's own layers.
        Some(Engine::Vllm) => {
            let layers = &workload.model.sizes.layers;
            let own_layers = layers.iter().filter(|layer| !workload.model.is_draft_layer(layer.number)).count().max(1);
            groups = (1..=own_layers).map(|entry| vec![entry]).collect();
            groups[0].push(0);
            groups[own_layers - 1].extend(own_layers + 1..=head);
        }
        _ => {}
    }
    let shares_one_device = device_count == 1 && workload.engine != Some(Engine::LlamaCpp);
    let to_block = |entries: Vec<usize>| {
        let members = || entries.iter().map(|&entry| &workload.entries[entry]);
        let needs_copy = !shares_one_device && !entries.contains(&0);
        let bytes = members().map(|entry| entry.bytes() + if needs_copy { entry.copy_bytes } else { 0 }).sum();
        let read_bytes = members().map(|entry| entry.read_bytes).sum();
        Block { entries, bytes, read_bytes }
    };
    groups.into_iter().map(to_block).collect()
}

/// Describes the split in which each block is on the given device.
fn describe(workload: &Workload, blocks: &[Block], block_tiers: &[Tier]) -> Split {
    let mut tiers = vec![None; workload.entries.len()];
    for (block, &tier) in blocks.iter().zip(block_tiers) {
        for &entry in &block.entries {
            tiers[entry] = tier;
        }
    }
    let mut devices: Vec<Share> = Vec::new();
    for run in block_tiers.chunk_by(PartialEq::eq) {
        if let Some(device) = run[0] {
            devices.push(Share::empty(device, run.len()));
        }
    }
    for (index, entry) in workload.entries.iter().enumerate() {
        if let Some(share) = devices.iter_mut().find(|share| Some(share.device) == tiers[index]) {
            share.weight_bytes += entry.weight_bytes + pipeline::copy_bytes(&workload.entries, &tiers, index);
            share.kv_bytes += entry.kv_bytes;
        }
    }
    let method = if devices.len() > 1 { Method::Layers } else { Method::None };
    Split { method, tokens_per_second: None, seconds: 0.0, devices, device_for_entry: pipeline::device_numbers(&tiers) }
}

/// Returns the split over all these devices in which a token takes the shortest time, if any fits.
///
/// The devices take turns, so their times add up, and the fastest gets all that it can hold.
pub fn fastest(workload: &Workload, cluster: &Cluster, devices: &[usize]) -> Option<Split> {
    let traffic = Traffic::new(workload, cluster, devices)?;
    let mut order = devices.to_vec();
    if workload.engine == Some(Engine::LlamaCpp) {
        // The head goes to the machine that samples, since logits are many times as large as activations.
        order.sort_by_key(|&device| cluster.devices[device].machine == cluster.devices[devices[0]].machine);
    }
    let blocks = blocks(workload, devices.len());
    let tiers = cut(&blocks, cluster, &order)?;
    let mut split = describe(workload, &blocks, &tiers);
    let times = blocks.iter().zip(tiers.iter().flatten());
    let reading: f64 = times.map(|(block, &device)| block.read_bytes as f64 / cluster.devices[device].speed).sum();
    split.seconds = reading + traffic.by_layers(&order);
    Some(split)
}

/// Cuts the blocks into a run for each device, none of them empty, by dynamic programming.
fn cut(blocks: &[Block], cluster: &Cluster, order: &[usize]) -> Option<Vec<Tier>> {
    // Item `b` is the least time in which the devices so far can run the first `b` blocks.
    let mut times = vec![f64::INFINITY; blocks.len() + 1];
    times[0] = 0.0;
    let mut run_starts = Vec::new();
    for device in order.iter().map(|&device| &cluster.devices[device]) {
        let mut new_times = vec![f64::INFINITY; blocks.len() + 1];
        let mut starts = vec![0; blocks.len() + 1];
        for end in 1..=blocks.len() {
            let mut bytes = 0;
            let mut read_bytes = 0;
            for start in (0..end).rev() {
                bytes += blocks[start].bytes;
                read_bytes += blocks[start].read_bytes;
                if bytes > device.budget_bytes {
                    break;
                }
                let fullness = bytes as f64 / device.budget_bytes.max(1) as f64;
                let time = times[start] + read_bytes as f64 / device.speed * (1.0 + FULLNESS_PENALTY * fullness);
                if time < new_times[end] {
                    new_times[end] = time;
                    starts[end] = start;
                }
            }
        }
        times = new_times;
        run_starts.push(starts);
    }
    if times[blocks.len()].is_infinite() {
        return None;
    }
    let mut tiers = vec![None; blocks.len()];
    let mut end = blocks.len();
    for (&device, starts) in order.iter().zip(&run_starts).rev() {
        tiers[starts[end]..end].fill(Some(device));
        end = starts[end];
    }
    Some(tiers)
}

/// Returns the split whose slowest stage is the shortest, with whatever does not fit in host memory.
pub fn balanced(workload: &Workload, cluster: &Cluster) -> Result<Split> {
    let blocks = blocks(workload, cluster.devices.len());
    let first = if workload.engine == Some(Engine::LlamaCpp) { first_that_fits(&blocks, cluster) } else { 0 };
    let entries =
        blocks[first..].iter().map(|block| placement::Entry { bytes: block.bytes, cost: block.read_bytes as u64 });
    let mut tiers = vec![None; first];
    tiers.extend(placement::plan(entries, &pipeline::for_planner(&cluster.devices))?);
    Ok(describe(workload, &blocks, &tiers))
}

/// llama.cpp can leave only the first layers to the CPU, so the devices are filled from the last block.
fn first_that_fits(blocks: &[Block], cluster: &Cluster) -> usize {
    let mut first = blocks.len();
    for device in cluster.devices.iter().rev() {
        let mut room = device.budget_bytes;
        while first > 0 && blocks[first - 1].bytes <= room {
            first -= 1;
            room -= blocks[first].bytes;
        }
    }
    first
}
