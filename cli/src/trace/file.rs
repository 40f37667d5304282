//! Finds and opens traces, and walks their records.

use crate::failure::print_message;
use anyhow::{Context, Result, ensure};
use gxcl::trace::{Fault, Record, TraceFile};
use std::cell::Cell;
use std::fmt;
use std::path::{Path, PathBuf};

/// A damaged trace can claim names and shapes of any length, so descriptions are cut at these.
const MAX_CHARACTERS_SHOWN: usize = 200;
pub const MAX_DIMENSIONS_SHOWN: usize = 64;

/// What a subcommand has found in traces that it could read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Right,
    Wrong,
}

/// Lists the traces in a folder, or else the path itself.
pub fn trace_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let context = || path.display().to_string();
    let mut files = Vec::new();
    for entry in path.read_dir().with_context(context)? {
        let file = entry.with_context(context)?.path();
        if file.extension().is_some_and(|extension| extension == "mtrc") {
            files.push(file);
        }
    }
    ensure!(!files.is_empty(), "{} has no .mtrc file", path.display());
    // Shorter names go first, so that rank 2 comes before rank 10.
    files.sort_by_key(|file| (file.as_os_str().len(), file.clone()));
    Ok(files)
}

/// An open trace. It displays as its path.
pub struct Trace {
    pub path: PathBuf,
    file: TraceFile,
    has_warned_of_cut: Cell<bool>,
}

impl Trace {
    pub fn open(path: &Path) -> Result<Self> {
        #[allow(unsafe_code)]
        // SAFETY: the mapped bytes do not change, since gxcl only appends to traces and never overwrites one.
        let file = unsafe { TraceFile::open(path) }?;
        Ok(Self { path: path.to_owned(), file, has_warned_of_cut: Cell::new(false) })
    }

    /// Walks the records. If the last one is cut short, it warns and stops there.
    pub fn records(&self) -> impl Iterator<Item = Result<NumberedRecord<'_>>> {
        self.file.records().enumerate().map_while(move |(number, record)| match record {
            Ok(record) => Some(Ok(NumberedRecord { number, record })),
            Err(cut @ Fault::Cut(_)) => {
                if !self.has_warned_of_cut.replace(true) {
                    print_message(format_args!("warning: {self}: {cut}; it is read up to there"));
                }
                None
            }
            Err(fault) => Some(Err(fault).context(self.to_string())),
        })
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

/// A record and its position in the trace. It displays as `record 3, AllReduce "gxcl input call=1", float32[768]`.
#[derive(Clone, Copy)]
pub struct NumberedRecord<'a> {
    pub number: usize,
    pub record: Record<'a>,
}

impl fmt::Display for NumberedRecord<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { number, record } = self;
        let element = record.element();
        let shape: Vec<usize> = shape_in_elements(record).take(MAX_DIMENSIONS_SHOWN).collect();
        let operation = shorten_and_escape(record.operation);
        let name = shorten_and_escape(record.name);
        write!(f, "record {number}, {operation} \"{name}\", {element}{shape:?}")
    }
}

/// The two parts of a complex number are stored as a last dimension, which this leaves out.
pub fn shape_in_elements(record: &Record) -> impl Iterator<Item = usize> {
    let dimensions = record.shape().len().saturating_sub(record.element().parts() - 1);
    record.shape().take(dimensions)
}

fn shorten_and_escape(text: &str) -> String {
    text.chars().take(MAX_CHARACTERS_SHOWN).flat_map(char::escape_debug).collect()
}

/// The option that chooses records.
#[derive(clap::Args)]
pub struct Filter {
    /// Only the records whose operation or name contains this.
    #[arg(long, value_name = "TEXT")]
    pub only: Option<String>,
}

impl Filter {
    /// Walks the chosen records. Errors are never filtered out.
    pub fn apply<'a>(&'a self, trace: &'a Trace) -> impl Iterator<Item = Result<NumberedRecord<'a>>> {
        trace.records().filter(|numbered| match (numbered, &self.only) {
            (Ok(NumberedRecord { record, .. }), Some(text)) => {
                record.operation.contains(text) || record.name.contains(text)
            }
            _ => true,
        })
    }
}
