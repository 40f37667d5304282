//! What sets the size of a KV cache.

use serde_json::Value;

/// Each field has one value, or one for each layer.
#[derive(Default)]
pub struct Attention {
    width: Vec<u64>,
    heads: Vec<u64>,
    kv_heads: Vec<u64>,
    key_size: Vec<u64>,
    value_size: Vec<u64>,
    /// Why the file that has these could not be read.
    pub fault: Option<String>,
}

impl Attention {
    /// The field for a GGUF key. Those of other models in the file, such as a vision tower's, have a longer prefix.
    pub fn gguf_field(&mut self, key: &str) -> Option<&mut Vec<u64>> {
        Some(match key.split_once('.')?.1 {
            "embedding_length" => &mut self.width,
            "attention.head_count" => &mut self.heads,
            "attention.head_count_kv" => &mut self.kv_heads,
            "attention.key_length" => &mut self.key_size,
            "attention.value_length" => &mut self.value_size,
            _ => return None,
        })
    }

    /// From the `config.json` of `transformers`.
    pub fn from_config(config: Value) -> Self {
        let config = config.get("text_config").unwrap_or(&config);
        let field = |keys: &[&str]| Vec::from_iter(keys.iter().find_map(|&key| config[key].as_u64()));
        let shares_one_head = config["multi_query"] == true && config["new_decoder_architecture"] != true;
        let width = field(&["hidden_size", "n_embd", "d_model"]);
        let heads = field(&["num_attention_heads", "n_head", "n_heads"]);
        // Latent attention keeps one compressed vector, from which both keys and values are made.
        if let Some((latent, rotary)) = config["kv_lora_rank"].as_u64().zip(config["qk_rope_head_dim"].as_u64()) {
            return Self {
                width,
                heads,
                kv_heads: vec![1],
                key_size: vec![latent],
                value_size: vec![rotary],
                fault: None,
            };
        }
        let kv_heads = if shares_one_head { vec![1] } else { field(&["num_key_value_heads", "num_kv_heads"]) };
        Self {
            width,
            heads,
            kv_heads,
            key_size: field(&["head_dim"]),
            value_size: field(&["v_head_dim", "head_dim"]),
            fault: None,
        }
    }

    /// For one token in a layer, at 16 bits a value.
    pub fn cache_bytes(&self, layer: usize) -> Option<usize> {
        let of = |field: &[u64]| field.get(if field.len() == 1 { 0 } else { layer }).copied();
        let size = |field| of(field).or_else(|| of(&self.width)?.checked_div(of(&self.heads)?));
        match of(&self.kv_heads).or(of(&self.heads))? {
            0 => Some(0),
            heads => Some(
                size(&self.key_size)?.saturating_add(size(&self.value_size)?).saturating_mul(heads).saturating_mul(2)
                    as usize,
            ),
        }
    }
}
