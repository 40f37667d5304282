//! Parses the header of a little-endian GGUF file of version 2 or 3.
//!
//! The file holds a magic word, the version, two counts, typed metadata, a table of tensors, and then their data.

use super::attention::Attention;
use super::ggml_types;
use super::tally::{MAX_NAME_BYTES, Tally};
use anyhow::{Context, Result, bail, ensure};
use std::io::{Read, Seek};

pub const MAGIC: &[u8] = b"GGUF";

/// The headers of models with large vocabularies have about 15 MB.
const MAX_HEADER_BYTES: u64 = 128 << 20;
const MAX_KEY_BYTES: usize = 65_535;
const MAX_DIMENSIONS: u64 = 8;
const MAX_ARRAY_DEPTH: u32 = 8;
/// A longer array of numbers is skipped even if its key is wanted.
const MAX_NUMBERS_KEPT: u64 = 1 << 16;
const DEFAULT_ALIGNMENT: u64 = 32;

/// The codes of the two types of metadata that are not numbers.
const STRING: u64 = 8;
const ARRAY: u64 = 9;

/// The least that one of each takes in the file. A count is refused at once if that many cannot fit.
const MIN_STRING_BYTES: u64 = 8;
const MIN_ARRAY_BYTES: u64 = 12;
const MIN_KEY_AND_VALUE_BYTES: u64 = 13;
const MIN_TENSOR_BYTES: u64 = 24;

/// Adds the file's tensors to `tally`, and its metadata on attention to `attention`.
pub fn read(file: impl Read + Seek, file_len: u64, tally: &mut Tally, attention: &mut Attention) -> Result<()> {
    let mut reader = HeaderReader { file, position: 0, file_len };
    reader.skip(MAGIC.len() as u64, 1)?;
    let version = reader.read_u32()?;
    ensure!(
        matches!(version, 2 | 3),
        "it is GGUF version {version}, or big-endian; only little-endian 2 and 3 are known"
    );
    let tensor_count = reader.read_u64()?;
    let key_count = reader.read_u64()?;
    reader.check_room(tensor_count, MIN_TENSOR_BYTES)?;
    reader.check_room(key_count, MIN_KEY_AND_VALUE_BYTES)?;

    let mut alignment = vec![DEFAULT_ALIGNMENT];
    for _ in 0..key_count {
        let key = reader.read_string(MAX_KEY_BYTES)?;
        let value_type = reader.read_u32()?;
        let wanted = if key == "general.alignment" { Some(&mut alignment) } else { attention.field_for_gguf_key(&key) };
        reader.read_value(value_type, wanted, 0)?;
    }

    let mut data_needed = 0;
    for _ in 0..tensor_count {
        let tensor = reader.read_tensor()?;
        tally.add(&tensor.name, tensor.bytes)?;
        data_needed = tensor.offset.saturating_add(tensor.bytes).max(data_needed);
    }
    let data_start = alignment.first().and_then(|&alignment| reader.position.checked_next_multiple_of(alignment));
    let data_present = file_len.saturating_sub(data_start.context("its general.alignment is not valid")?);
    ensure!(data_needed <= data_present, "it is cut short: its tensors need {} more bytes", data_needed - data_present);
    Ok(())
}

/// The bytes in a metadata value of a numeric type.
fn number_bytes(value_type: u64) -> Result<u64> {
    match value_type {
        0 | 1 | 7 => Ok(1), // u8, i8, bool
        2 | 3 => Ok(2),     // u16, i16
        4..=6 => Ok(4),     // u32, i32, f32
        10..=12 => Ok(8),   // u64, i64, f64
        _ => bail!("its metadata has a value of the unknown type {value_type}"),
    }
}

struct Tensor {
    name: String,
    /// The offset counts from the start of the data.
    offset: u64,
    bytes: u64,
}

/// Reads the fields of a header in order, and never beyond the file or [`MAX_HEADER_BYTES`].
struct HeaderReader<R> {
    file: R,
    position: u64,
    file_len: u64,
}

