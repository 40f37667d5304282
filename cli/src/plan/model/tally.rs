//! Adds up the tensors of each entry, telling by a tensor's name which entry it belongs to.
//!
//! A name with a number between dots, such as `model.layers.7.mlp`, belongs to layer 7 of the *stack* `model.layers`.
//! The stack with the most bytes holds the model's layers. What runs after them is the head, and all else counts as the
//! embedding.

use crate::size;
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;

pub const MAX_NAME_BYTES: usize = 512;
/// This limits the layers of all stacks together.
const MAX_LAYERS: usize = 1 << 16;
const MAX_TOTAL_BYTES: usize = 1 << 53;

/// The words that name the head's output matrix, and the norm before it, in the usual architectures.
const OUTPUT_PROJECTIONS: [&str; 7] = ["lm_head", "output", "embed_out", "head", "unembed", "classifier", "score"];
const FINAL_NORMS: [&str; 9] =
    ["output_norm", "ln_f", "norm", "norm_f", "ln_out", "final_norm", "final_layernorm", "final_layer_norm", "pooler"];

/// The bytes of the weights of each entry.
pub struct Sizes {
    pub embedding: usize,
    /// There is at least one layer, and their numbers rise.
    pub layers: Vec<Layer>,
    pub head: usize,
    /// The notes tell the user where the sizes may mislead.
    pub notes: Vec<String>,
}

#[derive(PartialEq, PartialOrd)]
pub struct Layer {
    pub number: usize,
    pub bytes: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LayerName {
    stack: String,
    number: usize,
}

/// The bytes of the tensors so far.
#[derive(Default)]
pub struct Tally {
    layers: BTreeMap<LayerName, usize>,
    embedding: usize,
    head: usize,
    total: usize,
    has_output_projection: bool,
}

impl Tally {
    pub fn add(&mut self, name: &str, bytes: u64) -> Result<()> {
        let bytes = bytes as usize;
        self.total = self.total.saturating_add(bytes);
        ensure!(self.total <= MAX_TOTAL_BYTES, "its tensors add up to more than any machine has");
        ensure!(name.len() <= MAX_NAME_BYTES, "a tensor's name is over {MAX_NAME_BYTES} bytes");

        let words: Vec<&str> = name.split('.').collect();
        if let Some(layer) = layer_name(&words) {
            *self.layers.entry(layer).or_default() += bytes;
            ensure!(self.layers.len() <= MAX_LAYERS, "it has over {MAX_LAYERS} layers");
            return Ok(());
        }
        let is_projection = words.iter().any(|word| OUTPUT_PROJECTIONS.contains(word));
        let is_final_norm = words.iter().any(|word| FINAL_NORMS.contains(word));
        // Vision towers and embeddings have norms and heads of the same names, which run before the layers.
        let runs_first = name.contains("vis") || name.contains("embeddings");
        if (is_projection || is_final_norm) && !runs_first {
            self.head += bytes;
            self.has_output_projection |= is_projection;
        } else {
            self.embedding += bytes;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Sizes> {
        let main_stack = self.largest_stack().context("no tensor's name has the number of a layer")?;
        let mut layers = Vec::new();
        let mut bytes_of_other_stacks = 0;
        for (name, &bytes) in &self.layers {
            if name.stack == main_stack {
                layers.push(Layer { number: name.number, bytes });
            } else {
                bytes_of_other_stacks += bytes;
            }
        }

        let mut notes = Vec::new();
        if layers.len() < self.layers.len() {
            let size = size::format(bytes_of_other_stacks);
            notes.push(format!("{size} of layers outside {main_stack:?} count as the embedding"));
        }
        if !self.has_output_projection {
            let note =
                "the head shares the embedding's matrix; on another device it needs a copy, which is not counted";
            notes.push(note.to_owned());
        }
        Ok(Sizes { embedding: self.embedding + bytes_of_other_stacks, layers, head: self.head, notes })
    }

    fn largest_stack(&self) -> Option<&str> {
        let mut bytes_by_stack = BTreeMap::<&str, usize>::new();
        for (name, bytes) in &self.layers {
            *bytes_by_stack.entry(&name.stack).or_default() += bytes;
        }
        let (stack, _) = bytes_by_stack.into_iter().max_by_key(|&(_, bytes)| bytes)?;
        Some(stack)
    }
}

/// The first word that is a number names the layer, and the words before it name the stack.
fn layer_name(words: &[&str]) -> Option<LayerName> {
    for (index, word) in words.iter().enumerate() {
        if let Ok(number) = word.parse() {
            return Some(LayerName { stack: words[..index].join("."), number });
        }
    }
    None
}
