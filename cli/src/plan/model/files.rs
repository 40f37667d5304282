//! Finds the files of one model from the path that the user gave, and opens them.

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

const MAX_SHARDS: usize = 99_999;
const MAX_INDEX_BYTES: u64 = 32 << 20;

/// Opens a regular file, and returns it with its length. Anything else is refused, since opening a pipe could block.
pub fn open(path: &Path) -> Result<(BufReader<File>, u64)> {
    let metadata = path.metadata()?;
    ensure!(metadata.is_file(), "it is not a regular file");
    Ok((BufReader::new(File::open(path)?), metadata.len()))
}

pub fn read_json<T: DeserializeOwned>(path: &Path, max_bytes: u64) -> Result<T> {
    let (file, len) = open(path)?;
    ensure!(len <= max_bytes, "it has {len} bytes, and the limit is {max_bytes}");
    Ok(serde_json::from_reader(file)?)
}

/// Lists the files that hold the model's tensors. There is at least one.
pub fn shards(path: &Path) -> Result<Vec<PathBuf>> {
    let path = if path.metadata()?.is_dir() { only_model_in(path)? } else { path.to_owned() };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if name.ends_with(".json") {
        return shards_in_index(&path, &name);
    }
    match ShardName::parse(&name) {
        Some(shard) => Ok((1..=shard.total).map(|number| path.with_file_name(shard.with_number(number))).collect()),
        None => Ok(vec![path.clone()]),
    }
}

fn shards_in_index(path: &Path, name: &str) -> Result<Vec<PathBuf>> {
    #[derive(serde::Deserialize)]
    struct Index {
        /// The file of each tensor.
        weight_map: BTreeMap<String, String>,
    }
    let index: Index = read_json(path, MAX_INDEX_BYTES).with_context(|| format!("{name} is no safetensors index"))?;
    let shard_names = BTreeSet::from_iter(index.weight_map.into_values());
    ensure!(!shard_names.is_empty(), "{name} lists no tensor");
    Ok(shard_names.into_iter().map(|shard| path.with_file_name(shard)).collect())
}

/// Returns the index, or else the first shard, of the only model in a folder.
fn only_model_in(folder: &Path) -> Result<PathBuf> {
    let mut indexes = BTreeSet::new();
    let mut first_shards = BTreeSet::new();
    for entry in folder.read_dir()? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.ends_with(".safetensors.index.json") {
            indexes.insert(name);
        } else if name.ends_with(".gguf") || name.ends_with(".safetensors") {
            let first_shard = ShardName::parse(&name).map(|shard| shard.with_number(1));
            first_shards.insert(first_shard.unwrap_or(name));
        }
    }
    let models = Vec::from_iter(if indexes.is_empty() { first_shards } else { indexes });
    match &models[..] {
        [] => bail!("the folder has no .gguf or .safetensors file"),
        [only] => Ok(folder.join(only)),
        [first, second, ..] => bail!("the folder has several models, such as {first} and {second}; name one"),
    }
}

/// A file name of the form `model-00002-of-00003.gguf`.
struct ShardName<'a> {
    /// The text before the shard's number, such as `model`.
    prefix: &'a str,
    number_width: usize,
    /// The text after `-of-`, such as `00003.gguf`.
    suffix: String,
    total: usize,
}

impl<'a> ShardName<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (stem, extension) = name.rsplit_once('.')?;
        let (prefix_and_number, total_text) = stem.rsplit_once("-of-")?;
        let (prefix, number_text) = prefix_and_number.rsplit_once('-')?;
        let total: usize = total_text.parse().ok()?;
        let number: usize = number_text.parse().ok()?;
        if total > MAX_SHARDS || !(1..=total).contains(&number) {
            return None;
        }
        Some(Self { prefix, number_width: number_text.len(), suffix: format!("{total_text}.{extension}"), total })
    }

    fn with_number(&self, number: usize) -> String {
        format!("{}-{number:0width$}-of-{}", self.prefix, self.suffix, width = self.number_width)
    }
}
