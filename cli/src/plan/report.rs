//! Prints the plan, as text or as JSON. The fields of these structs are those of the JSON document.

use super::cluster::{Cluster, Device};
use super::options::Method;
use super::pipeline::{CPU, Placement};
use super::split::comparison::Comparison;
use super::split::outcome::Split;
use super::workload::Entry;
use crate::size;
use serde::Serialize;
use std::fmt;

/// The characters in the bar that shows how full a device is.
const BAR_WIDTH: usize = 24;

/// What `--emit` prints, and the split that it carries out.
#[derive(Serialize)]
pub struct Emitted {
    pub text: String,
    #[serde(flatten)]
    pub split: Split,
}

#[derive(Serialize)]
pub struct Report<'a> {
    pub format: &'static str,
    pub files: usize,
    /// The tokens that the KV cache holds.
    pub context: usize,
    pub notes: Vec<String>,
    pub entries: &'a [Entry],
    pub gpus: &'a [Device],
    pub ds4: Placement,
    pub planner: Placement,
    #[serde(flatten)]
    pub comparison: Option<Comparison>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub emitted: Option<Emitted>,
    #[serde(skip)]
    pub cluster: &'a Cluster,
}

/// Lists what a device holds, such as `embedding, layers 0-3`.
pub fn contents(device_for_entry: &[isize], device: isize, entries: &[Entry]) -> String {
    let held: Vec<usize> = (0..entries.len()).filter(|&index| device_for_entry[index] == device).collect();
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

fn method_name(method: Method) -> &'static str {
    match method {
        Method::None => "one device",
        Method::Layers => "split by layers",
        Method::Tensors => "split by tensors",
    }
}

impl Report<'_> {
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
        self.write_kinds(f)?;
        for note in &self.notes {
            writeln!(f, "note: {note}")?;
        }
        Ok(())
    }

    /// Shows the cache of each kind of layer, if there are several.
    fn write_kinds(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = std::collections::BTreeSet::from_iter(self.entries.iter().filter_map(|entry| entry.kind));
        if kinds.len() < 2 {
            return Ok(());
        }
        for kind in kinds {
            let layers = || self.entries.iter().filter(|entry| entry.kind == Some(kind));
            let cache = size::format(layers().map(|entry| entry.kv_bytes).sum());
            writeln!(f, "  {:>3} x {kind:<28} {cache:>10}", layers().count())?;
        }
        Ok(())
    }

    fn write_device(&self, f: &mut fmt::Formatter<'_>, index: usize, used_bytes: usize, contents: &str) -> fmt::Result {
        let budget_bytes = self.gpus[index].budget_bytes;
        let longest_host = self.gpus.iter().filter_map(|device| device.host.as_ref()).map(String::len).max();
        let width = "GPU00".len() + longest_host.map_or(0, |len| " on".len() + len);
        let label = self.cluster.label(index);
        let bar = "#".repeat((used_bytes * BAR_WIDTH).div_ceil(budget_bytes.max(1)));
        let used = size::format(used_bytes);
        let budget = size::format(budget_bytes);
        writeln!(f, "  {label:<width$} [{bar:.<BAR_WIDTH$}] {used:>10} of {budget:<10} {contents}")
    }

    fn write_placement(&self, f: &mut fmt::Formatter<'_>, title: &str, placement: &Placement) -> fmt::Result {
        writeln!(f, "\n{title}")?;
        for (index, &used_bytes) in placement.gpu_bytes.iter().enumerate() {
            self.write_device(
                f,
                index,
                used_bytes,
                &contents(&placement.device_for_entry, index as isize, self.entries),
            )?;
        }
        if placement.device_for_entry.contains(&CPU) {
            let used = size::format(placement.cpu_bytes);
            let contents = contents(&placement.device_for_entry, CPU, self.entries);
            writeln!(f, "  CPU    {:BAR_WIDTH$}  {used:>10}    {:10} {contents}", "", "")?;
        }
        Ok(())
    }

    fn write_split(&self, f: &mut fmt::Formatter<'_>, split: &Split) -> fmt::Result {
        writeln!(f, "{:.1} tokens/s", split.tokens_per_second.unwrap_or_default())?;
        let total: usize = split.devices.iter().map(|share| share.share).sum();
        for share in &split.devices {
            let contents = match split.method {
                Method::Tensors => format!("{:.0}% of each layer", 100.0 * share.share as f64 / total as f64),
                _ => contents(&split.device_for_entry, share.device as isize, self.entries),
            };
            self.write_device(f, share.device, share.bytes(), &contents)?;
        }
        Ok(())
    }

    fn write_comparison(&self, f: &mut fmt::Formatter<'_>, comparison: &Comparison) -> fmt::Result {
        for method in [Method::None, Method::Layers, Method::Tensors] {
            write!(f, "\n{}: ", method_name(method))?;
            match comparison.by(method, self.cluster) {
                Ok(split) => self.write_split(f, split)?,
                Err(reason) => writeln!(f, "{reason}")?,
            }
        }
        let Some(best) = &comparison.recommended else {
            return writeln!(f, "\nno split fits; try a shorter context, smaller weights or more devices");
        };
        let labels = Vec::from_iter(best.devices.iter().map(|share| self.cluster.label(share.device))).join(", ");
        let speed = best.tokens_per_second.unwrap_or_default();
        writeln!(f, "\nrecommended: {} ({labels}), about {speed:.1} tokens/s", method_name(best.method))?;
        for advice in &comparison.advice {
            writeln!(f, "{advice}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_summary(f)?;
        if let Some(comparison) = &self.comparison {
            return self.write_comparison(f, comparison);
        }
        self.write_placement(f, "ds4's packer", &self.ds4)?;
        self.write_placement(f, "gxcl's planner", &self.planner)
    }
}
