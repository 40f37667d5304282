//! The dimensions of a model's attention heads, which set the size of its KV cache.

use serde_json::Value;

/// The cache is taken to hold 16-bit values.
const BYTES_PER_VALUE: u64 = 2;

/// Each list is empty if the model does not say, and otherwise holds one value for all layers or one for each.
#[derive(Default)]
pub struct Attention {
    hidden_size: Vec<u64>,
    heads: Vec<u64>,
    kv_heads: Vec<u64>,
    key_size: Vec<u64>,
    value_size: Vec<u64>,
    /// Says why the file that has these dimensions could not be read.
    pub read_error: Option<String>,
}

impl Attention {
    /// Returns the field that a GGUF key such as `llama.embedding_length` sets.
    ///
    /// The keys of other models in the file, such as a vision tower, have a longer prefix and match nothing.
    pub fn field_for_gguf_key(&mut self, key: &str) -> Option<&mut Vec<u64>> {
        let (_architecture, name) = key.split_once('.')?;
        match name {
            "embedding_length" => Some(&mut self.hidden_size),
            "attention.head_count" => Some(&mut self.heads),
            "attention.head_count_kv" => Some(&mut self.kv_heads),
            "attention.key_length" => Some(&mut self.key_size),
            "attention.value_length" => Some(&mut self.value_size),
            _ => None,
        }
    }

    /// Reads the `config.json` of the `transformers` package.
    pub fn from_config(config: &Value) -> Self {
        let config = config.get("text_config").unwrap_or(config);
        let first_of = |keys: &[&str]| Vec::from_iter(keys.iter().find_map(|&key| config[key].as_u64()));
        let mut attention = Self {
            hidden_size: first_of(&["hidden_size", "n_embd", "d_model"]),
            heads: first_of(&["num_attention_heads", "n_head", "n_heads"]),
            kv_heads: first_of(&["num_key_value_heads", "num_kv_heads"]),
            key_size: first_of(&["head_dim"]),
            value_size: first_of(&["v_head_dim", "head_dim"]),
            read_error: None,
        };
        if config["multi_query"] == true && config["new_decoder_architecture"] != true {
            attention.kv_heads = vec![1];
        }
        // Latent attention keeps one compressed vector, from which both keys and values are made, and one rotary key.
        if let Some(latent_size) = config["kv_lora_rank"].as_u64()
            && let Some(rotary_size) = config["qk_rope_head_dim"].as_u64()
        {
            attention.kv_heads = vec![1];
            attention.key_size = vec![latent_size];
            attention.value_size = vec![rotary_size];
        }
        attention
    }

    /// The bytes that one token takes in a layer's cache, if the model says enough.
    pub fn cache_bytes(&self, layer: usize) -> Option<usize> {
        let kv_heads = value_in_layer(&self.kv_heads, layer).or(value_in_layer(&self.heads, layer))?;
        if kv_heads == 0 {
            return Some(0);
        }
        let key_size = value_in_layer(&self.key_size, layer).or(self.default_head_size(layer))?;
        let value_size = value_in_layer(&self.value_size, layer).or(self.default_head_size(layer))?;
        let values = key_size.saturating_add(value_size).saturating_mul(kv_heads);
        Some(values.saturating_mul(BYTES_PER_VALUE) as usize)
    }

    fn default_head_size(&self, layer: usize) -> Option<u64> {
        value_in_layer(&self.hidden_size, layer)?.checked_div(value_in_layer(&self.heads, layer)?)
    }
}

fn value_in_layer(values: &[u64], layer: usize) -> Option<u64> {
    match values {
        [for_all_layers] => Some(*for_all_layers),
        for_each_layer => for_each_layer.get(layer).copied(),
    }
}
