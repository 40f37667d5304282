//! Sizes the entries of a model, finds the GPUs, and runs both placers.

use super::model::Model;
use super::report::{Entry, Gpu, Placement, Report};
use crate::size;
use anyhow::{Context, Result, ensure};
use gxcl::placement::{self, Tier, ds4};
use std::io::Write;
use std::path::PathBuf;

/// A layer's cache stays below this, so that the sum over all layers cannot overflow.
const MAX_CACHE_BYTES: usize = 1 << 47;

/// Places a model's layers on GPUs, from the headers of its files: as ds4's packer would, and as gxcl's planner does.
#[derive(clap::Args)]
pub struct Options {
    /// A GGUF or safetensors file, any shard of one, a safetensors index, or the folder that holds them.
    model: PathBuf,
    /// One GPU's budget, such as 24G or 23.5GiB; repeat it, or use commas [default: the memory of the GPUs here].
    #[arg(long, value_name = "SIZE", value_delimiter = ',', value_parser = size::parse)]
    gpu: Vec<usize>,
    /// Each GPU's speed, in any unit and in the same order [default: equal].
    #[arg(long, value_delimiter = ',', value_parser = |text: &str| text.trim().parse::<f64>())]
    speed: Vec<f64>,
    /// Reserves a KV cache for this many tokens, such as 4096 or 32K, beside each layer.
    #[arg(short, long, value_name = "TOKENS", value_parser = size::parse)]
    context: Option<usize>,
    /// The bytes that a token takes in one layer's cache [default: 16-bit keys and values of the model's heads].
    #[arg(long, value_name = "SIZE", requires = "context", value_parser = size::parse)]
    kv_bytes: Option<usize>,
    /// Prints JSON, with the bytes of every entry.
    #[arg(long)]
    json: bool,
}

pub fn main(options: &Options) -> Result<u8> {
    let model = Model::read(&options.model)?;
    let entries = entries(&model, options)?;
    let gpus = gpus(options)?;
    let report = Report {
        format: model.format.name(),
        files: model.files,
        context: options.context.unwrap_or(0),
        notes: model.sizes.notes,
        ds4: Placement::new(&pack_like_ds4(&entries, &gpus), &entries, gpus.len()),
        planner: Placement::new(&plan(&entries, &gpus)?, &entries, gpus.len()),
        entries,
        gpus,
    };
    let text = if options.json { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_string() };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(0)
}

/// Lists what has to be placed, in the order in which it runs: the embedding, the layers and the output head.
fn entries(model: &Model, options: &Options) -> Result<Vec<Entry>> {
    let mut entries = vec![Entry { name: "embedding".into(), weight_bytes: model.sizes.embedding, kv_bytes: 0 }];
    for (index, layer) in model.sizes.layers.iter().enumerate() {
        let kv_bytes = cache_bytes(model, index, options)?;
        entries.push(Entry { name: format!("layer {}", layer.number), weight_bytes: layer.bytes, kv_bytes });
    }
    entries.push(Entry { name: "output head".into(), weight_bytes: model.sizes.head, kv_bytes: 0 });
    Ok(entries)
}

/// The size of one layer's KV cache for the whole context.
fn cache_bytes(model: &Model, layer: usize, options: &Options) -> Result<usize> {
    let tokens = options.context.unwrap_or(0);
    if tokens == 0 {
        return Ok(0);
    }
    let bytes_per_token = options.kv_bytes.or_else(|| model.attention.cache_bytes(layer)).with_context(|| {
        let cause = model.attention.read_error.as_deref().unwrap_or("the model gives no whole numbers for it");
        format!("the size of the attention heads is unknown ({cause}); give --kv-bytes")
    })?;
    let bytes = bytes_per_token.saturating_mul(tokens);
    ensure!(bytes < MAX_CACHE_BYTES, "the KV cache is more than any machine has");
    Ok(bytes)
}

/// The GPUs that the options describe, or else those of this host.
fn gpus(options: &Options) -> Result<Vec<Gpu>> {
    let mut gpus = Vec::new();
    for &budget_bytes in &options.gpu {
        gpus.push(Gpu { name: String::new(), budget_bytes, speed: 1.0 });
    }
    if gpus.is_empty() {
        let found = gxcl::device::gpus().context("no GPU was given or found; give budgets, such as --gpu 24GiB")?;
        gpus.extend(found.into_iter().map(|(name, budget_bytes)| Gpu { name, budget_bytes, speed: 1.0 }));
    }
    let speeds = options.speed.len();
    ensure!(
        speeds == 0 || speeds == gpus.len(),
        "there are {speeds} speeds for {} GPUs; give one for each",
        gpus.len()
    );
    for (gpu, &speed) in gpus.iter_mut().zip(&options.speed) {
        gpu.speed = speed;
    }
    Ok(gpus)
}

fn pack_like_ds4(entries: &[Entry], gpus: &[Gpu]) -> Vec<Tier> {
    let budgets: Vec<usize> = gpus.iter().map(|gpu| gpu.budget_bytes).collect();
    ds4::pack(entries.iter().map(Entry::bytes), &budgets).collect()
}

/// Runs gxcl's planner, with each entry's size as its cost.
fn plan(entries: &[Entry], gpus: &[Gpu]) -> Result<Vec<Tier>> {
    let devices: Vec<_> =
        gpus.iter().map(|gpu| placement::Device { budget: gpu.budget_bytes, speed: gpu.speed }).collect();
    let entries = entries.iter().map(|entry| placement::Entry { bytes: entry.bytes(), cost: entry.bytes() as u64 });
    Ok(placement::plan(entries, &devices)?)
}
