//! Turns a model and a context length into entries: what each one holds, and what a token reads of it.

use super::model::cache::kinds::{self, Buffer, LayerCache, Rows};
use super::model::reader::{Format, Model};
use super::options::{Engine, Options};
use crate::size;
use anyhow::{Result, anyhow, ensure};
use serde::Serialize;
use std::collections::BTreeSet;

/// A layer's cache stays below this, so that the sum over all layers cannot overflow.
const MAX_CACHE_BYTES: usize = 1 << 47;
/// A note names this many causes at most.
const MAX_CAUSES: usize = 6;

#[derive(Default, Serialize)]
pub struct Entry {
    pub name: String,
    /// A layer has a kind if its cache is counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<&'static str>,
    pub weight_bytes: usize,
    pub kv_bytes: usize,
    /// A head that shares the embedding's matrix needs this much more on another device than the embedding's.
    pub copy_bytes: usize,
    /// One token reads this much of the weights and the cache, when the context is half full.
    pub read_bytes: usize,
}

impl Entry {
    /// The bytes of the weights and the cache, without the copy.
    pub fn bytes(&self) -> usize {
        self.weight_bytes + self.kv_bytes
    }

    pub fn layer_number(&self) -> Option<&str> {
        self.name.strip_prefix("layer ")
    }
}

pub struct Workload<'a> {
    pub model: &'a Model,
    /// The engine whose rules the splits follow, if any.
    pub engine: Option<Engine>,
    /// The entries are in the order in which they run: the embedding, the layers and the output head.
    pub entries: Vec<Entry>,
    pub notes: Vec<String>,
}

impl<'a> Workload<'a> {
    pub fn new(model: &'a Model, engine: Option<Engine>, options: &Options) -> Result<Self> {
        let mut workload = Self { model, engine, entries: Vec::new(), notes: model.sizes.notes.clone() };
        workload.add_embedding();
        workload.add_layers(options)?;
        workload.add_head();
        workload.note_unusual_layers();
        Ok(workload)
    }

    pub fn head(&self) -> usize {
        self.entries.len() - 1
    }

    /// The share of a layer's experts that a token reads. All count if the model does not say.
    pub fn active_share(&self, layer_number: usize) -> f64 {
        self.model.active_expert_share(layer_number).unwrap_or(1.0)
    }

    fn add_embedding(&mut self) {
        let sizes = &self.model.sizes;
        let row_bytes = sizes.token_embedding.bytes / sizes.token_embedding.rows.max(1) as usize;
        let name = "embedding".into();
        self.entries.push(Entry {
            name,
            weight_bytes: sizes.embedding.bytes,
            read_bytes: row_bytes,
            ..Entry::default()
        });
    }

    fn add_head(&mut self) {
        let weight_bytes = self.model.sizes.head.bytes;
        let copy_bytes = self.model.tied_bytes();
        if copy_bytes > 0 {
            let size = size::format(copy_bytes);
            self.notes
                .push(format!("the head shares the embedding's matrix; on another device it counts a copy of {size}"));
        }
        let read_bytes = weight_bytes + copy_bytes;
        self.entries.push(Entry {
            name: "output head".into(),
            weight_bytes,
            copy_bytes,
            read_bytes,
            ..Entry::default()
        });
    }

    fn add_layers(&mut self, options: &Options) -> Result<()> {
        let tokens = options.context.unwrap_or(0) as u64;
        let mut doubts = BTreeSet::new();
        let mut llama_cpp_bytes = 0;
        for layer in &self.model.sizes.layers {
            let mut entry =
                Entry { name: format!("layer {}", layer.number), weight_bytes: layer.bytes(), ..Entry::default() };
            if !self.model.is_draft_layer(layer.number) {
                let share = self.active_share(layer.number);
                entry.read_bytes = layer.sublayers().iter().map(|weights| weights.read_bytes(share)).sum();
            }
            if tokens > 0 {
                let cache = self.cache(layer.number, options)?;
                let padded_bytes =
                    if options.kv_bytes.is_some() { cache.bytes(tokens) } else { cache.bytes_in_llama_cpp(tokens) };
                entry.kv_bytes = if self.engine == Some(Engine::LlamaCpp) { padded_bytes } else { cache.bytes(tokens) };
                ensure!(entry.kv_bytes < MAX_CACHE_BYTES, "the KV cache is more than any machine has");
                llama_cpp_bytes = padded_bytes.saturating_add(llama_cpp_bytes);
                entry.read_bytes += cache.read_bytes(tokens / 2);
                entry.kind = options.kv_bytes.is_none().then_some(cache.kind);
                doubts.extend(cache.doubt);
            }
            self.entries.push(entry);
        }
        if tokens > 0 && options.kv_bytes.is_none() {
            self.note_doubts(doubts);
            self.note_padding(llama_cpp_bytes);
        }
        Ok(())
    }

    fn cache(&self, layer_number: usize, options: &Options) -> Result<LayerCache> {
        if let Some(bytes) = options.kv_bytes {
            return Ok(LayerCache {
                kind: kinds::FULL,
                buffers: vec![Buffer::new(bytes as u64, Rows::OnePer(1))],
                doubt: None,
            });
        }
        let cache = self.model.cache(layer_number);
        cache.map_err(|cause| anyhow!("the size of the KV cache is unknown ({cause:#}); give --kv-bytes"))
    }

    fn note_doubts(&mut self, doubts: BTreeSet<String>) {
        let mut causes: Vec<String> = doubts.into_iter().take(MAX_CAUSES).collect();
        let unknown = self.model.unknown_cache_settings();
        if !unknown.is_empty() {
            let names = unknown.iter().take(MAX_CAUSES).map(|name| format!("{:.60}", name.escape_debug().to_string()));
            causes.push(format!("it takes no account of {}", Vec::from_iter(names).join(", ")));
        }
        if !causes.is_empty() {
            self.notes.push(format!("the size of the KV cache is a guess: {}", causes.join("; ")));
        }
    }

    fn note_padding(&mut self, llama_cpp_bytes: usize) {
        let counted: usize = self.entries.iter().map(|entry| entry.kv_bytes).sum();
        if self.model.format == Format::Gguf && llama_cpp_bytes as f64 > 1.02 * counted as f64 {
            let size = size::format(llama_cpp_bytes);
            self.notes.push(format!("llama.cpp pads the KV cache to {size}, which --emit llama.cpp counts"));
        }
    }

    fn note_unusual_layers(&mut self) {
        let model = self.model;
        let layers = &model.sizes.layers;
        if let Some(draft) = layers.iter().find(|layer| model.is_draft_layer(layer.number)) {
            let first = draft.number;
            self.notes
                .push(format!("the layers from {first} on are for speculative decoding; only their weights count"));
        }
        let lacks_share = |number| model.active_expert_share(number).is_none();
        if layers.iter().any(|layer| layer.feed_forward.expert_bytes > 0 && lacks_share(layer.number)) {
            self.notes.push("the model does not say how many experts a token uses, so all count as read".to_owned());
        }
    }
}
