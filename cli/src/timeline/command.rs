//! Runs the stages of the merge, and prints a summary.

use super::clocks::Clocks;
use super::job::Job;
use super::trace_events;
use super::waits::Spans;
use crate::table::Table;
use crate::units;
use anyhow::{Context, Result};
use std::fs::File;
use std::io::{BufWriter, Write, stdout};
use std::path::PathBuf;
use std::time::Duration;

/// Merges the ranks' timelines into a file that Perfetto opens.
///
/// A job records them if GXCL_TIMELINE names a folder. The hosts' clocks are aligned by the calls themselves, and each
/// call is split into the wait for the last rank and the transfer.
#[derive(clap::Args)]
pub struct Options {
    /// The folder that GXCL_TIMELINE has named, or a copy of each host's.
    #[arg(required = true, value_name = "FOLDER")]
    pub folders: Vec<PathBuf>,
    /// The file to write, in the Trace Event format.
    #[arg(short, long, value_name = "FILE", default_value = "timeline.json")]
    pub output: PathBuf,
}

pub fn main(Options { folders, output }: &Options) -> Result<u8> {
    let job = Job::read(folders)?;
    let clocks = Clocks::align(&job);
    let spans = Spans::new(&job, &clocks);
    let write = || {
        let mut file = BufWriter::new(File::create(output)?);
        trace_events::write(&job, &spans, &mut file)?;
        file.flush()
    };
    write().with_context(|| format!("cannot write {}", output.display()))?;

    let mut out = stdout().lock();
    write!(out, "{}", summary(&job, &clocks, &spans))?;
    for note in job.notes() {
        writeln!(out, "note: {note}")?;
    }
    writeln!(out, "Open {} in Perfetto.", output.display())?;
    Ok(0)
}

fn summary(job: &Job, clocks: &Clocks, spans: &Spans) -> String {
    let mut events = vec![0; job.processes.len()];
    let mut waited = vec![0; job.processes.len()];
    let mut awaited = vec![0; job.processes.len()];
    for (file, spans) in job.files.iter().zip(&spans.by_file) {
        events[file.process] += spans.len();
        for span in spans {
            let Some(wait) = span.wait else { continue };
            waited[file.process] += i128::from(wait.until - span.start);
            awaited[job.files[wait.for_file].process] += i128::from(wait.until - span.start);
        }
    }

    let time = |nanos: i128| units::time(Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX)));
    let mut table = Table::new(&["process", "events", "waited for others", "others waited for it", "clock"]);
    for (index, process) in job.processes.iter().enumerate() {
        let clock = clocks.describe(process.clock);
        table.add_row(vec![
            process.name.clone(),
            events[index].to_string(),
            time(waited[index]),
            time(awaited[index]),
            clock,
        ]);
    }
    table.render("")
}
