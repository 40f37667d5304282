//! A copy of a rank's status, and its encoding in a heartbeat.
//!
//! A peer in the same segment makes the copy itself. A peer on the network gets it from the rank's service thread.

use super::activity::{RecentTransfer, ShrinkState};
use super::flight_recorder::RecordedCall;
use super::rank_status::RankStatus;
use super::stall::Stall;
use crate::error::Error;
use crate::transport::shm::RankSlot;
use crate::transport::{ByteCounts, ExitReason, Traffic};
use crate::types::{MAX_RANKS, Message, WordReader};
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

pub struct Report {
    /// Grows with any progress of the rank's operations.
    pub progress_count: u64,
    /// The latest collective calls, oldest first.
    pub recent_collectives: Vec<RecordedCall>,
    /// The latest sends and receives, oldest first.
    pub recent_transfers: Vec<RecentTransfer>,
    /// Where collectives run over links, the number of them that the rank has completed.
    pub collectives_completed: u64,
    /// Where collectives run over links, the number of them whose data the rank may have sent.
    pub collectives_sent: u64,
    pub time_since_last_call: Duration,
    /// Set if the rank is waiting and has made no progress since it last said so.
    pub stall: Option<Stall>,
    pub exit_reason: Option<ExitReason>,
    /// A copy of [`RankStatus::lost_ranks`].
    pub lost_ranks: Vec<u16>,
    pub shrink_state: ShrinkState,
    /// The id of the latest shrink that the rank was ready to finish.
    pub prepared_shrink: u32,
    /// The byte counts of the rank's network links to the peer that asked, indexed by [`Traffic`].
    pub(in crate::health) byte_counts: [ByteCounts; 2],
}

impl Report {
    /// No encoded report is longer than this.
    pub const MAX_BYTES: usize = (8 << 10) + MAX_RANKS * size_of::<u16>();

    /// Copies a rank's status, with no byte counts. For a peer on the network those must be read afterwards, so that they
    /// miss no byte that the rest of the report implies.
    pub fn read(rank_slot: &RankSlot) -> Self {
        let status = RankStatus::in_slot(rank_slot);
        let activity = &status.activity;
        let exit_reason = status.exit_status.read();
        // The progress count is read after the stall and the calls, so that it shows whether those are still current.
        let stall = activity.latest_stall();
        let recent_collectives = status.flight_recorder.recent_calls();
        let progress_count = activity.progress_count();
        Self {
            progress_count,
            collectives_sent: activity.collectives_sent.load(Acquire),
            recent_collectives,
            recent_transfers: activity.recent_transfers(),
            collectives_completed: rank_slot.completed_steps.get(),
            time_since_last_call: activity.time_since_last_call(),
            stall: stall.filter(|stall| stall.progress_count == progress_count && exit_reason.is_none()),
            exit_reason,
            lost_ranks: status.lost_ranks.iter().map(|rank| rank as u16).collect(),
            shrink_state: activity.shrink_state(),
            prepared_shrink: activity.prepared_shrink(),
            byte_counts: Default::default(),
        }
    }

    /// Returns the number of collective calls that the rank has begun.
    pub fn collectives_begun(&self) -> u64 {
        self.recent_collectives.last().map_or(0, |latest| latest.number.saturating_add(1))
    }

    /// Whether the rank has ended in good order, and so has tried to deliver all that it had sent.
    pub fn has_finished(&self) -> bool {
        matches!(self.exit_reason, Some(ExitReason::Destroyed | ExitReason::Died))
    }

    /// Returns the byte counts of one of the rank's links to the peer that asked.
    pub fn byte_counts(&self, traffic: Traffic) -> ByteCounts {
        self.byte_counts[traffic as usize]
    }

    /// Encodes the report as little-endian words. The lost ranks and the message of a failure follow them.
    pub fn encode(&self) -> Vec<u8> {
        let failure = match &self.exit_reason {
            Some(ExitReason::Failed(error)) => Some(error),
            _ => None,
        };
        let mut words = vec![
            self.progress_count,
            self.collectives_completed,
            self.collectives_sent,
            self.time_since_last_call.as_millis() as u64,
            self.shrink_state.encode(),
            self.prepared_shrink.into(),
            self.exit_reason.as_ref().map_or(0, ExitReason::code).into(),
            failure.map_or(0, Error::code),
            self.recent_collectives.len() as u64,
            self.recent_transfers.len() as u64,
            self.stall.is_some().into(),
            self.lost_ranks.len() as u64,
        ];
        for byte_counts in &self.byte_counts {
            words.extend([byte_counts.sent, byte_counts.received, byte_counts.is_reading.into()]);
        }
        for collective in &self.recent_collectives {
            words.push(collective.number);
            words.extend(collective.words());
        }
        for transfer in &self.recent_transfers {
            words.push(transfer.collectives_before);
            words.extend(transfer.message.words());
        }
        if let Some(stall) = &self.stall {
            words.extend(stall.words());
        }
        let mut bytes: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
        bytes.extend(self.lost_ranks.iter().flat_map(|rank| rank.to_le_bytes()));
        if let Some(failure) = failure {
            bytes.extend(failure.message().bytes());
        }
        bytes
    }

    /// Returns `None` if the bytes are not a report.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut reader = WordReader { rest: bytes };
        let [progress_count, collectives_completed, collectives_sent, idle_milliseconds] = reader.words()?;
        let [shrink_state, prepared_shrink, exit_code, error_code] = reader.words()?;
        let [collective_count, transfer_count, stall_count, lost_count] = reader.words()?;
        let byte_counts = [decode_byte_counts(&mut reader)?, decode_byte_counts(&mut reader)?];
        let mut recent_collectives = Vec::new();
        for _ in 0..collective_count {
            let [number] = reader.words()?;
            recent_collectives.push(RecordedCall::from_words(number, reader.words()?)?);
        }
        let mut recent_transfers = Vec::new();
        for _ in 0..transfer_count {
            let [collectives_before] = reader.words()?;
            let message = Message::from_words(reader.words()?)?;
            recent_transfers.push(RecentTransfer { message, collectives_before });
        }
        let stall = if stall_count == 0 { None } else { Some(Stall::from_words(reader.words()?)?) };
        let (lost_ranks, _) =
            reader.rest.split_off(..(lost_count as usize).checked_mul(size_of::<u16>())?)?.as_chunks();
        Some(Self {
            lost_ranks: lost_ranks.iter().copied().map(u16::from_le_bytes).collect(),
            progress_count,
            recent_collectives,
            recent_transfers,
            collectives_completed,
            collectives_sent,
            time_since_last_call: Duration::from_millis(idle_milliseconds),
            stall,
            exit_reason: ExitReason::from_code(exit_code as u32, || Error::from_peer(error_code, reader.rest)),
            shrink_state: ShrinkState::decode(shrink_state),
            prepared_shrink: prepared_shrink as u32,
            byte_counts,
        })
    }
}

fn decode_byte_counts(reader: &mut WordReader) -> Option<ByteCounts> {
    let [sent, received, is_reading] = reader.words()?;
    Some(ByteCounts { sent, received, is_reading: is_reading != 0 })
}
