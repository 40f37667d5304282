//! One rank's part in the search: when it takes a snapshot, and whose publications it fetches.

use super::process::{Process, rank_snapshot, this_process};
use super::publication::fetch;
use super::snapshot::{AwaitedPeerSnapshot, ProgressMark, QueueSnapshot, RankId, RunningCollective};
use super::threads::{note_calling_thread, reserve_request_waits};
use crate::error::Error;
use crate::health::{CollectiveState, Fabric, PeerWait, WaitDescription, WaitReason};
use crate::sys::{Stopwatch, lock};
use crate::types::FastMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// A rank takes a snapshot once its operations have been still for this long, plus the time below for each of them.
const SNAPSHOT_AFTER: Duration = Duration::from_millis(200);
const SNAPSHOT_DELAY_PER_OPERATION: Duration = Duration::from_micros(5);
/// The rounds slow down to this interval while nothing changes, since an idle server may wait for hours.
const LONGEST_ROUND_INTERVAL: Duration = Duration::from_millis(200);
/// A rank that waits for more peers than this fetches from them in turns of [`TURN`].
const PEERS_PER_TURN: usize = 16;
const TURN: Duration = Duration::from_millis(250);
/// A rank also fetches from up to this many ranks that it waits for indirectly. Such *shortcuts* work like pointer
/// jumping: each doubles how far along a chain of waits the rank can see.
const MAX_SHORTCUTS: usize = 8;

/// Makes a rank known to its process's searches for as long as it lives.
pub struct DeadlockDetector {
    fabric: Arc<Fabric>,
    process: &'static Mutex<Process>,
    stopwatch: Stopwatch,
    stall: Option<Stall>,
    /// The rank has taken a snapshot since it last had no operations.
    has_searched: bool,
}

/// A time in which the rank's operations have neither moved nor been added to.
struct Stall {
    mark: ProgressMark,
    operations_issued: u64,
    since: Duration,
    /// Set once the rank has taken its snapshot.
    rounds: Option<Rounds>,
}

#[derive(Default)]
struct Rounds {
    next_at: Duration,
    last_change_at: Duration,
    /// The version of each peer's publication that was fetched last.
    fetched_versions: FastMap<usize, u64>,
    shortcuts: Vec<usize>,
    running_collective: Option<RunningCollective>,
}

/// What the detector asks of the back end, in each stall check.
pub trait StalledRank {
    /// Returns the number of operations that have ever been queued.
    fn operations_issued(&self) -> u64;

    fn outstanding_operations(&self) -> usize;

    /// Returns `None` if some operation has yet to be polled.
    fn snapshot(&self) -> Option<QueueSnapshot>;

    /// Whether nothing but the peers in the [`WaitDescription`] can make the running collective move.
    fn collective_awaits_only_peers(&self) -> bool;

    /// Returns an awaited peer's progress mark, if the peer is *quiet*: it makes no progress, and nothing is in flight.
    fn quiet_mark(&self, peer_wait: &PeerWait) -> Option<ProgressMark>;
}

impl DeadlockDetector {
    pub fn new(fabric: Arc<Fabric>) -> Self {
        // Until the rank makes a call, the thread that has made the communicator is the best guess.
        note_calling_thread(fabric.own_status());
        reserve_request_waits();
        let process = this_process();
        lock(process).add_rank(fabric.clone());
        Self { fabric, process, stopwatch: Stopwatch::default(), stall: None, has_searched: false }
    }

    /// Withdraws the rank's snapshot, because it has no operations left.
    #[inline]
    pub fn end_wait(&mut self) {
        if self.stall.is_some() || self.has_searched {
            self.forget_wait();
        }
    }

    #[cold]
    fn forget_wait(&mut self) {
        self.end_stall();
        if self.has_searched {
            self.has_searched = false;
            lock(self.process).end_wait(RankId::of(&self.fabric));
        }
    }

    fn end_stall(&mut self) {
        if self.stall.take().is_some_and(|stall| stall.rounds.is_some()) {
            lock(self.process).remove_snapshot(RankId::of(&self.fabric));
        }
    }

    /// Returns an error if one of the rank's operations is on a cycle that no thread can end, or waits for one.
    #[cold]
    pub fn check(&mut self, rank: &impl StalledRank, wait: &WaitDescription, now: Instant) -> Option<Error> {
        let now = self.stopwatch.read(now);
        let mark = ProgressMark::of(&self.fabric);
        let operations_issued = rank.operations_issued();
        if self.stall.as_ref().is_some_and(|stall| stall.mark != mark || stall.operations_issued != operations_issued) {
            self.end_stall();
        }
        let stall = self.stall.get_or_insert(Stall { mark, operations_issued, since: now, rounds: None });
        if stall.rounds.is_none() && is_snapshot_due(rank, now - stall.since) {
            let mut snapshot = rank_snapshot(&self.fabric, rank.snapshot()?);
            let running_collective = running_collective(&self.fabric, rank, wait, None);
            snapshot.running_collective = running_collective.clone();
            lock(self.process).add_snapshot(snapshot);
            stall.rounds = Some(Rounds { running_collective, ..Rounds::default() });
            self.has_searched = true;
        }
        let rounds = stall.rounds.as_mut()?;
        if now < rounds.next_at {
            return None;
        }
        rounds.run(&self.fabric, &mut lock(self.process), rank, wait, now)
    }
}

