//! Parses the header of a little-endian GGUF file of version 2 or 3.
//!
//! The file holds a magic word, the version, two counts, typed metadata, a table of tensors, and then their data.

use super::ggml_types;
use super::tally::{MAX_NAME_BYTES, Tally, Tensor};
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};
use std::io::{Read, Seek};

pub const MAGIC: &[u8] = b"GGUF";

/// The headers of models with large vocabularies have about 15 MB.
const MAX_HEADER_BYTES: u64 = 128 << 20;
const MAX_KEY_BYTES: usize = 65_535;
const MAX_DIMENSIONS: u64 = 8;
const MAX_ARRAY_DEPTH: u32 = 8;
/// The tensors of a file are held until all their offsets are known.
const MAX_TENSORS: u64 = 1 << 17;
/// Metadata beyond these limits is skipped. A model has some dozen settings, with at most one number for each layer.
const MAX_SETTINGS: usize = 512;
const MAX_SETTING_BYTES: usize = 128;
const MAX_NUMBERS_IN_SETTING: u64 = 2048;
const DEFAULT_ALIGNMENT: u64 = 32;

/// The codes of the two types of metadata that are not numbers.
const STRING: u64 = 8;
const ARRAY: u64 = 9;

/// The least that one of each takes in the file. A count is refused at once if that many cannot fit.
const MIN_STRING_BYTES: u64 = 8;
const MIN_ARRAY_BYTES: u64 = 12;
const MIN_KEY_AND_VALUE_BYTES: u64 = 13;
const MIN_TENSOR_BYTES: u64 = 24;

/// Adds the file's tensors to `tally`, and its metadata to `settings`.
///
/// A setting's name lacks the first word of its key, which is the architecture or `general`.
pub fn read(file: impl Read + Seek, file_len: u64, tally: &mut Tally, settings: &mut Map<String, Value>) -> Result<()> {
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

    ensure!(tensor_count <= MAX_TENSORS, "it has {tensor_count} tensors, and the limit is {MAX_TENSORS}");

    let mut alignment = Some(DEFAULT_ALIGNMENT);
    for _ in 0..key_count {
        let key = reader.read_string(MAX_KEY_BYTES)?;
        let value = reader.read_value()?;
        if key == "general.alignment" {
            alignment = value.as_u64();
        } else if let Some(name) = setting_name(&key)
            && settings.len() < MAX_SETTINGS
        {
            settings.insert(name.to_owned(), value);
        }
    }

    let tensors = (0..tensor_count).map(|_| reader.read_tensor()).collect::<Result<Vec<_>>>()?;
    let data_start = alignment.and_then(|alignment| reader.position.checked_next_multiple_of(alignment));
    let data_present = file_len.saturating_sub(data_start.context("its general.alignment is not valid")?);
    add_tensors(&tensors, data_present, tally)
}

fn setting_name(key: &str) -> Option<&str> {
    match key.split_once('.')? {
        ("general", "architecture") => Some("architecture"),
        ("general" | "tokenizer" | "split" | "quantize", _) => None,
        (_, name) => Some(name).filter(|name| name.len() <= MAX_SETTING_BYTES),
    }
}

fn add_tensors(tensors: &[TensorInfo], data_present: u64, tally: &mut Tally) -> Result<()> {
    let mut offsets = Vec::from_iter(tensors.iter().map(|tensor| tensor.offset));
    offsets.sort_unstable();
    let mut data_needed = 0;
    for TensorInfo { name, shape, type_code, offset } in tensors {
        let block = ggml_types::block(*type_code);
        let bytes = match &block {
            Some(block) => bytes_in_blocks(shape, block)
                .with_context(|| format!("the rows of the tensor {name:?} are no whole number of its type's blocks"))?,
            None => {
                // A tensor of a newer type takes the room up to the next one, which includes a little padding.
                let next = offsets.partition_point(|other| other <= offset);
                let end = offsets.get(next).copied().unwrap_or(data_present);
                ensure!(end > *offset, "it is cut short: the tensor {name:?} of ggml type {type_code} has no data");
                tally.note_unknown_type(*type_code);
                end - offset
            }
        };
        let block_elements = block.map_or(1, |block| block.elements);
        tally.add(&Tensor { name, bytes, shape, block_elements })?;
        data_needed = offset.saturating_add(bytes).max(data_needed);
    }
    ensure!(data_needed <= data_present, "it is cut short: its tensors need {} more bytes", data_needed - data_present);
    Ok(())
}

