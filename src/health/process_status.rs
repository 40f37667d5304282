//! What a process answers to `gxcl status`, and its encoding.

use crate::counters::CounterReport;
use crate::error::name_ranks;
use crate::types::{WordReader, WordWriter};
use std::fmt;
use std::time::Duration;

/// Starts the encoded answer. The tool and the process need not be of the same build.
const FORMAT: u64 = u64::from_le_bytes(*b"status 1");

/// What every rank of each of a process's communicators is doing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ProcessStatus {
    pub communicators: Vec<CommunicatorStatus>,
    /// Lines about a suspected deadlock, and about the inits that are under way.
    pub notes: String,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CommunicatorStatus {
    /// Messages name the communicator by this number, in hexadecimal.
    pub id: u32,
    pub transports: String,
    /// The ranks that are in the process that was asked.
    pub ranks_here: Vec<usize>,
    pub ranks: Vec<RankSummary>,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RankSummary {
    pub host: String,
    /// What the rank is doing, in words.
    pub state: String,
    /// Its latest calls in words, oldest first.
    pub recent_calls: Vec<String>,
    /// Whether it has answered, and still takes part.
    pub is_active: bool,
    /// How long ago its last call ended.
    pub time_since_last_call: Duration,
    /// For how long it has been waiting with no progress. A wait of under 50 ms may read as zero.
    pub stalled_for: Duration,
    /// If it is stalled, the rank at the end of its chain of waits.
    pub awaited_in_the_end: Option<usize>,
    /// Whether a collective is what has stalled.
    pub is_stalled_in_collective: bool,
    /// This is `None` if the rank cannot be asked.
    pub counters: Option<CounterReport>,
}

impl ProcessStatus {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = WordWriter::default();
        out.words([FORMAT]);
        out.list(&self.communicators, |out, communicator| communicator.encode(out));
        out.text(&self.notes);
        out.bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = WordReader { rest: bytes.strip_prefix(&FORMAT.to_le_bytes())? };
        Some(Self { communicators: reader.list(CommunicatorStatus::decode)?, notes: reader.text()? })
    }
}

impl CommunicatorStatus {
    /// Returns the line that introduces the communicator.
    pub fn heading(&self) -> String {
        let Self { id, transports, ranks, .. } = self;
        let ranks_here = name_ranks(self.ranks_here.iter().copied());
        format!("communicator {id:08x}: {} ranks on {transports}; this process has {ranks_here}\n", ranks.len())
    }

    /// Returns a line with each rank's state, and under that one for each of its latest calls.
    pub fn describe_ranks(&self) -> String {
        let mut text = String::new();
        for (rank, summary) in self.ranks.iter().enumerate() {
            text += &format!("  rank {rank}: {}\n", summary.state);
            for call in &summary.recent_calls {
                text += &format!("    {call}\n");
            }
        }
        text
    }

    fn encode(&self, out: &mut WordWriter) {
        out.words([self.id.into()]);
        out.text(&self.transports);
        out.list(&self.ranks, |out, rank| rank.encode(out));
        out.list(&self.ranks_here, |out, &rank| out.optional_index(Some(rank)));
    }

    fn decode(reader: &mut WordReader) -> Option<Self> {
        let [id] = reader.words()?;
        let transports = reader.text()?;
        let ranks: Vec<_> = reader.list(RankSummary::decode)?;
        let ranks_here = reader.list(|reader| reader.optional_index()?.filter(|&rank| rank < ranks.len()))?;
        Some(Self { id: id as u32, transports, ranks_here, ranks })
    }
}

impl RankSummary {
    fn encode(&self, out: &mut WordWriter) {
        out.words([self.is_active.into(), self.is_stalled_in_collective.into(), self.counters.is_some().into()]);
        out.times([self.time_since_last_call, self.stalled_for]);
        out.text(&self.host);
        out.text(&self.state);
        out.list(&self.recent_calls, |out, call| out.text(call));
        out.optional_index(self.awaited_in_the_end);
        if let Some(counters) = &self.counters {
            counters.encode(out);
        }
    }

    fn decode(reader: &mut WordReader) -> Option<Self> {
        let [is_active, is_stalled_in_collective, has_counters] = reader.words()?.map(|word| word != 0);
        let [time_since_last_call, stalled_for] = reader.times()?;
        Some(Self {
            host: reader.text()?,
            state: reader.text()?,
            recent_calls: reader.list(WordReader::text)?,
            is_active,
            time_since_last_call,
            stalled_for,
            is_stalled_in_collective,
            awaited_in_the_end: reader.optional_index()?,
            counters: if has_counters { Some(CounterReport::decode(reader)?) } else { None },
        })
    }
}

impl fmt::Display for ProcessStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for communicator in &self.communicators {
            write!(f, "{}{}", communicator.heading(), communicator.describe_ranks())?;
        }
        f.write_str(&self.notes)
    }
}
