//! SIGKILL at any moment. With `--nocapture` it prints how long the error and the shrink took.

use super::SECOND;
use crate::support::*;

const RANKS: usize = 4;
const KILLS: usize = 200;

/// A call whose result depends on every rank, or on the one before.
fn checked_call(comm: Comm, turn: usize, call: usize, [input, output]: [&mut [f32]; 2]) -> gxclResult_t {
    let (value, count) = (|rank: usize| (call % 1000 + rank) as f32, input.len() / RANKS);
    input.fill(value(comm.rank));
    let (from, to) = (input.as_ptr().cast(), output.as_mut_ptr().cast());
    let (result, expected): (_, &dyn Fn(usize) -> f32) = match (turn + call) % 4 {
        0 => (unsafe { gxclAlltoAll(from, to, count, F32, comm.raw, null_mut()) }, &|at| value(at / count)),
        1 => {
            let (next, previous) = ((comm.rank + 1) % RANKS, (comm.rank + RANKS - 1) % RANKS);
            let exchange = || unsafe {
                let _ = gxclSend(from, RANKS * count, F32, next as i32, comm.raw, null_mut());
                let _ = gxclRecv(to, RANKS * count, F32, previous as i32, comm.raw, null_mut());
            };
            (group(exchange), &move |_| value(previous))
        }
        _ => (unsafe { gxclAllReduce(from, to, RANKS * count, F32, SUM, comm.raw, null_mut()) }, &|_| {
            (0..RANKS).map(value).sum()
        }),
    };
    assert!(result != gxclSuccess || output.iter().enumerate().all(|(at, &got)| got == expected(at)), "wrong data");
    result
}

/// Returns how long the last survivor took to get its error, and how long the shrink then took, if there was one.
fn kill_one(turn: usize) -> (Duration, Option<Duration>) {
    let dice = message(turn, 64);
    let (victim, count) = (usize::from(dice[10]) % RANKS, [4, 20_000, 400_000][usize::from(dice[20]) % 3]);
    let (shrinks, forks, lends) = (!turn.is_multiple_of(3), dice[30].is_multiple_of(2), dice[40].is_multiple_of(2));
    let (running, over) = (Counter::new(), Counter::new());
    let [failed_at, shrunk_at] = [(); 2].map(|()| [(); RANKS].map(|()| Counter::new()));
    let mut ranks = start_processes(RANKS, |comm| {
        let [input, output] = [(); 2].map(|()| if lends { host_alloc(count) } else { vec![0f32; count].leak() });
        ok(comm.barrier());
        if forks && comm.rank == victim && unsafe { libc::fork() } == 0 {
            return over.wait_for(1);
        }
        running.add(1);
        let failure = (0..).map(|call| checked_call(comm, turn, call, [input, output])).find(|&it| it != gxclSuccess);
        failed_at[comm.rank].set_time(now());
        fails(failure.unwrap(), gxclRemoteError, &[&format!("process of rank {victim}")]);
        // The others exit at once, which must not draw the blame to them.
        if shrinks {
            assert_eq!(comm.failed_ranks(), [victim as i32]);
            let smaller = comm.shrink(&[victim as i32]);
            shrunk_at[comm.rank].set_time(now());
            assert_eq!((smaller.rank, smaller.ranks), (comm.rank - usize::from(comm.rank > victim), RANKS - 1));
            comm.destroy();
            smaller.assert_sums(count);
            smaller.destroy();
        }
    });
    running.wait_for(RANKS as u64);
    std::thread::sleep(Duration::from_micros(u64::from(dice[50]) * 37));
    let killed_at = now();
    drop(ranks.remove(victim));
    ranks.into_iter().for_each(Child::join);
    over.add(1);
    let [failed_at, shrunk_at] =
        [failed_at, shrunk_at].map(|times| times.map(Counter::time).into_iter().max().unwrap());
    (failed_at - killed_at, shrinks.then(|| shrunk_at - failed_at))
}

fn median_and_worst(mut times: Vec<Duration>) -> [Duration; 2] {
    times.sort_unstable();
    [times[times.len() / 2], times[times.len() - 1]]
}

timed_tests! {
    fn survivors_name_the_victim_have_no_wrong_data_and_shrink() {
        on_each_transport(|transport| {
            let (errors, shrinks): (Vec<_>, Vec<_>) = (0..KILLS).map(kill_one).unzip();
            let (errors, shrinks) = (median_and_worst(errors), median_and_worst(shrinks.into_iter().flatten().collect()));
            println!("{transport}: median and worst of the error {errors:.1?}, of the shrink {shrinks:.1?}");
            assert!(errors[1] < SECOND);
        });
    }
}
