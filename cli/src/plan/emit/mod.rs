//! Writes a split in an engine's own terms, with a file for each engine. `shell.rs` quotes the commands.

pub mod llama_cpp;
mod shell;
pub mod transformers;
pub mod vllm;
