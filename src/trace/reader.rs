//! Reading a trace. No count in the file is trusted, and only an [`Index`] allocates.
#![allow(unsafe_code)]

use super::{MAGIC, Record, VERSION, ValueType};
use crate::error::{Error, OrSystem, Result, ensure, error};
use crate::sys::Mapping;
use crate::types::ElementType;
use std::path::Path;

/// What is wrong with a trace, or with a question about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    #[error("it is no trace: it does not start with MTRC")]
    Magic,
    #[error("it is MTRC version {0}, and only version 1 is known")]
    Version(u32),
    #[error("it is cut short in record {0}")]
    Cut(usize),
    #[error("record {0} has the unknown type code {1:#x}")]
    TypeCode(usize, u64),
    #[error("the operation or name of record {0} is not UTF-8")]
    Text(usize),
    #[error("the shape of record {0} contradicts the length of its data")]
    Shape(usize),
    #[error("record {0} has the input {1}, which is the id of no earlier record")]
    MissingChild(usize, u64),
    #[error("index {index} is out of range: there are {count}")]
    OutOfRange { index: usize, count: usize },
    #[error("the record holds {found}, not {asked}")]
    OtherType { asked: ElementType, found: ElementType },
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        error!(InvalidArgument, "{fault}")
    }
}

/// A trace's records in order. It ends after a fault.
#[derive(Clone)]
pub struct Records<'a> {
    rest: &'a [u8],
    number: usize,
}

impl<'a> Records<'a> {
    pub fn new(trace: &'a [u8]) -> Result<Self, Fault> {
        let rest = trace.strip_prefix(&MAGIC).ok_or(Fault::Magic)?;
        let mut records = Self { rest, number: 0 };
        let version = u32::from_le_bytes(records.word()?);
        if version == VERSION { Ok(records) } else { Err(Fault::Version(version)) }
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8], Fault> {
        self.rest.split_off(..len).ok_or(Fault::Cut(self.number))
    }

    fn word<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        Ok(self.take(N)?.as_chunks().0[0])
    }

    fn list<const N: usize>(&mut self) -> Result<&'a [[u8; N]], Fault> {
        let count = u32::from_le_bytes(self.word()?) as usize;
        Ok(self.take(count * N)?.as_chunks().0)
    }

    fn text(&mut self) -> Result<&'a str, Fault> {
        str::from_utf8(self.list::<1>()?.as_flattened()).map_err(|_| Fault::Text(self.number))
    }

    fn record(&mut self) -> Result<Record<'a>, Fault> {
        let (id, operation, name) = (u64::from_le_bytes(self.word()?), self.text()?, self.text()?);
        let code = u64::from_le_bytes(self.word()?);
        let value_type = ValueType::from_code(code).ok_or(Fault::TypeCode(self.number, code))?;
        let (shape, children, len) = (self.list()?, self.list()?, u64::from_le_bytes(self.word()?));
        let mut extents = shape.iter().map(|&extent| u128::try_from(i32::from_le_bytes(extent)).ok());
        let bytes = extents.try_fold(u128::from(code as u8), |bytes, extent| Some(bytes.saturating_mul(extent?)));
        if bytes != Some(len.into()) {
            return Err(Fault::Shape(self.number));
        }
        Ok(Record { id, operation, name, value_type, shape, children, data: self.take(len as usize)? })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        let record = (!self.rest.is_empty()).then(|| self.record())?;
        (self.number, self.rest) = (self.number + 1, if record.is_ok() { self.rest } else { &[] });
        Some(record)
    }
}

/// A file, mapped.
pub struct TraceFile(Mapping);

impl TraceFile {
    /// # Safety
    /// The file may grow while it is open, but must not otherwise change.
    pub unsafe fn open(path: &Path) -> Result<Self> {
        let doing = format!("read {}", path.display());
        let metadata = path.metadata().or_system(&doing)?;
        ensure!(metadata.is_file(), InvalidArgument, "{} is not a regular file", path.display());
        ensure!(metadata.len() > 0, InvalidArgument, "{}: {}", path.display(), Fault::Magic);
        let file = Self(std::fs::File::open(path).and_then(|file| Mapping::of_file(&file)).or_system(&doing)?);
        Records::new(file.as_ref()).map_err(|fault| Error::from(fault).within(path.display()))?;
        Ok(file)
    }

    pub fn records(&self) -> Records<'_> {
        Records { rest: &self.as_ref()[MAGIC.len() + size_of_val(&VERSION)..], number: 0 }
    }
}

impl AsRef<[u8]> for TraceFile {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: whoever opened the file has promised that.
        unsafe { self.0.unchanging_bytes() }
    }
}

/// A trace whose records can be had by number. It takes 24 bytes for each.
pub struct Index<Bytes> {
    trace: Bytes,
    starts: Vec<usize>,
    /// Each record's id and number, sorted.
    ids: Vec<(u64, usize)>,
    /// The file ends in the middle of a further record.
    pub is_cut: bool,
}

impl<Bytes: AsRef<[u8]>> Index<Bytes> {
    pub fn new(trace: Bytes) -> Result<Self> {
        let (mut records, mut is_cut) = (Records::new(trace.as_ref())?, false);
        let (mut starts, mut ids, count) = (Vec::new(), Vec::new(), records.clone().count());
        crate::sys::heap::make_room(&mut starts, count)?;
        crate::sys::heap::make_room(&mut ids, count)?;
        while let (start, Some(record)) = (trace.as_ref().len() - records.rest.len(), records.next()) {
            match record {
                Ok(record) => (ids.push((record.id, starts.len())), starts.push(start)).1,
                Err(Fault::Cut(_)) => is_cut = true,
                Err(fault) => return Err(fault.into()),
            }
        }
        ids.sort_unstable();
        Ok(Self { trace, starts, ids, is_cut })
    }

    pub fn count(&self) -> usize {
        self.starts.len()
    }

    pub fn record(&self, number: usize) -> Result<Record<'_>, Fault> {
        let start = *self.starts.get(number).ok_or(Fault::OutOfRange { index: number, count: self.count() })?;
        Records { rest: &self.trace.as_ref()[start..], number }.record()
    }

    /// The number of a record's input: ids repeat, so it is the nearest earlier record with that id.
    pub fn input(&self, number: usize, argument: usize) -> Result<usize, Fault> {
        let children = self.record(number)?.children;
        let child = children.get(argument).ok_or(Fault::OutOfRange { index: argument, count: children.len() })?;
        let id = u64::from_le_bytes(*child);
        let nearest = self.ids[..self.ids.partition_point(|&entry| entry < (id, number))].last();
        nearest.filter(|entry| entry.0 == id).map(|entry| entry.1).ok_or(Fault::MissingChild(number, id))
    }
}
