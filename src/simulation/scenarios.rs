//! Each scenario sets a job up, does it some harm at a random moment, and checks how it ends. In all of them a hang, a
//! success with wrong data and a write outside a buffer fail the seed.

use super::calls::{BARRIER, Step};
use super::job::{HOP_BUDGET, INIT_TIMEOUT, Job, LIVENESS, now};
use super::rank::{Ending, Failure, Stage};
use super::world::with;
use crate::error::ErrorKind;
use crate::types::Kind;
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);
const FOR_EVER: Duration = Duration::from_secs(10_000);

pub type Scenario = fn(u64, usize);

fn names(failure: &Failure, process: usize) -> bool {
    let Some(rank) = failure.members.iter().position(|&member| member == process) else { return false };
    let message = failure.error.message();
    message.split(&format!("rank {rank}")).skip(1).any(|rest| !rest.starts_with(|next: char| next.is_ascii_digit()))
}

/// Calls that go on until something fails.
fn keep_busy(job: &mut Job) {
    job.add_random_steps(8);
    (0..2000).for_each(|_| job.all_take(BARRIER));
}

fn assert_no_failure(job: &Job) {
    assert!(job.failures().next().is_none() && job.ranks.iter().all(|rank| rank.steps.is_empty()), "a false alarm");
}

/// Every rank but the victim has failed, first in this way, and within `limit` of the harm or of making the call.
fn assert_blamed(job: &Job, victim: usize, kind: ErrorKind, harmed_at: Duration, limit: Duration) {
    for (process, rank) in job.ranks.iter().enumerate().filter(|&(process, _)| process != victim) {
        let failure = rank.failures.first().expect("every survivor fails");
        assert!(failure.error.kind() == kind && names(failure, victim), "process {process} does not blame {victim}");
        assert!(
            failure.times[1] <= failure.times[0].max(harmed_at) + limit,
            "process {process} is late for {harmed_at:?}"
        );
    }
}

fn assert_carries_on_without(job: &Job, victims: &[usize]) {
    let survivors: Vec<_> = (0..job.ranks.len()).filter(|process| !victims.contains(process)).collect();
    for rank in survivors.iter().map(|&process| &job.ranks[process]) {
        assert!(rank.members == survivors && rank.steps.is_empty(), "no recovery from {victims:?}");
    }
}

fn plan_recovery(job: &mut Job) {
    let steps = vec![BARRIER, Step::random(&mut job.chance, job.ranks.len(), job.largest), BARRIER, BARRIER];
    job.ranks.iter_mut().for_each(|rank| rank.recovery = steps.clone());
}

/// Ranks that are late by ten limits, receives from any source, and ranks that finish first.
pub fn lateness(seed: u64, ranks: usize) {
    let mut job = Job::new(seed, ranks, false);
    for _ in 0..3 {
        let (late, lateness) = (job.any_rank(), job.chance.pick(&[SECOND / 20, SECOND / 2, 10 * HOP_BUDGET]));
        job.ranks[late].steps.push_back(Step::Compute(lateness.min(if ranks > 16 { 2 * SECOND } else { FOR_EVER })));
        match job.chance.within(0..4) {
            0 => {
                let (root, count) = (job.any_rank(), job.chance.pick(&[3, 30_000]).min(job.largest));
                for rank in (0..ranks).filter(|&rank| rank != root) {
                    job.ranks[rank].steps.push_back(Step::Send(root, count));
                    job.ranks[root].steps.push_back(Step::Receive(None, count));
                }
                job.all_take(BARRIER);
            }
            1 if ranks <= 16 => {
                let count = job.chance.pick(&[3, 16_384, 100_000]);
                for rank in 1..ranks {
                    job.ranks[rank - 1].steps.push_back(Step::Send(rank, count));
                    job.ranks[rank].steps.push_back(Step::Receive(Some(rank - 1), count));
                }
            }
            2 => {
                // On a slow link the request takes longer than the hop budget to leave the kernel.
                job.ranks[0].steps.extend([Step::Send(1, 400_000), Step::Receive(Some(1), 1)]);
                job.ranks[1].steps.extend([Step::Receive(Some(0), 400_000), Step::Send(0, 1)]);
            }
            _ => {}
        }
        job.add_random_steps(2);
    }
    // More than there is credit for, from a rank that then ends.
    for _ in 0..job.chance.pick(&[0, 33, 49]) {
        job.ranks[0].steps.push_back(Step::Send(1, 2));
        job.ranks[1].steps.extend([Step::Compute(SECOND / 200), Step::Receive(Some(0), 2)]);
    }
    job.finish();
    assert_no_failure(&job);
}

