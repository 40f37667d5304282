//! The values that transformers assumes where a family's `config.json` is silent.

use super::super::settings::Settings;
use serde_json::{Map, Value};

/// Each row has some values of `model_type`, and their defaults as JSON.
///
/// Keys that start with `gxcl_` describe what a family's code does without any setting.
#[rustfmt::skip]
const DEFAULTS: &[(&[&str], &str)] = &[
    (&["llama", "mistral"], r#"{"hidden_size": 4096, "num_attention_heads": 32}"#),
    (&["mistral", "mixtral"], r#"{"num_key_value_heads": 8}"#),
    (&["gemma", "gemma2", "gemma3_text", "gemma3n_text", "gemma4_text"], r#"{"head_dim": 256}"#),
    (&["gemma2", "gemma3_text"], r#"{"num_attention_heads": 8, "num_key_value_heads": 4, "sliding_window": 4096}"#),
    (&["gemma2", "gpt_oss", "vaultgemma"], r#"{"sliding_window_pattern": 2}"#),
    (&["cohere2", "exaone4", "llama4_text", "olmo3"], r#"{"sliding_window_pattern": 4}"#),
    (&["gemma3n_text"], r#"{"sliding_window_pattern": 5}"#),
    (&["gemma3_text", "gemma4_text"], r#"{"sliding_window_pattern": 6}"#),
    (&["llama4_text"], r#"{"attention_chunk_size": 8192}"#),
    (&["qwen2", "qwen2_moe", "qwen3", "qwen3_moe"], r#"{"use_sliding_window": false}"#),
    (&["qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"], r#"{"full_attention_interval": 4}"#),
    (&["falcon", "gpt_bigcode"], r#"{"multi_query": true}"#),
    (&["mimo_v2_flash"], r#"{"gxcl_sliding_kv_heads_factor": 2}"#),
    (&["dots3_note_text"], r#"{"gxcl_index_value_bytes": 4}"#),
    (&["mistral_large4_text"], r#"{"gxcl_rotary_key_is_optional": true}"#),
    (&["longcat_flash"], r#"{"gxcl_attentions_in_layer": 2}"#),
    (&["falcon_h1"], r#"{"gxcl_layer_type": "hybrid"}"#),
    (&["mamba", "mamba2", "falcon_mamba", "rwkv"], r#"{"gxcl_layer_type": "linear_attention"}"#),
    (&["mamba", "falcon_mamba"], r#"{"state_size": 16, "conv_kernel": 4, "expand": 2}"#),
    (&["t5", "mt5", "bart", "whisper"], r#"{"is_encoder_decoder": true}"#),
    (&["albert", "bert", "deberta", "deberta-v2", "dinov2", "distilbert", "electra", "modernbert", "mpnet", "roberta",
       "vit", "wav2vec2", "xlm-roberta"], r#"{"gxcl_is_encoder": true}"#),
];

pub fn fill_in(mut settings: Settings) -> Settings {
    let family = settings.family().to_owned();
    for (_, json) in DEFAULTS.iter().filter(|(families, _)| families.contains(&family.as_str())) {
        let defaults: Map<String, Value> = serde_json::from_str(json).expect("the table is valid JSON");
        for (key, value) in defaults {
            settings.values.entry(key).or_insert(value);
        }
    }
    settings
}

#[test]
fn the_table_is_valid_json() {
    for (_, json) in DEFAULTS {
        assert!(serde_json::from_str::<Map<String, Value>>(json).is_ok(), "{json}");
    }
}
