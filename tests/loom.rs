//! The board's protocols, under every interleaving and reordering that loom explores. The files are the library's own.

use loom::cell::UnsafeCell;
use loom::sync::atomic::{self, AtomicBool, AtomicU32, Ordering::*};
use loom::thread;
use std::sync::Arc;

#[path = "../src/transport/shm/order/ring.rs"]
mod ring;
#[path = "../src/transport/shm/order/sleepers.rs"]
mod sleepers;
#[path = "../src/transport/shm/order/steps.rs"]
mod steps;

use ring::Ring;
use sleepers::{Awaited, Sleepers};
use steps::{Done, Floor, Stamp};

fn model(test: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(3), 10_000);
    builder.check(test);
}

/// A rank's part of a board with `SLOTS` slots.
struct Seat<const SLOTS: usize> {
    stamps: [Stamp; SLOTS],
    tiles: [UnsafeCell<u64>; SLOTS],
    done: Done,
}

/// Runs `rank` for each of two ranks, with its own seat and its peer's. Loom fails a tile's unordered use.
fn two_ranks<const SLOTS: usize>(rank: fn(usize, &Seat<SLOTS>, &Seat<SLOTS>)) {
    model(move || {
        let seat = |_| Seat {
            stamps: std::array::from_fn(|_| Stamp::default()),
            tiles: std::array::from_fn(|_| UnsafeCell::new(0)),
            done: Done::default(),
        };
        let seats = std::rc::Rc::new([0, 1].map(seat));
        let theirs = seats.clone();
        let other = thread::spawn(move || rank(1, &theirs[1], &theirs[0]));
        rank(0, &seats[0], &seats[1]);
        other.join().unwrap();
    });
}

#[allow(unsafe_code)]
impl<const SLOTS: usize> Seat<SLOTS> {
    fn try_publish(&self, step: u64, floor: &mut Floor, peer: &Self) -> bool {
        let is_free = floor.allows(step, SLOTS as u64, || peer.done.get());
        if is_free {
            // SAFETY: loom checks the access.
            self.tiles[step as usize % SLOTS].with_mut(|tile| unsafe { *tile = 100 + step });
            self.stamps[step as usize % SLOTS].set(step, 200 + step);
        }
        is_free
    }

    fn try_consume(&self, step: u64, peer: &Self) -> bool {
        let Some(history) = peer.stamps[step as usize % SLOTS].history_at(step) else { return false };
        // SAFETY: loom checks the access.
        let data = peer.tiles[step as usize % SLOTS].with(|tile| unsafe { *tile });
        assert_eq!((data, history), (100 + step, 200 + step));
        self.done.set(step + 1);
        true
    }
}

fn until(mut holds: impl FnMut() -> bool) {
    while !holds() {
        thread::yield_now();
    }
}

#[test]
fn a_writer_that_runs_ahead_never_overwrites_what_is_being_read() {
    two_ranks::<2>(|rank, own, peer| {
        let mut floor = Floor::default();
        (0..4).for_each(|step| {
            until(|| if rank == 0 { own.try_publish(step, &mut floor, peer) } else { own.try_consume(step, peer) })
        });
    });
}

/// The steps of one call, or as many calls of one step.
fn exchange<const SLOTS: usize, const STEPS: u64, const ONE_CALL: bool>(
    _: usize,
    own: &Seat<SLOTS>,
    peer: &Seat<SLOTS>,
) {
    let (window, mut floor, mut posted) = (if ONE_CALL { SLOTS as u64 / 2 } else { 1 }, Floor::default(), 0);
    for taken in 0..STEPS {
        while posted < STEPS.min(taken + window) {
            assert!(own.try_publish(posted, &mut floor, peer), "the peer's stamps prove that the slot is free");
            posted += 1;
        }
        until(|| own.try_consume(taken, peer));
        let (base, index) = if ONE_CALL { (0, taken) } else { (taken, 0) };
        floor.infer(base, index, SLOTS as u64 / 2);
    }
}

#[test]
fn stamps_alone_free_the_slots_of_a_pipelined_call() {
    two_ranks(exchange::<4, 5, true>);
}

#[test]
fn and_those_of_a_run_of_small_calls() {
    two_ranks(exchange::<2, 4, false>);
}

#[test]
fn what_stamps_prove_does_not_let_a_later_broadcast_run_too_far_ahead() {
    two_ranks::<2>(|rank, own, peer| {
        let mut floor = Floor::default();
        assert!(own.try_publish(0, &mut floor, peer));
        until(|| own.try_consume(0, peer));
        floor.infer(0, 0, 1);
        (1..3).for_each(|step| {
            until(|| if rank == 0 { own.try_publish(step, &mut floor, peer) } else { own.try_consume(step, peer) })
        });
    });
}

#[test]
fn a_reader_of_a_ring_gets_whole_records_or_none() {
    model(|| {
        let ring = Arc::new(Ring::<2, 2>::default());
        let writer = ring.clone();
        let writer = thread::spawn(move || (0..3).for_each(|number| writer.push([10 + number; 2])));
        assert!(ring.get(0).is_none_or(|words| words == [10; 2]));
        assert!(ring.latest().is_none_or(|[one, other]| one == other && one >= 10));
        writer.join().unwrap();
        assert_eq!((ring.latest(), ring.kept()), (Some([12; 2]), 2..3));
    });
}

#[derive(Default)]
struct Hall {
    count: AtomicU32,
    awaited: [AtomicU32; 3],
    has_acted: [AtomicBool; 3],
    rings: AtomicU32,
}

impl Hall {
    fn sleepers(&self) -> Sleepers<'_> {
        Sleepers { count: &self.count, awaited: &self.awaited }
    }

    /// A departure has this fence. A stamp has none: the sleeper gives the store time to land, and sleeps with a limit.
    fn act(&self, rank: usize) {
        self.has_acted[rank].store(true, Release);
        atomic::fence(SeqCst);
        if self.sleepers().are_any() && self.sleepers().claim(0, Some(rank)) {
            self.rings.fetch_add(1, Relaxed);
        }
    }
}

#[test]
fn a_sleeper_sees_an_action_that_has_landed_or_is_rung_once() {
    for awaited in [Awaited::Rank(1), Awaited::Anyone] {
        model(move || {
            let hall = Arc::new(Hall::default());
            let actors = [1, 2].map(|rank| {
                let hall = hall.clone();
                thread::spawn(move || hall.act(rank))
            });
            hall.sleepers().lie_down(0, awaited);
            let has_seen = hall.has_acted[1].load(Acquire);
            actors.into_iter().for_each(|actor| actor.join().unwrap());
            let rings = hall.rings.load(Relaxed);
            assert!(rings <= 1 && (has_seen || rings == 1));
            hall.sleepers().get_up(0);
            assert!(!hall.sleepers().are_any() && !hall.sleepers().claim(0, None));
        });
    }
}
