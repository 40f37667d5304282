//! Writes one rank's file through a shared mapping. That takes no system call, and a crash of the process loses nothing.

use super::format::{EventKind, FILE_EXTENSION, Header, MAX_RECORDS, RECORD_BYTES, TEXT_BYTES, WORDS, event_words};
use crate::error::{OrSystem, Result};
use crate::log;
use crate::sys::{Mapping, View, ViewMut, clock};
use rustix::process::{Resource, getrlimit};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{Ordering::Release, fence};

/// The file grows by this many records at a time.
const RECORDS_PER_GROWTH: usize = 256;
static ZEROS: [u8; RECORDS_PER_GROWTH * RECORD_BYTES] = [0; _];

pub(crate) struct TimelineWriter {
    file: File,
    path: PathBuf,
    mapping: Mapping,
    /// How many records the file has, with the header.
    records: usize,
    /// The file grows no further than this.
    max_records: usize,
    next_record: usize,
    events: u64,
}

/// An event that has started and not ended.
#[derive(Clone, Copy)]
pub(crate) struct OpenEvent {
    /// It can be changed until the event ends.
    pub kind: EventKind,
    start: u64,
    record: usize,
    serial_number: u64,
}

fn now() -> u64 {
    clock::monotonic().as_nanos() as u64
}

impl TimelineWriter {
    pub fn create(folder: &Path, header: &Header) -> Result<Self> {
        std::fs::create_dir_all(folder).or_system(format_args!("create {}, for GXCL_TIMELINE", folder.display()))?;
        let Header { rank, communicator, wall_time, .. } = header;
        let path = folder.join(format!("rank{rank}-{communicator:016x}-{wall_time:x}.{FILE_EXTENSION}"));
        let failure = format!("create {}, for GXCL_TIMELINE", path.display());
        let file = File::create_new(&path).or_system(&failure)?;
        let mapping = Mapping::for_writing(&file, MAX_RECORDS * RECORD_BYTES).or_system(&failure)?.hide_from_children();
        let mut writer = Self { file, path, mapping, records: 0, max_records: MAX_RECORDS, next_record: 1, events: 0 };
        if let Err(cause) = writer.grow() {
            // The error that matters is the first.
            let _ = std::fs::remove_file(&writer.path);
            return Err(cause).or_system(&failure);
        }
        let [format, words @ ..] = header.words();
        writer.write_record(0, format, words, &header.host);
        Ok(writer)
    }

    /// Writes zeros, so that a full disk is an error here and not a SIGBUS in the mapping.
    fn grow(&mut self) -> io::Result<()> {
        let len = (self.records * RECORD_BYTES) as u64;
        // The limit on file size is checked here, because the kernel would answer a breach with SIGXFSZ.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| len + ZEROS.len() as u64 > limit) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.file.write_all_at(&ZEROS, len)?;
        self.records += RECORDS_PER_GROWTH;
        Ok(())
    }

    /// Returns the record for the next event, which is the oldest one once the file cannot grow.
    fn take_record(&mut self) -> usize {
        if self.next_record == self.records
            && self.records < self.max_records
            && let Err(cause) = self.grow()
        {
            self.max_records = self.records;
            let path = self.path.display();
            let events = self.records - 1;
            log::alert(format_args!("{path} keeps only the latest {events} events, since it cannot grow: {cause}"));
        }
        let record = if self.next_record == self.records { 1 } else { self.next_record };
        self.next_record = record + 1;
        record
    }

    fn record(&self, index: usize) -> ViewMut<'_> {
        self.mapping.view_mut().slice(index * RECORD_BYTES, RECORD_BYTES)
    }

    fn write_words(&self, index: usize, words: [u64; WORDS - 1]) {
        for (position, word) in words.into_iter().enumerate() {
            self.record(index).set_word(1 + position, word);
        }
    }

    /// The first word is 0 until the rest is written, so that a crash leaves no mixture of two events.
    fn write_record(&self, index: usize, first_word: u64, words: [u64; WORDS - 1], text: &str) {
        let len = (0..=text.len().min(TEXT_BYTES)).rfind(|&len| text.is_char_boundary(len)).unwrap_or(0);
        let mut padded = [0; TEXT_BYTES];
        padded[..len].copy_from_slice(&text.as_bytes()[..len]);

        let record = self.record(index);
        record.set_word(0, 0);
        fence(Release);
        self.write_words(index, words);
        record.slice(8 * WORDS, TEXT_BYTES).copy_from(View::of(&padded));
        fence(Release);
        record.set_word(0, first_word);
    }

    pub fn start(&mut self, kind: EventKind, name: &str) -> OpenEvent {
        self.events += 1;
        let event = OpenEvent { kind, record: self.take_record(), start: now(), serial_number: self.events };
        self.write_record(event.record, event.serial_number, event_words(kind, event.start, None, false), name);
        event
    }

    /// Does nothing if a later event has taken the record.
    pub fn end(&mut self, event: OpenEvent, has_failed: bool) {
        if self.record(event.record).word(0) == event.serial_number {
            self.write_words(event.record, event_words(event.kind, event.start, Some(now()), has_failed));
        }
    }
}
