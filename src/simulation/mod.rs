//! Whole jobs on one thread, under a virtual clock and seeded faults.
//!
//! Everything from the rendezvous to the engines, the frames and the health checks is the production code, and boards
//! are real shared memory. Only sockets, the clock, chance and the service's thread are replaced, by `socket.rs`,
//! `world.rs` and `runner.rs`.
//!
//! `GXCL_SEEDS=17` or `GXCL_SEEDS=0..50000` chooses the seeds of each scenario.

mod calls;
mod job;
pub mod network;
mod rank;
mod scenarios;
pub mod world;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use scenarios::Scenario;
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

const SEEDS: Range<u64> = 0..200;
/// Seeds from here on have hundreds of ranks.
const LARGE: u64 = 1 << 32;
/// In real time, for a seed whose virtual time stands still.
const TIME_LIMIT: Duration = Duration::from_secs(240);

fn ranks_of(seed: u64) -> usize {
    if seed >= LARGE {
        [256, 300][seed as usize % 2]
    } else {
        [2, 3, 4, 5, 3, 4, 6, 7, 8, 2, 9, 13, 21][seed as usize % 13]
    }
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("GXCL_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("GXCL_SEEDS is a number or first..end");
    Some(
        text.split_once("..")
            .map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end)),
    )
}

fn run(name: &'static str, scenario: Scenario, seeds: Range<u64>) {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    for seed in chosen_seeds().unwrap_or(seeds) {
        let (done, outcome) = mpsc::channel();
        std::thread::spawn(move || (scenario(seed, ranks_of(seed)), done.send(())));
        if let Err(ending) = outcome.recv_timeout(TIME_LIMIT) {
            let how = if ending == RecvTimeoutError::Timeout { "hangs" } else { "fails" };
            panic!(
                "seed {seed} {how}; to repeat it: GXCL_SEEDS={seed} cargo test --release --lib simulation::{name}::small"
            );
        }
    }
}

macro_rules! scenarios {
    ($($name:ident),*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn small() {
                run(stringify!($name), scenarios::$name, SEEDS);
            }

            #[test]
            #[ignore = "slow tier"]
            fn large() {
                run(stringify!($name), scenarios::$name, LARGE..LARGE + 2);
            }
        }
    )*};
}

scenarios!(lateness, pauses, death, death_behind_a_late_rank, death_during_init, death_during_shrink);
scenarios!(freeze, partition, stalled_data, corruption, mismatch, cycle);

#[test]
fn a_seed_always_gives_the_same_run() {
    let history = |seed| {
        let run = move || {
            let mut job = job::Job::new(seed, 5, false);
            job.add_random_steps(40);
            job.run_a_while(80);
            job.kill(2);
            job.finish();
            format!("{:?} {:?}", job::now(), job.failures().collect::<Vec<_>>())
        };
        std::thread::spawn(run).join().unwrap()
    };
    assert!((0..20).all(|seed| history(seed) == history(seed) && history(seed) != history(seed + 1)));
}
