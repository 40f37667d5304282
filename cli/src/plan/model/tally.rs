//! Adds up the tensors of each entry.
//!
//! The stack with the most bytes holds the model's layers, unless another is a decoder's. What runs after the layers is
//! the head, and all else counts as the embedding.

use super::names::{Name, Sublayer};
use crate::size;
use anyhow::{Context, Result, ensure};
use std::collections::{BTreeMap, BTreeSet};

pub const MAX_NAME_BYTES: usize = 512;
/// This limits the layers of all stacks together.
const MAX_LAYERS: usize = 1 << 16;
/// This limits the modules outside the layers whose names are kept.
const MAX_MODULES: usize = 1 << 12;
const MAX_TOTAL_BYTES: usize = 1 << 53;

pub struct Tensor<'a> {
    pub name: &'a str,
    pub bytes: u64,
    /// The outermost dimension comes first.
    pub shape: &'a [u64],
    /// A quantised row can be cut only at a multiple of this.
    pub block_elements: u64,
}

/// Some of a layer's tensors.
#[derive(Clone, Copy, Default)]
pub struct Weights {
    pub bytes: usize,
    /// Of those bytes, these belong to experts among which a token chooses.
    pub expert_bytes: usize,
    /// Of those bytes, no token reads these.
    pub unread_bytes: usize,
    /// The length of the dimension that a split by tensors cuts, or 0 if it is unknown.
    pub width: u64,
    pub block_elements: u64,
}

