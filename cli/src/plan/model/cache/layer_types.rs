//! Finds a layer's kind in `config.json`. transformers writes `layer_types` today, but older configs have a dozen other ways.

use super::super::settings::{Keys, Settings, whole_number};
use super::kinds::{self, CHUNKED, CROSS, FULL, HYBRID, HYBRID_SLIDING, INDEXED, LINEAR, NONE, SLIDING};
use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub const WINDOW: Keys = &["sliding_window_size", "sliding_window", "attention_window_size", "local_attention"];
const LAYER_TYPES: Keys = &["layer_types", "layers_block_type"];

/// How a setting tells the kind of each layer.
enum Form {
    /// The setting lists the kinds by name.
    Names,
    /// It lists names that repeat.
    RepeatedNames,
    /// It is a string with a letter for each layer, which repeats if it is short.
    Letters(&'static [(char, &'static str)]),
    /// It has a number for each layer, from which this function gives the kind.
    Codes(fn(u64) -> &'static str),
    /// It lists the layers of one kind, counting from `first`.
    Members { first: u64, listed: &'static str, others: &'static str },
    /// It is a number n: every nth layer has full attention, and the others have this kind.
    Period(&'static str),
    /// It is the name of the kind of all layers.
    Name,
}

/// The first setting that a config has in the given form decides.
#[rustfmt::skip]
const SELECTORS: &[(Keys, Form)] = &[
    (LAYER_TYPES, Form::Names),
    (&["block_types"], Form::RepeatedNames),
    (&["hybrid_override_pattern"], Form::Letters(&[('M', LINEAR), ('*', FULL), ('-', NONE), ('E', NONE)])),
    (&["sliding_window_pattern"], Form::Letters(&[('L', SLIDING), ('G', FULL)])),
    (&["compress_ratios"], Form::Codes(kinds::for_compression_ratio)),
    (&["hybrid_layer_pattern"], Form::Codes(|code| if code == 0 { FULL } else { SLIDING })),
    (&["attn_type_list"], Form::Codes(|code| if code == 0 { LINEAR } else { FULL })),
    (&["sparse_attention_config/sparse_attention_freq"], Form::Codes(|code| if code == 0 { FULL } else { INDEXED })),
    (&["linear_attn_config/kda_layers"], Form::Members { first: 1, listed: LINEAR, others: FULL }),
    (&["attn_layer_indices"], Form::Members { first: 0, listed: FULL, others: LINEAR }),
    (&["full_attn_idxs"], Form::Members { first: 0, listed: FULL, others: "conv" }),
    (&["local_layer_ids"], Form::Members { first: 0, listed: HYBRID_SLIDING, others: HYBRID }),
    (&["full_attention_interval", "layer_group_size", "attn_layer_period"], Form::Period(LINEAR)),
    (&["sliding_window_pattern", "_sliding_window_pattern", "global_attn_every_n_layers", "global_attention_every_n_layers"],
        Form::Period(SLIDING)),
    (&["gxcl_layer_type"], Form::Name),
];

/// Returns the name of the layer's kind, which may be one that the table of kinds lacks.
pub fn kind_of(config: &Settings, layer: usize) -> Result<&str> {
    // Every setting is looked up, so that one which `layer_types` repeats is not reported as unknown.
    let mut selected = None;
    for (keys, form) in SELECTORS {
        let kind =
            select(config, keys, form, layer).with_context(|| format!("{} is not valid for layer {layer}", keys[0]));
        selected = selected.or(kind.transpose());
    }
    let unselected = kind_without_selector(config, layer)?;
    let kind = selected.transpose()?.unwrap_or(unselected);

    let is_encoder = config.flag("gxcl_is_encoder") == Some(true) && config.flag("is_decoder") != Some(true);
    if is_encoder || uses_earlier_cache(config, layer)? {
        return Ok(NONE);
    }
    let lists_kinds = config.get(LAYER_TYPES).is_some();
    let has_window = config.number(WINDOW, layer)?.is_some_and(|window| window > 0);
    let has_chunks = config.number(&["attention_chunk_size"], layer)?.is_some();
    let has_indexer = config.get(&["index_topk", "indexer_budget"]).is_some() && config.flag("use_dsa") != Some(false);
    let kind = match kind {
        SLIDING if !has_window && has_chunks => CHUNKED,
        SLIDING if !has_window && !lists_kinds && searched_block(config, layer).is_none() => FULL,
        // RecurrentGemma's attention is always local.
        "attention" if config.get(&["block_types"]).is_some() => SLIDING,
        kind => kind,
    };
    Ok(match kind {
        FULL if has_indexer => INDEXED,
        FULL if config.flag("is_encoder_decoder") == Some(true) => CROSS,
        kind => kind,
    })
}

/// This limits the list of a [`Form::Members`], which is searched once for every layer.
const MAX_LISTED_LAYERS: usize = 1024;

/// Returns `None` if the config lacks the setting, or has it in another form.
fn select<'a>(config: &'a Settings, keys: Keys, form: &Form, layer: usize) -> Result<Option<&'a str>> {
    let item = |list: &'a [Value]| list.get(layer).context("it is too short");
    let name = |value: &'a Value| value.as_str().context("it has a value that is no name");
    Ok(Some(match (form, config.get(keys)) {
        (Form::Names, Some(Value::Array(list))) => name(item(list)?)?,
        (Form::RepeatedNames, Some(Value::Array(list))) if !list.is_empty() => name(&list[layer % list.len()])?,
        (Form::Letters(kinds), Some(Value::String(text))) if text.starts_with(|c: char| !c.is_ascii_digit()) => {
            let index = layer % text.len();
            let letter = text.get(index..=index).context("it is not ASCII")?;
            kinds.iter().find(|(known, _)| letter.starts_with(*known)).map_or(letter, |(_, kind)| kind)
        }
        (Form::Codes(kind_for), Some(Value::Array(list))) => {
            kind_for(whole_number(item(list)?).context("it has a value that is no whole number")?)
        }
        (Form::Members { first, listed, others }, Some(Value::Array(list))) => {
            ensure!(list.len() <= MAX_LISTED_LAYERS, "it lists over {MAX_LISTED_LAYERS} layers");
            let is_listed = list.iter().any(|number| whole_number(number) == Some(layer as u64 + first));
            if is_listed { listed } else { others }
        }
        (Form::Period(others), Some(period)) => {
            let period = whole_number(period).filter(|&period| period > 0).context("it is no positive number")?;
            let offset = config.number(&["attn_layer_offset"], layer)?.unwrap_or(period - 1);
            if layer as u64 % period == offset { FULL } else { others }
        }
        (Form::Name, Some(value)) => name(value)?,
        _ => return Ok(None),
    }))
}

