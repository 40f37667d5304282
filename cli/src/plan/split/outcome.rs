//! What each device gets in one split. The fields are those of the JSON document.

use crate::plan::options::Method;
use serde::Serialize;

#[derive(Clone, Serialize)]
pub struct Share {
    pub device: usize,
    /// This is the device's number for `-ts`: its layers, or its part of each tensor.
    pub share: usize,
    pub weight_bytes: usize,
    pub kv_bytes: usize,
}

impl Share {
    pub fn empty(device: usize, share: usize) -> Self {
        Self { device, share, weight_bytes: 0, kv_bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.weight_bytes + self.kv_bytes
    }
}

#[derive(Clone, Serialize)]
pub struct Split {
    #[serde(rename = "split")]
    pub method: Method,
    /// There is an estimate only if the memory bandwidths are known.
    pub tokens_per_second: Option<f64>,
    /// The time of a token, or without bandwidths a number that is in proportion to it.
    #[serde(skip)]
    pub seconds: f64,
    /// In a split by layers, a token passes the devices in this order.
    pub devices: Vec<Share>,
    /// A split by tensors has no such list.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub device_for_entry: Vec<isize>,
}

impl Split {
    pub fn uses(&self, device: usize) -> bool {
        self.devices.iter().any(|share| share.device == device)
    }
}
