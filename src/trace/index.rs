//! Finds a trace's records by number, and the records that were their inputs.

use super::fault::Fault;
use super::reader::Records;
use super::record::Record;
use crate::error::Result;
use crate::sys::heap;

/// A trace whose records can be read in any order. The index takes 24 bytes for each record.
pub struct Index<Bytes> {
    trace: Bytes,
    /// Each record starts at this offset in the trace.
    offsets: Vec<usize>,
    /// The records, sorted by id and then by number.
    by_id: Vec<IdEntry>,
    /// Whether the trace ends in the middle of a further record.
    pub is_cut: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct IdEntry {
    id: u64,
    number: usize,
}

impl<Bytes: AsRef<[u8]>> Index<Bytes> {
    /// Checks all records of a trace. Any fault is an error, except that the last record may be cut short.
    pub fn new(trace: Bytes) -> Result<Self> {
        let mut records = Records::new(trace.as_ref())?;
        let count = records.clone().count();
        let mut offsets = Vec::new();
        heap::make_room(&mut offsets, count)?;
        let mut by_id = Vec::new();
        heap::make_room(&mut by_id, count)?;

        let mut is_cut = false;
        loop {
            let offset = trace.as_ref().len() - records.unread_bytes();
            match records.next() {
                Some(Ok(record)) => {
                    by_id.push(IdEntry { id: record.id, number: offsets.len() });
                    offsets.push(offset);
                }
                Some(Err(Fault::Cut(_))) => is_cut = true,
                Some(Err(fault)) => return Err(fault.into()),
                None => break,
            }
        }
        by_id.sort_unstable();
        Ok(Self { trace, offsets, by_id, is_cut })
    }

    /// Returns the number of whole records.
    pub fn count(&self) -> usize {
        self.offsets.len()
    }

    /// Returns a record by its number, counted from 0.
    pub fn record(&self, number: usize) -> Result<Record<'_>, Fault> {
        let offset = *self.offsets.get(number).ok_or(Fault::OutOfRange { index: number, count: self.count() })?;
        Records::starting_at(&self.trace.as_ref()[offset..], number).read_record()
    }

    /// Returns the number of the record that is input `argument` of record `number`.
    ///
    /// A record names its inputs by id, and ids can repeat, so the input is the nearest earlier record with that id.
    pub fn input(&self, number: usize, argument: usize) -> Result<usize, Fault> {
        let children = self.record(number)?.children;
        let child = children.get(argument).ok_or(Fault::OutOfRange { index: argument, count: children.len() })?;
        let id = u64::from_le_bytes(*child);
        let entries_before = self.by_id.partition_point(|&entry| entry < IdEntry { id, number });
        match self.by_id[..entries_before].last() {
            Some(nearest) if nearest.id == id => Ok(nearest.number),
            _ => Err(Fault::MissingChild(number, id)),
        }
    }
}
