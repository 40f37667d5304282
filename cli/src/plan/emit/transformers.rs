//! Writes a `device_map` for `from_pretrained`. It is valid both as JSON and as Python.
//!
//! The keys must name the modules of the model in memory, and a checkpoint's names can differ from those.

use crate::plan::cluster::Cluster;
use crate::plan::model::reader::Model;
use crate::plan::split::outcome::Split;
use anyhow::{Result, ensure};
use serde_json::Value;

/// transformers renames the starts of these names when it loads a model with a language model and other towers.
const RENAMED_WITH_TOWERS: &[(&str, &str)] = &[
    ("language_model.model.", "model.language_model."),
    ("language_model.lm_head", "lm_head"),
    ("vision_tower.vision_model.", "model.vision_tower."),
    ("vision_tower.", "model.vision_tower."),
    ("multi_modal_projector.", "model.multi_modal_projector."),
    ("visual.", "model.visual."),
];

pub fn device_map(model: &Model, cluster: &Cluster, split: &Split) -> Result<String> {
    let hosts = Vec::from_iter(split.devices.iter().map(|share| &cluster.devices[share.device].host));
    ensure!(hosts.iter().all(|host| *host == hosts[0]), "a device_map is for the devices of one host");
    let device_of = |entry: usize| {
        let device = usize::try_from(split.device_for_entry[entry]).ok();
        device.and_then(|device| cluster.devices[device].ordinal).map_or(Value::from("cpu"), Value::from)
    };
    let mut lines = Vec::new();
    if split.device_for_entry.iter().all(|&device| device == split.device_for_entry[0]) {
        lines.push((String::new(), device_of(0)));
    } else {
        lines.extend(modules(model).into_iter().map(|(module, entry)| (module, device_of(entry))));
    }
    let lines = lines.into_iter().map(|(module, device)| format!("    {}: {device}", Value::from(module)));
    Ok(format!("{{\n{}\n}}", Vec::from_iter(lines).join(",\n")))
}

/// Lists the modules that have weights, each with its entry.
fn modules(model: &Model) -> Vec<(String, usize)> {
    let sizes = &model.sizes;
    let head = sizes.layers.len() + 1;
    let mut stored = Vec::from_iter(sizes.embedding.names.iter().map(|name| (name.clone(), 0)));
    for (index, layer) in sizes.layers.iter().enumerate().filter(|(_, layer)| !model.is_draft_layer(layer.number)) {
        stored.push((format!("{}.{}", sizes.stack, layer.number), index + 1));
    }
    stored.extend(sizes.head.names.iter().map(|name| (name.clone(), head)));
    // transformers does not load the layers for speculative decoding.
    stored.retain(|(name, _)| name != "mtp" && !name.starts_with("mtp."));
    let mut modules = Vec::from_iter(stored.into_iter().map(|(name, entry)| (name_in_memory(model, &name), entry)));

    // A checkpoint leaves out the modules whose weights are the embedding's.
    let mut tied = Vec::new();
    if model.tied_bytes() > 0 {
        tied.push(if model.settings.family() == "whisper" { "proj_out" } else { "lm_head" }.to_owned());
    }
    if let Some(prefix) = modules.iter().find_map(|(name, _)| name.strip_suffix("shared")) {
        tied.extend(["encoder", "decoder"].map(|half| format!("{prefix}{half}.embed_tokens")));
    }
    tied.retain(|name| modules.iter().all(|(other, _)| other != name));
    modules.extend(tied.into_iter().map(|name| (name, 0)));
    modules
}

fn name_in_memory(model: &Model, stored: &str) -> String {
    let stack = model.sizes.stack.as_str();
    let class = model.settings.class().unwrap_or_default();
    let renamed = |(old, new): &(&str, &str)| Some(format!("{new}{}", stored.strip_prefix(old)?));
    let has_visual = model.sizes.embedding.names.iter().any(|name| name.starts_with("visual."));
    let name = match stack {
        // The oldest checkpoints hold only the base model, without the name that the class with a head gives it.
        "h" | "layers" | "decoder.layers" if class.ends_with("LMHeadModel") || class.ends_with("CausalLM") => {
            let base = if stack == "h" { "transformer" } else { "model" };
            (stored != "lm_head").then(|| format!("{base}.{stored}"))
        }
        "backbone.layers" if model.settings.family() == "nemotron_h" => renamed(&("backbone.", "model.")),
        "language_model.model.layers" if model.settings.family() != "llama4_text" => {
            RENAMED_WITH_TOWERS.iter().find_map(renamed)
        }
        "model.layers" if has_visual => {
            RENAMED_WITH_TOWERS.iter().find_map(renamed).or(renamed(&("model.", "model.language_model.")))
        }
        _ => None,
    };
    name.unwrap_or(stored.to_owned())
}
