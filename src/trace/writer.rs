//! Writes a trace. Each record goes to the kernel at once, so a crash loses at most the record that is being written.

use super::format::{MAGIC, VERSION, ValueType};
use crate::error::{Error, OrSystem, Result, ensure, error};
use crate::types::{ElementType, MAX_BUFFER_BYTES};
use rustix::process::{Resource, getrlimit};
use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::path::{Path, PathBuf};

const MAX_TEXT_BYTES: usize = 1 << 16;
const MAX_DIMENSIONS: usize = 64;
const MAX_EXTENT: usize = i32::MAX as usize;
const MAX_INPUTS: usize = 1 << 16;

/// A tensor that is to be written as one record.
pub struct Tensor<'a> {
    /// The name of the operation that computed the tensor.
    pub operation: &'a str,
    pub name: &'a str,
    pub element: ElementType,
    /// The extent of each dimension, outermost first.
    pub shape: &'a [usize],
    /// The ids of the operation's inputs, as [`Writer::write`] returned them.
    pub inputs: &'a [u64],
    pub data: &'a [u8],
}

impl Tensor<'_> {
    /// Returns the size of the data of a tensor with this shape, or an error if the format cannot hold such a tensor.
    pub fn bytes(element: ElementType, shape: &[usize]) -> Result<usize> {
        ensure!(shape.len() <= MAX_DIMENSIONS, InvalidArgument, "a tensor has at most {MAX_DIMENSIONS} dimensions");
        let extents_fit = shape.iter().all(|&extent| extent <= MAX_EXTENT);
        match shape.iter().try_fold(element.bytes(), |bytes, &extent| bytes.checked_mul(extent)) {
            Some(bytes) if extents_fit && bytes <= MAX_BUFFER_BYTES => Ok(bytes),
            _ => Err(error!(
                InvalidArgument,
                "the shape {shape:?} is too large: an extent may be 2^31 - 1, and the data 2^56 bytes"
            )),
        }
    }

    /// Checks that the tensor can be written as the record with this id.
    fn check(&self, id: u64) -> Result<()> {
        let bytes = Self::bytes(self.element, self.shape)?;
        let given = self.data.len();
        ensure!(bytes == given, InvalidArgument, "the shape takes {bytes} bytes, and the data has {given}");
        let longest_text = self.operation.len().max(self.name.len());
        ensure!(longest_text <= MAX_TEXT_BYTES, InvalidArgument, "an operation or name may have 2^16 bytes");
        ensure!(self.inputs.len() <= MAX_INPUTS, InvalidArgument, "a tensor may have 2^16 inputs");
        for &input in self.inputs {
            ensure!(input < id, InvalidArgument, "the input {input} is the id of no earlier record");
        }
        Ok(())
    }

    /// Appends all of the record but its data to `header`.
    fn encode_header(&self, id: u64, header: &mut Vec<u8>) {
        let value_type = ValueType::of(self.element);
        header.extend(id.to_le_bytes());
        push_text(header, self.operation);
        if value_type.element() == self.element {
            push_text(header, self.name);
        } else {
            // The format has no code for the type, so the name says what it is.
            let separator = if self.name.is_empty() { "" } else { " " };
            push_text(header, &format!("{}{separator}type={}", self.name, self.element));
        }
        header.extend(value_type.code().to_le_bytes());

        // The parts of a complex number make one more dimension, the innermost.
        let is_complex = self.element.parts() > 1;
        push_u32(header, self.shape.len() + usize::from(is_complex));
        for &extent in self.shape {
            push_u32(header, extent);
        }
        if is_complex {
            push_u32(header, self.element.parts());
        }

        push_u32(header, self.inputs.len());
        for input in self.inputs {
            header.extend(input.to_le_bytes());
        }
        header.extend((self.data.len() as u64).to_le_bytes());
    }
}

fn push_u32(header: &mut Vec<u8>, value: usize) {
    header.extend((value as u32).to_le_bytes());
}

fn push_text(header: &mut Vec<u8>, text: &str) {
    push_u32(header, text.len());
    header.extend(text.as_bytes());
}

/// A trace file that is being written.
pub struct Writer {
    file: File,
    path: PathBuf,
    file_bytes: u64,
    /// A record's id is its number in the file.
    next_id: u64,
    /// The bytes that go before the data in the next write. The buffer is kept to save allocations.
    header: Vec<u8>,
    /// A failed write may have left a record cut short, which nothing may follow. So every later write fails the same way.
    failure: Option<Error>,
}

impl Writer {
    /// Creates a trace, or returns `None` if the file exists. No trace is ever overwritten.
    pub fn create(path: &Path) -> Result<Option<Self>> {
        let file = match File::create_new(path) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => return Ok(None),
            file => file.or_system(format_args!("create {}", path.display()))?,
        };
        let header = [MAGIC, VERSION.to_le_bytes()].concat();
        let mut writer = Self { file, path: path.into(), file_bytes: 0, next_id: 0, header, failure: None };
        writer.append(&[])?;
        Ok(Some(writer))
    }

    /// Appends a record, and returns its id. An invalid tensor leaves the file as it was.
    pub fn write(&mut self, tensor: &Tensor) -> Result<u64> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let id = self.next_id;
        tensor.check(id)?;
        self.header.clear();
        tensor.encode_header(id, &mut self.header);
        self.append(tensor.data)?;
        self.next_id += 1;
        Ok(id)
    }

    /// Writes the header and then `data`, and remembers a failure.
    fn append(&mut self, data: &[u8]) -> Result<()> {
        if let Err(cause) = self.write_to_file(data) {
            let failure = error!(System, "cannot write {}: {cause}", self.path.display());
            self.failure = Some(failure.clone());
            return Err(failure);
        }
        Ok(())
    }

    fn write_to_file(&mut self, data: &[u8]) -> io::Result<()> {
        self.file_bytes += (self.header.len() + data.len()) as u64;
        // The limit on file size is checked here, because the kernel would answer a breach with SIGXFSZ.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| self.file_bytes > limit) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut unwritten = &mut [IoSlice::new(&self.header), IoSlice::new(data)][..];
        while !unwritten.is_empty() {
            match self.file.write_vectored(unwritten) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(bytes) => IoSlice::advance_slices(&mut unwritten, bytes),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }
}
