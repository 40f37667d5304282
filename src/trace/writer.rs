//! Writing a trace. Each record goes to the kernel at once, so a crash loses none but the one that it cuts.

use super::{MAGIC, VERSION, ValueType};
use crate::error::{Error, OrSystem, Result, ensure, error};
use crate::types::ElementType;
use rustix::process::{Resource, getrlimit};
use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::path::{Path, PathBuf};

const MOST_TEXT: usize = 1 << 16;
const MOST_DIMENSIONS: usize = 64;
const MOST_INPUTS: usize = 1 << 16;

pub struct Tensor<'a> {
    pub operation: &'a str,
    pub name: &'a str,
    pub element: ElementType,
    /// Outermost first.
    pub shape: &'a [usize],
    /// Ids that this writer has returned.
    pub inputs: &'a [u64],
    pub data: &'a [u8],
}

impl Tensor<'_> {
    /// The bytes of the data that a shape calls for.
    pub fn bytes(element: ElementType, shape: &[usize]) -> Result<usize> {
        ensure!(shape.len() <= MOST_DIMENSIONS, InvalidArgument, "a tensor has at most {MOST_DIMENSIONS} dimensions");
        let grow = |bytes: usize, &extent: &usize| bytes.checked_mul(extent).filter(|_| extent <= i32::MAX as usize);
        let bytes = shape.iter().try_fold(element.bytes(), grow).filter(|&bytes| bytes <= 1 << 56);
        let limits = "an extent may be 2^31 - 1, and the data 2^56 bytes";
        bytes.ok_or_else(|| error!(InvalidArgument, "the shape {shape:?} is too large: {limits}"))
    }
}

pub struct Writer {
    file: File,
    path: PathBuf,
    written: u64,
    /// A record's id is its number.
    records: u64,
    head: Vec<u8>,
    /// Nothing may follow a record that is cut.
    failure: Option<Error>,
}

impl Writer {
    /// `None` if the file exists: no trace is ever overwritten.
    pub fn create(path: &Path) -> Result<Option<Self>> {
        let file = match File::create_new(path) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => return Ok(None),
            file => file.or_system(format_args!("create {}", path.display()))?,
        };
        let head = [MAGIC, VERSION.to_le_bytes()].concat();
        let mut writer = Self { file, path: path.into(), written: 0, records: 0, head, failure: None };
        writer.append(&[]).map(|()| Some(writer))
    }

    /// Returns the record's id. A tensor that is refused leaves the file as it was.
    pub fn write(&mut self, &Tensor { operation, name, element, shape, inputs, data }: &Tensor) -> Result<u64> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let bytes = Tensor::bytes(element, shape)?;
        ensure!(bytes == data.len(), InvalidArgument, "the shape takes {bytes} bytes, and the data has {}", data.len());
        ensure!(
            operation.len().max(name.len()) <= MOST_TEXT,
            InvalidArgument,
            "an operation or name may have 2^16 bytes"
        );
        ensure!(inputs.len() <= MOST_INPUTS, InvalidArgument, "a tensor may have 2^16 inputs");
        if let Some(id) = inputs.iter().find(|&&id| id >= self.records) {
            return Err(error!(InvalidArgument, "the input {id} is the id of no earlier record"));
        }
        let (value_type, gap) = (ValueType::of(element), if name.is_empty() { "" } else { " " });
        let typed_name = (value_type.element() != element).then(|| format!("{name}{gap}type={element}"));
        let parts = (element.parts() > 1).then_some(element.parts());

        let head = &mut self.head;
        head.clear();
        head.extend(self.records.to_le_bytes());
        for text in [operation, typed_name.as_deref().unwrap_or(name)] {
            head.extend((text.len() as u32).to_le_bytes().iter().chain(text.as_bytes()));
        }
        head.extend(value_type.code().to_le_bytes());
        let dimensions = shape.len() + usize::from(parts.is_some());
        head.extend([dimensions].iter().chain(shape).chain(&parts).flat_map(|&word| (word as u32).to_le_bytes()));
        head.extend((inputs.len() as u32).to_le_bytes());
        head.extend(inputs.iter().chain(&[bytes as u64]).flat_map(|word| word.to_le_bytes()));
        self.append(data).inspect_err(|failure| self.failure = Some(failure.clone()))?;
        self.records += 1;
        Ok(self.records - 1)
    }

    fn append(&mut self, data: &[u8]) -> Result<()> {
        self.written += (self.head.len() + data.len()) as u64;
        let mut write = || {
            // Past the limit the kernel would send SIGXFSZ.
            if getrlimit(Resource::Fsize).current.is_some_and(|limit| self.written > limit) {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            let mut rest = &mut [IoSlice::new(&self.head), IoSlice::new(data)][..];
            while !rest.is_empty() {
                match self.file.write_vectored(rest) {
                    Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                    Ok(bytes) => IoSlice::advance_slices(&mut rest, bytes),
                    Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                    Err(cause) => return Err(cause),
                }
            }
            Ok(())
        };
        write().map_err(|cause: io::Error| error!(System, "cannot write {}: {cause}", self.path.display()))
    }
}
