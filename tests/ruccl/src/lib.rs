//! Sessions of three ranks that gxcl shares with the real ruCCL. The ranks are threads.
#![cfg(test)]

mod ours;
mod session;
mod theirs;

use session::{Case, Failure, RANKS, Server, Step, Team};
use std::time::Duration;

/// Each coordinator with one gxcl rank and with two, and ours with none.
fn teams() -> [Team; 5] {
    use Server::*;
    [(Theirs, &[1][..]), (Theirs, &[0, 2]), (Ours, &[]), (Ours, &[1]), (Ours, &[0, 2])]
        .map(|(server, ours)| Team { server, ours })
}

fn sleep_ms(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

/// Values whose sum depends on the order.
fn input(rank: usize, count: usize) -> Vec<f32> {
    (0..count).map(|at| [1e8, -1e8, 0.25][(at + rank) % 3] + (at * (rank + 1) % 17) as f32).collect()
}

/// What `rank` must get.
fn expected(Case { step, count, root }: Case, rank: usize) -> Vec<f32> {
    let inputs = [0, 1, 2].map(|rank| input(rank, RANKS * count));
    let shards = |shard: usize| inputs.each_ref().map(|input| &input[shard * count..][..count]);
    let fold = |[a, b, c]: [&[f32]; 3], with: fn(f32, f32) -> f32| {
        (0..count).map(|at| with(with(a[at], b[at]), c[at])).collect()
    };
    match step {
        Step::Reduce | Step::Gather if rank != root => Vec::new(),
        Step::Broadcast => shards(0)[root].to_vec(),
        Step::Scatter => shards(rank)[root].to_vec(),
        Step::Gather | Step::AllGather => shards(0).concat(),
        Step::AllToAll => shards(rank).concat(),
        Step::Reduce | Step::AllReduce => fold(shards(0), |a, b| a + b),
        Step::AllReduceMax => fold(shards(0), f32::max),
        Step::ReduceScatter => fold(shards(rank), |a, b| a + b),
        Step::AllToAllV => {
            let block = |from: usize| {
                let counts = session::varied_counts(from, count);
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
fn every_collective_and_a_leave() {
    for team in teams() {
        let verdict = team.run(|rank, number| {
            for (root, count) in [1, 1000, 100_001].into_iter().enumerate() {
                for case in Step::ALL.map(|step| Case { step, count, root }) {
                    let got = rank.call(case, &input(number, RANKS * count)).unwrap();
                    assert!(got == expected(case, number), "{case:?} on rank {number} of {team:?}");
                }
                rank.barrier().unwrap();
            }
        });
        assert_eq!(verdict, Ok(()), "{team:?}");
    }
}

#[test]
fn send_and_receive() {
    for team in teams() {
        let verdict = team.run(|rank, number| {
            let (next, previous) = ((number + 1) % RANKS, (number + 2) % RANKS);
            for count in [1, 100_001] {
                (0..2).for_each(|tag| rank.send(&input(number + tag, count), next, tag as u64).unwrap());
                assert!(rank.receive(count, Some(previous), 1).unwrap() == (input(previous + 1, count), previous));
                assert!(rank.receive(count, None, 0).unwrap() == (input(previous, count), previous));
            }
            rank.barrier().unwrap();
        });
        assert_eq!(verdict, Ok(()), "{team:?}");
    }
}

/// ruCCL's coordinator here ends a session in which a rank is silent for longer.
#[test]
fn heartbeats_keep_an_idle_session() {
    for team in teams() {
        let verdict = team.run(|rank, _| {
            (0..3 * session::SILENCE_MS / 200).for_each(|_| (rank.idle().unwrap(), sleep_ms(100)).0);
            rank.barrier().unwrap();
        });
        assert_eq!(verdict, Ok(()), "{team:?}");
    }
}

#[test]
fn a_timeout_that_the_ranks_set_ends_the_session() {
    for team in teams() {
        let verdict = team.run(|rank, number| {
            rank.set_timeout(300).unwrap();
            if number == 2 { sleep_ms(1200) } else { assert!(rank.barrier().is_err(), "{team:?}") }
        });
        assert_fails(verdict, if team.server == Server::Ours { "300 ms for a call of rank 2" } else { "timed out" });
    }
}

#[test]
fn an_abort_reaches_all() {
    for team in teams() {
        let verdict = team.run(|rank, number| match number {
            1 => (sleep_ms(300), rank.abort()).1,
            _ => assert_fails(rank.receive(1, Some(1), 0).map(drop), "abort"),
        });
        assert!(team.server == Server::Theirs || verdict.is_err(), "{team:?}");
    }
}

#[test]
fn a_disagreement_fails_all() {
    for team in teams() {
        let verdict = team.run(|rank, number| {
            let case = Case { step: Step::AllGather, count: 4 + number / 2, root: 0 };
            assert!(rank.call(case, &input(number, 15)).is_err(), "{team:?}");
        });
        assert!(verdict.is_err(), "{team:?}");
    }
}
