//! One rank's counters. Each has one writer at a time, and any thread of any process may read them.
#![allow(unsafe_code)]

use super::report::CounterReport;
use super::values::{Counters, PeerCounters};
use crate::sys::clock;
use crate::types::Message;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

#[repr(transparent)]
struct Counter(AtomicU64);

impl Counter {
    #[inline(always)]
    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// With one writer, a load and a store do the work of an atomic addition, which would be a fence.
    #[inline(always)]
    fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    fn time(&self) -> Duration {
        Duration::from_nanos(self.get())
    }

    #[inline]
    fn add_time(&self, time: Duration) {
        self.add(time.as_nanos() as u64);
    }
}

/// On a GPU, one thread counts the collectives and another the sends and receives. So the two have no counter in common.
#[repr(C)]
struct Totals {
    /// A reading of [`clock::monotonic`].
    started_at: Counter,
    collectives: Counter,
    collective_bytes: Counter,
    transfers: Counter,
    transfer_bytes: Counter,
    time_in_calls: Counter,
    time_waiting: Counter,
    /// While the rank waits for a peer, this is that peer's rank plus one. Otherwise it is 0.
    awaited_peer: Counter,
}

#[repr(C)]
struct OfPeer {
    transfers: Counter,
    transfer_bytes_sent: Counter,
    transfer_bytes_received: Counter,
    collective_bytes_sent: Counter,
    collective_bytes_received: Counter,
    arrival_wait: Counter,
    transfer_wait: Counter,
    late_calls: Counter,
    /// The service thread writes these.
    reconnects: Counter,
    round_trip: Counter,
    /// A pair of ranks has two links.
    link_busy_percent: [Counter; 2],
}

/// A view of one rank's counters, which costs nothing to make.
#[derive(Clone, Copy)]
pub struct LiveCounters<'a> {
    totals: &'a Totals,
    peers: &'a [OfPeer],
}

impl<'a> LiveCounters<'a> {
    /// Returns how many words the counters of a rank take, in a communicator of `ranks` ranks.
    pub const fn words_for(ranks: usize) -> usize {
        (size_of::<Totals>() + ranks * size_of::<OfPeer>()) / size_of::<AtomicU64>()
    }

    /// There must be as many words as [`Self::words_for`] says, and they must start as zeros.
    #[inline(always)]
    pub fn new(words: &'a [AtomicU64]) -> Self {
        let (totals, peers) = words.split_at(Self::words_for(0));
        let ranks = size_of_val(peers) / size_of::<OfPeer>();
        // SAFETY: both structs are made of atomic words alone, and each lies within its part of the words.
        unsafe {
            Self { totals: &*totals.as_ptr().cast(), peers: std::slice::from_raw_parts(peers.as_ptr().cast(), ranks) }
        }
    }

    /// Makes the elapsed time count from now.
    pub fn start(self) {
        self.totals.started_at.add_time(clock::monotonic());
    }
}

/// The methods that count.
impl LiveCounters<'_> {
    #[inline(always)]
    pub fn count_collective(&self, bytes: usize) {
        self.totals.collectives.add(1);
        self.totals.collective_bytes.add(bytes as u64);
    }

    #[inline]
    pub fn count_transfer(&self, message: Message) {
        self.totals.transfers.add(1);
        self.totals.transfer_bytes.add(message.bytes as u64);
        if let Some(peer) = message.peer.map(|peer| &self.peers[peer]) {
            let bytes = if message.is_send { &peer.transfer_bytes_sent } else { &peer.transfer_bytes_received };
            peer.transfers.add(1);
            bytes.add(message.bytes as u64);
        }
    }

    #[inline]
    pub fn count_collective_bytes_sent(&self, peer: usize, bytes: usize) {
        self.peers[peer].collective_bytes_sent.add(bytes as u64);
    }

    #[inline]
    pub fn count_collective_bytes_received(&self, peer: usize, bytes: usize) {
        self.peers[peer].collective_bytes_received.add(bytes as u64);
    }

    #[inline]
    pub fn add_time_in_calls(&self, time: Duration, is_waiting: bool) {
        self.totals.time_in_calls.add_time(time);
        if is_waiting {
            self.totals.time_waiting.add_time(time);
        }
    }

    #[inline]
    pub fn add_wait_for(&self, peer: usize, time: Duration, has_arrived: bool) {
        let peer = &self.peers[peer];
        let wait = if has_arrived { &peer.transfer_wait } else { &peer.arrival_wait };
        wait.add_time(time);
    }

    pub fn count_late_call(&self, peer: usize) {
        self.peers[peer].late_calls.add(1);
    }

    #[inline]
    pub fn set_awaited_peer(&self, peer: Option<usize>) {
        self.totals.awaited_peer.set(peer.map_or(0, |peer| peer as u64 + 1));
    }

    pub fn count_reconnect(&self, peer: usize) {
        self.peers[peer].reconnects.add(1);
    }

    /// `link` is 0 or 1.
    pub fn set_link_busy_percent(&self, peer: usize, link: usize, percent: u64) {
        self.peers[peer].link_busy_percent[link].set(percent);
    }

    pub fn set_round_trip(&self, peer: usize, round_trip: Duration) {
        self.peers[peer].round_trip.set(round_trip.as_nanos() as u64);
    }
}

/// The methods that read.
impl LiveCounters<'_> {
    pub fn read(&self) -> Counters {
        let totals = self.totals;
        let collectives = totals.collectives.get();
        Counters {
            elapsed: clock::monotonic().saturating_sub(totals.started_at.time()),
            calls: collectives + totals.transfers.get(),
            collectives,
            bytes: totals.collective_bytes.get().wrapping_add(totals.transfer_bytes.get()),
            time_waiting: totals.time_waiting.time(),
            time_in_calls: totals.time_in_calls.time(),
            reconnects: self.peers.iter().map(|peer| peer.reconnects.get()).sum(),
        }
    }

    pub fn read_peer(&self, peer: usize) -> PeerCounters {
        let peer = &self.peers[peer];
        PeerCounters {
            calls: peer.transfers.get(),
            bytes_sent: peer.transfer_bytes_sent.get().wrapping_add(peer.collective_bytes_sent.get()),
            bytes_received: peer.transfer_bytes_received.get().wrapping_add(peer.collective_bytes_received.get()),
            arrival_wait: peer.arrival_wait.time(),
            transfer_wait: peer.transfer_wait.time(),
            late_calls: peer.late_calls.get(),
            reconnects: peer.reconnects.get(),
            link_busy_percent: peer.link_busy_percent[0].get().max(peer.link_busy_percent[1].get()),
            round_trip: peer.round_trip.time(),
        }
    }

    pub fn report(&self) -> CounterReport {
        let awaited_peer = (self.totals.awaited_peer.get() as usize).checked_sub(1);
        CounterReport::new(self.read(), awaited_peer, (0..self.peers.len()).map(|peer| (peer, self.read_peer(peer))))
    }
}
