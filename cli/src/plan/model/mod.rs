//! Finds the sizes of a model's entries from the headers of its files. Time and memory are bounded, whatever a header
//! claims.
//!
//! Start with `reader.rs`. `files.rs` finds the shards in a `folder.rs`, and `gguf.rs` and `safetensors.rs` parse their
//! headers. They give each tensor to `tally.rs`, which sorts it into an entry by what `names.rs` makes of its name.
//! `cache/` sizes the KV cache from the model's `settings.rs`.

pub mod cache;
pub mod files;
pub mod folder;
mod ggml_types;
mod gguf;
pub mod json;
mod names;
pub mod reader;
mod safetensors;
pub mod settings;
pub mod tally;
