//! From what the user named to the files of one model.

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const INDEX: &str = ".safetensors.index.json";
const MOST_SHARDS: usize = 99_999;

pub fn read_json<T: DeserializeOwned>(path: &Path, longest: u64) -> Result<T> {
    let (file, len) = super::open(path)?;
    ensure!(len <= longest, "it has {len} bytes, and the limit is {longest}");
    Ok(serde_json::from_reader(file)?)
}

/// For `x-00002-of-00003.gguf`: the count, and the name of each shard by its number.
fn numbered(name: &str) -> Option<(usize, impl Fn(usize) -> String)> {
    let (stem, extension) = name.rsplit_once('.')?;
    let (before, count) = stem.rsplit_once("-of-")?;
    let (prefix, number) = before.rsplit_once('-')?;
    let total = count
        .parse()
        .ok()
        .filter(|&total| total <= MOST_SHARDS && number.parse().is_ok_and(|it| (1..=total).contains(&it)))?;
    Some((total, move |shard| format!("{prefix}-{shard:0width$}-of-{count}.{extension}", width = number.len())))
}

/// The one model in a folder.
fn choose(folder: &Path) -> Result<PathBuf> {
    let mut names = BTreeSet::new();
    for entry in folder.read_dir()? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        names.insert(numbered(&name).map_or_else(|| name.clone(), |(_, shard)| shard(1)));
    }
    let ending_in =
        |ends: &[&str]| Vec::from_iter(names.iter().filter(|name| ends.iter().any(|end| name.ends_with(end))).cloned());
    let indexes = ending_in(&[INDEX]);
    match &(if indexes.is_empty() { ending_in(&[".gguf", ".safetensors"]) } else { indexes })[..] {
        [] => bail!("the folder has no .gguf or .safetensors file"),
        [only] => Ok(folder.join(only)),
        [first, second, ..] => bail!("the folder has several models, such as {first} and {second}; name one"),
    }
}

pub fn shards(path: &Path) -> Result<Vec<PathBuf>> {
    #[derive(serde::Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let path = if path.metadata()?.is_dir() { choose(path)? } else { path.to_owned() };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if name.ends_with(".json") {
        let index: Index = read_json(&path, 32 << 20).with_context(|| format!("{name} is no safetensors index"))?;
        let names = BTreeSet::from_iter(index.weight_map.into_values());
        ensure!(!names.is_empty(), "{name} lists no tensor");
        return Ok(names.into_iter().map(|name| path.with_file_name(name)).collect());
    }
    Ok(match numbered(&name) {
        Some((count, shard)) => (1..=count).map(|number| path.with_file_name(shard(number))).collect(),
        None => vec![path.clone()],
    })
}