/// Returns `None` if a row is no whole number of blocks, since blocks do not span rows.
fn bytes_in_blocks(shape: &[u64], block: &ggml_types::Block) -> Option<u64> {
    let (&row_elements, outer_shape) = shape.split_last().unwrap_or((&1, &[]));
    let row_bytes = (row_elements / block.elements).saturating_mul(block.bytes);
    let bytes = outer_shape.iter().fold(row_bytes, |bytes, &extent| bytes.saturating_mul(extent));
    (row_elements % block.elements == 0).then_some(bytes)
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

struct TensorInfo {
    name: String,
    /// The outermost dimension comes first.
    shape: Vec<u64>,
    type_code: u64,
    /// The offset counts from the start of the data.
    offset: u64,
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
        self.read_text(len)
    }

    fn read_text(&mut self, len: usize) -> Result<String> {
        let mut bytes = vec![0; len];
        self.read_exact(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Reads a type and a metadata value. What cannot be a setting is passed over, and gives null.
    fn read_value(&mut self) -> Result<Value> {
        match self.read_u32()? {
            ARRAY => self.read_array(0),
            STRING => {
                let len = self.read_u64()?;
                if len > MAX_SETTING_BYTES as u64 {
                    self.skip(len, 1)?;
                    return Ok(Value::Null);
                }
                Ok(self.read_text(len as usize)?.into())
            }
            number_type => self.read_number(number_type),
        }
    }

    /// Gives null for floats and negative numbers, which size nothing.
    fn read_number(&mut self, number_type: u64) -> Result<Value> {
        let bytes = number_bytes(number_type)?;
        let bits = self.read_unsigned(bytes)?;
        let is_float = matches!(number_type, 6 | 12);
        let is_negative = matches!(number_type, 1 | 3 | 5 | 11) && bits >> (8 * bytes - 1) == 1;
        Ok(if is_float || is_negative { Value::Null } else { bits.into() })
    }

    fn read_array(&mut self, depth: u32) -> Result<Value> {
        ensure!(depth < MAX_ARRAY_DEPTH, "its metadata has arrays that nest too deeply");
        let element_type = self.read_u32()?;
        let count = self.read_u64()?;
        match element_type {
            STRING => {
                self.check_room(count, MIN_STRING_BYTES)?;
                for _ in 0..count {
                    let len = self.read_u64()?;
                    self.skip(len, 1)?;
                }
            }
            ARRAY => {
                self.check_room(count, MIN_ARRAY_BYTES)?;
                for _ in 0..count {
                    self.read_array(depth + 1)?;
                }
            }
            _ if count <= MAX_NUMBERS_IN_SETTING => {
                return (0..count).map(|_| self.read_number(element_type)).collect();
            }
            _ => self.skip(count, number_bytes(element_type)?)?,
        }
        Ok(Value::Null)
    }

    fn read_tensor(&mut self) -> Result<TensorInfo> {
        let name = self.read_string(MAX_NAME_BYTES)?;
        let dimensions = self.read_u32()?;
        ensure!(dimensions <= MAX_DIMENSIONS, "the tensor {name:?} claims {dimensions} dimensions");
        let mut shape = (0..dimensions).map(|_| self.read_u64()).collect::<Result<Vec<_>>>()?;
        // The file has the innermost dimension first.
        shape.reverse();
        let type_code = self.read_u32()?;
        let offset = self.read_u64()?;
        Ok(TensorInfo { name, shape, type_code, offset })
    }
}
