//! The time that one token spends on the links of a set of devices. The first device's machine drives the job.

use crate::plan::cluster::{Cluster, Link};
use crate::plan::workload::Workload;

/// Activations and logits cross links as 32-bit floats.
const VALUE_BYTES: f64 = 4.0;
/// Attention and the feed-forward network each end in an all-reduce.
const ALL_REDUCES_IN_LAYER: f64 = 2.0;

pub struct Traffic<'a> {
    cluster: &'a Cluster,
    driver: usize,
    /// No link in the set has a higher latency or a lower bandwidth.
    worst_link: Link,
    activation_bytes: f64,
    logit_bytes: f64,
}

impl<'a> Traffic<'a> {
    /// Returns `None` if two of the devices cannot reach each other.
    pub fn new(workload: &Workload, cluster: &'a Cluster, devices: &[usize]) -> Option<Self> {
        let mut worst_link = Link { latency: 0.0, bandwidth: f64::INFINITY };
        if cluster.has_bandwidths() {
            for (index, &one) in devices.iter().enumerate() {
                for &other in &devices[..index] {
                    let link = cluster.link(one, other)?;
                    worst_link.latency = worst_link.latency.max(link.latency);
                    worst_link.bandwidth = worst_link.bandwidth.min(link.bandwidth);
                }
            }
        }
        let embedding = workload.model.sizes.token_embedding;
        let activation_bytes = embedding.columns as f64 * VALUE_BYTES;
        let logit_bytes = embedding.rows as f64 * VALUE_BYTES;
        Some(Self { cluster, driver: devices[0], worst_link, activation_bytes, logit_bytes })
    }

    fn hop(&self, from: usize, to: usize, bytes: f64) -> f64 {
        let link = self.cluster.link(from, to).filter(|_| from != to && self.cluster.has_bandwidths());
        link.map_or(0.0, |link| link.seconds_for(bytes))
    }

    /// The activations pass the devices in this order, and the last one's logits go back to the driver.
    pub fn by_layers(&self, order: &[usize]) -> f64 {
        let mut seconds = 0.0;
        let mut previous = self.driver;
        for &device in order {
            seconds += self.hop(previous, device, self.activation_bytes);
            previous = device;
        }
        seconds + self.hop(previous, self.driver, self.logit_bytes)
    }

    /// `remote_logits` is the share of the logits that other devices than the driver compute.
    pub fn by_tensors(&self, devices: usize, layers: usize, remote_logits: f64) -> f64 {
        let link = self.worst_link;
        let peers = (devices - 1) as f64;
        let one_shot = link.seconds_for(peers * self.activation_bytes);
        let scatter_and_gather = 2.0 * link.seconds_for(peers / devices as f64 * self.activation_bytes);
        let all_reduces = ALL_REDUCES_IN_LAYER * layers as f64 * one_shot.min(scatter_and_gather);
        link.seconds_for(peers * self.activation_bytes)
            + all_reduces
            + link.seconds_for(remote_logits * self.logit_bytes)
    }
}
