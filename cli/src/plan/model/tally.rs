//! Which entry a tensor belongs to, by its name.
//!
//! A name with a number between dots, such as `model.layers.7.mlp`, is of layer 7 of the *stack* `model.layers`. The
//! stack with the most bytes is the model's. What runs after it is the head, and all else counts as the embedding.

use super::Model;
use crate::size;
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;

/// Of all stacks together.
const MOST_LAYERS: usize = 1 << 16;
pub const LONGEST_NAME: usize = 512;
const MOST_BYTES: usize = 1 << 53;

const PROJECTIONS: [&str; 7] = ["lm_head", "output", "embed_out", "head", "unembed", "classifier", "score"];
const LAST_NORMS: [&str; 9] =
    ["output_norm", "ln_f", "norm", "norm_f", "ln_out", "final_norm", "final_layernorm", "final_layer_norm", "pooler"];

#[derive(Default)]
pub struct Tally {
    layers: BTreeMap<(String, usize), usize>,
    embedding: usize,
    head: usize,
    has_projection: bool,
    total: usize,
}

impl Tally {
    pub fn add(&mut self, name: &str, bytes: u64) -> Result<()> {
        let bytes = bytes as usize;
        self.total = self.total.saturating_add(bytes);
        ensure!(self.total <= MOST_BYTES, "its tensors add up to more than any machine has");
        ensure!(name.len() <= LONGEST_NAME, "a tensor's name is over {LONGEST_NAME} bytes");
        let words: Vec<_> = name.split('.').collect();
        let has = |known: &[&str]| words.iter().any(|word| known.contains(word));
        if let Some((at, number)) = words.iter().enumerate().find_map(|(at, word)| Some((at, word.parse().ok()?))) {
            *self.layers.entry((words[..at].join("."), number)).or_default() += bytes;
            ensure!(self.layers.len() <= MOST_LAYERS, "it has over {MOST_LAYERS} layers");
        } else if (has(&PROJECTIONS) || has(&LAST_NORMS)) && !name.contains("vis") && !name.contains("embeddings") {
            self.head += bytes;
            self.has_projection |= has(&PROJECTIONS);
        } else {
            self.embedding += bytes;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Model> {
        let mut stacks = BTreeMap::<&str, usize>::new();
        self.layers.iter().for_each(|((stack, _), bytes)| *stacks.entry(stack).or_default() += bytes);
        let (&main, &bytes) =
            stacks.iter().max_by_key(|stack| stack.1).context("no tensor's name has the number of a layer")?;
        let (others, mut notes) = (stacks.values().sum::<usize>() - bytes, Vec::new());
        if stacks.len() > 1 {
            notes.push(format!("{} of layers outside {main:?} count as the embedding", size::format(others)));
        }
        if !self.has_projection {
            notes.push(
                "the head shares the embedding's matrix; on another device it needs a copy, which is not counted"
                    .into(),
            );
        }
        let layers = self.layers.iter().filter(|(key, _)| key.0 == main).map(|(key, &bytes)| (key.1, bytes)).collect();
        Ok(Model { embedding: self.embedding + others, layers, head: self.head, notes, ..Model::default() })
    }
}
