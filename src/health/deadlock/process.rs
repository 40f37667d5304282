//! What the ranks of one process share: their snapshots, those of other processes, and the latest findings.

use super::encoding::Encoding;
use super::known::{EncodedSnapshot, KnownProcesses};
use super::publication::{Publisher, per_process};
use super::search::{Findings, Warning, search};
use super::snapshot::{ProcessSnapshot, ProgressMark, QueueSnapshot, RankId, RankSnapshot, RunningCollective};
use super::threads::request_waits;
use crate::health::Fabric;
use crate::health::status::is_in_call;
use crate::log;
use crate::sys::{clock, lock};
use crate::types::FastMap;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// The pause after a search is this times the number of events in its graph, so searches take a small share of a CPU.
const PAUSE_PER_EVENT: Duration = Duration::from_micros(2);
/// A warning rests on a guess, and on snapshots that may be a moment old, so it must stand this long before it is
/// given.
const WARN_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Process {
    /// All ranks of the process, stalled or not.
    fabrics: FastMap<RankId, Arc<Fabric>>,
    /// The id of the first rank that the process had. It names the process among others.
    id: Option<RankId>,
    own: ProcessSnapshot,
    own_encoded: EncodedSnapshot,
    has_own_changed: bool,
    others: KnownProcesses,
    have_others_changed: bool,
    publisher: Publisher,
    /// The id and the version of each snapshot in the latest publication.
    published: Vec<(RankId, u64)>,
    next_search_at: Option<Instant>,
    pub findings: Findings,
    standing_warning: Option<StandingWarning>,
    /// The cycle that was last named on stderr. It is not named again while its operations are outstanding.
    last_logged: Option<LoggedCycle>,
}

struct StandingWarning {
    warning: Warning,
    since: Instant,
}

struct LoggedCycle {
    description: String,
    /// The rank whose stall check wrote the line.
    rank: RankId,
}

pub(super) fn this_process() -> &'static Mutex<Process> {
    per_process!(Mutex<Process>)
}

/// It has a lock of its own, so that the service thread never waits for a search.
fn shared_warning() -> &'static Mutex<Option<String>> {
    per_process!(Mutex<Option<String>>)
}

/// Describes the cycle that operations of this process are waiting in or behind, if another thread could still end it.
pub fn current_warning() -> Option<String> {
    lock(shared_warning()).clone()
}

/// Takes a snapshot of a rank, whose back end has described its queue.
pub(super) fn rank_snapshot(fabric: &Fabric, queue: QueueSnapshot) -> RankSnapshot {
    let activity = &fabric.own_status().activity;
    let mark = ProgressMark::of(fabric);
    RankSnapshot {
        id: RankId::of(fabric),
        mark,
        collectives_sent: activity.collectives_sent.load(Acquire).max(mark.collectives_begun),
        calling_thread: activity.calling_thread(),
        queue,
        running_collective: None,
    }
}

impl Process {
    pub fn add_rank(&mut self, fabric: Arc<Fabric>) {
        let id = RankId::of(&fabric);
        if self.id.is_none() {
            self.id = Some(id);
            self.own.host_name = fabric.host_names.name_of(fabric.rank).to_owned();
        }
        self.fabrics.insert(id, fabric);
        // The publication is repeated, so that the rank's peers can find it too.
        self.published.clear();
        self.have_others_changed = true;
    }

    pub fn remove_rank(&mut self, id: RankId) {
        self.remove_snapshot(id);
        self.end_wait(id);
        if let Some(fabric) = self.fabrics.remove(&id) {
            fabric.own_status().set_published_file(None);
        }
    }

    pub fn add_snapshot(&mut self, snapshot: RankSnapshot) {
        self.own.ranks.retain(|other| other.id != snapshot.id);
        self.own.ranks.push(snapshot);
        self.has_own_changed = true;
    }

    pub fn set_running_collective(&mut self, id: RankId, running: Option<RunningCollective>) {
        if let Some(snapshot) = self.own.ranks.iter_mut().find(|snapshot| snapshot.id == id && !snapshot.is_idle()) {
            snapshot.running_collective = running;
            self.has_own_changed = true;
        }
    }

    /// Once no rank of the process is stalled, this also lets go of everything that the searches have needed.
    pub fn remove_snapshot(&mut self, id: RankId) {
        self.own.ranks.retain(|snapshot| snapshot.id != id);
        self.findings.errors.remove(&id);
        self.has_own_changed = true;
        if !self.own.ranks.iter().all(RankSnapshot::is_idle) {
            return;
        }
        self.own.ranks.clear();
        self.own_encoded.bytes = Vec::new();
        self.others = KnownProcesses::default();
        self.findings = Findings::default();
        self.published.clear();
        self.publisher.withdraw(&self.all_fabrics());
        self.standing_warning = None;
        *lock(shared_warning()) = None;
    }

    /// Notes that a rank has no operations left, so that a later cycle is a different one even if it reads the same.
    pub fn end_wait(&mut self, id: RankId) {
        self.last_logged.take_if(|logged| logged.rank == id);
    }

    fn all_fabrics(&self) -> Vec<Arc<Fabric>> {
        self.fabrics.values().cloned().collect()
    }

