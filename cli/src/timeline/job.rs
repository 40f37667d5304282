//! Reads a job's files, and finds which of their events are parts of one call.

use crate::output::printable;
use anyhow::{Context, Result, bail, ensure};
use gxcl::timeline::{Event, EventKind, FILE_EXTENSION, Header, RankTimeline, Transfer};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

pub struct Job {
    /// The files of the largest communicator come first, in the order of their ranks.
    pub files: Vec<RankFile>,
    pub processes: Vec<Process>,
    /// For each clock, the first of its files.
    pub clocks: Vec<usize>,
    /// The events of each collective on its ranks, and the two ends of each message.
    pub calls: Vec<Vec<EventId>>,
    files_by_rank: BTreeMap<(u64, usize), usize>,
    /// Why some files have been left out.
    failures: Vec<String>,
}

pub struct RankFile {
    pub timeline: RankTimeline,
    pub process: usize,
    pub clock: usize,
}

impl RankFile {
    fn system_process(&self) -> (usize, u32) {
        (self.clock, self.timeline.header.process)
    }
}

/// A group of tracks in the output. Ranks that are threads of one process get one each.
pub struct Process {
    pub name: String,
    pub clock: usize,
}

#[derive(Clone, Copy)]
pub struct EventId {
    pub file: usize,
    pub index: usize,
}

/// What the events of one call have in common, within their communicator.
#[derive(PartialEq, Eq, Hash)]
enum CallKey {
    Collective { number: u64 },
    Message { from: usize, to: usize, tag: u64, number: u64 },
}

impl CallKey {
    fn of(event: &Event, rank: usize) -> Option<Self> {
        Some(match event.kind {
            EventKind::Range { .. } => return None,
            EventKind::Collective { number, .. } => Self::Collective { number },
            EventKind::Send(Transfer { peer, tag, number, .. }) => {
                Self::Message { from: rank, to: peer?, tag, number: number? }
            }
            EventKind::Receive(Transfer { peer, tag, number, .. }) => {
                Self::Message { from: peer?, to: rank, tag, number: number? }
            }
        })
    }
}

/// A file that cannot be read is left out, and `failures` gets the reason.
fn read_timelines(folders: &[PathBuf], failures: &mut Vec<String>) -> Result<Vec<RankTimeline>> {
    let mut timelines = Vec::new();
    let mut names = BTreeSet::new();
    for folder in folders {
        let cannot_read = || format!("cannot read the folder {}", folder.display());
        for entry in folder.read_dir().with_context(cannot_read)? {
            let entry = entry.with_context(cannot_read)?;
            let path = entry.path();
            // macOS leaves a hidden file of its own beside each that it copies.
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            let is_timeline = !is_hidden && path.extension().is_some_and(|extension| extension == FILE_EXTENSION);
            // Hosts that share a file system have the same files in their folders.
            if is_timeline && names.insert(entry.file_name()) {
                match RankTimeline::read(&path) {
                    Ok(timeline) => timelines.push(timeline),
                    Err(failure) => failures.push(printable(&failure.to_string())),
                }
            }
        }
    }
    if let ([], [failure, ..]) = (&timelines[..], &failures[..]) {
        bail!("{failure}");
    }
    ensure!(!timelines.is_empty(), "there is no .{FILE_EXTENSION} file there; run the job with GXCL_TIMELINE=FOLDER");
    timelines.sort_by_key(|RankTimeline { header, .. }| (Reverse(header.ranks), header.communicator, header.rank));
    Ok(timelines)
}

