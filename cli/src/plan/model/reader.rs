//! Reads the header of each shard of a model, whichever format it has.

use super::attention::Attention;
use super::tally::{Sizes, Tally};
use super::{files, gguf, safetensors};
use anyhow::{Context, Result, ensure};
use std::io::{Read, Seek};
use std::path::Path;

const MAX_CONFIG_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Gguf,
    Safetensors,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gguf => "GGUF",
            Self::Safetensors => "safetensors",
        }
    }
}

pub struct Model {
    pub format: Format,
    /// The number of shards.
    pub files: usize,
    pub sizes: Sizes,
    pub attention: Attention,
}

impl Model {
    /// `path` names a model's file, any of its shards, its index, or the folder that holds it.
    pub fn read(path: &Path) -> Result<Self> {
        let shards = files::shards(path).with_context(|| path.display().to_string())?;
        let mut tally = Tally::default();
        let mut attention = Attention::default();
        let mut format = Format::Gguf;
        for shard in &shards {
            format = read_shard(shard, &mut tally, &mut attention).with_context(|| shard.display().to_string())?;
        }
        // A safetensors header does not describe the attention heads; a file beside it does.
        if format == Format::Safetensors {
            match files::read_json(&shards[0].with_file_name("config.json"), MAX_CONFIG_BYTES) {
                Ok(config) => attention = Attention::from_config(&config),
                Err(error) => attention.read_error = Some(format!("config.json: {error}")),
            }
        }
        let sizes = tally.finish().with_context(|| path.display().to_string())?;
        Ok(Self { format, files: shards.len(), sizes, attention })
    }
}

fn read_shard(path: &Path, tally: &mut Tally, attention: &mut Attention) -> Result<Format> {
    let (file, file_len) = files::open(path)?;
    read_header(file, file_len, tally, attention)
}

/// Recognises the format by the first bytes, and adds what the header says to `tally` and `attention`.
pub fn read_header(
    mut file: impl Read + Seek,
    file_len: u64,
    tally: &mut Tally,
    attention: &mut Attention,
) -> Result<Format> {
    let mut start = Vec::new();
    file.by_ref().take(16).read_to_end(&mut start)?;
    file.rewind()?;
    if start.starts_with(gguf::MAGIC) {
        gguf::read(file, file_len, tally, attention)?;
        return Ok(Format::Gguf);
    }
    ensure!(!start.starts_with(b"version https://"), "it is a Git LFS pointer; fetch the real file");
    ensure!(start.get(safetensors::LENGTH_BYTES) == Some(&b'{'), "it is neither a GGUF nor a safetensors file");
    safetensors::read(file, file_len, tally)?;
    Ok(Format::Safetensors)
}
