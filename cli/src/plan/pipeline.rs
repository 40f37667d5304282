//! Runs the library's two placers, and adds what they do not know: that a head may need a copy of the embedding.

use super::cluster::Device;
use super::workload::Entry;
use anyhow::Result;
use gxcl::placement::{self, Tier, ds4};
use serde::Serialize;

/// The device number of an entry that is in host memory.
pub const CPU: isize = -1;

#[derive(Serialize)]
pub struct Placement {
    /// Each entry has the index of a GPU, or [`CPU`].
    pub device_for_entry: Vec<isize>,
    pub gpu_bytes: Vec<usize>,
    pub cpu_bytes: usize,
}

impl Placement {
    fn new(tiers: &[Tier], entries: &[Entry], gpus: usize) -> Self {
        let mut placement = Self { device_for_entry: device_numbers(tiers), gpu_bytes: vec![0; gpus], cpu_bytes: 0 };
        for (index, &tier) in tiers.iter().enumerate() {
            let bytes = entries[index].bytes() + copy_bytes(entries, tiers, index);
            match tier {
                Some(gpu) => placement.gpu_bytes[gpu] += bytes,
                None => placement.cpu_bytes += bytes,
            }
        }
        placement
    }
}

pub fn device_numbers(tiers: &[Tier]) -> Vec<isize> {
    tiers.iter().map(|tier| tier.map_or(CPU, |gpu| gpu as isize)).collect()
}

/// The bytes that an entry needs beyond its own, because the embedding is elsewhere.
pub fn copy_bytes(entries: &[Entry], tiers: &[Tier], index: usize) -> usize {
    if tiers[index] == tiers[0] { 0 } else { entries[index].copy_bytes }
}

pub fn pack_like_ds4(entries: &[Entry], devices: &[Device]) -> Placement {
    let budgets: Vec<usize> = devices.iter().map(|device| device.budget_bytes).collect();
    let mut tiers: Vec<Tier> = ds4::pack(entries.iter().map(Entry::bytes), &budgets).collect();
    if tiers.first() != tiers.last() {
        tiers = ds4::pack(entries.iter().map(|entry| entry.bytes() + entry.copy_bytes), &budgets).collect();
    }
    Placement::new(&tiers, entries, devices.len())
}

pub fn for_planner(devices: &[Device]) -> Vec<placement::Device> {
    devices.iter().map(|device| placement::Device { budget: device.budget_bytes, speed: device.speed }).collect()
}

/// Runs gxcl's planner, with the bytes that a token reads as each entry's cost.
///
/// The planner keeps the most bytes on the GPUs. The embedding has many and costs almost nothing, so a plan that leaves it
/// to the CPU competes too. So does a single GPU, where the head needs no copy.
pub fn plan(entries: &[Entry], devices: &[Device]) -> Result<Placement> {
    let plan_from = |first: usize| -> Result<Vec<Tier>> {
        let with_copy =
            |entry: &Entry| placement::Entry { bytes: entry.bytes() + entry.copy_bytes, cost: entry.read_bytes as u64 };
        let mut tiers = vec![None; first];
        tiers.extend(placement::plan(entries[first..].iter().map(with_copy), &for_planner(devices))?);
        Ok(tiers)
    };
    let mut candidates = vec![plan_from(0)?, plan_from(1)?];
    let all_bytes: usize = entries.iter().map(Entry::bytes).sum();
    let large_enough = (0..devices.len()).filter(|&gpu| devices[gpu].budget_bytes >= all_bytes);
    if let Some(fastest) = large_enough.min_by(|&one, &other| devices[other].speed.total_cmp(&devices[one].speed)) {
        candidates.push(vec![Some(fastest); entries.len()]);
    }
    let best = candidates.iter().min_by_key(|tiers| Load::of(tiers, entries, devices)).expect("there are candidates");
    Ok(Placement::new(best, entries, devices.len()))
}

/// The lesser load is the better one, by the order of its fields.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    cpu_read_bytes: usize,
    cpu_bytes: usize,
    /// This has the bits of the slowest stage's time, since positive floats are ordered as their bits are.
    slowest_stage: u64,
}

impl Load {
    fn of(tiers: &[Tier], entries: &[Entry], devices: &[Device]) -> Self {
        let mut load = Self::default();
        let mut times = vec![0.0; devices.len()];
        for (tier, entry) in tiers.iter().zip(entries) {
            if let &Some(gpu) = tier {
                times[gpu] += entry.read_bytes as f64 / devices[gpu].speed;
            } else {
                load.cpu_read_bytes += entry.read_bytes;
                load.cpu_bytes += entry.bytes();
            }
        }
        load.slowest_stage = times.into_iter().fold(0.0, f64::max).to_bits();
        load
    }
}
