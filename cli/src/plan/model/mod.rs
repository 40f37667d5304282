//! Finds the sizes of a model's entries from the headers of its files. Time and memory are bounded, whatever a header
//! claims.
//!
//! Start with `reader.rs`. `files.rs` finds the shards, and `gguf.rs` and `safetensors.rs` parse their headers. They
//! give each tensor to `tally.rs`, which sorts it into an entry. `attention.rs` sizes the KV cache.

mod attention;
mod files;
mod ggml_types;
mod gguf;
mod reader;
mod safetensors;
mod tally;

// The tool uses only `Model`, and the fuzz target that includes this folder only `read_header`.
#[allow(unused_imports)]
pub use reader::{Model, read_header};
