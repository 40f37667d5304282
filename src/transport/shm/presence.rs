//! Whether the ranks of a board are still there, and still run.
#![allow(unsafe_code)]

use super::{Board, Departure};
use crate::error::{Error, Result};
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{Ordering::*, fence};

impl Board {
    /// Tells the peers that this rank takes no further part, unless it has said so already.
    pub fn depart(&self, departure: &Departure) {
        self.own_seat().fate.announce(departure);
        // Also orders the announcement before the caller's next writes to a buffer that it had lent.
        fence(SeqCst);
        self.wake(None);
    }

    /// Whether a peer's process has ended, or has let go of the communicator.
    pub fn is_gone(&self, peer: usize) -> bool {
        let (seat, fate) = (self.seat(peer), &self.seat(peer).fate);
        if !fate.is_gone.load(Acquire) && seat.lifeline.is_cut() {
            fate.announce(&Departure::Died);
            fate.is_gone.store(true, Release);
        }
        fate.is_gone.load(Acquire)
    }

    /// Why a peer takes no further part, if so.
    pub fn departure_of(&self, peer: usize) -> Option<Departure> {
        self.is_gone(peer);
        self.seat(peer).fate.read()
    }

    /// The error of a call that needs a peer that has departed.
    pub fn loss_of(&self, peer: usize) -> Option<Error> {
        Some(self.departure_of(peer)?.into_error(self.member(peer)))
    }

    /// Asks a peer's service thread for a heartbeat, and returns the number to pass to [`Self::has_echoed`].
    pub fn ping(&self, peer: usize) -> u64 {
        let pulse = &self.seat(peer).pulse;
        let number = pulse.pings.fetch_add(1, SeqCst) + 1;
        self.doorbell.ring(pulse.doorbell.load(Relaxed));
        number
    }

    pub fn has_echoed(&self, peer: usize, ping: u64) -> bool {
        self.seat(peer).pulse.echoes.load(Acquire) >= ping
    }

    /// Makes the calling thread, which sleeps on `doorbell`, this rank's sign of life. The board is kept mapped until
    /// the result is dropped, which must happen on the same thread.
    pub fn hold_lifeline(self: Arc<Self>, doorbell: u64) -> Result<HeldLifeline> {
        self.own_seat().pulse.doorbell.store(doorbell, Relaxed);
        // SAFETY: only its rank initialises a lifeline, once, before peers use the board; the guard keeps it mapped.
        unsafe { self.own_seat().lifeline.hold() }?;
        Ok(HeldLifeline(self, PhantomData))
    }
}

pub struct HeldLifeline(Arc<Board>, PhantomData<*const ()>);

impl HeldLifeline {
    /// Answers the pings so far.
    pub fn echo(&self) {
        let pulse = &self.0.own_seat().pulse;
        pulse.echoes.store(pulse.pings.load(SeqCst), Release);
    }
}

impl Drop for HeldLifeline {
    fn drop(&mut self) {
        self.0.own_seat().lifeline.release();
    }
}
