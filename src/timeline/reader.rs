//! Reads one rank's file, whether that rank has ended, has crashed or still runs.

use super::format::{Event, Header, MAX_RECORDS, RECORD_BYTES, WORDS};
use crate::error::{OrSystem, Result, ensure, error};
use crate::types::WordReader;
use std::path::Path;

/// The events of one rank on one communicator.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RankTimeline {
    pub header: Header,
    /// They are in the order in which they started.
    pub events: Vec<Event>,
    /// How many earlier events the file has had no room for, or has damaged.
    pub lost_events: u64,
}

impl RankTimeline {
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_file(path).map_err(|failure| failure.with_context(path.display()))
    }

    fn read_file(path: &Path) -> Result<Self> {
        let metadata = path.metadata().or_system("read it")?;
        let could_be_timeline = metadata.is_file() && metadata.len() <= (MAX_RECORDS * RECORD_BYTES) as u64;
        ensure!(could_be_timeline, InvalidArgument, "it is not a timeline that gxcl has recorded");
        let bytes = std::fs::read(path).or_system("read it")?;
        let mut records = bytes.chunks_exact(RECORD_BYTES).filter_map(split_record);
        let (words, host) = records.next().ok_or_else(|| error!(InvalidArgument, "it ends before its header does"))?;
        let header = Header::from_words(words, host)?;

        let mut numbered = Vec::new();
        for ([serial_number, words @ ..], name) in records {
            if serial_number != 0 {
                numbered.extend(Event::from_words(words, name).map(|event| (serial_number, event)));
            }
        }
        numbered.sort_by_key(|&(serial_number, _)| serial_number);
        let recorded = numbered.last().map_or(0, |&(serial_number, _)| serial_number);
        let lost_events = recorded.saturating_sub(numbered.len() as u64);
        Ok(Self { header, events: numbered.into_iter().map(|(_, event)| event).collect(), lost_events })
    }
}

fn split_record(record: &[u8]) -> Option<([u64; WORDS], String)> {
    let mut reader = WordReader { rest: record };
    let words = reader.words()?;
    let text = reader.rest.split(|&byte| byte == 0).next()?;
    Some((words, String::from_utf8_lossy(text).into_owned()))
}
