//! A rank gets SIGKILL at any moment. With `--nocapture` the test prints how long the error and the shrink took.

use crate::support::*;

const RANKS: usize = 4;
const KILLS: usize = 200;

/// Makes one of three kinds of call, and asserts that the output is right if it succeeds. The result of each kind
/// depends on every rank, or on the previous rank in the ring.
fn checked_call(comm: Comm, seed: usize, call: usize, input: &mut [f32], output: &mut [f32]) -> gxclResult_t {
    let value_of = |rank: usize| (call % 1000 + rank) as f32;
    input.fill(value_of(comm.rank));
    let count = input.len();
    let block_count = count / RANKS;
    let send = input.as_ptr().cast();
    let recv = output.as_mut_ptr().cast();
    let expected_in_block: [f32; RANKS];
    let result = match (seed + call) % 4 {
        0 => {
            expected_in_block = std::array::from_fn(value_of);
            unsafe { gxclAlltoAll(send, recv, block_count, F32, comm.raw, null_mut()) }
        }
        1 => {
            expected_in_block = [value_of(comm.previous()); RANKS];
            group(|| unsafe {
                let _ = gxclSend(send, count, F32, comm.next() as i32, comm.raw, null_mut());
                let _ = gxclRecv(recv, count, F32, comm.previous() as i32, comm.raw, null_mut());
            })
        }
        _ => {
            expected_in_block = [(0..RANKS).map(value_of).sum(); RANKS];
            comm.sum_into(input, output)
        }
    };
    if result == gxclSuccess {
        for (block, expected) in output.chunks(block_count).zip(expected_in_block) {
            assert_all(block, expected);
        }
    }
    result
}

/// The pseudo-random choices of one kill.
struct Scenario {
    victim: usize,
    count: usize,
    /// The kill comes this long after all ranks have started their calls.
    delay: Duration,
    survivors_shrink: bool,
    /// A forked child of the victim keeps the victim's sockets open.
    victim_forks: bool,
    uses_host_alloc: bool,
}

impl Scenario {
    fn new(seed: usize) -> Self {
        const COUNTS: [usize; 3] = [4, 20_000, 400_000];
        let random = message(seed, 64);
        Self {
            victim: usize::from(random[10]) % RANKS,
            count: COUNTS[usize::from(random[20]) % COUNTS.len()],
            delay: Duration::from_micros(u64::from(random[50]) * 37),
            survivors_shrink: !seed.is_multiple_of(3),
            victim_forks: random[30].is_multiple_of(2),
            uses_host_alloc: random[40].is_multiple_of(2),
        }
    }

    fn allocate(&self) -> &'static mut [f32] {
        if self.uses_host_alloc { host_alloc(self.count) } else { vec![0.0; self.count].leak() }
    }
}

struct RecoveryTimes {
    /// The last survivor got its error this long after the kill.
    error: Duration,
    /// The shrink, if there was one, took this long after that.
    shrink: Option<Duration>,
}

fn latest(times: [Counter; RANKS]) -> Duration {
    times.into_iter().map(Counter::time).max().unwrap()
}

fn kill_one(seed: usize) -> RecoveryTimes {
    let scenario = Scenario::new(seed);
    let victim = scenario.victim;
    let running = Counter::new();
    let survivors_have_ended = Counter::new();
    let failed_at: [Counter; RANKS] = std::array::from_fn(|_| Counter::new());
    let shrunk_at: [Counter; RANKS] = std::array::from_fn(|_| Counter::new());
    let mut ranks = start_processes(RANKS, |comm| {
        let input = scenario.allocate();
        let output = scenario.allocate();
        ok(comm.barrier());
        if scenario.victim_forks && comm.rank == victim {
            let is_forked_child = unsafe { libc::fork() } == 0;
            if is_forked_child {
                survivors_have_ended.wait_for(1);
                return;
            }
        }
        running.add(1);
        let mut calls = 0..;
        let failure = repeat_until_failure(|| checked_call(comm, seed, calls.next().unwrap(), input, output));
        failed_at[comm.rank].set_time(now());
        fails(failure, gxclRemoteError, &[&format!("process of rank {victim}")]);
        // Survivors that do not shrink exit at once, which must not draw the blame to them.
        if scenario.survivors_shrink {
            assert_eq!(comm.failed_ranks(), [victim as i32]);
            let smaller = comm.shrink(&[victim as i32]);
            shrunk_at[comm.rank].set_time(now());
            assert_eq!(smaller.rank, if comm.rank > victim { comm.rank - 1 } else { comm.rank });
            assert_eq!(smaller.ranks, RANKS - 1);
            comm.destroy();
            smaller.assert_sums(scenario.count);
            smaller.destroy();
        }
    });
    running.wait_for(RANKS as u64);
    std::thread::sleep(scenario.delay);
    let killed_at = now();
    drop(ranks.remove(victim));
    join_all(ranks);
    survivors_have_ended.add(1);
    let error = latest(failed_at) - killed_at;
    let shrink = scenario.survivors_shrink.then(|| latest(shrunk_at) - latest(failed_at));
    RecoveryTimes { error, shrink }
}

fn describe_median_and_worst(times: &mut [Duration]) -> String {
    times.sort_unstable();
    format!("median {:.1?}, worst {:.1?}", times[times.len() / 2], times[times.len() - 1])
}

#[test]
#[ignore = "timed tier"]
fn survivors_name_the_victim_have_no_wrong_data_and_shrink() {
    on_each_transport(|transport| {
        let mut errors = Vec::new();
        let mut shrinks = Vec::new();
        for seed in 0..KILLS {
            let times = kill_one(seed);
            errors.push(times.error);
            shrinks.extend(times.shrink);
        }
        println!("{transport}, the error: {}", describe_median_and_worst(&mut errors));
        println!("{transport}, the shrink: {}", describe_median_and_worst(&mut shrinks));
        assert!(errors.iter().all(|&time| time < Duration::from_secs(1)));
    });
}
