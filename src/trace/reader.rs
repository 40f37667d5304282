//! Parses a trace's bytes into records. It trusts no count in the file, and never allocates.

use super::fault::Fault;
use super::format::{MAGIC, VERSION, ValueType};
use super::record::Record;

/// An iterator over a trace's records. It ends after the first fault.
#[derive(Clone)]
pub struct Records<'a> {
    unread: &'a [u8],
    /// The number of the next record, counted from 0.
    number: usize,
}

impl<'a> Records<'a> {
    /// Checks the start of a trace, and returns its records.
    pub fn new(trace: &'a [u8]) -> Result<Self, Fault> {
        let after_magic = trace.strip_prefix(&MAGIC).ok_or(Fault::Magic)?;
        let mut records = Self::starting_at(after_magic, 0);
        let version = records.read_u32()?;
        if version == VERSION { Ok(records) } else { Err(Fault::Version(version)) }
    }

    /// Continues a trace at bytes that start with the record of this number.
    pub(super) fn starting_at(unread: &'a [u8], number: usize) -> Self {
        Self { unread, number }
    }

    pub(super) fn unread_bytes(&self) -> usize {
        self.unread.len()
    }

    fn read_bytes(&mut self, len: usize) -> Result<&'a [u8], Fault> {
        self.unread.split_off(..len).ok_or(Fault::Cut(self.number))
    }

    fn read_array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        Ok(self.read_bytes(N)?.try_into().expect("exactly N bytes were read"))
    }

    fn read_u32(&mut self) -> Result<u32, Fault> {
        self.read_array().map(u32::from_le_bytes)
    }

    fn read_u64(&mut self) -> Result<u64, Fault> {
        self.read_array().map(u64::from_le_bytes)
    }

    /// Reads a count, and then that many items of `N` bytes.
    fn read_list<const N: usize>(&mut self) -> Result<&'a [[u8; N]], Fault> {
        let count = self.read_u32()? as usize;
        let (items, _) = self.read_bytes(count * N)?.as_chunks();
        Ok(items)
    }

    fn read_text(&mut self) -> Result<&'a str, Fault> {
        let len = self.read_u32()? as usize;
        str::from_utf8(self.read_bytes(len)?).map_err(|_| Fault::Text(self.number))
    }

    pub(super) fn read_record(&mut self) -> Result<Record<'a>, Fault> {
        let id = self.read_u64()?;
        let operation = self.read_text()?;
        let name = self.read_text()?;
        let code = self.read_u64()?;
        let value_type = ValueType::from_code(code).ok_or(Fault::TypeCode(self.number, code))?;
        let shape = self.read_list()?;
        let children = self.read_list()?;
        let data_bytes = self.read_u64()?;
        if bytes_for_shape(value_type, shape) != Some(data_bytes.into()) {
            return Err(Fault::Shape(self.number));
        }
        let data = self.read_bytes(data_bytes as usize)?;
        Ok(Record { id, operation, name, value_type, shape, children, data })
    }
}

/// Returns the size of a tensor's data, or `None` if an extent is negative.
///
/// The product saturates at a value that no 64-bit length can equal, and a later extent of 0 still makes it 0.
fn bytes_for_shape(value_type: ValueType, shape: &[[u8; 4]]) -> Option<u128> {
    let mut bytes = value_type.element().bytes() as u128;
    for &extent in shape {
        let extent = u128::try_from(i32::from_le_bytes(extent)).ok()?;
        bytes = bytes.saturating_mul(extent);
    }
    Some(bytes)
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.unread.is_empty() {
            return None;
        }
        let record = self.read_record();
        self.number += 1;
        if record.is_err() {
            self.unread = &[];
        }
        Some(record)
    }
}
