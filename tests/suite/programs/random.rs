//! Random programs give the model's result, and if a rank is killed they give that or an error that names the rank.

use super::generator::{Random, Shape};
use super::runner::Runner;
use crate::support::relay::{Outcome, Session};
use crate::support::*;

/// Each round has seeds of its own. The default tier runs round 0, and the slow tier these.
const SLOW_TIER_ROUNDS: std::ops::Range<usize> = 1..25;

/// How many programs run with blocks of up to a size.
struct Batch {
    largest_block: usize,
    programs: usize,
}

/// The sizes reach the fast path, fused calls, eager sends and pipelined algorithms.
const BATCHES: [Batch; 3] = [
    Batch { largest_block: 40, programs: 80 },
    Batch { largest_block: 5000, programs: 40 },
    Batch { largest_block: 300_000, programs: 4 },
];

/// Returns `count` communicators: `comm`, and duplicates of it.
fn with_duplicates(comm: Comm, count: usize) -> Vec<Comm> {
    let mut comms = vec![comm];
    comms.resize_with(count, || comm.duplicate());
    comms
}

/// Runs all batches on these ranks. Each entry of `local_ranks` has the communicators of one rank.
fn run_batches(local_ranks: &[Vec<Comm>], round: usize) {
    let comms = local_ranks[0].len();
    let ranks = local_ranks[0][0].ranks;
    let mut seeds = 1_000_000 * ranks + 1000 * round..;
    for Batch { largest_block, programs } in BATCHES {
        let shape =
            Shape { ranks, comms, largest_block, shares_buffers: local_ranks.len() > 1, has_any_source_receives: true };
        let mut runner = Runner::new(shape, local_ranks.to_vec());
        for seed in seeds.by_ref().take(programs) {
            if let Err(failure) = runner.run(seed) {
                panic!("{failure:?} with seed {seed} and {shape:?}: {}", last_error());
            }
        }
    }
}

fn run_in_processes(round: usize) {
    for ranks in [1, 2, 3, 5] {
        on_each_transport(|_| processes(ranks, |comm| run_batches(&[with_duplicates(comm, 2)], round)));
    }
}

fn run_on_one_thread(round: usize) {
    for ranks in [2, 3] {
        on_each_transport(|_| {
            let pairs = Comm::all(ranks).into_iter().zip(Comm::all(ranks));
            let local_ranks: Vec<_> = pairs.map(|(first, second)| vec![first, second]).collect();
            run_batches(&local_ranks, round);
        });
    }
}

fn run_in_a_relay_session(round: usize) {
    Session::new(3).run(Outcome::Succeeded, |comm| {
        run_batches(&[vec![comm]], round);
        ok(comm.barrier());
    });
}

/// Runs programs until one fails, and checks that error. Returns whether it names the victim.
///
/// With one communicator the error must name the victim. With two, a survivor revokes both when one has failed, since
/// its peers could otherwise wait for it on the other for ever; so an error may name that revoke instead.
fn run_until_the_kill(comms: Vec<Comm>, shape: Shape, first_seed: usize, victim: usize) -> bool {
    let mut runner = Runner::new(shape, vec![comms.clone()]);
    let failure = (first_seed..).find_map(|seed| runner.run(seed).err()).unwrap();
    let message = last_error();
    let names_the_victim = message.contains(&format!("process of rank {victim}"));
    let names_another_survivor = shape.comms > 1 && message.contains("rank");
    assert!(
        failure == gxclRemoteError && (names_the_victim || names_another_survivor),
        "{failure:?} after the kill of rank {victim}, from seed {first_seed} with {shape:?}: {message}"
    );
    if shape.comms > 1 {
        for comm in &comms {
            comm.revoke();
        }
    }
    runner.finish_after_failure();
    names_the_victim
}

fn kill_a_rank_at_a_random_moment(kill: usize) {
    let mut random = Random::new(kill);
    let shape = Shape {
        ranks: 3 + random.below(2),
        comms: 1 + kill % 2,
        largest_block: [40, 5000, 100_000][random.below(3)],
        shares_buffers: false,
        // Such a receive goes on waiting if its sender dies, since any survivor could still send to it.
        has_any_source_receives: false,
    };
    let victim = random.below(shape.ranks);
    let running = Counter::new();
    let named_the_victim = Counter::new();
    let mut ranks = start_processes(shape.ranks, |comm| {
        let comms = with_duplicates(comm, shape.comms);
        running.add(1);
        if run_until_the_kill(comms, shape, 10_000 * kill, victim) {
            named_the_victim.add(1);
        }
    });
    running.wait_for(shape.ranks as u64);
    std::thread::sleep(Duration::from_micros(random.below(20_000) as u64));
    drop(ranks.remove(victim));
    join_all(ranks);
    assert!(named_the_victim.get() > 0, "no survivor of kill {kill} named rank {victim}");
}

fn run_with_kills(round: usize) {
    const KILLS_PER_ROUND: usize = 24;
    on_each_transport(|_| {
        for kill in round * KILLS_PER_ROUND..(round + 1) * KILLS_PER_ROUND {
            kill_a_rank_at_a_random_moment(kill);
        }
    });
}

#[test]
fn a_process_for_each_rank() {
    run_in_processes(0);
}

#[test]
fn one_thread_for_all_ranks_with_buffers_that_pass_between_them() {
    run_on_one_thread(0);
}

#[test]
fn a_relay_session() {
    run_in_a_relay_session(0);
}

#[test]
fn after_a_kill_every_survivor_has_right_data_or_an_error() {
    run_with_kills(0);
}

#[test]
#[ignore = "slow tier"]
fn many_more_programs() {
    for round in SLOW_TIER_ROUNDS {
        run_in_processes(round);
        run_on_one_thread(round);
        run_in_a_relay_session(round);
    }
}

#[test]
#[ignore = "slow tier"]
fn many_more_kills() {
    for round in SLOW_TIER_ROUNDS {
        run_with_kills(round);
    }
}