    /// Takes in what a peer's process has published.
    pub fn merge(&mut self, peer: RankId, publication: &[u8]) {
        if let Some(own_id) = self.id {
            self.have_others_changed |= self.others.merge(peer, publication, own_id);
        }
    }

    /// Searches and publishes if anything has changed, on behalf of the stalled rank `caller`. Returns whether it has.
    pub fn update(&mut self, caller: RankId) -> bool {
        self.refresh_own_snapshot();
        let has_changed = self.has_own_changed || self.have_others_changed;
        if has_changed && self.next_search_at.is_none_or(|due| clock::now() >= due) {
            self.search_and_publish();
        }
        self.update_warning(caller);
        has_changed
    }

    /// Drops the snapshots of ranks that have moved, and adds those of idle ranks whose threads are waiting elsewhere.
    fn refresh_own_snapshot(&mut self) {
        let waits = request_waits();
        if waits != self.own.request_waits {
            self.own.request_waits = waits;
            self.has_own_changed = true;
        }
        let count_before = self.own.ranks.len();
        self.own.ranks.retain(|snapshot| {
            let Some(fabric) = self.fabrics.get(&snapshot.id) else { return false };
            let has_same_caller = snapshot.calling_thread == fabric.own_status().activity.calling_thread();
            snapshot.mark == ProgressMark::of(fabric) && (has_same_caller || !snapshot.is_idle())
        });
        self.has_own_changed |= self.own.ranks.len() != count_before;

        let mut waiting_threads: BTreeSet<u64> = self.own.request_waits.iter().map(|wait| wait.thread).collect();
        let mut described_ranks = BTreeSet::new();
        for snapshot in &self.own.ranks {
            described_ranks.insert(snapshot.id);
            if snapshot.queue.call_blocks_thread {
                waiting_threads.insert(snapshot.calling_thread);
            }
        }
        for (id, fabric) in &self.fabrics {
            let status = fabric.own_status();
            let is_idle = !is_in_call(status.activity.progress_count()) && status.exit_status.has_no_exit();
            if is_idle && !described_ranks.contains(id) && waiting_threads.contains(&status.activity.calling_thread()) {
                self.own.ranks.push(rank_snapshot(fabric, QueueSnapshot::default()));
                self.has_own_changed = true;
            }
        }
    }

    fn search_and_publish(&mut self) {
        let Some(own_id) = self.id else { return };
        if self.has_own_changed {
            self.own_encoded.version += 1;
            self.own_encoded.bytes.clear();
            self.own.encode(&mut self.own_encoded.bytes);
        }
        self.has_own_changed = false;
        self.have_others_changed = false;

        let mut snapshots = vec![&self.own];
        let mut encodings = vec![(own_id, &self.own_encoded)];
        for (&id, known) in &self.others.by_id {
            if let Some(snapshot) = &known.snapshot {
                snapshots.push(snapshot);
                encodings.push((id, &known.encoded));
            }
        }
        self.findings = search(&snapshots, |rank, host_name| self.remote_host_of(rank, host_name));
        self.next_search_at = Some(clock::now() + PAUSE_PER_EVENT * self.findings.event_count as u32);

        let mut to_publish = vec![encodings[0]];
        to_publish.extend(self.findings.relevant_processes.iter().map(|&index| encodings[index]));
        let versions: Vec<_> = to_publish.iter().map(|(id, encoded)| (*id, encoded.version)).collect();
        if versions == self.published {
            return;
        }
        let mut publication = Vec::new();
        for (id, encoded) in to_publish {
            encoded.append_to(&mut publication, id);
        }
        self.published = versions;
        self.publisher.publish(publication, &self.all_fabrics());
    }

    /// For a communicator that this process is not in, only the name of a rank's host tells whether it is another.
    fn remote_host_of(&self, rank: RankId, host_name: &str) -> Option<String> {
        let name = match self.fabrics.iter().find(|(id, _)| id.communicator == rank.communicator) {
            Some((_, fabric)) => fabric.host_names.remote_name_of(rank.rank)?,
            None if host_name == self.own.host_name => return None,
            None => host_name,
        };
        Some(name.to_owned())
    }

    /// Shows a warning in `gxcl status` once it has stood for a while, and logs it if this process is on the cycle.
    fn update_warning(&mut self, caller: RankId) {
        if self.standing_warning.as_ref().map(|standing| &standing.warning) != self.findings.warning.as_ref() {
            let warning = self.findings.warning.clone();
            self.standing_warning = warning.map(|warning| StandingWarning { warning, since: clock::now() });
            *lock(shared_warning()) = None;
        }
        let Some(StandingWarning { warning, since }) = &self.standing_warning else { return };
        if clock::now() < *since + WARN_AFTER {
            return;
        }
        let text = format!("{}; only a call from another thread can end this", warning.description);
        let is_logged = self.last_logged.as_ref().is_some_and(|logged| logged.description == warning.description);
        if warning.is_member && !is_logged {
            log::alert(format_args!("{text}; `gxcl status {}` shows all ranks", std::process::id()));
            self.last_logged = Some(LoggedCycle { description: warning.description.clone(), rank: caller });
        }
        *lock(shared_warning()) = Some(text);
    }
}
