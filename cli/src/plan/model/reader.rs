//! Reads the header of each shard of a model, whichever format it has.

use super::cache::{config, defaults, kinds::LayerCache, metadata};
use super::folder::{Folder, refuse_git_lfs_pointer};
use super::settings::Settings;
use super::tally::{Sizes, Tally};
use super::{files, gguf, json, safetensors};
use anyhow::{Context, Result, bail, ensure};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

const EXPERTS: &[&str] = &[
    "expert_count",
    "num_local_experts",
    "n_routed_experts",
    "num_experts",
    "moe_num_experts",
    "ffn_config/moe_num_experts",
];
#[rustfmt::skip]
const ACTIVE_EXPERTS: &[&str] = &[
    "expert_used_count", "num_experts_per_tok", "num_experts_per_token", "experts_per_token", "top_k_experts",
    "moe_topk", "moe_top_k", "moe_k", "ffn_config/moe_top_k",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Gguf,
    Safetensors,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gguf => "GGUF",
            Self::Safetensors => "safetensors",
        }
    }
}

pub struct Model {
    pub format: Format,
    /// There is at least one shard.
    pub shards: Vec<PathBuf>,
    pub sizes: Sizes,
    pub settings: Settings,
    /// Says why `config.json` could not be read. The settings are then empty.
    pub config_error: Option<String>,
}

impl Model {
    /// Reads the only model among some files of a folder.
    pub fn read_only_one(folder: &dyn Folder, names: &[String]) -> Result<Self> {
        let path = files::only_model(names).with_context(|| folder.describe(Path::new("")))?;
        Self::read(folder, &path)
    }

    /// `path` names a model's file, any of its shards, or its index.
    pub fn read(folder: &dyn Folder, path: &Path) -> Result<Self> {
        let shards = files::shards(folder, path).with_context(|| folder.describe(path))?;
        let mut tally = Tally::default();
        let mut settings = Settings::default();
        let mut format = Format::Gguf;
        for shard in &shards {
            let header =
                folder.open(shard).and_then(|file| read_header(file.reader, file.len, &mut tally, &mut settings));
            format = header.with_context(|| folder.describe(shard))?;
        }
        let sizes = tally.finish().with_context(|| folder.describe(path))?;

        // A safetensors header does not describe the layers; a file beside it does.
        let mut config_error = None;
        if format == Format::Safetensors {
            let file = folder.open(&path.with_file_name("config.json"));
            match file.and_then(|file| json::read_document(file.reader)) {
                Ok(document) => settings = defaults::fill_in(Settings::from_config(document)),
                Err(error) => config_error = Some(format!("config.json: {error:#}")),
            }
        }
        Ok(Self { format, shards, sizes, settings, config_error })
    }

    /// Describes what the layer with this number keeps between tokens.
    pub fn cache(&self, layer: usize) -> Result<LayerCache> {
        if let Some(error) = &self.config_error {
            bail!("{error}");
        }
        if self.is_draft_layer(layer) {
            return Ok(LayerCache::none());
        }
        match self.format {
            Format::Gguf => metadata::layer_cache(&self.settings, layer),
            Format::Safetensors => config::layer_cache(&self.settings, layer),
        }
    }

    /// Lists the settings that may change the cache, but that [`Self::cache`] has not used for any layer.
    pub fn unknown_cache_settings(&self) -> Vec<&str> {
        match self.format {
            Format::Gguf => metadata::unknown_settings(&self.settings),
            Format::Safetensors => config::unknown_settings(&self.settings),
        }
    }

    /// Whether a layer is one of those after the model's own, which only speculative decoding runs.
    pub fn is_draft_layer(&self, layer: usize) -> bool {
        let number = |keys| self.settings.number(keys, 0).ok().flatten();
        let Some(draft_layers) = number(&["nextn_predict_layers", "num_nextn_predict_layers"]) else { return false };
        let own_layers = match self.format {
            Format::Gguf => number(&["block_count"]).map(|all| all.saturating_sub(draft_layers)),
            Format::Safetensors => number(&["num_hidden_layers"]),
        };
        own_layers.is_some_and(|count| layer as u64 >= count)
    }

    /// The share of a layer's experts that one token uses, if the model says.
    pub fn active_expert_share(&self, layer: usize) -> Option<f64> {
        let active = self.settings.number(ACTIVE_EXPERTS, layer).ok()??;
        let all = self.settings.number(EXPERTS, layer).ok()??;
        (1..=all).contains(&active).then(|| active as f64 / all as f64)
    }

    /// The bytes of the embedding's matrix if the head uses it too, and otherwise 0.
    pub fn tied_bytes(&self) -> usize {
        let class = self.settings.class();
        let lacks_head = class.is_some_and(|class| class.ends_with("Model") && !class.contains("LMHead"));
        let is_encoder = self.settings.flag("attention.causal") == Some(false);
        if self.sizes.has_output_projection || lacks_head || is_encoder { 0 } else { self.sizes.token_embedding.bytes }
    }
}

/// Recognises the format by the first bytes, and adds what the header says to `tally` and `settings`.
pub fn read_header(
    mut file: impl Read + Seek,
    file_len: u64,
    tally: &mut Tally,
    settings: &mut Settings,
) -> Result<Format> {
    let mut start = Vec::new();
    file.by_ref().take(16).read_to_end(&mut start)?;
    file.rewind()?;
    if start.starts_with(gguf::MAGIC) {
        gguf::read(file, file_len, tally, &mut settings.values)?;
        return Ok(Format::Gguf);
    }
    refuse_git_lfs_pointer(&start)?;
    ensure!(start.get(safetensors::LENGTH_BYTES) == Some(&b'{'), "it is neither a GGUF nor a safetensors file");
    safetensors::read(file, file_len, tally)?;
    Ok(Format::Safetensors)
}
