//! Parses the header of a safetensors file: a length, then that much JSON with each tensor's place in the rest.

use super::json;
use super::tally::{Tally, Tensor};
use anyhow::{Context, Result, anyhow, ensure};
use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use std::io::Read;

/// The size of the length that the file starts with.
pub const LENGTH_BYTES: usize = 8;
/// This is the format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const MAX_DIMENSIONS: usize = 64;

/// Adds the file's tensors to `tally`.
pub fn read(mut file: impl Read, file_len: u64, tally: &mut Tally) -> Result<()> {
    let mut length = [0; LENGTH_BYTES];
    file.read_exact(&mut length)?;
    let json_len = u64::from_le_bytes(length);
    ensure!(json_len <= MAX_HEADER_BYTES, "its header claims {json_len} bytes, and the limit is {MAX_HEADER_BYTES}");
    let data_present = file_len.checked_sub(LENGTH_BYTES as u64 + json_len).context("it is cut short in its header")?;

    let mut json = serde_json::Deserializer::from_reader(json::stream(file.take(json_len))?);
    // The parser's message can quote the file at any length, so it is cut.
    let data_needed = json
        .deserialize_map(TensorVisitor { tally })
        .map_err(|error| anyhow!("its header is not valid: {:.200}", error.to_string()))?;
    ensure!(data_needed <= data_present, "it is cut short: its tensors need {} more bytes", data_needed - data_present);
    Ok(())
}

#[derive(serde::Deserialize)]
struct TensorInfo {
    data_offsets: [u64; 2],
    #[serde(default)]
    shape: Shape,
}

/// A list of extents that is refused as soon as it is too long.
#[derive(Default)]
struct Shape(Vec<u64>);

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Shape {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a shape")
    }

    fn visit_seq<Seq: SeqAccess<'de>>(mut self, mut extents: Seq) -> Result<Self, Seq::Error> {
        while let Some(extent) = extents.next_element()? {
            if self.0.len() == MAX_DIMENSIONS {
                return Err(Error::custom(format!("a tensor has more dimensions than the limit of {MAX_DIMENSIONS}")));
            }
            self.0.push(extent);
        }
        Ok(self)
    }
}

/// Adds each tensor to the tally as it is parsed, so that the header is never held whole.
struct TensorVisitor<'a> {
    tally: &'a mut Tally,
}

impl<'de> Visitor<'de> for TensorVisitor<'_> {
    /// The result is the offset at which the last tensor ends.
    type Value = u64;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a map of tensors")
    }

    fn visit_map<Map: MapAccess<'de>>(self, mut map: Map) -> Result<u64, Map::Error> {
        let mut last_end = 0;
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            let TensorInfo { data_offsets: [start, end], shape } = map.next_value()?;
            let bytes = end.checked_sub(start).ok_or_else(|| Error::custom("a tensor ends before it starts"))?;
            self.tally
                .add(&Tensor { name: &name, bytes, shape: &shape.0, block_elements: 1 })
                .map_err(Error::custom)?;
            last_end = last_end.max(end);
        }
        Ok(last_end)
    }
}
