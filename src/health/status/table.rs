//! Reads and writes the statuses of the ranks that share a segment.
#![allow(unsafe_code)]

use super::rank_status::RankStatus;
use crate::error::{Blame, Error, Result};
use crate::sys::clock;
use crate::transport::ExitReason;
use crate::transport::shm::Segment;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};
use std::time::Duration;

/// How long [`StatusTable::await_exit_error_of`] waits.
const EXIT_WAIT_MILLISECONDS: usize = 200;

/// A view of the statuses in one segment, which costs nothing to make. Its ranks are numbered within the segment.
#[derive(Clone, Copy)]
pub struct StatusTable<'a> {
    segment: &'a Segment,
}

impl<'a> StatusTable<'a> {
    #[inline(always)]
    pub fn new(segment: &'a Segment) -> Self {
        Self { segment }
    }

    #[inline(always)]
    pub fn of(self, local_rank: usize) -> &'a RankStatus {
        RankStatus::in_slot(self.segment.rank_slot(local_rank))
    }

    #[inline(always)]
    pub fn own(self) -> &'a RankStatus {
        RankStatus::in_slot(self.segment.own_slot())
    }

    /// Tells the peers that this rank takes no further part, unless it has said so already.
    pub fn announce_exit(self, exit_reason: &ExitReason) {
        self.own().exit_status.announce(exit_reason);
        // The fence also orders the announcement before the caller's next writes to a buffer that peers read in place.
        fence(SeqCst);
        self.segment.wake_all_sleepers();
    }

    /// Whether a peer's process has ended, or has let go of the communicator.
    pub fn is_gone(self, peer: usize) -> bool {
        self.check_liveness_mutex(peer);
        self.of(peer).exit_status.is_gone.load(Acquire)
    }

    /// Only the first to try an abandoned mutex is sure to be told, so it records the exit for all.
    fn check_liveness_mutex(self, peer: usize) {
        let status = self.of(peer);
        if !status.exit_status.is_gone.load(Acquire) && status.liveness_mutex.is_abandoned() {
            status.exit_status.announce(&ExitReason::Died);
            status.exit_status.is_gone.store(true, Release);
        }
    }

    /// Why a peer takes no further part, if it has exited.
    pub fn exit_reason_of(self, peer: usize) -> Option<ExitReason> {
        self.check_liveness_mutex(peer);
        self.of(peer).exit_status.read()
    }

    /// The error of a call that needs a peer, if that peer has exited.
    pub fn exit_error_of(self, peer: usize) -> Option<Error> {
        Some(self.exit_reason_of(peer)?.into_error(self.segment.global_rank(peer)))
    }

    /// Like [`Self::exit_error_of`], but costs one load, and so misses a death that no rank has noticed yet.
    #[inline]
    pub fn known_exit_error_of(self, peer: usize) -> Option<Error> {
        if self.of(peer).exit_status.has_no_exit() { None } else { self.exit_error_of(peer) }
    }

    /// Waits briefly for a peer to exit. A dying process loses its entries in `/proc` a moment before its liveness
    /// mutex is abandoned, so this explains a failure to open the peer's memory.
    #[cold]
    pub fn await_exit_error_of(self, peer: usize) -> Option<Error> {
        for _ in 0..EXIT_WAIT_MILLISECONDS {
            if let Some(exit_error) = self.exit_error_of(peer) {
                return Some(exit_error);
            }
            clock::sleep(Duration::from_millis(1));
        }
        None
    }

    /// Asks a peer's service thread for a heartbeat, and returns the number to pass to [`Self::has_echoed`].
    pub fn ping(self, peer: usize) -> u64 {
        let heartbeat = &self.of(peer).heartbeat;
        let number = heartbeat.pings.fetch_add(1, SeqCst) + 1;
        self.segment.doorbell.ring(heartbeat.service_doorbell.load(Relaxed));
        number
    }

    /// Answers the pings that this rank has had so far.
    pub fn echo(self) {
        let heartbeat = &self.own().heartbeat;
        heartbeat.echoes.store(heartbeat.pings.load(SeqCst), Release);
    }

    /// Whether the peer's service thread has run since it was sent the ping with this number.
    pub fn has_echoed(self, peer: usize, ping: u64) -> bool {
        self.of(peer).heartbeat.echoes.load(Acquire) >= ping
    }

    /// Whether any rank of the segment has found that the ranks' calls differ.
    #[inline(always)]
    pub fn has_seen_mismatch(self) -> bool {
        self.mismatch_flag().load(Acquire) != 0
    }

    /// Makes every rank of the segment check for a mismatch at its next call.
    pub fn report_mismatch(self) {
        self.mismatch_flag().store(1, Release);
    }

    /// If a rank of any host has exited because of a mismatch, makes the ranks of the segment check whether that
    /// concerns their calls.
    pub fn report_if_mismatch(self, exit_reason: &ExitReason) {
        if let ExitReason::Failed(error) = exit_reason
            && matches!(error.blame(), Blame::MismatchedSend(_) | Blame::MismatchedCall(_))
        {
            self.report_mismatch();
        }
    }

    #[inline(always)]
    fn mismatch_flag(self) -> &'a AtomicU32 {
        // SAFETY: an atomic is valid when zeroed, and nothing else uses the reserved bytes of the segment header.
        unsafe { self.segment.reserved().view_as() }
    }
}

/// Holds a rank's liveness mutex, and keeps the segment mapped meanwhile. It cannot leave the thread that made it.
pub struct LivenessGuard {
    segment: Arc<Segment>,
    _not_send: PhantomData<*const ()>,
}

impl LivenessGuard {
    /// Makes the calling thread this rank's sign of life. The service thread of its process sleeps on `doorbell`.
    pub fn hold(segment: Arc<Segment>, doorbell: u64) -> Result<Self> {
        let status = StatusTable::new(&segment).own();
        status.heartbeat.service_doorbell.store(doorbell, Relaxed);
        // SAFETY: only its rank initialises a liveness mutex, once, before peers use the segment, and the guard keeps
        // it mapped.
        unsafe { status.liveness_mutex.hold() }?;
        Ok(Self { segment, _not_send: PhantomData })
    }
}

impl Drop for LivenessGuard {
    fn drop(&mut self) {
        StatusTable::new(&self.segment).own().liveness_mutex.release();
    }
}
