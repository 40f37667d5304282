//! `gxcl plan`.

mod model;
mod report;

use crate::size;
use anyhow::{Context, Result, ensure};
use gxcl::placement::{self, Device, Entry, ds4};
use model::Model;
use report::{Gpu, Item, Placement, Report};
use std::io::Write;
use std::path::PathBuf;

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

fn gpus(options: &Options) -> Result<Vec<Gpu>> {
    let found = match &options.gpu[..] {
        [] => gxcl::device::gpus().context("no GPU was given or found; give budgets, such as --gpu 24GiB")?,
        given => given.iter().map(|&budget| (String::new(), budget)).collect(),
    };
    let (speeds, count) = (options.speed.len(), found.len());
    ensure!(speeds == 0 || speeds == count, "there are {speeds} speeds for {count} GPUs; give one for each");
    let speed = |index: usize| options.speed.get(index).copied().unwrap_or(1.0);
    Ok(found
        .into_iter()
        .enumerate()
        .map(|(index, (name, budget_bytes))| Gpu { name, budget_bytes, speed: speed(index) })
        .collect())
}

fn items(model: &Model, options: &Options) -> Result<Vec<Item>> {
    let cache = |layer| {
        let Some(tokens) = options.context.filter(|&tokens| tokens > 0) else { return Ok(0) };
        let cause = model.attention.fault.as_deref().unwrap_or("the model gives no whole numbers for it");
        let unknown = || format!("the size of the attention heads is unknown ({cause}); give --kv-bytes");
        let token = options.kv_bytes.or_else(|| model.attention.cache_bytes(layer)).with_context(unknown)?;
        token.checked_mul(tokens).filter(|&bytes| bytes < 1 << 47).context("the KV cache is more than any machine has")
    };
    let item = |name: &str, weight_bytes, kv_bytes| Item { name: name.into(), weight_bytes, kv_bytes };
    let mut items = vec![item("embedding", model.embedding, 0)];
    for (index, &(number, bytes)) in model.layers.iter().enumerate() {
        items.push(item(&format!("layer {number}"), bytes, cache(index)?));
    }
    items.push(item("output head", model.head, 0));
    Ok(items)
}

pub fn main(options: &Options) -> Result<u8> {
    let model = Model::read(&options.model)?;
    let (entries, gpus) = (items(&model, options)?, gpus(options)?);
    let bytes = || entries.iter().map(Item::bytes);
    let devices: Vec<_> = gpus.iter().map(|gpu| Device { budget: gpu.budget_bytes, speed: gpu.speed }).collect();
    let planned = placement::plan(bytes().map(|bytes| Entry { bytes, cost: bytes as u64 }), &devices)?;
    let packed: Vec<_> = ds4::pack(bytes(), &Vec::from_iter(gpus.iter().map(|gpu| gpu.budget_bytes))).collect();
    let [ds4, planner] = [packed, planned].map(|tiers| Placement::of(&tiers, &entries, gpus.len()));
    let Model { format, files, notes, .. } = model;
    let report = Report { format, files, context: options.context.unwrap_or(0), notes, entries, gpus, ds4, planner };
    let text = if options.json { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_string() };
    std::io::stdout().write_all(text.as_bytes())?;
    Ok(0)
}
