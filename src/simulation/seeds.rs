//! The tests of the simulation, each of which runs one scenario with many seeds.

use super::job::{Job, Placement};
use super::world::elapsed;
use super::{network_scenarios, scenarios};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

const SMALL_SEEDS: Range<u64> = 0..200;
/// The seeds from the start of this range on have hundreds of ranks.
const LARGE_SEEDS: Range<u64> = 1 << 32..(1 << 32) + 1;
/// A seed has hung, with its virtual time standing still, if its process uses this much CPU time before it ends. The limit
/// is not on real time, since the simulation may run at the lowest priority.
const CPU_TIME_LIMIT: Duration = Duration::from_secs(900);
/// This limit ends a seed that sleeps for ever.
const REAL_TIME_LIMIT: Duration = Duration::from_secs(3000);

type Scenario = fn(seed: u64, ranks: usize);

fn ranks_of(seed: u64) -> usize {
    let choices: &[usize] =
        if seed >= LARGE_SEEDS.start { &[300, 256] } else { &[2, 3, 4, 5, 3, 4, 6, 7, 8, 2, 9, 13, 21] };
    choices[seed as usize % choices.len()]
}

fn seeds_from_environment() -> Option<Range<u64>> {
    let text = std::env::var("GXCL_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("GXCL_SEEDS is a number or first..end");
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

fn cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn await_within_limits(success: &mpsc::Receiver<()>) -> Result<(), RecvTimeoutError> {
    let (start, cpu_time_at_start) = (Instant::now(), cpu_time());
    loop {
        let outcome = success.recv_timeout(Duration::from_secs(1));
        let is_overdue = start.elapsed() > REAL_TIME_LIMIT || cpu_time() - cpu_time_at_start > CPU_TIME_LIMIT;
        if outcome != Err(RecvTimeoutError::Timeout) || is_overdue {
            return outcome;
        }
    }
}

/// Runs each seed on a thread of its own, and so in a world of its own.
fn run(name: &str, scenario: Scenario, default_seeds: Range<u64>) {
    // All ranks' segments are open in this one process.
    let open_files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files }).unwrap();
    for seed in seeds_from_environment().unwrap_or(default_seeds) {
        let (report_success, success) = mpsc::channel();
        std::thread::spawn(move || {
            scenario(seed, ranks_of(seed));
            report_success.send(())
        });
        let outcome = match await_within_limits(&success) {
            Ok(()) => continue,
            Err(RecvTimeoutError::Timeout) => "hangs",
            Err(RecvTimeoutError::Disconnected) => "fails",
        };
        let command = format!("GXCL_SEEDS={seed} cargo test --release --lib simulation::seeds::{name}::small");
        panic!("seed {seed} {outcome}; to repeat it: {command}");
    }
}

/// Makes two tests of each scenario: one with few ranks, and one with hundreds.
macro_rules! tests_of {
    ($module:ident: $($scenario:ident,)*) => {$(
        mod $scenario {
            use super::*;

            #[test]
            fn small() {
                run(stringify!($scenario), $module::$scenario, SMALL_SEEDS);
            }

            #[test]
            #[ignore = "slow tier"]
            fn large() {
                run(stringify!($scenario), $module::$scenario, LARGE_SEEDS);
            }
        }
    )*};
}

tests_of! {
    network_scenarios:
    resets_and_outages,
    resets_during_init,
    resets_behind_proxies,
    long_outage,
    firewall,
    death_behind_a_firewall,
    lost_host,
}

tests_of! {
    scenarios:
    no_fault,
    lateness,
    pauses,
    death,
    death_behind_a_late_rank,
    death_during_init,
    death_during_shrink,
    freeze,
    partition,
    stalled_data,
    corruption,
    mismatch,
    cycle,
}

#[test]
fn a_seed_always_gives_the_same_run() {
    fn outcome_of(seed: u64) -> String {
        let run = move || {
            let mut job = Job::new(seed, 5, Placement::Random);
            job.add_random_groups(40);
            job.run_a_while(80);
            job.kill(2);
            job.finish();
            format!("{:?} {:?}", elapsed(), job.failures().collect::<Vec<_>>())
        };
        std::thread::spawn(run).join().unwrap()
    }
    let mut outcome_before = String::new();
    for seed in 0..20 {
        let outcome = outcome_of(seed);
        assert_eq!(outcome, outcome_of(seed));
        assert_ne!(outcome, outcome_before);
        outcome_before = outcome;
    }
}
