//! `gxcl trace export`: writes one record in NumPy's .npy format, version 1.0.

use super::file::{Filter, MAX_DIMENSIONS_SHOWN, NumberedRecord, Trace, Verdict, shape_in_elements, trace_files};
use super::value::values;
use anyhow::{Context, Result, bail, ensure};
use gxcl::ElementType;
use gxcl::trace::Record;
use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};

const MAGIC: [u8; 6] = *b"\x93NUMPY";
const VERSION: [u8; 2] = [1, 0];
/// The data starts at a multiple of this.
const ALIGNMENT: usize = 64;

/// Writes one record as a NumPy .npy file.
///
/// Floats that NumPy lacks, such as bfloat16, become float32, which holds them exactly.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("choice").args(["record", "only"]).multiple(true).required(true))]
pub struct Options {
    /// One trace.
    trace: PathBuf,
    /// The record's number, as show and diff print it.
    #[arg(long, value_name = "NUMBER")]
    record: Option<usize>,
    #[command(flatten)]
    filter: Filter,
    /// The file to write. If it exists, it must be a .npy file.
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn main(options: &Options) -> Result<Verdict> {
    let paths = trace_files(&options.trace)?;
    ensure!(paths.len() == 1, "{} has {} traces; name one of them", options.trace.display(), paths.len());
    let trace = Trace::open(&paths[0])?;
    let record = choose(&trace, options)?.record;
    let header = header(&record)?;

    let output = &options.output;
    ensure!(may_overwrite(output), "{} exists and is not a .npy file; choose another name", output.display());
    write(output, &header, &record).with_context(|| format!("cannot write {}", output.display()))?;
    Ok(Verdict::Right)
}

fn choose<'a>(trace: &'a Trace, options: &'a Options) -> Result<NumberedRecord<'a>> {
    let mut chosen = None;
    for numbered in options.filter.apply(trace) {
        let numbered = numbered?;
        match (options.record, chosen) {
            (Some(number), _) if number == numbered.number => return Ok(numbered),
            (Some(_), _) => {}
            (None, None) => chosen = Some(numbered),
            (None, Some(first)) => bail!("--only matches both {first} and {numbered}; choose one with --record"),
        }
    }
    chosen.with_context(|| format!("{trace} has no such record; gxcl trace show lists them"))
}

/// A mistyped name must not cost a trace, least of all the one that is being read.
fn may_overwrite(path: &Path) -> bool {
    let has_content = path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
    let mut start = [0; MAGIC.len()];
    !has_content || File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok_and(|()| start == MAGIC)
}

/// Returns `None` for a float that must be widened.
fn numpy_type(element: ElementType) -> Option<&'static str> {
    use ElementType::*;
    Some(match element {
        Bool => "|b1",
        I8 => "|i1",
        // Scale factors and packed pairs keep their bytes.
        U8 | F8E8M0Fnu | F4E2M1FnX2 => "|u1",
        I16 => "<i2",
        U16 => "<u2",
        I32 => "<i4",
        U32 => "<u4",
        I64 => "<i8",
        U64 => "<u8",
        F16 => "<f2",
        F32 => "<f4",
        F64 => "<f8",
        Complex64 => "<c8",
        Complex128 => "<c16",
        _ => return None,
    })
}

fn header(record: &Record) -> Result<Vec<u8>> {
    let element = record.element();
    ensure!(record.shape().len() <= MAX_DIMENSIONS_SHOWN, "the record has more dimensions than NumPy allows");
    let has_pairs_last = record.shape().next_back() == Some(2);
    ensure!(element.parts() == 1 || has_pairs_last, "the record is called complex, but its last extent is not 2");

    let description = numpy_type(element).unwrap_or("<f4");
    let shape: String = shape_in_elements(record).map(|extent| format!("{extent},")).collect();
    let dictionary = format!("{{'descr': '{description}', 'fortran_order': False, 'shape': ({shape}), }}");
    let prefix_bytes = MAGIC.len() + VERSION.len() + size_of::<u16>();
    let padded_bytes = (prefix_bytes + dictionary.len() + 1).next_multiple_of(ALIGNMENT) - prefix_bytes;
    let text = format!("{dictionary:width$}\n", width = padded_bytes - 1);
    Ok([&MAGIC[..], &VERSION, &(padded_bytes as u16).to_le_bytes(), text.as_bytes()].concat())
}

fn write(path: &Path, header: &[u8], record: &Record) -> std::io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    file.write_all(header)?;
    if numpy_type(record.element()).is_some() {
        file.write_all(record.data)?;
    } else {
        for value in values(record) {
            file.write_all(&(value.to_f64() as f32).to_le_bytes())?;
        }
    }
    file.flush()
}
