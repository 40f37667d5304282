//! Sizes a layer's cache from GGUF metadata, as llama.cpp allocates it for one sequence with 16-bit keys and values.

use super::super::settings::{Keys, Settings};
use super::kinds::{self, Buffer, FLOAT_BYTES, HALF_BYTES, Kind, LayerCache, Part, Rows, product};
use anyhow::{Context, Result};

const HEADS: Keys = &["attention.head_count"];
const KV_HEADS: Keys = &["attention.head_count_kv", "attention.head_count"];
const WINDOW: Keys = &["attention.sliding_window"];
const PATTERN: Keys = &["attention.sliding_window_pattern"];
const STATE_SIZES: Keys = &["ssm.state_size", "kda.head_dim", "shortconv.l_cache"];

/// Which layers of an architecture slide, where the file does not list them.
struct Sliding {
    architectures: &'static [&'static str],
    /// One layer in this many has full attention. With 0, none has.
    period: u64,
    /// That layer is the first of its period, and otherwise the last.
    full_first: bool,
    default_window: u64,
}

/// llama.cpp ignores the window of any other architecture that gives no pattern.
#[rustfmt::skip]
const SLIDING: &[Sliding] = &[
    Sliding { period: 0, full_first: false, default_window: 0,    architectures: &["lfm2", "lfm2moe"] },
    Sliding { period: 2, full_first: false, default_window: 4096, architectures: &["gemma2"] },
    Sliding { period: 2, full_first: false, default_window: 0,    architectures: &["gpt-oss"] },
    Sliding { period: 4, full_first: false, default_window: 8192, architectures: &["llama4"] },
    Sliding { period: 4, full_first: false, default_window: 128,  architectures: &["exaone-moe"] },
    Sliding { period: 4, full_first: false, default_window: 0,    architectures: &["afmoe", "cohere2", "exaone4", "limite",
                                                                                   "mellum", "muse-glimmer", "olmo2"] },
    Sliding { period: 4, full_first: true,  default_window: 0,    architectures: &["cohere2moe", "laguna", "smallthinker"] },
    Sliding { period: 5, full_first: false, default_window: 0,    architectures: &["gemma3n"] },
    Sliding { period: 6, full_first: false, default_window: 0,    architectures: &["gemma3"] },
    Sliding { period: 8, full_first: false, default_window: 0,    architectures: &["plamo3"] },
];

/// These settings of attention do not change the cache. Floats are not kept at all.
#[rustfmt::skip]
const HARMLESS_WORDS: &[&str] = &[
    "lora_rank", "buckets", "rope_pattern", "indexer.head_count", "output_group", "temperature", "group_norm",
    "block_size", "local_blocks", "value_expert", "select_tail", "_mla",
];

pub fn layer_cache(metadata: &Settings, layer: usize) -> Result<LayerCache> {
    let layer = Layer { metadata, number: layer };
    LayerCache::new(layer.kind()?, |kind, part| layer.buffers(kind, part))
}

pub fn unknown_settings(metadata: &Settings) -> Vec<&str> {
    // The sizes of a kind that no layer has are understood too.
    for keys in [WINDOW, PATTERN, &["attention.key_length", "attention.value_length"]] {
        metadata.get(keys);
    }
    let may_matter = |key: &str| key.starts_with("attention.") || key == "num_loops";
    metadata
        .unused_keys()
        .filter(|key| may_matter(key) && !HARMLESS_WORDS.iter().any(|word| key.contains(word)))
        .collect()
}

struct Layer<'a> {
    metadata: &'a Settings,
    number: usize,
}

