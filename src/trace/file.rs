//! Maps a trace file into memory, so that a trace of any size can be read without being copied.
#![allow(unsafe_code)]

use super::fault::Fault;
use super::format::FILE_HEADER_BYTES;
use super::reader::Records;
use crate::error::{Error, OrSystem, Result, ensure};
use crate::sys::Mapping;
use std::fs::File;
use std::path::Path;

/// A mapped file that starts as a trace does. Its bytes are those that the file had when it was opened.
pub struct TraceFile {
    mapping: Mapping,
}

impl TraceFile {
    /// # Safety
    /// The file may grow while it is open, but must not otherwise change.
    pub unsafe fn open(path: &Path) -> Result<Self> {
        let doing = format!("read {}", path.display());
        let metadata = path.metadata().or_system(&doing)?;
        ensure!(metadata.is_file(), InvalidArgument, "{} is not a regular file", path.display());
        ensure!(metadata.len() > 0, InvalidArgument, "{}: {}", path.display(), Fault::Magic);
        let file = File::open(path).or_system(&doing)?;
        let trace = Self { mapping: Mapping::of_file(&file).or_system(&doing)? };
        if let Err(fault) = Records::new(trace.as_ref()) {
            return Err(Error::from(fault).with_context(path.display()));
        }
        Ok(trace)
    }

    pub fn records(&self) -> Records<'_> {
        Records::starting_at(&self.as_ref()[FILE_HEADER_BYTES..], 0)
    }
}

impl AsRef<[u8]> for TraceFile {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the caller of `open` has guaranteed that the mapped bytes do not change.
        unsafe { self.mapping.unchanging_bytes() }
    }
}