fn is_snapshot_due(rank: &impl StalledRank, stalled_for: Duration) -> bool {
    let operations = rank.outstanding_operations();
    operations > 0 && stalled_for >= SNAPSHOT_AFTER + SNAPSHOT_DELAY_PER_OPERATION * operations as u32
}

impl Drop for DeadlockDetector {
    fn drop(&mut self) {
        lock(self.process).remove_rank(RankId::of(&self.fabric));
    }
}

impl Rounds {
    /// Brings the process's snapshots up to date, and returns the error that the latest search has found for this rank.
    fn run(
        &mut self,
        fabric: &Fabric,
        process: &mut Process,
        rank: &impl StalledRank,
        wait: &WaitDescription,
        now: Duration,
    ) -> Option<Error> {
        let id = RankId::of(fabric);
        let running = running_collective(fabric, rank, wait, self.running_collective.as_ref());
        if running != self.running_collective {
            self.running_collective = running.clone();
            process.set_running_collective(id, running);
        }
        self.fetch_publications(fabric, process, now);
        if process.update(id) {
            self.last_change_at = now;
        }
        self.next_at = now + ((now - self.last_change_at) / 8).min(LONGEST_ROUND_INTERVAL);
        process.findings.errors.get(&id).cloned()
    }

    fn fetch_publications(&mut self, fabric: &Fabric, process: &mut Process, now: Duration) {
        let id = RankId::of(fabric);
        let awaited_peers: Vec<usize> =
            process.findings.awaited_peers.get(&id).into_iter().flatten().copied().collect();
        for unknown in &process.findings.unknown_ranks {
            let is_peer = unknown.communicator == id.communicator && unknown.rank < fabric.ranks() && *unknown != id;
            let is_fetched = self.shortcuts.contains(&unknown.rank) || awaited_peers.contains(&unknown.rank);
            if is_peer && !is_fetched && self.shortcuts.len() < MAX_SHORTCUTS {
                self.shortcuts.push(unknown.rank);
            }
        }
        let turn_count = awaited_peers.len().div_ceil(PEERS_PER_TURN).max(1);
        let turn = (now.as_millis() / TURN.as_millis()) as usize % turn_count;
        let peers_of_turn = awaited_peers.iter().skip(turn * PEERS_PER_TURN).take(PEERS_PER_TURN);
        for &peer in peers_of_turn.chain(&self.shortcuts) {
            if let Some(publication) = fetch(fabric, peer, self.fetched_versions.get(&peer).copied()) {
                self.fetched_versions.insert(peer, publication.version);
                process.merge(id.peer(peer), &publication.bytes);
            }
        }
    }
}

/// Describes the collective that the rank has begun. A quiet mark in the `earlier` description still holds, since the
/// rank has not moved.
fn running_collective(
    fabric: &Fabric,
    rank: &impl StalledRank,
    wait: &WaitDescription,
    earlier: Option<&RunningCollective>,
) -> Option<RunningCollective> {
    if wait.collective_state == CollectiveState::Idle {
        return None;
    }
    let latest = fabric.own_status().flight_recorder.latest();
    let waits_for_all_ranks = wait.collective_state == CollectiveState::Collective
        && latest.is_some_and(|latest| latest.call.waits_for_all_ranks());
    // The rule for a collective that waits for all ranks needs no marks, and a finalize waits only for calls to be made.
    let needs_marks = wait.collective_state == CollectiveState::Collective && !waits_for_all_ranks;
    let mut awaited_peers = Vec::new();
    for peer_wait in wait.peer_waits.iter().filter(|peer_wait| matches!(peer_wait.reason, WaitReason::Collective)) {
        let earlier_peer = earlier.and_then(|earlier| earlier.awaited_peers.get(awaited_peers.len()));
        let earlier_mark = earlier_peer.filter(|peer| peer.rank == peer_wait.peer).and_then(|peer| peer.quiet_at);
        let quiet_at = if needs_marks { rank.quiet_mark(peer_wait).or(earlier_mark) } else { None };
        awaited_peers.push(AwaitedPeerSnapshot {
            rank: peer_wait.peer,
            is_reading: peer_wait.link_status.byte_counts.is_reading,
            quiet_at,
        });
    }
    let awaits_only_peers = needs_marks && rank.collective_awaits_only_peers();
    Some(RunningCollective { waits_for_all_ranks, awaits_only_peers, awaited_peers })
}
