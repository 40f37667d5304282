//! The protocols of the shared segment: sequence flags, the reuse of data buffers, record rings and wake-ups.

use crate::model::{explore, spin_until};
use crate::ring::Ring;
use crate::sleepers::{Awaited, Sleepers};
use crate::steps::{CompletedSteps, PeerProgress, SequenceFlag};
use loom::cell::UnsafeCell;
use loom::sync::atomic::{AtomicBool, AtomicU32, Ordering::*, fence};
use loom::thread;
use std::ops::Range;
use std::rc::Rc;

const PREEMPTIONS: usize = 3;

/// A rank's part of a segment. Loom fails any use of a data buffer that the flags do not order.
struct RankSlot {
    flags: Vec<SequenceFlag>,
    buffers: Vec<UnsafeCell<u64>>,
    completed: CompletedSteps,
}

impl RankSlot {
    fn new(buffers: usize) -> Rc<Self> {
        Rc::new(Self {
            flags: (0..buffers).map(|_| SequenceFlag::default()).collect(),
            buffers: (0..buffers).map(|_| UnsafeCell::new(0)).collect(),
            completed: CompletedSteps::default(),
        })
    }
}

/// One of two ranks.
struct Rank {
    index: usize,
    own: Rc<RankSlot>,
    peer: Rc<RankSlot>,
    peer_progress: PeerProgress,
}

/// Runs `body` on each of two ranks, which have so many data buffers each.
fn two_ranks(buffers: usize, body: fn(Rank)) {
    explore(PREEMPTIONS, move || {
        let slots = [RankSlot::new(buffers), RankSlot::new(buffers)];
        let [first, second] = [0, 1].map(|index| Rank {
            index,
            own: slots[index].clone(),
            peer: slots[1 - index].clone(),
            peer_progress: PeerProgress::default(),
        });
        let second = thread::spawn(move || body(second));
        body(first);
        second.join().unwrap();
    });
}

fn data_of(step: u64) -> u64 {
    100 + step
}

fn history_hash_of(step: u64) -> u64 {
    200 + step
}

#[allow(unsafe_code)]
impl Rank {
    fn buffer_count(&self) -> u64 {
        self.own.buffers.len() as u64
    }

    fn try_publish(&mut self, step: u64) -> bool {
        let buffers = self.buffer_count();
        if !self.peer_progress.allows_write(step, buffers, || self.peer.completed.get()) {
            return false;
        }
        let index = (step % buffers) as usize;
        // SAFETY: loom checks the access.
        self.own.buffers[index].with_mut(|buffer| unsafe { *buffer = data_of(step) });
        self.own.flags[index].set(step, history_hash_of(step));
        true
    }

    fn try_consume(&self, step: u64) -> bool {
        let index = (step % self.buffer_count()) as usize;
        let Some(history_hash) = self.peer.flags[index].history_hash_at(step) else { return false };
        // SAFETY: loom checks the access.
        let data = self.peer.buffers[index].with(|buffer| unsafe { *buffer });
        assert_eq!(data, data_of(step));
        assert_eq!(history_hash, history_hash_of(step));
        self.own.completed.set(step + 1);
        true
    }

    /// Takes steps in which rank 0 only writes, and rank 1 only reads.
    fn broadcast(&mut self, steps: Range<u64>) {
        for step in steps {
            spin_until(|| if self.index == 0 { self.try_publish(step) } else { self.try_consume(step) });
        }
    }

    /// Takes the steps of one call in which both ranks write and read. A rank publishes half its buffers ahead, and
    /// must never have to wait for a buffer.
    fn exchange(&mut self, steps: Range<u64>) {
        let window = self.buffer_count() / 2;
        let mut next_to_publish = steps.start;
        for step in steps.clone() {
            while next_to_publish < steps.end.min(step + window) {
                assert!(self.try_publish(next_to_publish), "the peer's flags prove that the buffer is free");
                next_to_publish += 1;
            }
            spin_until(|| self.try_consume(step));
            self.peer_progress.learn_from_flags(steps.start, step - steps.start, window);
        }
    }
}

#[test]
fn a_writer_that_runs_ahead_never_overwrites_what_is_being_read() {
    two_ranks(2, |mut rank| rank.broadcast(0..4));
}

#[test]
fn sequence_flags_alone_free_the_buffers_of_a_pipelined_call() {
    two_ranks(4, |mut rank| rank.exchange(0..5));
}

#[test]
fn sequence_flags_alone_free_the_buffers_of_a_series_of_small_calls() {
    two_ranks(2, |mut rank| {
        for step in 0..4 {
            rank.exchange(step..step + 1);
        }
    });
}

#[test]
fn what_sequence_flags_prove_does_not_let_a_later_broadcast_run_too_far_ahead() {
    two_ranks(2, |mut rank| {
        rank.exchange(0..1);
        rank.broadcast(1..3);
    });
}

#[test]
fn a_reader_of_a_ring_gets_whole_records_or_none() {
    explore(PREEMPTIONS, || {
        let ring = Rc::new(Ring::<2, 2>::default());
        let for_writer = ring.clone();
        let writer = thread::spawn(move || {
            for word in 10..13 {
                for_writer.push([word; 2]);
            }
        });
        assert!(ring.get(0).is_none_or(|words| words == [10; 2]));
        assert!(ring.latest().is_none_or(|[first, second]| first == second && first >= 10));
        writer.join().unwrap();
        assert_eq!(ring.latest(), Some([12; 2]));
        assert_eq!(ring.kept(), 2..3);
    });
}

/// The part of a segment of three ranks by which ranks 1 and 2 wake rank 0.
#[derive(Default)]
struct SegmentHeader {
    sleeper_count: AtomicU32,
    awaited: [AtomicU32; 3],
    has_acted: [AtomicBool; 3],
    wake_ups: AtomicU32,
}

impl SegmentHeader {
    fn sleepers(&self) -> Sleepers<'_> {
        Sleepers { count: &self.sleeper_count, awaited: &self.awaited }
    }

    /// An exit has this fence. A sequence flag has none: the sleeper gives the store time to land, and sleeps with a
    /// limit.
    fn act(&self, rank: usize) {
        self.has_acted[rank].store(true, Release);
        fence(SeqCst);
        if self.sleepers().are_any() && self.sleepers().claim_wake_up(0, Some(rank)) {
            self.wake_ups.fetch_add(1, Relaxed);
        }
    }
}

#[test]
fn a_sleeper_sees_an_action_that_has_landed_or_is_woken_once() {
    for awaited in [Awaited::Rank(1), Awaited::Anyone] {
        explore(PREEMPTIONS, move || {
            let header = Rc::new(SegmentHeader::default());
            let actors = [1, 2].map(|rank| {
                let header = header.clone();
                thread::spawn(move || header.act(rank))
            });
            header.sleepers().announce_sleep(0, awaited);
            let has_seen_action = header.has_acted[1].load(Acquire);
            for actor in actors {
                actor.join().unwrap();
            }
            let wake_ups = header.wake_ups.load(Relaxed);
            assert!(wake_ups <= 1);
            assert!(has_seen_action || wake_ups == 1);

            header.sleepers().end_sleep(0);
            assert!(!header.sleepers().are_any());
            assert!(!header.sleepers().claim_wake_up(0, None));
        });
    }
}
