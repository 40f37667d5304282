//! The ds4 engine's packer and its report, to the byte.

use super::Tier;
use std::fmt;

/// Takes the entries in order. One that does not fit moves on to the next device, and no later one goes back.
pub fn pack(entry_bytes: impl IntoIterator<Item = usize>, budgets: &[usize]) -> impl Iterator<Item = Tier> {
    let (mut device, mut used) = (0, 0);
    entry_bytes.into_iter().map(move |bytes| {
        while budgets.get(device).is_some_and(|budget| bytes > budget - used) {
            (device, used) = (device + 1, 0);
        }
        (device < budgets.len()).then(|| (used += bytes, device).1)
    })
}

/// A line for each GPU, and one for the CPU if it has anything.
pub struct Report<'a> {
    /// For each entry its GPU, or -1 for the CPU.
    pub placement: &'a [i32],
    pub layers: i32,
    pub gpus: i32,
    /// The used bytes and the budget of each GPU.
    pub usage: Option<[&'a [usize]; 2]>,
}

impl Report<'_> {
    fn describe(&self, tier: i32, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let holds = |entry: usize| self.placement.get(entry) == Some(&tier);
        let mut layers = (0..self.placement.len().min(self.layers.max(0) as usize)).filter(|layer| holds(layer + 1));
        match (layers.next(), layers.next_back()) {
            (Some(first), Some(last)) => write!(f, "layers {first}-{last}")?,
            (Some(only), None) => write!(f, "layer {only}")?,
            _ => f.write_str("(no transformer layers)")?,
        }
        if holds(0) {
            f.write_str(" + embedding")?;
        }
        if self.placement.len() > 1 && usize::try_from(i64::from(self.layers) + 1).is_ok_and(holds) {
            f.write_str(" + output head")?;
        }
        Ok(())
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "multi-GPU layout:")?;
        for gpu in 0..self.gpus {
            write!(f, "  GPU{gpu}: ")?;
            self.describe(gpu, f)?;
            if let Some(usage) = self.usage {
                let [used, budget] = usage.map(|bytes| bytes[gpu as usize] as f64 / f64::from(1 << 30));
                write!(f, "  ({used:.1} / {budget:.1} GB)")?;
            }
            writeln!(f)?;
        }
        if self.placement.contains(&-1) {
            f.write_str("  CPU : ")?;
            self.describe(-1, f)?;
            writeln!(f)?;
        }
        Ok(())
    }
}
