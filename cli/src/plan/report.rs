//! The two placements, for people and as JSON.

use crate::size;
use gxcl::placement::Tier;
use serde::Serialize;
use std::fmt;

const BAR: usize = 24;

#[derive(Serialize)]
pub struct Item {
    pub name: String,
    pub weight_bytes: usize,
    pub kv_bytes: usize,
}

impl Item {
    pub fn bytes(&self) -> usize {
        self.weight_bytes + self.kv_bytes
    }
}

#[derive(Serialize)]
pub struct Gpu {
    /// Empty if only its budget was given.
    pub name: String,
    pub budget_bytes: usize,
    pub speed: f64,
}

#[derive(Serialize)]
pub struct Placement {
    /// -1 is the CPU.
    device_for_entry: Vec<isize>,
    gpu_bytes: Vec<usize>,
    cpu_bytes: usize,
}

impl Placement {
    pub fn of(tiers: &[Tier], entries: &[Item], gpus: usize) -> Self {
        let on = |tier| tiers.iter().zip(entries).filter(|it| *it.0 == tier).map(|it| it.1.bytes()).sum();
        Self {
            device_for_entry: tiers.iter().map(|tier| tier.map_or(-1, |gpu| gpu as isize)).collect(),
            gpu_bytes: (0..gpus).map(|gpu| on(Some(gpu))).collect(),
            cpu_bytes: on(None),
        }
    }

    /// Such as `embedding, layers 0-3`.
    fn contents(&self, device: isize, entries: &[Item]) -> String {
        let held: Vec<_> = (0..entries.len()).filter(|&entry| self.device_for_entry[entry] == device).collect();
        let layer = |entry: usize| entries[entry].name.strip_prefix("layer ");
        let runs = held.chunk_by(|&a, &b| a + 1 == b && layer(a).and(layer(b)).is_some());
        let name = |run: &[usize]| match layer(run[0]).zip(layer(run[run.len() - 1])) {
            Some((first, last)) if run.len() > 1 => format!("layers {first}-{last}"),
            _ => entries[run[0]].name.clone(),
        };
        if held.is_empty() { "nothing".into() } else { runs.map(name).collect::<Vec<_>>().join(", ") }
    }
}

#[derive(Serialize)]
pub struct Report {
    pub format: &'static str,
    pub files: usize,
    pub context: usize,
    pub notes: Vec<String>,
    pub entries: Vec<Item>,
    pub gpus: Vec<Gpu>,
    pub ds4: Placement,
    pub planner: Placement,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { format, files, context, entries, .. } = self;
        let [weights, cache] = [|it: &Item| it.weight_bytes, |it: &Item| it.kv_bytes]
            .map(|bytes| size::format(entries.iter().map(bytes).sum()));
        let shards = if *files > 1 { format!(" in {files} shards") } else { String::new() };
        write!(f, "{format}{shards}: {} layers, {weights} of weights", entries.len() - 2)?;
        if *context > 0 { writeln!(f, ", {cache} of KV cache for {context} tokens") } else { writeln!(f) }?;
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {note}"))?;
        for (title, placement) in [("ds4's packer", &self.ds4), ("gxcl's planner", &self.planner)] {
            writeln!(f, "\n{title}")?;
            for (index, (gpu, &used)) in self.gpus.iter().zip(&placement.gpu_bytes).enumerate() {
                let bar = "#".repeat((used * BAR).div_ceil(gpu.budget_bytes.max(1)));
                let ([used, budget], contents) =
                    ([used, gpu.budget_bytes].map(size::format), placement.contents(index as isize, entries));
                writeln!(f, "  GPU{index:<2} [{bar:.<BAR$}] {used:>10} of {budget:<10} {contents}")?;
            }
            if placement.device_for_entry.contains(&-1) {
                let (used, contents) = (size::format(placement.cpu_bytes), placement.contents(-1, entries));
                writeln!(f, "  CPU    {:BAR$}  {used:>10}    {:10} {contents}", "", "")?;
            }
        }
        Ok(())
    }
}