impl Job {
    pub fn read(folders: &[PathBuf]) -> Result<Self> {
        let mut job = Self {
            files: Vec::new(),
            processes: Vec::new(),
            clocks: Vec::new(),
            calls: Vec::new(),
            files_by_rank: BTreeMap::new(),
            failures: Vec::new(),
        };
        let mut clocks = HashMap::new();
        // For each process of the system, the communicator of its first file, and its groups of tracks.
        let mut system_processes = HashMap::<_, (u64, Vec<usize>)>::new();
        for (index, timeline) in read_timelines(folders, &mut job.failures)?.into_iter().enumerate() {
            let Header { communicator, rank, ref host, .. } = timeline.header;
            let is_new = job.files_by_rank.insert((communicator, rank), index).is_none();
            ensure!(is_new, "two files are of rank {rank} in one communicator; give each run a folder of its own");
            let clock = *clocks.entry(timeline.header.clock).or_insert_with(|| {
                job.clocks.push(index);
                job.clocks.len() - 1
            });
            let (first_communicator, groups) =
                system_processes.entry((clock, timeline.header.process)).or_insert((communicator, Vec::new()));
            // A process with one rank shows all its communicators in one group. If it has several ranks, the files do
            // not say which of them a later communicator belongs to, so each file gets a group of its own.
            if *first_communicator == communicator || groups.len() > 1 {
                groups.push(job.processes.len());
                job.processes.push(Process { name: format!("rank {rank} on {host}"), clock });
            }
            job.files.push(RankFile { process: groups[groups.len() - 1], clock, timeline });
        }
        job.match_calls();
        Ok(job)
    }

    fn match_calls(&mut self) {
        let mut indices = HashMap::new();
        for (file, RankFile { timeline, .. }) in self.files.iter().enumerate() {
            for (index, event) in timeline.events.iter().enumerate() {
                let Some(key) = CallKey::of(event, timeline.header.rank) else { continue };
                let call = *indices.entry((timeline.header.communicator, key)).or_insert(self.calls.len());
                if call == self.calls.len() {
                    self.calls.push(Vec::new());
                }
                self.calls[call].push(EventId { file, index });
            }
        }
    }

    pub fn header(&self, file: usize) -> &Header {
        &self.files[file].timeline.header
    }

    pub fn event(&self, id: EventId) -> &Event {
        &self.files[id.file].timeline.events[id.index]
    }

    /// Returns the files of all ranks of a file's communicator.
    pub fn peers_of(&self, file: usize) -> impl Iterator<Item = usize> {
        let communicator = self.header(file).communicator;
        self.files_by_rank.range((communicator, 0)..=(communicator, usize::MAX)).map(|(_, &file)| file)
    }

    /// Whether the event must start before its call can end on any rank, as a send must before its receive ends.
    pub fn starts_before_any_end(&self, id: EventId) -> bool {
        matches!(self.event(id).kind, EventKind::Collective { waits_for_all: true, .. } | EventKind::Send(_))
    }

    /// Says what the merged timeline lacks.
    pub fn notes(&self) -> Vec<String> {
        let mut notes: Vec<_> = self.failures.iter().map(|failure| format!("left out {failure}")).collect();
        // In one run, only one process is rank 0 in the largest of its communicators.
        let first_files: BTreeMap<_, _> = self.files.iter().rev().map(|file| (file.system_process(), file)).collect();
        if first_files.values().filter(|file| file.timeline.header.rank == 0).count() > 1 {
            notes.push("these files seem to be of several runs; give each run a folder of its own".to_owned());
        }
        let is_unpaired = |event: &Event| matches!(event.kind, EventKind::Send(Transfer { number: None, .. }));
        if self.files.iter().flat_map(|file| &file.timeline.events).any(is_unpaired) {
            notes.push("the job has used so many tags that some sends are not paired with their receives".to_owned());
        }
        for (index, RankFile { timeline, process, .. }) in self.files.iter().enumerate() {
            let Header { communicator, ranks, .. } = timeline.header;
            let name = communicator as u32;
            if self.peers_of(index).next() == Some(index) && self.peers_of(index).count() < ranks {
                let count = self.peers_of(index).count();
                notes.push(format!(
                    "{count} of the {ranks} ranks of communicator {name:08x} are here; add the other hosts' folders"
                ));
            }
            if timeline.lost_events > 0 {
                let process = self.processes[*process].name.escape_debug();
                let lost = timeline.lost_events;
                notes.push(format!(
                    "{process} lacks {lost} events on communicator {name:08x}; a file keeps only the latest"
                ));
            }
        }
        notes
    }
}