impl Weights {
    /// The bytes that one token reads, if it uses this share of the experts.
    pub fn read_bytes(&self, active_share: f64) -> usize {
        let idle_bytes = (self.expert_bytes as f64 * (1.0 - active_share)).round() as usize;
        self.bytes.saturating_sub(self.unread_bytes + idle_bytes)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Layer {
    pub number: usize,
    pub attention: Weights,
    pub feed_forward: Weights,
    pub other: Weights,
}

impl Layer {
    pub fn sublayers(&self) -> [Weights; 3] {
        [self.attention, self.feed_forward, self.other]
    }

    pub fn bytes(&self) -> usize {
        self.sublayers().iter().map(|weights| weights.bytes).sum()
    }

    fn add(&mut self, name: &Name, tensor: &Tensor) {
        let weights = match name.sublayer() {
            Sublayer::Attention => &mut self.attention,
            Sublayer::FeedForward => &mut self.feed_forward,
            Sublayer::Other => &mut self.other,
        };
        let bytes = tensor.bytes as usize;
        weights.bytes += bytes;
        if name.is_routed_expert() {
            weights.expert_bytes += bytes;
        } else if name.may_be_causal_mask() && tensor.shape.len() == 4 {
            weights.unread_bytes += bytes;
        }
        if name.is_sublayer_output() {
            weights.width = tensor.shape.last().copied().unwrap_or(0);
            weights.block_elements = tensor.block_elements;
        }
    }
}

/// The matrix that has a row for each token of the vocabulary.
#[derive(Clone, Copy, Default)]
pub struct TokenEmbedding {
    pub bytes: usize,
    pub rows: u64,
    pub columns: u64,
}

/// The embedding or the head.
#[derive(Default)]
pub struct Modules {
    pub bytes: usize,
    pub names: BTreeSet<String>,
}

impl Modules {
    fn add(&mut self, module: &str, bytes: usize) {
        self.bytes += bytes;
        if self.names.len() < MAX_MODULES {
            self.names.insert(module.to_owned());
        }
    }
}

/// The weights of each entry.
pub struct Sizes {
    pub embedding: Modules,
    pub token_embedding: TokenEmbedding,
    /// The name before each layer's number, such as `model.layers`.
    pub stack: String,
    /// There is at least one layer, and their numbers rise.
    pub layers: Vec<Layer>,
    pub head: Modules,
    pub has_output_projection: bool,
    /// The notes tell the user where the sizes may mislead.
    pub notes: Vec<String>,
}

/// The tensors so far.
#[derive(Default)]
pub struct Tally {
    stacks: BTreeMap<String, BTreeMap<usize, Layer>>,
    layer_count: usize,
    embedding: Modules,
    token_embedding: TokenEmbedding,
    head: Modules,
    total: usize,
    has_output_projection: bool,
    unknown_type: Option<u64>,
}

impl Tally {
    pub fn add(&mut self, tensor: &Tensor) -> Result<()> {
        let bytes = tensor.bytes as usize;
        self.total = self.total.saturating_add(bytes);
        ensure!(self.total <= MAX_TOTAL_BYTES, "its tensors add up to more than any machine has");
        ensure!(tensor.name.len() <= MAX_NAME_BYTES, "a tensor's name is over {MAX_NAME_BYTES} bytes");

        let name = Name::new(tensor.name);
        if let Some((stack, number)) = name.layer() {
            ensure!(u32::try_from(number).is_ok(), "a tensor is in layer {number}, which no model has");
            let layer = self.stacks.entry(stack).or_default().entry(number).or_insert_with(|| {
                self.layer_count += 1;
                Layer { number, ..Layer::default() }
            });
            layer.add(&name, tensor);
            ensure!(self.layer_count <= MAX_LAYERS, "it has over {MAX_LAYERS} layers");
            ensure!(self.stacks.len() <= MAX_MODULES, "it has over {MAX_MODULES} stacks of layers");
        } else if name.is_output_projection() || name.is_final_norm() {
            self.head.add(name.module(), bytes);
            self.has_output_projection |= name.is_output_projection() && !tensor.name.ends_with("bias");
        } else {
            self.embedding.add(name.module(), bytes);
            if name.is_token_embedding() && bytes > self.token_embedding.bytes {
                let rows = tensor.shape.first().copied().unwrap_or(1);
                let columns = tensor.shape.get(1).copied().unwrap_or(1);
                self.token_embedding = TokenEmbedding { bytes, rows, columns };
            }
        }
        Ok(())
    }

    pub fn note_unknown_type(&mut self, type_code: u64) {
        self.unknown_type = Some(type_code);
    }

    pub fn finish(mut self) -> Result<Sizes> {
        let stack = self.main_stack().context("no tensor's name has the number of a layer")?.to_owned();
        let layers = self.stacks.remove(&stack).unwrap_or_default().into_values().collect();

        let mut notes = Vec::new();
        if let Some(type_code) = self.unknown_type {
            notes.push(format!("ggml type {type_code} is unknown, so its tensors are sized by their offsets"));
        }
        if !self.stacks.is_empty() {
            let size = size::format(self.stacks.values().map(stack_bytes).sum());
            notes.push(format!("{size} of layers outside {stack:?} count as the embedding"));
        }
        for (name, layers) in &self.stacks {
            self.embedding.add(name, stack_bytes(layers));
        }
        let Self { embedding, token_embedding, head, has_output_projection, .. } = self;
        Ok(Sizes { embedding, token_embedding, stack, layers, head, has_output_projection, notes })
    }

    fn main_stack(&self) -> Option<&str> {
        let has_word = |name: &str, words: [&str; 2]| name.split('.').any(|word| words.contains(&word));
        let (largest, _) = self.stacks.iter().max_by_key(|(_, layers)| stack_bytes(layers))?;
        if !has_word(largest, ["encoder", "enc"]) {
            return Some(largest);
        }
        // An encoder runs once, and its decoder for every token.
        let decoders = self.stacks.iter().filter(|(name, _)| has_word(name, ["decoder", "dec"]));
        Some(decoders.max_by_key(|(_, layers)| stack_bytes(layers)).map_or(largest, |(name, _)| name))
    }
}

fn stack_bytes(layers: &BTreeMap<usize, Layer>) -> usize {
    layers.values().map(Layer::bytes).sum()
}
