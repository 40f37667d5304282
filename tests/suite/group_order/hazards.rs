//! Every pair of calls keeps its order, for every way in which they can share bytes.
//!
//! Rank 0 makes both calls in one group. Rank 1's buffers share nothing, so it can make the later call first and the
//! earlier one after a delay. That invites rank 0 to run them in the wrong order.

use crate::programs::memory::Memory;
use crate::programs::step::{Action, Step};
use crate::support::relay::{Outcome, Session};
use crate::support::request::{Request, wait_all};
use crate::support::*;

/// A call as rank 0 sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Call {
    AllReduce { comm: usize },
    Send { comm: usize },
    Recv { comm: usize },
    SendToSelf,
}

#[derive(Clone, Copy, Debug)]
enum Hazard {
    ReadAfterWrite,
    WriteAfterWrite,
    WriteAfterRead,
}

/// How much the two buffers overlap.
#[derive(Clone, Copy, Debug)]
enum Overlap {
    Whole,
    /// The later buffer starts at the last byte of the earlier one.
    LastByte,
    /// The later buffer ends in the middle of the earlier one.
    FirstHalf,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    earlier: Call,
    later: Call,
    hazard: Hazard,
    overlap: Overlap,
    len: usize,
}

/// The memory has room for this many buffers. The first three are for rank 0's overlapping ones.
const BUFFERS: usize = 9;
const BUFFERS_OF_RANK_0: usize = 5;

impl Call {
    fn to_step(self, tag: u64, len: usize) -> Step {
        let transfer = |from, to| Action::Transfer { from, to, tag, any_source: false };
        let (action, comm) = match self {
            Self::AllReduce { comm } => (Action::AllReduce, comm),
            Self::Send { comm } => (transfer(0, 1), comm),
            Self::Recv { comm } => (transfer(1, 0), comm),
            Self::SendToSelf => (transfer(0, 0), 0),
        };
        Step { action, comm, block_len: len, input_starts: vec![0; 2], output_starts: vec![0; 2] }
    }
}

impl Case {
    /// Returns the two steps, or `None` if one of the calls lacks the buffer that the hazard needs.
    fn steps(self) -> Option<[Step; 2]> {
        let len = self.len;
        let mut earlier = self.earlier.to_step(1, len);
        earlier.input_starts = vec![3 * len, 5 * len];
        earlier.output_starts = vec![3 * len, 6 * len];
        let mut later = self.later.to_step(2, len);
        later.input_starts = vec![4 * len, 7 * len];
        later.output_starts = vec![4 * len, 8 * len];

        let earlier_start = len;
        let later_start = match self.overlap {
            Overlap::Whole => earlier_start,
            Overlap::LastByte => earlier_start + len - 1,
            Overlap::FirstHalf => earlier_start - len / 2,
        };
        let shared_buffers = match self.hazard {
            Hazard::ReadAfterWrite => {
                earlier.output_starts[0] = earlier_start;
                later.input_starts[0] = later_start;
                [earlier.output(0), later.input(0)]
            }
            Hazard::WriteAfterWrite => {
                earlier.output_starts[0] = earlier_start;
                later.output_starts[0] = later_start;
                [earlier.output(0), later.output(0)]
            }
            Hazard::WriteAfterRead => {
                earlier.input_starts[0] = earlier_start;
                later.output_starts[0] = later_start;
                [earlier.input(0), later.output(0)]
            }
        };
        if shared_buffers.iter().any(|buffer| buffer.is_empty()) { None } else { Some([earlier, later]) }
    }

    fn check(self, comms: &[Comm], memory: &mut Memory, seed: usize) {
        let Some([earlier, later]) = self.steps() else { return };
        memory.reset(seed);
        earlier.apply(&mut memory.model);
        later.apply(&mut memory.model);
        let base = memory.real.as_mut_ptr();
        ok(comms[0].barrier());
        let own_buffers;
        if comms[0].rank == 0 {
            own_buffers = 0..BUFFERS_OF_RANK_0 * self.len;
            ok(group(|| {
                earlier.issue(comms, base);
                later.issue(comms, base);
            }));
        } else {
            own_buffers = BUFFERS_OF_RANK_0 * self.len..BUFFERS * self.len;
            let must_keep_order = self.earlier == self.later && matches!(self.earlier, Call::AllReduce { .. });
            let [first, second] = if must_keep_order { [&earlier, &later] } else { [&later, &earlier] };
            let first_request = Request::start(|| first.issue(comms, base));
            sleep_ms(1);
            wait_all([Request::start(|| second.issue(comms, base)), first_request]);
        }
        assert_eq!(memory.first_difference(own_buffers), None, "{self:?} on rank {}", comms[0].rank);
    }
}

/// Checks every pair of these calls with every hazard and these overlaps.
fn check_all_pairs(comms: &[Comm], calls: &[Call], overlaps: &[Overlap], len: usize) {
    let mut memory = Memory::new(BUFFERS * len);
    let mut seed = 0;
    for &earlier in calls {
        for &later in calls {
            for hazard in [Hazard::ReadAfterWrite, Hazard::WriteAfterWrite, Hazard::WriteAfterRead] {
                for &overlap in overlaps {
                    seed += 1;
                    Case { earlier, later, hazard, overlap, len }.check(comms, &mut memory, seed);
                }
            }
        }
    }
}

const ALL_OVERLAPS: [Overlap; 3] = [Overlap::Whole, Overlap::LastByte, Overlap::FirstHalf];
/// The first four are on one communicator.
const CALLS: [Call; 7] = [
    Call::AllReduce { comm: 0 },
    Call::Send { comm: 0 },
    Call::Recv { comm: 0 },
    Call::SendToSelf,
    Call::AllReduce { comm: 1 },
    Call::Send { comm: 1 },
    Call::Recv { comm: 1 },
];

fn check_on_two_communicators(calls: &[Call], overlaps: &[Overlap], len: usize) {
    on_each_transport(|_| processes(2, |comm| check_all_pairs(&[comm, comm.duplicate()], calls, overlaps, len)));
}

#[test]
fn small_buffers() {
    check_on_two_communicators(&CALLS, &ALL_OVERLAPS, 16);
}

#[test]
fn buffers_just_above_the_eager_limit() {
    check_on_two_communicators(&CALLS, &ALL_OVERLAPS, 64 * KIB + 2);
}

#[test]
fn buffers_of_4_mib() {
    let calls = [Call::AllReduce { comm: 0 }, Call::Send { comm: 0 }, Call::Recv { comm: 1 }, Call::SendToSelf];
    check_on_two_communicators(&calls, &[Overlap::FirstHalf], 4 * MIB);
}

#[test]
#[ignore = "slow tier"]
fn buffers_of_4_mib_with_every_call_and_overlap() {
    check_on_two_communicators(&CALLS, &ALL_OVERLAPS, 4 * MIB);
}

#[test]
fn in_a_relay_session() {
    Session::new(2).run(Outcome::Succeeded, |comm| {
        check_all_pairs(&[comm], &CALLS[..4], &ALL_OVERLAPS, 16);
        check_all_pairs(&[comm], &CALLS[..4], &[Overlap::FirstHalf], 200_000);
        ok(comm.barrier());
    });
}
