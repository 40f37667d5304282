//! Sizes what each layer keeps between tokens: keys and values, an index of them, or a recurrent state.
//!
//! Start with the table in `kinds.rs`. `layer_types.rs` finds a layer's kind in `config.json`, with the `defaults.rs` of
//! its family, and `config.rs` finds its sizes there. `metadata.rs` does both for GGUF.

pub mod config;
pub mod defaults;
pub mod kinds;
mod layer_types;
pub mod metadata;