impl<R: Read + Seek> HeaderReader<R> {
    /// Fails unless `count` things of `bytes_each` can follow.
    fn check_room(&self, count: u64, bytes_each: u64) -> Result<()> {
        let end = self.position.saturating_add(count.saturating_mul(bytes_each));
        ensure!(end <= MAX_HEADER_BYTES, "its header claims to be over the limit of {MAX_HEADER_BYTES} bytes");
        ensure!(end <= self.file_len, "it is cut short in its header");
        Ok(())
    }

    fn read_exact(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.check_room(bytes.len() as u64, 1)?;
        self.position += bytes.len() as u64;
        Ok(self.file.read_exact(bytes)?)
    }

    fn skip(&mut self, count: u64, bytes_each: u64) -> Result<()> {
        self.check_room(count, bytes_each)?;
        self.position += count * bytes_each;
        Ok(self.file.seek_relative((count * bytes_each) as i64)?)
    }

    fn read_unsigned(&mut self, bytes: u64) -> Result<u64> {
        let mut word = [0; 8];
        self.read_exact(&mut word[..bytes as usize])?;
        Ok(u64::from_le_bytes(word))
    }

    fn read_u32(&mut self) -> Result<u64> {
        self.read_unsigned(4)
    }

    fn read_u64(&mut self) -> Result<u64> {
        self.read_unsigned(8)
    }

    fn read_string(&mut self, max_bytes: usize) -> Result<String> {
        let len = self.read_u64()? as usize;
        ensure!(len <= max_bytes, "it claims a name of {len} bytes, and the limit is {max_bytes}");
        let mut bytes = vec![0; len];
        self.read_exact(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Passes over one metadata value. If it is a number or an array of numbers, `wanted` receives them.
    fn read_value(&mut self, value_type: u64, wanted: Option<&mut Vec<u64>>, depth: u32) -> Result<()> {
        ensure!(depth < MAX_ARRAY_DEPTH, "its metadata has arrays that nest too deeply");
        // A single value is read as an array of one.
        let mut element_type = value_type;
        let mut count = 1;
        if value_type == ARRAY {
            element_type = self.read_u32()?;
            count = self.read_u64()?;
        }
        match (element_type, wanted) {
            (STRING, _) => {
                self.check_room(count, MIN_STRING_BYTES)?;
                for _ in 0..count {
                    let len = self.read_u64()?;
                    self.skip(len, 1)?;
                }
            }
            (ARRAY, _) => {
                self.check_room(count, MIN_ARRAY_BYTES)?;
                for _ in 0..count {
                    self.read_value(ARRAY, None, depth + 1)?;
                }
            }
            (_, Some(numbers)) if count <= MAX_NUMBERS_KEPT => {
                numbers.clear();
                for _ in 0..count {
                    numbers.push(self.read_unsigned(number_bytes(element_type)?)?);
                }
            }
            _ => self.skip(count, number_bytes(element_type)?)?,
        }
        Ok(())
    }

    fn read_tensor(&mut self) -> Result<Tensor> {
        let name = self.read_string(MAX_NAME_BYTES)?;
        let dimensions = self.read_u32()?;
        ensure!(dimensions <= MAX_DIMENSIONS, "the tensor {name:?} claims {dimensions} dimensions");
        let shape = (0..dimensions).map(|_| self.read_u64()).collect::<Result<Vec<_>>>()?;
        let type_code = self.read_u32()?;
        let offset = self.read_u64()?;

        let block = ggml_types::block(type_code)
            .with_context(|| format!("the tensor {name:?} has the unknown ggml type {type_code}"))?;
        // The first dimension is the innermost, and blocks do not span rows.
        let row_elements = shape.first().copied().unwrap_or(1);
        ensure!(
            row_elements % block.elements == 0,
            "the rows of the tensor {name:?} are no whole number of its type's blocks"
        );
        let mut bytes = (row_elements / block.elements).saturating_mul(block.bytes);
        for &extent in shape.iter().skip(1) {
            bytes = bytes.saturating_mul(extent);
        }
        Ok(Tensor { name, offset, bytes })
    }
}
