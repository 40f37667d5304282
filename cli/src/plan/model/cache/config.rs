//! Sizes a layer's cache from `config.json`, as transformers allocates it for a model in 16 bits.

use super::super::settings::{Keys, Settings, whole_number};
use super::kinds::{self, Buffer, FLOAT_BYTES, HALF_BYTES, Kind, LayerCache, Part, Rows, product};
use super::layer_types::{self, WINDOW};
use anyhow::{Context, Result, bail};

const HIDDEN_SIZE: Keys = &["hidden_size", "n_embd", "d_model", "n_embed", "dim"];
const HEADS: Keys = &[
    "num_attention_heads",
    "n_head",
    "n_heads",
    "decoder_attention_heads",
    "num_decoder_attention_heads",
    "num_heads",
    "attention_heads",
];
#[rustfmt::skip]
const KV_HEADS: Keys = &[
    "num_key_value_heads_per_layer", "num_key_value_heads", "num_kv_heads", "n_kv_heads", "n_head_kv",
    "multi_query_group_num", "num_attention_groups", "attn_config/kv_n_heads",
];
const HEAD_SIZE: Keys = &["head_dim", "attention_head_dim", "d_kv", "kv_channels", "dim_head"];
const INDEX_SIZE: Keys = &["index_head_dim", "indexer_head_dim", "sparse_attention_config/sparse_index_dim"];

/// A setting with one of these in its name may change the cache.
#[rustfmt::skip]
const CACHE_WORDS: &[&str] = &[
    "attn", "attention", "kv", "key_value", "cache", "window", "sliding", "swa_", "latent", "index_", "indexer",
    "compress", "mamba", "ssm", "linear_", "recurr", "loop", "hybrid", "block_config", "head_dim",
];
/// A setting with one of these in its name does not change the cache, even if it also has one of [`CACHE_WORDS`].
#[rustfmt::skip]
const HARMLESS_WORDS: &[&str] = &[
    "bias", "drop", "scal", "multiplier", "factor", "norm", "softcap", "softmax", "theta", "gate", "_act",
    "implementation", "use_cache", "kernels", "mambapy", "mamba_chunk", "dt_", "relative_", "temperature", "moe_",
    "mtp_", "encoder_", "vision", "image", "audio", "index_n_heads", "indexer_n_heads", "index_block", "index_local",
    "index_topk_blocks", "select_tail", "qk_head_dim", "qk_nope", "eigval", "parallel_attn", "upcast", "bidirectional",
    "k_eq_v", "clip_qkv", "heads_per_layer", "swa_num_attention", "prefix_dense", "ssm_cache_dtype", "ssm_dtype", "flash",
    "attention_sink", "interleave", "attention_hidden_size", "hybrid_layer_ids",
];

pub fn layer_cache(config: &Settings, layer: usize) -> Result<LayerCache> {
    let layer = Layer { config, number: layer };
    let mut cache =
        LayerCache::new(layer_types::kind_of(config, layer.number)?, |kind, part| layer.buffers(kind, part))?;
    let attentions = layer.get(&["gxcl_attentions_in_layer"])?.unwrap_or(1).min(2);
    cache.buffers = cache.buffers.repeat(attentions as usize);
    Ok(cache)
}

pub fn unknown_settings(config: &Settings) -> Vec<&str> {
    // The sizes of a kind that no layer has are understood too.
    for keys in [WINDOW, HEADS, KV_HEADS, HEAD_SIZE, INDEX_SIZE, &["v_head_dim"]] {
        config.get(keys);
    }
    let has_any = |key: &str, words: &[&str]| words.iter().any(|word| key.contains(word));
    config.unused_keys().filter(|key| has_any(key, CACHE_WORDS) && !has_any(key, HARMLESS_WORDS)).collect()
}

struct Layer<'a> {
    config: &'a Settings,
    number: usize,
}