/// One process stops, or one host is cut off, for less than the limit; or all stop for far longer.
pub fn pauses(seed: u64, ranks: usize) {
    let mut job = Job::new(seed, ranks, false);
    job.add_random_steps(8);
    for _ in 0..3 {
        job.run_a_while(40);
        let (victim, brief) = (job.any_rank(), job.chance.up_to(LIVENESS / 2));
        match job.chance.within(0..3) {
            0 => job.stop(victim, brief),
            1 => with(|world| world.network.cut = Some((world.host_of(victim), world.now + brief))),
            _ => (0..=ranks).for_each(|process| job.stop(process, 10 * INIT_TIMEOUT)),
        }
        let calm_at = now() + LIVENESS;
        job.run_until(|_| now() >= calm_at);
    }
    job.finish();
    assert_no_failure(&job);
}

pub fn death(seed: u64, ranks: usize) {
    let mut job = Job::new(seed, ranks, false);
    keep_busy(&mut job);
    let recovers = job.chance.one_in(2);
    recovers.then(|| plan_recovery(&mut job));
    job.run_through_init();
    job.run_a_while(60);
    let (victim, killed_at) = (job.any_rank(), now());
    job.kill(victim);
    job.finish();
    assert_blamed(&job, victim, ErrorKind::Remote, killed_at, SECOND);
    recovers.then(|| assert_carries_on_without(&job, &[victim]));
}

/// The survivors that are in the call do not wait for a late one to learn of it.
pub fn death_behind_a_late_rank(seed: u64, ranks: usize) {
    let mut job = Job::new(seed, ranks.max(3), false);
    let (late, victim) = (job.any_rank(), job.any_rank());
    let victim = if victim == late { (late + 1) % job.ranks.len() } else { victim };
    job.ranks[late].steps.push_back(Step::Compute(4 * SECOND));
    let count = job.chance.pick(&[1, 40_000]).min(job.largest);
    job.all_take(Step::Collective(Kind::AllReduce, count, 0));
    job.all_take(BARRIER);
    job.run_through_init();
    job.run_a_while(20);
    let killed_at = now();
    job.kill(victim);
    job.finish();
    assert_blamed(&job, victim, ErrorKind::Remote, killed_at, SECOND);
}

pub fn death_during_init(seed: u64, ranks: usize) {
    let mut job = Job::new(seed, ranks, false);
    keep_busy(&mut job);
    job.run_a_while(15);
    let victim = job.any_rank();
    job.kill(victim);
    job.finish();
    for rank in (0..ranks).filter(|&rank| rank != victim).map(|rank| &job.ranks[rank]) {
        let failure = &rank.failures[0];
        assert!(matches!(failure.error.kind(), ErrorKind::Remote | ErrorKind::Timeout) && names(failure, victim));
        assert!(failure.times[1] - failure.times[0] <= INIT_TIMEOUT + SECOND);
    }
}

pub fn death_during_shrink(seed: u64, ranks: usize) {
    let mut job = Job::new(seed, ranks.max(3), false);
    keep_busy(&mut job);
    plan_recovery(&mut job);
    job.run_through_init();
    job.run_a_while(20);
    let first = job.any_rank();
    job.kill(first);
    job.run_until(|ranks| ranks.iter().any(|rank| rank.stage == Stage::Shrink));
    let (ranks, root) = (job.ranks.len(), usize::from(first == 0));
    let second = if job.chance.one_in(2) { root } else { (first + job.chance.within(1..ranks)) % ranks };
    // Often at the very moment at which it has finished.
    let pause = job.chance.within(0..60 * ranks);
    let turns = std::cell::Cell::new(0);
    job.run_until(|ranks| turns.replace(turns.get() + 1) >= pause || ranks[second].members.len() < ranks.len());
    with(|world| world.cut_short(second));
    job.kill(second);
    job.finish();
    assert!(job.failures().all(|(_, failure)| names(failure, first) || names(failure, second)), "a survivor is blamed");
    assert_carries_on_without(&job, &[first, second]);
}

/// A process stops for good.
pub fn freeze(seed: u64, ranks: usize) {
    let mut job = Job::new(seed, ranks, false);
    keep_busy(&mut job);
    let recovers = job.chance.one_in(2);
    recovers.then(|| plan_recovery(&mut job));
    job.run_through_init();
    job.run_a_while(60);
    let (victim, stopped_at) = (job.any_rank(), now());
    job.stop(victim, FOR_EVER);
    job.ranks[victim].stage = Stage::Ended;
    job.finish();
    assert_blamed(&job, victim, ErrorKind::Timeout, stopped_at, LIVENESS + SECOND);
    recovers.then(|| assert_carries_on_without(&job, &[victim]));
}

