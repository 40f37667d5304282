//! `gxcl trace`. None of its commands holds more than one call's records in memory.

mod check;
mod diff;
mod show;

use anyhow::{Context, Result, ensure};
use gxcl::trace::{Fault, Record, TraceFile};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

/// Shows, compares and checks MTRC traces, such as those of GXCL_TRACE=DIR.
///
/// The exit status is 1 for a difference, and 2 for a trace that cannot be read.
#[derive(clap::Subcommand)]
pub enum Command {
    Show(show::Options),
    Diff(diff::Options),
    Check(check::Options),
}

pub fn main(command: &Command) -> Result<u8> {
    let out = &mut BufWriter::new(std::io::stdout().lock());
    let is_sound = match command {
        Command::Show(options) => show::main(options, out),
        Command::Diff(options) => diff::main(options, out),
        Command::Check(options) => check::main(options, out),
    };
    let status = out.flush().map_err(Into::into).and(is_sound).map(|is_sound| u8::from(!is_sound));
    Ok(status.unwrap_or_else(|failure| (crate::report(&failure), 2).1))
}

/// The file itself, or the traces in a folder.
fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.with_context(|| path.display().to_string())?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "mtrc"));
    files.sort_by_key(|file| (file.as_os_str().len(), file.clone()));
    ensure!(!files.is_empty(), "{} has no .mtrc file", path.display());
    Ok(files)
}

struct Trace {
    path: PathBuf,
    file: TraceFile,
}

/// With its number in the file.
type Numbered<'a> = (usize, Record<'a>);

impl Trace {
    fn open(path: &Path) -> Result<Self> {
        #[allow(unsafe_code)]
        // SAFETY: gxcl only appends to traces, and never overwrites one.
        let file = unsafe { TraceFile::open(path) }?;
        Ok(Self { path: path.to_owned(), file })
    }

    /// Up to a cut, of which it warns.
    fn records(&self) -> impl Iterator<Item = Result<Numbered<'_>>> {
        self.file.records().enumerate().map_while(move |(number, record)| match record {
            Err(cut @ Fault::Cut(_)) => (eprintln!("gxcl: warning: {self}: {cut}; it is read up to there"), None).1,
            record => Some(record.map(|record| (number, record)).with_context(|| self.to_string())),
        })
    }
}

impl std::fmt::Display for Trace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.display().fmt(f)
    }
}

/// Chooses records.
#[derive(clap::Args)]
struct Filter {
    /// Only the records whose operation or name contains this.
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
}

impl Filter {
    fn apply<'a>(&'a self, trace: &'a Trace) -> impl Iterator<Item = Result<Numbered<'a>>> {
        let passes =
            |it: &Record| self.only.as_ref().is_none_or(|text| it.operation.contains(text) || it.name.contains(text));
        trace.records().filter(move |record| record.as_ref().map_or(true, |(_, record)| passes(record)))
    }
}

/// Such as `record 3, AllReduce "gxcl input call=1", float32[768]`.
fn describe((number, record): &Numbered) -> String {
    let printable = |text: &str| text.chars().take(200).flat_map(char::escape_debug).collect::<String>();
    let (element, dimensions) = (record.element(), record.shape().len());
    let shape: Vec<_> = record.shape().take(dimensions.saturating_sub(element.parts() - 1).min(64)).collect();
    format!("record {number}, {} \"{}\", {element}{shape:?}", printable(record.operation), printable(record.name))
}

/// Its elements as numbers, or their parts if they are complex, each with its bytes.
fn values<'a>(record: &Record<'a>) -> impl Iterator<Item = Value<'a>> + use<'a> {
    let element = record.element();
    record.data.chunks_exact(element.bytes() / element.parts()).map(move |bytes| Value(element, bytes))
}

#[derive(Clone, Copy)]
struct Value<'a>(gxcl::ElementType, &'a [u8]);

impl Value<'_> {
    fn number(self) -> f64 {
        gxcl::oracle::value(self.0, self.1)
    }
}

impl std::fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.0, <[u8; 8]>::try_from(self.1)) {
            (gxcl::ElementType::I64, Ok(word)) => i64::from_le_bytes(word).fmt(f),
            (gxcl::ElementType::U64, Ok(word)) => u64::from_le_bytes(word).fmt(f),
            (_, Ok(_)) => write!(f, "{:?}", self.number()),
            (element, _) if element.is_integer() => self.number().fmt(f),
            _ => write!(f, "{:?}", self.number() as f32),
        }
    }
}