impl Layer<'_> {
    fn get(&self, keys: Keys) -> Result<Option<u64>> {
        self.config.number(keys, self.number)
    }

    fn required(&self, keys: Keys) -> Result<u64> {
        self.config.required(keys, self.number)
    }

    fn buffers(&self, kind: &Kind, part: Part) -> Result<Vec<Buffer>> {
        let token_bytes = || self.token_values(kind).map(|values| product([values, HALF_BYTES]));
        Ok(match part {
            Part::Context if self.get(&["kv_source_layers"])?.is_some_and(|source| source != self.number as u64) => {
                vec![]
            }
            Part::Context => {
                // Whisper's decoder has no positions beyond this limit.
                let rows = self.get(&["max_target_positions"])?.map_or(Rows::OnePer(1), Rows::Last);
                let rows_read = self.get(&["index_topk", "indexer_budget"])?;
                vec![Buffer { row_bytes: token_bytes()?, rows, rows_read }]
            }
            Part::Window => vec![Buffer::new(token_bytes()?, Rows::Last(self.window(kind)?))],
            Part::Encoder => {
                let rows = self.get(&["max_source_positions"])?.map_or(Rows::OnePer(1), Rows::Fixed);
                vec![Buffer::new(token_bytes()?, rows)]
            }
            Part::Compressed => self.compressed(kind, product([self.head_size()?, HALF_BYTES]))?,
            Part::Index => self.index(kind)?,
            Part::State => vec![Buffer::fixed(self.state_bytes(kind)?)],
        })
    }

    fn window(&self, kind: &Kind) -> Result<u64> {
        let searched = layer_types::searched_block(self.config, self.number);
        if let Some(window) = searched.and_then(|attention| whole_number(&attention["window_length"])) {
            return Ok(window.min(u32::MAX.into()));
        }
        self.required(if kind.names[0] == kinds::CHUNKED { &["attention_chunk_size"] } else { WINDOW })
    }

    /// Looks up a size that a config may give apart for its sliding layers, or for its other ones.
    fn for_kind(&self, kind: &Kind, sliding: Keys, others: Keys) -> Result<Option<u64>> {
        let for_sliding = self.get(sliding)?;
        let for_others = self.get(others)?;
        Ok(if kind.has(Part::Window) { for_sliding } else { for_others })
    }

    /// The values that one token adds to the cache.
    fn token_values(&self, kind: &Kind) -> Result<u64> {
        // Latent attention keeps one vector, from which both keys and values are made, and one rotary key.
        if let Some(latent_size) = self.get(&["kv_lora_rank"])? {
            let latent_size = self.for_kind(kind, &["swa_kv_lora_rank"], &[])?.unwrap_or(latent_size);
            let rotary_size = self.required(&["qk_rope_head_dim"])?;
            let is_optional = self.config.flag("gxcl_rotary_key_is_optional") == Some(true);
            let lacks_rotary_key = is_optional && self.get(&["no_rope_layers"])? == Some(0);
            return Ok(if lacks_rotary_key { latent_size } else { latent_size + rotary_size });
        }
        // DeepSeek V4 names the rotary part of a head, which is inside the head's size.
        self.config.get(&["qk_rope_head_dim"]);
        let key_size = match self.for_kind(kind, &["swa_head_dim"], &["global_head_dim"])? {
            Some(size) => size,
            None => self.head_size()?,
        };
        let any_value_size = self.get(&["v_head_dim"])?;
        let value_size = self.for_kind(kind, &["swa_v_head_dim"], &[])?.or(any_value_size).unwrap_or(key_size);
        Ok(product([self.kv_heads(kind)?, key_size + value_size]))
    }

    fn head_size(&self) -> Result<u64> {
        match self.get(HEAD_SIZE)? {
            Some(size) => Ok(size),
            None => self.required(HIDDEN_SIZE)?.checked_div(self.required(HEADS)?).context("the model has 0 heads"),
        }
    }

    fn kv_heads(&self, kind: &Kind) -> Result<u64> {
        let flag = |key| self.config.flag(key);
        let searched = layer_types::searched_block(self.config, self.number);
        if let Some(heads) = searched.and_then(|attention| whole_number(&attention["num_key_value_heads"])) {
            return Ok(heads);
        }
        if let Some(group) = searched.and_then(|attention| whole_number(&attention["n_heads_in_group"])) {
            return self.required(HEADS)?.checked_div(group).context("n_heads_in_group is 0");
        }
        // Gemma 4 uses its second number of heads only where keys double as values.
        let own_heads = self.for_kind(kind, &["swa_num_key_value_heads"], &["num_global_key_value_heads"])?;
        if let Some(heads) = own_heads.filter(|_| flag("attention_k_eq_v") != Some(false)) {
            return Ok(heads);
        }
        if flag("multi_query") == Some(true) && flag("new_decoder_architecture") != Some(true) {
            return Ok(1);
        }
        let heads = match self.get(KV_HEADS)?.filter(|_| flag("multi_query_attention") != Some(false)) {
            Some(heads) => heads,
            None => self.required(HEADS)?,
        };
        Ok(product([heads, self.for_kind(kind, &["gxcl_sliding_kv_heads_factor"], &[])?.unwrap_or(1)]))
    }

    /// The compressed vectors, and the tokens of the group that is not yet complete.
    fn compressed(&self, kind: &Kind, vector_bytes: u64) -> Result<Vec<Buffer>> {
        let is_sparse = kind.has(Part::Index);
        let ratio = if is_sparse {
            self.get(&["compress_rates/compressed_sparse_attention", "compress_rate_csa"])?.unwrap_or(4)
        } else {
            self.get(&["compress_rates/heavily_compressed_attention", "compress_rate_hca"])?.unwrap_or(128)
        };
        Ok(vec![
            Buffer::new(vector_bytes, Rows::OnePer(ratio)),
            Buffer::new(vector_bytes, Rows::Fixed(kind.uncompressed_vectors(ratio))),
        ])
    }

    fn index(&self, kind: &Kind) -> Result<Vec<Buffer>> {
        if self.shares_index()? {
            return Ok(vec![]);
        }
        let size = self.get(INDEX_SIZE)?.map_or_else(|| self.head_size(), Ok)?;
        let heads = self.get(&["indexer_kv_heads"])?.unwrap_or(1);
        let key_bytes = product([heads, size, self.get(&["gxcl_index_value_bytes"])?.unwrap_or(HALF_BYTES)]);
        if kind.has(Part::Compressed) {
            return self.compressed(kind, key_bytes);
        }
        let group = self.get(&["index_kpool", "indexer_compress_ratio", "index_compression"])?.unwrap_or(1);
        let waiting_keys = if group > 1 { 2 * group } else { 0 };
        Ok(vec![Buffer::new(key_bytes, Rows::OnePer(group)), Buffer::new(key_bytes, Rows::Fixed(waiting_keys))])
    }

    /// Whether the layer reads the tokens that an earlier layer's index has chosen.
    fn shares_index(&self) -> Result<bool> {
        let period = self.get(&["index_topk_freq"])?.unwrap_or(1).max(1);
        let offset = self.get(&["index_skip_topk_offset"])?.unwrap_or(2);
        Ok(match self.config.get(&["indexer_types", "index_topk_pattern"]) {
            Some(serde_json::Value::String(letters)) => letters.as_bytes().get(self.number) == Some(&b'S'),
            Some(types) => types[self.number] == "shared",
            None => !(self.number as u64 + 1).saturating_sub(offset).is_multiple_of(period),
        })
    }

    /// Each family of recurrence is known by a setting that only it has.
    fn state_bytes(&self, kind: &Kind) -> Result<u64> {
        let kernel = self.get(&[
            "linear_attn_config/short_conv_kernel_size",
            "linear_conv_kernel_dim",
            "short_conv_kernel_size",
            "mamba_d_conv",
            "conv_kernel",
            "conv_L_cache",
            "conv_kernel_size",
            "conv1d_width",
        ])?;
        let convolution = |channels| product([channels, kernel.unwrap_or(4), HALF_BYTES]);
        let recurrence = |heads, rows, columns| product([heads, rows, columns, FLOAT_BYTES]);

        // Gated DeltaNet, as in Qwen3.5.
        if let Some(value_heads) = self.get(&["linear_num_value_heads"])? {
            let key_size = self.required(&["linear_key_head_dim"])?;
            let value_size = self.required(&["linear_value_head_dim"])?;
            let queries_and_keys = product([2, self.required(&["linear_num_key_heads"])?, key_size]);
            let channels = queries_and_keys + product([value_heads, value_size]);
            return Ok(convolution(channels) + recurrence(value_heads, key_size, value_size));
        }
        // Kimi's delta attention.
        if let Some(size) = self.get(&["linear_attn_config/head_dim", "linear_head_dim"])? {
            let heads = self.required(&["linear_attn_config/num_heads", "linear_num_heads"])?;
            return Ok(convolution(product([3, heads, size])) + recurrence(heads, size, size));
        }
        if let Some(state_size) = self.get(&["mamba_d_state", "ssm_state_size", "state_size"])? {
            let inner_size = self.mamba_inner_size()?;
            // Only Mamba-2 has groups. Its convolution also covers their input and output projections.
            let groups = self.get(&["mamba_n_groups", "mamba_ngroups", "n_groups"])?.unwrap_or(0);
            return Ok(
                convolution(inner_size + product([2, groups, state_size])) + recurrence(1, inner_size, state_size)
            );
        }
        // LFM2's short convolution.
        if self.get(&["conv_L_cache"])?.is_some() {
            return Ok(convolution(self.required(HIDDEN_SIZE)?));
        }
        // Inkling convolves keys, values and both outputs, in 32 bits.
        if self.get(&["conv_kernel_size"])?.is_some() {
            return Ok(2 * convolution(self.token_values(kind)? + 2 * self.required(HIDDEN_SIZE)?));
        }
        // Zaya convolves queries and keys, and delays half of the values by a token.
        if let Some(first_kernel) = self.get(&["cca_time0"])? {
            let tokens = (first_kernel + self.required(&["cca_time1"])?).saturating_sub(2);
            let heads = self.required(HEADS)? + self.kv_heads(kind)?;
            let values = product([heads, self.head_size()?, tokens]) + self.token_values(kind)? / 4;
            return Ok(product([values, HALF_BYTES]));
        }
        // RecurrentGemma's gated recurrence.
        if let Some(width) = self.get(&["lru_width"])? {
            return Ok(convolution(width) + recurrence(1, 1, width));
        }
        // MiniMax's lightning attention.
        if self.config.family().starts_with("minimax") {
            return Ok(product([self.required(HEADS)?, self.head_size()?, self.head_size()?, HALF_BYTES]));
        }
        bail!("the config gives no size for it that is known")
    }

    fn mamba_inner_size(&self) -> Result<u64> {
        let heads = self.get(&["mamba_n_heads", "mamba_num_heads", "n_mamba_heads", "num_heads"])?;
        let expansion = self.get(&["mamba_expand", "expand"])?.unwrap_or(2);
        let size_of_heads = match self.config.get(&["mamba_d_head", "mamba_head_dim", "mamba_headdim"]) {
            // The value may be "auto".
            Some(size) => heads.zip(whole_number(size)).map(|(heads, size)| product([heads, size])),
            None => None,
        };
        let is_mamba_1 = matches!(self.config.family(), "mamba" | "falcon_mamba");
        let stated = self.get(if is_mamba_1 { &["intermediate_size"] } else { &["mamba_d_ssm"] })?;
        match stated.or(size_of_heads) {
            Some(size) => Ok(size),
            None => Ok(product([expansion, self.required(HIDDEN_SIZE)?])),
        }
    }
}
