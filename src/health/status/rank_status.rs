//! The layout of one rank's entry in the status table.
#![allow(unsafe_code)]

use super::activity::Activity;
use super::exit_status::ExitStatus;
use super::flight_recorder::FlightRecorder;
use super::ring::Ring;
use crate::sys::LivenessMutex;
use crate::transport::shm::{AtomicRankSet, RankSlot};
use crate::types::Message;
use crossbeam_utils::CachePadded;
use std::sync::atomic::AtomicU64;

/// Zero is the initial state of every field.
#[repr(C)]
pub struct RankStatus {
    pub exit_status: CachePadded<ExitStatus>,
    pub flight_recorder: CachePadded<FlightRecorder>,
    pub activity: CachePadded<Activity>,
    pub(super) heartbeat: CachePadded<Heartbeat>,
    pub(super) liveness_mutex: CachePadded<LivenessMutex>,
    /// The ranks that this one has found silent or lost in a rendezvous, or has heard that of. Peers adopt them.
    pub lost_ranks: AtomicRankSet,
}

/// Shows the peers in the segment that a rank's process runs. They raise `pings`, and the rank's service thread copies
/// that number to `echoes`.
#[repr(C)]
pub(super) struct Heartbeat {
    pub pings: AtomicU64,
    pub echoes: AtomicU64,
    /// The token of the doorbell that wakes the service thread.
    pub service_doorbell: AtomicU64,
    /// Holds the latest [`PublishedFile`], with a version of 0 for none. It is here because this cache line has room.
    published_files: Ring<4, 3>,
}

/// The memory file in which a rank's process describes its stalled operations, for the deadlock search.
#[derive(Clone, Copy)]
pub struct PublishedFile {
    pub version: u64,
    /// The result of [`MemoryFile::location`](crate::sys::MemoryFile::location).
    pub location: [u64; 3],
}

impl RankStatus {
    /// The status lies at a fixed offset in the slot, so this costs no load.
    #[inline(always)]
    pub fn in_slot(rank_slot: &RankSlot) -> &Self {
        // SAFETY: the fields are atomics and a process-shared mutex, all valid when zeroed, and nothing else uses the
        // reserved bytes of a slot.
        unsafe { rank_slot.reserved.view_as() }
    }

    /// Lets `gxcl status` show a send or a receive among the rank's latest calls.
    #[inline]
    pub fn note_transfer(&self, message: Message) {
        self.activity.note_transfer(message, self.flight_recorder.collectives_begun());
    }

    /// Only one thread of the rank's process at a time may call this.
    pub fn set_published_file(&self, file: Option<PublishedFile>) {
        let record = match file {
            Some(PublishedFile { version, location: [process, descriptor, inode] }) => {
                [version, process, descriptor, inode]
            }
            None => [0; 4],
        };
        self.heartbeat.published_files.push(record);
    }

    pub fn published_file(&self) -> Option<PublishedFile> {
        let [version, location @ ..] = self.heartbeat.published_files.latest()?;
        (version != 0).then_some(PublishedFile { version, location })
    }
}
