//! Prints the two placements, as text or as JSON. The fields of these structs are those of the JSON document.

use crate::size;
use gxcl::placement::Tier;
use serde::Serialize;
use std::fmt;

/// The characters in the bar that shows how full a GPU is.
const BAR_WIDTH: usize = 24;
/// The device number of an entry that fits on no GPU.
const CPU: isize = -1;

#[derive(Serialize)]
pub struct Entry {
    pub name: String,
    pub weight_bytes: usize,
    pub kv_bytes: usize,
}

impl Entry {
    pub fn bytes(&self) -> usize {
        self.weight_bytes + self.kv_bytes
    }

    fn layer_number(&self) -> Option<&str> {
        self.name.strip_prefix("layer ")
    }
}

#[derive(Serialize)]
pub struct Gpu {
    /// The name is empty if only a budget was given.
    pub name: String,
    pub budget_bytes: usize,
    pub speed: f64,
}

#[derive(Serialize)]
pub struct Placement {
    /// Each entry has the index of a GPU, or [`CPU`].
    device_for_entry: Vec<isize>,
    gpu_bytes: Vec<usize>,
    cpu_bytes: usize,
}

impl Placement {
    pub fn new(tiers: &[Tier], entries: &[Entry], gpus: usize) -> Self {
        let mut placement = Self { device_for_entry: Vec::new(), gpu_bytes: vec![0; gpus], cpu_bytes: 0 };
        for (&tier, entry) in tiers.iter().zip(entries) {
            match tier {
                Some(gpu) => {
                    placement.device_for_entry.push(gpu as isize);
                    placement.gpu_bytes[gpu] += entry.bytes();
                }
                None => {
                    placement.device_for_entry.push(CPU);
                    placement.cpu_bytes += entry.bytes();
                }
            }
        }
        placement
    }

    /// Lists what a device holds, such as `embedding, layers 0-3`.
    fn contents(&self, device: isize, entries: &[Entry]) -> String {
        let held: Vec<usize> = (0..entries.len()).filter(|&index| self.device_for_entry[index] == device).collect();
        if held.is_empty() {
            return "nothing".into();
        }
        let is_layer = |index: usize| entries[index].layer_number().is_some();
        let mut names = Vec::new();
        for run in held.chunk_by(|&index, &next| index + 1 == next && is_layer(index) && is_layer(next)) {
            let first = &entries[run[0]];
            let last = &entries[run[run.len() - 1]];
            names.push(match (first.layer_number(), last.layer_number()) {
                (Some(from), Some(to)) if run.len() > 1 => format!("layers {from}-{to}"),
                _ => first.name.clone(),
            });
        }
        names.join(", ")
    }
}

#[derive(Serialize)]
pub struct Report {
    pub format: &'static str,
    pub files: usize,
    /// The tokens that the KV cache holds.
    pub context: usize,
    pub notes: Vec<String>,
    pub entries: Vec<Entry>,
    pub gpus: Vec<Gpu>,
    pub ds4: Placement,
    pub planner: Placement,
}

impl Report {
    fn write_summary(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.format)?;
        if self.files > 1 {
            write!(f, " in {} shards", self.files)?;
        }
        let layers = self.entries.iter().filter_map(Entry::layer_number).count();
        let weights = size::format(self.entries.iter().map(|entry| entry.weight_bytes).sum());
        write!(f, ": {layers} layers, {weights} of weights")?;
        if self.context > 0 {
            let cache = size::format(self.entries.iter().map(|entry| entry.kv_bytes).sum());
            write!(f, ", {cache} of KV cache for {} tokens", self.context)?;
        }
        writeln!(f)?;
        for note in &self.notes {
            writeln!(f, "note: {note}")?;
        }
        Ok(())
    }

    fn write_placement(&self, f: &mut fmt::Formatter<'_>, title: &str, placement: &Placement) -> fmt::Result {
        writeln!(f, "\n{title}")?;
        for (index, gpu) in self.gpus.iter().enumerate() {
            let used_bytes = placement.gpu_bytes[index];
            let bar = "#".repeat((used_bytes * BAR_WIDTH).div_ceil(gpu.budget_bytes.max(1)));
            let used = size::format(used_bytes);
            let budget = size::format(gpu.budget_bytes);
            let contents = placement.contents(index as isize, &self.entries);
            writeln!(f, "  GPU{index:<2} [{bar:.<BAR_WIDTH$}] {used:>10} of {budget:<10} {contents}")?;
        }
        if placement.device_for_entry.contains(&CPU) {
            let used = size::format(placement.cpu_bytes);
            let contents = placement.contents(CPU, &self.entries);
            writeln!(f, "  CPU    {:BAR_WIDTH$}  {used:>10}    {:10} {contents}", "", "")?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_summary(f)?;
        self.write_placement(f, "ds4's packer", &self.ds4)?;
        self.write_placement(f, "gxcl's planner", &self.planner)
    }
}