fn kind_without_selector(config: &Settings, layer: usize) -> Result<&'static str> {
    if let Some(attention) = searched_block(config, layer) {
        let is_absent = attention["no_op"] == true || attention["replace_with_linear"] == true;
        let kind = if attention["window_length"].is_null() { FULL } else { SLIDING };
        return Ok(if is_absent { NONE } else { kind });
    }
    let has_heads = config.get(&["num_attention_heads", "n_head", "n_heads"]).is_some();
    if !has_heads && config.get(&["state_size", "ssm_cfg"]).is_some() {
        return Ok(LINEAR);
    }
    // Qwen's configs name a window that they do not use, or that the first layers do not.
    let first_sliding_layer = config.number(&["max_window_layers"], layer)?.unwrap_or(0);
    let may_slide = config.flag("use_sliding_window") != Some(false) && layer as u64 >= first_sliding_layer;
    Ok(if may_slide { SLIDING } else { FULL })
}

/// A model from an architecture search, such as Llama-Nemotron, describes each layer's attention by itself.
pub fn searched_block(config: &Settings, layer: usize) -> Option<&Value> {
    config.list(&["block_configs"])?.get(layer)?.get("attention")
}

fn uses_earlier_cache(config: &Settings, layer: usize) -> Result<bool> {
    let shared = config.number(&["num_kv_shared_layers"], layer)?.unwrap_or(0);
    let layers = config.number(&["num_hidden_layers"], layer)?;
    Ok(shared > 0 && layers.is_some_and(|layers| layer as u64 + shared >= layers))
}
