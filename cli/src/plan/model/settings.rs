//! A model's hyperparameters, from `config.json` or from GGUF metadata.
//!
//! Models spell one setting in several ways, so a look-up takes a list of keys and uses the first that has a value. In a
//! key, `/` leads into a nested object.

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};
use std::cell::RefCell;
use std::collections::BTreeSet;

/// The config of a model with several towers has the language model's under one of these keys.
const LANGUAGE_MODEL_KEYS: [&str; 5] = ["thinker_config", "text_config", "llm_config", "language_config", "decoder"];
/// A larger number is refused, so that sums of a few cannot overflow.
const MAX_NUMBER: u64 = 1 << 40;
const MAX_NUMBER_CHARS: usize = 64;

#[derive(Default)]
pub struct Settings {
    pub values: Map<String, Value>,
    /// The keys that have been looked up, which tells the settings that the tool understands from the others.
    looked_up: RefCell<BTreeSet<&'static str>>,
}

/// The spellings of one setting.
pub type Keys<'a> = &'a [&'static str];

impl Settings {
    /// Takes the language model's part of a config.
    pub fn from_config(mut config: Map<String, Value>) -> Self {
        for key in LANGUAGE_MODEL_KEYS {
            if let Some(Value::Object(inner)) = config.remove(key) {
                config.retain(|outer_key, _| {
                    matches!(
                        outer_key.as_str(),
                        "model_type" | "architectures" | "is_encoder_decoder" | "tie_word_embeddings"
                    )
                });
                // The outer class decides whether the model has a head.
                config.extend(inner.into_iter().filter(|(key, _)| key != "architectures"));
            }
        }
        Self { values: config, ..Self::default() }
    }

    /// The `model_type` of a config, or the architecture of a GGUF file.
    pub fn family(&self) -> &str {
        self.get(&["model_type", "architecture"]).and_then(Value::as_str).unwrap_or_default()
    }

    /// The class that transformers makes for the model, such as `LlamaForCausalLM`.
    pub fn class(&self) -> Option<&str> {
        self.list(&["architectures"])?.first()?.as_str()
    }

    pub fn get(&self, keys: Keys) -> Option<&Value> {
        self.note_look_up(keys);
        keys.iter().find_map(|key| self.get_one(key))
    }

    fn note_look_up(&self, keys: Keys) {
        let outermost_keys = keys.iter().filter_map(|key| key.split('/').next());
        self.looked_up.borrow_mut().extend(outermost_keys);
    }

    /// Lists the keys that no look-up has named, and whose values could be a size, a pattern or a switch that is on.
    pub fn unused_keys(&self) -> impl Iterator<Item = &str> {
        let is_set = |value: &Value| match value {
            Value::Array(list) => !list.is_empty(),
            Value::Object(_) | Value::String(_) => true,
            _ => !value.is_f64() && whole_number(value).is_some_and(|number| number != 0),
        };
        let unused = self.values.iter().filter(|(key, _)| !self.looked_up.borrow().contains(key.as_str()));
        unused.filter(move |(_, value)| is_set(value)).map(|(key, _)| key.as_str())
    }

    /// The settings in which a config says that one layer differs from the others.
    fn overrides(&self, layer: usize) -> Option<&Value> {
        match self.get(&["per_layer_config", "block_configs"])? {
            Value::Array(list) => list.get(layer),
            // transformers pads the numbers with zeros.
            by_number => (1..=4).find_map(|width| by_number.get(format!("{layer:0width$}"))),
        }
    }

    fn get_one(&self, key: &str) -> Option<&Value> {
        let mut path = key.split('/');
        let outermost = self.values.get(path.next()?)?;
        path.try_fold(outermost, |value, name| value.get(name)).filter(|value| !value.is_null())
    }

    pub fn list(&self, keys: Keys) -> Option<&[Value]> {
        self.get(keys)?.as_array().map(Vec::as_slice)
    }

    pub fn flag(&self, key: &'static str) -> Option<bool> {
        whole_number(self.get(&[key])?).map(|number| number != 0)
    }

    /// Returns a setting's value for one layer. A setting has one number for all layers, or a list with one for each.
    pub fn number(&self, keys: Keys, layer: usize) -> Result<Option<u64>> {
        self.note_look_up(keys);
        let overrides = self.overrides(layer);
        for key in keys {
            let value = match overrides.and_then(|overrides| overrides.get(key)).or(self.get_one(key)) {
                None => continue,
                Some(Value::Array(list)) if list.len() == 1 => &list[0],
                Some(Value::Array(list)) => list.get(layer).with_context(|| format!("{key} lacks layer {layer}"))?,
                Some(value) => value,
            };
            // Configs switch a setting off with null or -1.
            if value.is_null() || *value == -1 {
                continue;
            }
            let number =
                whole_number(value).with_context(|| format!("{key} is {}, not a whole number", describe(value)))?;
            ensure!(number <= MAX_NUMBER, "{key} is more than any machine has");
            return Ok(Some(number));
        }
        Ok(None)
    }

    /// Like [`Self::number`], for a setting that must be there.
    pub fn required(&self, keys: Keys, layer: usize) -> Result<u64> {
        self.number(keys, layer)?.with_context(|| format!("the model does not give {}", keys[0]))
    }
}

/// Never prints a whole list or text, which would be slow, since a bad setting is described once for every layer.
fn describe(value: &Value) -> String {
    match value {
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "an object".to_owned(),
        Value::String(text) => format!("\"{text:.40}\""),
        scalar => scalar.to_string(),
    }
}

/// Accepts `64`, `64.0` and `"64"`, and takes a flag as 0 or 1.
pub fn whole_number(value: &Value) -> Option<u64> {
    let number = match value {
        Value::Bool(flag) => f64::from(*flag),
        Value::String(text) if text.len() <= MAX_NUMBER_CHARS => text.trim().parse().ok()?,
        _ => value.as_f64()?,
    };
    (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
}
