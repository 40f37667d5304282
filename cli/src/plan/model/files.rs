//! Finds the files of one model in a folder.

use super::folder::Folder;
use super::json;
use anyhow::{Context, Result, bail, ensure};
use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const MAX_SHARDS: usize = 99_999;
const MAX_SHARD_NAME_BYTES: usize = 255;
const MAX_INDEX_BYTES: u64 = 256 << 20;
/// Among several models in a folder, transformers loads the one with such a name.
pub const USUAL_NAMES: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];

/// Lists the files that hold the model's tensors, given one of them or their index. There is at least one.
pub fn shards(folder: &dyn Folder, path: &Path) -> Result<Vec<PathBuf>> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    ensure!(name != "config.json", "it has no sizes of tensors; give the model's folder or its Hugging Face name");
    if name.ends_with(".json") {
        return shards_in_index(folder, path).context("it is no safetensors index");
    }
    match ShardName::parse(&name) {
        Some(shard) => Ok(numbered_shards(folder, path, shard)),
        None => Ok(vec![path.to_owned()]),
    }
}

/// One shard's name does not tell whether the numbers start at 0, nor always whether they are padded with zeros.
fn numbered_shards(folder: &dyn Folder, path: &Path, mut shard: ShardName) -> Vec<PathBuf> {
    let exists = |name: String| folder.open(&path.with_file_name(name)).is_ok();
    if !exists(shard.with_number(1)) && exists(ShardName { number_width: 1, ..shard }.with_number(1)) {
        shard.number_width = 1;
    }
    let first = if exists(shard.with_number(0)) { 0 } else { 1 };
    // Among shards that start at 0, the total is either their count or the last number.
    let ends_before_total = first == 0 && !exists(shard.with_number(shard.total));
    let last = shard.total - usize::from(ends_before_total);
    (first..=last).map(|number| path.with_file_name(shard.with_number(number))).collect()
}

fn shards_in_index(folder: &dyn Folder, path: &Path) -> Result<Vec<PathBuf>> {
    #[derive(serde::Deserialize)]
    struct Index {
        weight_map: ShardNames,
    }
    let file = folder.open(path)?;
    ensure!(file.len <= MAX_INDEX_BYTES, "it has {} bytes, and the limit is {MAX_INDEX_BYTES}", file.len);
    let index: Index = json::parse(json::stream(file.reader)?)?;
    let ShardNames(names) = index.weight_map;
    ensure!(!names.is_empty(), "it lists no tensor");
    Ok(names.into_iter().map(|shard| path.with_file_name(shard)).collect())
}

/// The distinct values of a map from tensors to files. The tensors' names are not kept, since there may be millions.
struct ShardNames(BTreeSet<String>);

impl<'de> Deserialize<'de> for ShardNames {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(BTreeSet::new()))
    }
}

impl<'de> Visitor<'de> for ShardNames {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a map from tensors to files")
    }

    fn visit_map<Map: MapAccess<'de>>(mut self, mut map: Map) -> Result<Self, Map::Error> {
        while let Some((IgnoredAny, shard)) = map.next_entry::<_, String>()? {
            if shard.len() > MAX_SHARD_NAME_BYTES {
                return Err(Error::custom(format!("a file's name is over the limit of {MAX_SHARD_NAME_BYTES} bytes")));
            }
            self.0.insert(shard);
            if self.0.len() > MAX_SHARDS {
                return Err(Error::custom(format!("it names more files than the limit of {MAX_SHARDS}")));
            }
        }
        Ok(self)
    }
}

/// macOS leaves hidden files beside a copy, and llama.cpp keeps a vision tower in a file of its own.
pub fn is_side_file(name: &str) -> bool {
    name.starts_with('.') || name.contains("mmproj")
}

/// Returns the index, or else a shard, of the only model among these files.
pub fn only_model(names: &[String]) -> Result<PathBuf> {
    let mut indexes = BTreeSet::new();
    let mut first_shards = BTreeSet::new();
    let mut sharded_models = BTreeSet::new();
    for name in BTreeSet::from_iter(names.iter().filter(|name| !is_side_file(name))) {
        if name.ends_with(".safetensors.index.json") {
            indexes.insert(name.clone());
        } else if name.ends_with(".gguf") || name.ends_with(".safetensors") {
            let is_first =
                ShardName::parse(name).is_none_or(|shard| sharded_models.insert((shard.prefix, shard.suffix)));
            if is_first {
                first_shards.insert(name.clone());
            }
        }
    }
    let has_gguf = first_shards.iter().any(|name| name.ends_with(".gguf"));
    let models = Vec::from_iter(if indexes.is_empty() { first_shards } else { indexes });
    let usual = models.iter().find(|name| USUAL_NAMES.contains(&name.as_str()));
    match (&models[..], usual) {
        ([], _) => bail!("it has no .gguf or .safetensors file"),
        ([only], _) => Ok(only.into()),
        (_, Some(usual)) if !has_gguf => Ok(usual.into()),
        ([first, second, ..], _) => bail!("it has several models, such as {first} and {second}; name one"),
    }
}

/// A file name of the form `model-00002-of-00003.gguf`.
#[derive(Clone, Copy)]
struct ShardName<'a> {
    /// The text before the shard's number, such as `model`.
    prefix: &'a str,
    number_width: usize,
    /// The text after `-of-`, such as `00003.gguf`.
    suffix: &'a str,
    total: usize,
}

impl<'a> ShardName<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (prefix_and_number, suffix) = name.rsplit_once("-of-")?;
        let (total_text, _extension) = suffix.rsplit_once('.')?;
        let (prefix, number_text) = prefix_and_number.rsplit_once('-')?;
        let total: usize = total_text.parse().ok()?;
        let number: usize = number_text.parse().ok()?;
        if !(1..=MAX_SHARDS).contains(&total) || number > total {
            return None;
        }
        Some(Self { prefix, number_width: number_text.len(), suffix, total })
    }

    fn with_number(&self, number: usize) -> String {
        format!("{}-{number:0width$}-of-{}", self.prefix, self.suffix, width = self.number_width)
    }
}