impl Layer<'_> {
    fn get(&self, keys: Keys) -> Result<Option<u64>> {
        self.metadata.number(keys, self.number)
    }

    fn required(&self, keys: Keys) -> Result<u64> {
        self.metadata.required(keys, self.number)
    }

    fn kind(&self) -> Result<&'static str> {
        let shared_layers = self.get(&["attention.shared_kv_layers"])?.unwrap_or(0);
        let uses_earlier_cache =
            shared_layers > 0 && self.number as u64 + shared_layers >= self.required(&["block_count"])?;
        if uses_earlier_cache || self.metadata.flag("attention.causal") == Some(false) {
            return Ok(kinds::NONE);
        }
        if self.is_recurrent()? {
            return Ok(kinds::LINEAR);
        }
        let has_index = self.get(&["attention.indexer.key_length"])?.is_some();
        let ratio = self.get(&["attention.compress_ratios"])?;
        Ok(match self.metadata.family() {
            _ if self.required(KV_HEADS)? == 0 => kinds::NONE,
            "falcon-h1" => kinds::HYBRID,
            "deepseek4" | "deepseek41" => kinds::for_compression_ratio(ratio.unwrap_or(0)),
            "minimax-m3" if (self.number as u64) < self.get(&["leading_dense_block_count"])?.unwrap_or(0) => {
                kinds::FULL
            }
            "llama4" if self.window()?.is_some() => kinds::CHUNKED,
            _ if self.window()?.is_some() => kinds::SLIDING,
            _ if has_index => kinds::INDEXED,
            _ => kinds::FULL,
        })
    }

    fn is_recurrent(&self) -> Result<bool> {
        let family = self.metadata.family();
        let has_state = self.metadata.get(STATE_SIZES).is_some();
        let default_interval = match family {
            "minimax-01" => Some(8),
            _ => (has_state && family.starts_with("qwen")).then_some(4),
        };
        if let Some(listed) = self.get(&["attention.recurrent_layers"])? {
            return Ok(listed != 0);
        }
        if let Some(interval) = self.get(&["full_attention_interval"])?.or(default_interval) {
            return Ok(!(self.number as u64 + 1).is_multiple_of(interval));
        }
        // Nemotron-H has feed-forward layers of their own, which also lack heads.
        let is_feed_forward = family.starts_with("nemotron_h") && self.get(&["feed_forward_length"])?.unwrap_or(0) > 0;
        let lacks_heads = self.get(KV_HEADS)?.unwrap_or(0) == 0;
        Ok(self.get(&["wkv.head_size"])?.is_some() || (has_state && lacks_heads && !is_feed_forward))
    }

    /// Returns the window, if this layer slides.
    fn window(&self) -> Result<Option<u64>> {
        let defaults = SLIDING.iter().find(|row| row.architectures.contains(&self.metadata.family()));
        let window = self.get(WINDOW)?.or(defaults.map(|row| row.default_window)).filter(|&window| window > 0);
        let pattern = self.get(PATTERN)?;
        let slides = match pattern.or(defaults.map(|row| row.period)) {
            Some(flag) if self.metadata.list(PATTERN).is_some() => flag != 0,
            Some(0) => true,
            Some(period) => {
                let full_position = if defaults.is_some_and(|row| row.full_first) { 0 } else { period - 1 };
                self.number as u64 % period != full_position
            }
            None => false,
        };
        Ok(window.filter(|_| slides))
    }

    fn buffers(&self, kind: &Kind, part: Part) -> Result<Vec<Buffer>> {
        let rows_read = self.get(&["attention.indexer.top_k"])?;
        Ok(match part {
            Part::Context
                if self.get(&["attention.kv_source_map"])?.is_some_and(|source| source != self.number as u64) =>
            {
                vec![]
            }
            Part::Context | Part::Encoder => {
                vec![Buffer { row_bytes: self.token_bytes(kind)?, rows: Rows::OnePer(1), rows_read }]
            }
            Part::Window => {
                let window = self.window()?.map_or_else(|| self.required(WINDOW), Ok)?;
                vec![Buffer::new(self.token_bytes(kind)?, Rows::Last(window))]
            }
            Part::Compressed => {
                self.compressed(kind, self.head_size(kind, "attention.key_length", "attention.key_length_swa")?)?
            }
            Part::Index if self.get(&["attention.indexer.types"])? == Some(0) => vec![],
            Part::Index => {
                let size = self.required(&["attention.indexer.key_length"])?;
                if kind.has(Part::Compressed) {
                    return self.compressed(kind, size);
                }
                vec![Buffer::new(size * HALF_BYTES, Rows::OnePer(1))]
            }
            Part::State => vec![Buffer::fixed(product([self.state_values()?, FLOAT_BYTES]))],
        })
    }

    fn head_size(&self, kind: &Kind, key: &'static str, key_if_sliding: &'static str) -> Result<u64> {
        let size_if_sliding = self.get(&[key_if_sliding])?.filter(|_| kind.has(Part::Window));
        match size_if_sliding.or(self.get(&[key])?) {
            Some(size) => Ok(size),
            None => self
                .required(&["embedding_length"])?
                .checked_div(self.required(HEADS)?)
                .context("the model has 0 heads"),
        }
    }

    fn token_bytes(&self, kind: &Kind) -> Result<u64> {
        let key_size = self.head_size(kind, "attention.key_length", "attention.key_length_swa")?;
        let value_size = self.head_size(kind, "attention.value_length", "attention.value_length_swa")?;
        // With latent attention, the values are a view of the keys.
        let has_only_keys = self.metadata.get(&["attention.key_length_mla", "attention.output_lora_rank"]).is_some()
            || self.metadata.family().starts_with("deepseek4");
        let size = if has_only_keys { key_size } else { key_size + value_size };
        Ok(product([self.required(KV_HEADS)?, size, HALF_BYTES]))
    }

    /// The compressed vectors, and the tokens of the group that is not yet complete.
    fn compressed(&self, kind: &Kind, size: u64) -> Result<Vec<Buffer>> {
        let ratio = self.required(&["attention.compress_ratios"])?;
        let uncompressed = Buffer::new(size * FLOAT_BYTES, Rows::Fixed(kind.uncompressed_vectors(ratio)));
        Ok(vec![Buffer::new(size * HALF_BYTES, Rows::OnePer(ratio)), uncompressed])
    }

    /// Each family of recurrence is known by a setting that only it has.
    fn state_values(&self) -> Result<u64> {
        let hidden_size = self.required(&["embedding_length"])?;
        if let Some(head_size) = self.get(&["wkv.head_size"])? {
            return Ok(product([hidden_size, self.get(&["token_shift_count"])?.unwrap_or(2) + head_size]));
        }
        if let Some(kernel) = self.get(&["shortconv.l_cache"])? {
            return Ok(product([hidden_size, kernel.saturating_sub(1)]));
        }
        let earlier_inputs = self.get(&["ssm.conv_kernel"])?.unwrap_or(4).saturating_sub(1);
        if let Some(head_size) = self.get(&["kda.head_dim"])? {
            return Ok(product([self.required(HEADS)?, head_size, 3 * earlier_inputs + head_size]));
        }
        if self.metadata.family() == "minimax-01" {
            let head_size = self.required(&["attention.key_length"])?;
            return Ok(product([self.required(HEADS)?, head_size, head_size]));
        }
        let state_size = self.required(&["ssm.state_size"])?;
        let inner_size = self.required(&["ssm.inner_size"])?;
        let channels = inner_size + product([2, self.get(&["ssm.group_count"])?.unwrap_or(0), state_size]);
        Ok(product([channels, earlier_inputs]) + product([inner_size, state_size]))
    }
}
