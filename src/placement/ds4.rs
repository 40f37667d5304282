//! The ds4 engine's greedy packer and its report. Both give exactly that engine's output.

use super::tier::Tier;
use std::fmt;

/// In a [`Report`], this number stands for the CPU.
const CPU: i32 = -1;
const GIB: f64 = (1 << 30) as f64;

/// Fills the devices with the entries, both in order.
///
/// An entry that does not fit moves on to the next device, and no later entry goes back. After the last device comes the CPU.
pub fn pack(entry_bytes: impl IntoIterator<Item = usize>, budgets: &[usize]) -> impl Iterator<Item = Tier> {
    let mut packer = Packer { budgets, device: 0, used_bytes: 0 };
    entry_bytes.into_iter().map(move |bytes| packer.place(bytes))
}

struct Packer<'a> {
    budgets: &'a [usize],
    /// The device that is being filled.
    device: usize,
    used_bytes: usize,
}

impl Packer<'_> {
    fn place(&mut self, bytes: usize) -> Tier {
        while let Some(budget) = self.budgets.get(self.device) {
            if bytes <= budget - self.used_bytes {
                self.used_bytes += bytes;
                return Some(self.device);
            }
            self.device += 1;
            self.used_bytes = 0;
        }
        None
    }
}

/// Displays a placement, with a line for each GPU, and one for the CPU if it holds anything.
pub struct Report<'a> {
    /// Each entry's GPU, or -1 for the CPU.
    pub placement: &'a [i32],
    /// The number of transformer layers.
    pub layers: i32,
    /// The number of GPUs.
    pub gpus: i32,
    /// The first slice has the bytes used on each GPU, and the second has each GPU's budget.
    pub usage: Option<[&'a [usize]; 2]>,
}

impl Report<'_> {
    /// Writes which entries a GPU, or the CPU, holds.
    fn write_entries(&self, tier: i32, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let holds = |entry: usize| self.placement.get(entry) == Some(&tier);
        let layer_count = self.placement.len().min(self.layers.max(0) as usize);
        // Layer 0 is entry 1.
        let mut held_layers = (0..layer_count).filter(|layer| holds(layer + 1));
        match (held_layers.next(), held_layers.next_back()) {
            (Some(first), Some(last)) => write!(f, "layers {first}-{last}")?,
            (Some(only), None) => write!(f, "layer {only}")?,
            _ => f.write_str("(no transformer layers)")?,
        }
        if holds(0) {
            f.write_str(" + embedding")?;
        }
        let output_head = usize::try_from(i64::from(self.layers) + 1);
        if self.placement.len() > 1 && output_head.is_ok_and(holds) {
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
            self.write_entries(gpu, f)?;
            if let Some([used_bytes, budgets]) = self.usage {
                let used = used_bytes[gpu as usize] as f64 / GIB;
                let budget = budgets[gpu as usize] as f64 / GIB;
                write!(f, "  ({used:.1} / {budget:.1} GB)")?;
            }
            writeln!(f)?;
        }
        if self.placement.contains(&CPU) {
            f.write_str("  CPU : ")?;
            self.write_entries(CPU, f)?;
            writeln!(f)?;
        }
        Ok(())
    }
}