/// A host is cut off for good.
pub fn partition(seed: u64, ranks: usize) {
    let mut job = Job::new(seed, ranks, true);
    keep_busy(&mut job);
    job.run_through_init();
    job.run_a_while(60);
    let (victim, cut_at) = (job.any_rank(), now());
    with(|world| world.network.cut = Some((victim, FOR_EVER)));
    job.finish();
    assert_blamed(&job, victim, ErrorKind::Timeout, cut_at, LIVENESS + SECOND);
    assert_eq!(job.ranks[victim].failures[0].error.kind(), ErrorKind::Timeout);
}

/// Heartbeats flow, but no data leaves one rank.
pub fn stalled_data(seed: u64, ranks: usize) {
    let mut job = Job::new(seed, ranks, true);
    keep_busy(&mut job);
    job.run_through_init();
    job.run_a_while(60);
    let (victim, stalled_at) = (job.any_rank(), now());
    with(|world| world.network.stalled = Some(victim));
    job.finish();
    for (_, failure) in job.failures() {
        let message = failure.error.message();
        assert!(failure.error.kind() == ErrorKind::Timeout && message.contains("does not cross the link"));
        assert!(failure.times[1] >= stalled_at + HOP_BUDGET - SECOND / 10);
    }
    assert_eq!(job.failures().count(), ranks);
}

pub fn corruption(seed: u64, ranks: usize) {
    let mut job = Job::new(seed, ranks, true);
    job.add_random_steps(8);
    job.all_take(BARRIER);
    let pieces = job.chance.within(0..6 * ranks);
    with(|world| world.network.corruption = Some(pieces));
    job.finish();
    for (_, Failure { error, .. }) in job.failures() {
        // After a flip in the handshake, only one end has the connection.
        let is_explained = ["invalid frame", "has broken", "does not cross the link"]
            .iter()
            .any(|words| error.message().contains(words));
        assert!(is_explained && error.lost_rank().is_none());
    }
}

pub fn mismatch(seed: u64, ranks: usize) {
    let mut job = Job::new(seed, ranks, false);
    job.add_random_steps(2);
    job.all_take(BARRIER);
    let collective = |job: &mut Job| loop {
        match Step::random(&mut job.chance, ranks, job.largest) {
            Step::Collective(kind, _, root) if job.chance.one_in(8) => break Step::Collective(kind, 0, root),
            step @ Step::Collective(..) => break step,
            _ => {}
        }
    };
    let (usual, odd_rank) = (collective(&mut job), job.any_rank());
    let odd = std::iter::repeat_with(|| collective(&mut job)).find(|&odd| odd != usual).unwrap();
    job.ranks
        .iter_mut()
        .enumerate()
        .for_each(|(index, rank)| rank.steps.push_back(if index == odd_rank { odd } else { usual }));
    job.all_take(BARRIER);
    job.finish();
    let kinds = [usual, odd]
        .map(|step| if let Step::Collective(kind, ..) = step { format!("called {kind:?}") } else { unreachable!() });
    for (_, Failure { error, times, .. }) in job.failures() {
        assert!(
            error.kind() == ErrorKind::InvalidUsage && kinds.iter().all(|kind| error.message().contains(kind)),
            "{usual:?} {odd:?}"
        );
        assert!(times[1] - times[0] <= SECOND, "{usual:?} {odd:?}");
    }
    assert_eq!(job.failures().count(), ranks);
}

/// Some ranks wait for each other, and the rest wait for them in a barrier.
pub fn cycle(seed: u64, ranks: usize) {
    let mut job = Job::new(seed, ranks, false);
    job.add_random_steps(2);
    job.all_take(BARRIER);
    let (first, length) = (job.any_rank(), job.chance.within(1..ranks.min(6) + 1));
    let member = |index| (first + index % length) % ranks;
    for index in 0..length {
        // A single rank waits for one that is in the barrier.
        let next = if length == 1 { (first + job.chance.within(1..ranks)) % ranks } else { member(index + 1) };
        let sends = length != 2 && job.chance.one_in(2);
        let step =
            if sends && (length == 1 || index == 0) { Step::Send(next, 20_000) } else { Step::Receive(Some(next), 5) };
        job.ranks[member(index)].steps.push_back(step);
    }
    job.all_take(BARRIER);
    job.ranks.iter_mut().for_each(|rank| rank.on_failure = job.chance.pick(&[Ending::Stay, Ending::Vanish]));
    job.finish();
    let formed_at = job.failures().map(|(_, failure)| failure.times[0]).max().unwrap();
    for (_, Failure { error, times, .. }) in job.failures() {
        assert!(error.kind() == ErrorKind::InvalidUsage && error.message().contains("in a cycle"));
        assert!(times[1] <= formed_at + SECOND + 40 * with(|world| world.network.latency));
    }
    assert_eq!(job.failures().count(), ranks);
}
