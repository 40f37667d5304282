//! Tries each method on sets of devices, and recommends the fastest split that fits.

use super::outcome::Split;
use super::{layers, tensors};
use crate::plan::cluster::Cluster;
use crate::plan::options::{Engine, Method};
use crate::plan::workload::Workload;
use anyhow::{Result, ensure};
use serde::Serialize;
use std::collections::BTreeSet;

/// llama.cpp has the same limits on devices and layers.
const MAX_DEVICES: usize = 16;
const MAX_LAYERS: usize = 512;
/// Up to this many devices, every set of them is tried.
const MAX_DEVICES_FOR_ALL_SETS: usize = 8;
/// A split over more devices must be this much faster, since the estimates are rough and more devices fail more often.
const WORTHWHILE_SPEED_UP: f64 = 1.05;

#[derive(Serialize)]
pub struct Comparison {
    /// Each method that fits has its best split here.
    pub splits: Vec<Split>,
    pub recommended: Option<Split>,
    pub advice: Vec<String>,
    #[serde(skip)]
    why_not_by_tensors: Option<String>,
}

impl Comparison {
    pub fn new(workload: &Workload, cluster: &Cluster) -> Result<Self> {
        ensure!(cluster.devices.len() <= MAX_DEVICES, "splits can be compared for up to {MAX_DEVICES} devices");
        ensure!(
            workload.model.sizes.layers.len() <= MAX_LAYERS,
            "splits can be compared for up to {MAX_LAYERS} layers"
        );
        let why_not_by_tensors = tensors::why_unsupported(workload);
        let mut all = Vec::new();
        for devices in device_sets(cluster) {
            let host_of = |&device: &usize| cluster.devices[device].host.as_ref();
            let spans_hosts = devices.iter().any(|device| host_of(device) != host_of(&devices[0]));
            // A device_map belongs to one process.
            if spans_hosts && workload.engine == Some(Engine::Transformers) {
                continue;
            }
            all.extend(layers::fastest(workload, cluster, &devices));
            if devices.len() > 1 && why_not_by_tensors.is_none() {
                all.extend(tensors::fastest(workload, cluster, &devices));
            }
        }
        if cluster.has_bandwidths() {
            for split in &mut all {
                split.tokens_per_second = Some(1.0 / split.seconds.max(1e-9));
            }
        }

        let best_by = |method| best_of(all.iter().filter(|split| split.method == method));
        let splits = [Method::None, Method::Layers, Method::Tensors].into_iter().filter_map(best_by).cloned().collect();
        let recommended = best_of(all.iter()).cloned();
        let advice = recommended.as_ref().map(|best| advise(best, &all, cluster)).unwrap_or_default();
        Ok(Self { splits, recommended, advice, why_not_by_tensors })
    }

    /// Returns the best split by a method, or says why there is none.
    pub fn by(&self, method: Method, cluster: &Cluster) -> Result<&Split, String> {
        self.splits.iter().find(|split| split.method == method).ok_or_else(|| {
            match (method, &self.why_not_by_tensors) {
                (Method::Layers | Method::Tensors, _) if cluster.devices.len() == 1 => {
                    "there is only one device".to_owned()
                }
                (Method::Tensors, Some(reason)) => reason.clone(),
                (Method::None, _) => "the model does not fit".to_owned(),
                _ => "the model does not fit devices that reach each other".to_owned(),
            }
        })
    }
}

/// Of the splits that are about as fast as the fastest, returns the fastest one with the fewest devices.
fn best_of<'a>(splits: impl Iterator<Item = &'a Split> + Clone) -> Option<&'a Split> {
    let shortest = splits.clone().map(|split| split.seconds).fold(f64::INFINITY, f64::min);
    let close = splits.filter(|split| split.seconds <= shortest * WORTHWHILE_SPEED_UP);
    close.min_by_key(|split| (split.devices.len(), split.seconds.to_bits()))
}

/// Lists the sets of devices to try, each in rising order.
fn device_sets(cluster: &Cluster) -> BTreeSet<Vec<usize>> {
    let devices = &cluster.devices;
    let all = || 0..devices.len();
    if devices.len() <= MAX_DEVICES_FOR_ALL_SETS {
        let members = |mask: usize| all().filter(|device| mask >> device & 1 == 1).collect();
        return (1..1 << devices.len()).map(members).collect();
    }
    // Each device is tried alone and with its machine, and then the first few in several orders.
    let mut sets = BTreeSet::new();
    for device in all() {
        sets.insert(vec![device]);
        sets.insert(all().filter(|&other| devices[other].machine == devices[device].machine).collect());
    }
    let mut by_speed = Vec::from_iter(all());
    by_speed.sort_by(|&one, &other| devices[other].speed.total_cmp(&devices[one].speed));
    let mut by_budget = Vec::from_iter(all());
    by_budget.sort_by_key(|&device| std::cmp::Reverse(devices[device].budget_bytes));
    for order in [all().collect(), by_speed, by_budget] {
        for count in 2..=devices.len() {
            let mut set = order[..count].to_vec();
            set.sort_unstable();
            sets.insert(set);
        }
    }
    sets
}

/// Says for each device that the best split leaves out what using it would do.
fn advise(best: &Split, all: &[Split], cluster: &Cluster) -> Vec<String> {
    let mut advice = Vec::new();
    for device in (0..cluster.devices.len()).filter(|&device| !best.uses(device)) {
        let joins = |split: &&Split| split.uses(device) && best.devices.iter().any(|share| split.uses(share.device));
        let speed = all.iter().filter(joins).filter_map(|split| split.tokens_per_second).reduce(f64::max);
        let label = cluster.label(device);
        advice.push(match speed {
            Some(speed) if Some(speed) < best.tokens_per_second => {
                format!("{label} would only slow it down, to {speed:.1} tokens/s at best")
            }
            Some(speed) => format!("{label} would gain little: {speed:.1} tokens/s at best"),
            None => format!("{label} cannot take part: it is out of reach or too small"),
        });
    }
    advice
}
