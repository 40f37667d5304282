//! Tests relay sessions of three ranks that gxcl shares with the real ruCCL. The ranks are threads.
//!
//! `rank.rs` has the interface that `gxcl_rank.rs` and `ruccl_rank.rs` implement, and `session.rs` starts a session.
#![cfg(test)]

mod gxcl_rank;
mod rank;
mod ruccl_rank;
mod session;

use rank::{Call, Collective, Failure, RANKS, varied_counts};
use session::{HEARTBEAT_TIMEOUT_MS, Library, Session};
use std::time::Duration;

/// Each coordinator is tested with one gxcl rank and with two, and gxcl's also with none.
const SESSIONS: [Session; 5] = [
    Session { coordinator: Library::Ruccl, gxcl_ranks: &[1] },
    Session { coordinator: Library::Ruccl, gxcl_ranks: &[0, 2] },
    Session { coordinator: Library::Gxcl, gxcl_ranks: &[] },
    Session { coordinator: Library::Gxcl, gxcl_ranks: &[1] },
    Session { coordinator: Library::Gxcl, gxcl_ranks: &[0, 2] },
];

fn sleep_ms(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

/// A rank's input, whose sum with the others depends on the order of the additions.
fn input(rank: usize, count: usize) -> Vec<f32> {
    (0..count).map(|at| [1e8, -1e8, 0.25][(at + rank) % 3] + (at * (rank + 1) % 17) as f32).collect()
}

/// The output that `rank` must get.
fn expected(Call { collective, count, root }: Call, rank: usize) -> Vec<f32> {
    let inputs = [0, 1, 2].map(|rank| input(rank, RANKS * count));
    let blocks = |index: usize| inputs.each_ref().map(|input| &input[index * count..][..count]);
    let reduce = |[a, b, c]: [&[f32]; 3], operator: fn(f32, f32) -> f32| {
        (0..count).map(|at| operator(operator(a[at], b[at]), c[at])).collect()
    };
    match collective {
        Collective::Reduce | Collective::Gather if rank != root => Vec::new(),
        Collective::Broadcast => blocks(0)[root].to_vec(),
        Collective::Scatter => blocks(rank)[root].to_vec(),
        Collective::Gather | Collective::AllGather => blocks(0).concat(),
        Collective::AllToAll => blocks(rank).concat(),
        Collective::Reduce | Collective::AllReduce => reduce(blocks(0), |a, b| a + b),
        Collective::AllReduceMax => reduce(blocks(0), f32::max),
        Collective::ReduceScatter => reduce(blocks(rank), |a, b| a + b),
        Collective::AllToAllV => {
            let block = |from: usize| {
                let counts = varied_counts(from, count);
                &inputs[from][counts[..rank].iter().sum()..][..counts[rank]]
            };
            (0..RANKS).flat_map(block).copied().collect()
        }
    }
}

#[track_caller]
fn assert_fails(outcome: Result<(), Failure>, words: &str) {
    let message = outcome.unwrap_err();
    assert!(message.contains(words), "{words:?} is not in: {message}");
}

#[test]
fn every_collective_works_and_the_ranks_leave_cleanly() {
    for session in SESSIONS {
        let coordinator_result = session.run(|rank, number| {
            for (root, count) in [1, 1000, 100_001].into_iter().enumerate() {
                for call in Collective::ALL.map(|collective| Call { collective, count, root }) {
                    let got = rank.call(call, &input(number, RANKS * count)).unwrap();
                    assert!(got == expected(call, number), "{call:?} on rank {number} of {session:?}");
                    rank.stay_alive().unwrap();
                }
                rank.barrier().unwrap();
            }
        });
        assert_eq!(coordinator_result, Ok(()), "{session:?}");
    }
}

#[test]
fn sends_match_receives_by_tag_and_source() {
    for session in SESSIONS {
        let coordinator_result = session.run(|rank, number| {
            let next = (number + 1) % RANKS;
            let previous = (number + RANKS - 1) % RANKS;
            for count in [1, 100_001] {
                for tag in 0..2 {
                    rank.send(&input(number + tag, count), next, tag as u64).unwrap();
                }
                assert!(rank.receive(count, Some(previous), 1).unwrap() == (input(previous + 1, count), previous));
                assert!(rank.receive(count, None, 0).unwrap() == (input(previous, count), previous));
            }
            rank.barrier().unwrap();
        });
        assert_eq!(coordinator_result, Ok(()), "{session:?}");
    }
}

#[test]
fn heartbeats_keep_an_idle_session() {
    for session in SESSIONS {
        let coordinator_result = session.run(|rank, _| {
            // The ranks make no call for one and a half times the timeout.
            for _ in 0..3 * HEARTBEAT_TIMEOUT_MS / 200 {
                rank.stay_alive().unwrap();
                sleep_ms(100);
            }
            rank.barrier().unwrap();
        });
        assert_eq!(coordinator_result, Ok(()), "{session:?}");
    }
}

#[test]
fn a_timeout_that_the_ranks_set_ends_the_session() {
    for session in SESSIONS {
        let coordinator_result = session.run(|rank, number| {
            rank.set_timeout(300).unwrap();
            if number == 2 { sleep_ms(1200) } else { assert!(rank.barrier().is_err(), "{session:?}") }
        });
        let phrase = match session.coordinator {
            Library::Gxcl => "300 ms for a call of rank 2",
            Library::Ruccl => "timed out",
        };
        assert_fails(coordinator_result, phrase);
    }
}

#[test]
fn an_abort_reaches_all_ranks() {
    for session in SESSIONS {
        let coordinator_result = session.run(|rank, number| match number {
            1 => {
                sleep_ms(300);
                rank.abort();
            }
            _ => assert_fails(rank.receive(1, Some(1), 0).map(drop), "abort"),
        });
        assert!(session.coordinator == Library::Ruccl || coordinator_result.is_err(), "{session:?}");
    }
}

#[test]
fn a_disagreement_fails_all_ranks() {
    for session in SESSIONS {
        let coordinator_result = session.run(|rank, number| {
            let call = Call { collective: Collective::AllGather, count: 4 + number / 2, root: 0 };
            assert!(rank.call(call, &input(number, 15)).is_err(), "{session:?}");
        });
        assert!(coordinator_result.is_err(), "{session:?}");
    }
}
