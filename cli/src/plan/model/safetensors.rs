//! A length, and then that much JSON with each tensor's place in the rest of the file.

use super::tally::Tally;
use anyhow::{Context, Result, ensure};
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use std::io::{BufReader, Read};

/// The format's own limit.
const LONGEST_HEADER: u64 = 100_000_000;

#[derive(serde::Deserialize)]
struct Tensor {
    data_offsets: [u64; 2],
}

/// Counts the tensors as they are parsed, and gives the end of the last.
struct Tensors<'a>(&'a mut Tally);

impl<'de> Visitor<'de> for Tensors<'_> {
    type Value = u64;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a map of tensors")
    }

    fn visit_map<Map: MapAccess<'de>>(self, mut map: Map) -> Result<u64, Map::Error> {
        let mut last = 0;
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            let [start, end] = map.next_value::<Tensor>()?.data_offsets;
            let bytes = end.checked_sub(start).ok_or_else(|| Error::custom("a tensor ends before it starts"))?;
            self.0.add(&name, bytes).map_err(Error::custom)?;
            last = last.max(end);
        }
        Ok(last)
    }
}

pub fn read(mut file: impl Read, len: u64, tally: &mut Tally) -> Result<()> {
    let mut word = [0; 8];
    file.read_exact(&mut word)?;
    let header = u64::from_le_bytes(word);
    ensure!(header <= LONGEST_HEADER, "its header claims {header} bytes, and the limit is {LONGEST_HEADER}");
    let data = len.checked_sub(8 + header).context("it is cut short in its header")?;
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(file.take(header)));
    let end = json
        .deserialize_map(Tensors(tally))
        .map_err(|fault| anyhow::anyhow!("its header is not valid: {:.200}", fault.to_string()))?;
    ensure!(end <= data, "it is cut short: its tensors need {} more bytes", end - data);
    Ok(())
}
