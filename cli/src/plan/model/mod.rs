//! The sizes of a model's entries, from the headers of its files. Time and memory are bounded, whatever those claim.

mod attention;
mod files;
mod gguf;
mod safetensors;
pub mod tally;

pub use attention::Attention;

use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;
use tally::Tally;

#[derive(Default)]
pub struct Model {
    pub format: &'static str,
    pub files: usize,
    pub embedding: usize,
    /// Each one's number and bytes.
    pub layers: Vec<(usize, usize)>,
    pub head: usize,
    pub attention: Attention,
    pub notes: Vec<String>,
}

/// With its length. Opening a pipe could block.
fn open(path: &Path) -> Result<(BufReader<File>, u64)> {
    let metadata = path.metadata()?;
    ensure!(metadata.is_file(), "it is not a regular file");
    Ok((BufReader::new(File::open(path)?), metadata.len()))
}

/// Returns the format.
pub fn read_header(
    mut file: impl Read + Seek,
    len: u64,
    tally: &mut Tally,
    attention: &mut Attention,
) -> Result<&'static str> {
    let mut start = Vec::new();
    file.by_ref().take(16).read_to_end(&mut start)?;
    file.rewind()?;
    if start.starts_with(b"GGUF") {
        return gguf::read(file, len, tally, attention).map(|()| "GGUF");
    }
    ensure!(!start.starts_with(b"version https://"), "it is a Git LFS pointer; fetch the real file");
    ensure!(start.get(8) == Some(&b'{'), "it is neither a GGUF nor a safetensors file");
    safetensors::read(file, len, tally).map(|()| "safetensors")
}

impl Model {
    pub fn read(path: &Path) -> Result<Self> {
        let named = |path: &Path| path.display().to_string();
        let shards = files::shards(path).with_context(|| named(path))?;
        let (mut tally, mut attention, mut format) = (Tally::default(), Attention::default(), "");
        for shard in &shards {
            let read = open(shard).and_then(|(file, len)| read_header(file, len, &mut tally, &mut attention));
            format = read.with_context(|| named(shard))?;
        }
        if format == "safetensors" {
            match files::read_json(&shards[0].with_file_name("config.json"), 1 << 20) {
                Ok(config) => attention = Attention::from_config(config),
                Err(fault) => attention.fault = Some(format!("config.json: {fault}")),
            }
        }
        Ok(Self { format, files: shards.len(), attention, ..tally.finish().with_context(|| named(path))? })
    }
}
