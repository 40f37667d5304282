//! Tests the kernel path at init. Some mainboards report peer access, and then lose or reorder what is written.
//!
//! The ranks try each place for the scratch memory in turn. They open it, and then run rounds of real calls on changing
//! data, each within a time limit. They vote after the opening and after each round, when no kernel is running. So all
//! ranks go on, or give up on that place, together.
#![allow(unsafe_code)]

use super::device::{ColocatedRank, GpuInfo, KernelLaunch, LaunchEntry, PendingLaunch, ResourceGuard, ScratchPlace};
use super::probe_data::Round;
use super::work::GpuGroup;
use crate::backend::collective::{Collective, CollectiveCall, Origin};
use crate::error::{Result, ensure};
use crate::health::StatusTable;
use crate::log;
use crate::reduce::Kernels;
use crate::sys::thread::WorkerThread;
use crate::sys::{Deadline, ViewMut};
use crate::transport::shm::Segment;
use crate::types::{CollectiveKind, Descriptor, ElementType, Operator, Progress};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

/// A round that takes longer than this has failed. The limit is long because processes that share a GPU take turns on it.
const ROUND_LIMIT: Duration = Duration::from_secs(3);
/// The init fails if one stage takes longer than this. That happens only if the GPU does not run or end a kernel.
const FATAL_LIMIT: Duration = Duration::from_secs(30);
/// There are at least this many rounds, and more for as long as the test has taken less than this time.
const MIN_ROUNDS: usize = 4;
const TEST_TIME: Duration = Duration::from_millis(25);

/// The ranks follow the lowest vote.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Vote {
    Failed = 0,
    Passed = 1,
    TestMore = 2,
}

enum Stage {
    Opening,
    /// Opening may wait for the device, so no kernel is launched before all ranks have voted on that.
    Voting,
    /// Waits at the launch barrier for the colocated ranks.
    Launching(PendingLaunch),
    Running,
    Done,
}

/// What the probe has found to work.
#[derive(Clone, Copy)]
pub struct TestedGroup {
    pub group: GpuGroup,
    pub place: ScratchPlace,
}

pub struct Probe {
    guard: Arc<ResourceGuard>,
    segment: Arc<Segment>,
    colocated_ranks: Arc<[ColocatedRank]>,
    members: Vec<GpuInfo>,
    /// The ways to try. The last is being tried.
    candidates: Vec<TestedGroup>,
    rounds_done: usize,
    test_time: Deadline,
    stage: Stage,
    stage_deadline: Deadline,
    /// Ends a kernel that is late. The thread that runs the probe calls CUDA, and so can be held up behind that kernel.
    watchdog: Option<WorkerThread>,
}

impl Probe {
    /// `places` are in the order of preference, and must not be empty.
    pub fn new(
        guard: Arc<ResourceGuard>,
        segment: Arc<Segment>,
        colocated_ranks: Arc<[ColocatedRank]>,
        group: GpuGroup,
        members: Vec<GpuInfo>,
        places: &[ScratchPlace],
    ) -> Self {
        let candidate_in = |&place: &ScratchPlace| {
            let max_channels = group.max_channels.min(place.max_channels());
            TestedGroup { group: GpuGroup { max_channels, ..group }, place }
        };
        Self {
            guard,
            segment,
            colocated_ranks,
            members,
            candidates: places.iter().rev().map(candidate_in).collect(),
            rounds_done: 0,
            test_time: Deadline::after(Some(TEST_TIME)),
            stage: Stage::Opening,
            stage_deadline: Deadline::after(Some(FATAL_LIMIT)),
            watchdog: None,
        }
    }

    /// Returns what has passed, once the probe is done.
    pub fn outcome(&self) -> Option<TestedGroup> {
        self.candidates.last().copied()
    }

    /// After a poll that has moved, returns the vote that must complete before the next poll, if there is one.
    ///
    /// # Safety
    /// The result must not outlive the probe, whose memory holds the vote.
    pub unsafe fn vote(&self) -> Option<CollectiveCall> {
        if !matches!(self.stage, Stage::Voting) {
            return None;
        }
        let element = ElementType::U64;
        let operator = Operator::Min;
        let descriptor =
            Descriptor { operator: Some(operator), ..Descriptor::new(CollectiveKind::AllReduce, element, 1) };
        let vote = Collective {
            kernel: Kernels::best().get(element, operator),
            origin: Origin::Step,
            ..Collective::without_reduction(descriptor, *self.vote_buffer(), self.vote_buffer())
        };
        // SAFETY: the caller keeps the probe, and so the staging area.
        Some(unsafe { CollectiveCall::new(vote, None) })
    }

    /// The peer table is uploaded from the start of the slots, so the vote keeps clear of that.
    fn vote_buffer(&self) -> ViewMut<'_> {
        self.guard.area().slots().slice(4096, size_of::<u64>())
    }

    pub fn poll(&mut self) -> Result<Progress> {
        let Some(candidate) = self.outcome() else { return Ok(Progress::Done) };
        let is_fatally_late = self.stage_deadline.has_passed();
        self.stage = match self.stage {
            Stage::Opening => self.open(candidate),
            Stage::Voting => self.follow_vote(candidate)?,
            Stage::Launching(ref mut launch) => {
                if !launch.poll()? {
                    let rank = launch.awaited_rank;
                    ensure!(
                        !is_fatally_late,
                        Timeout,
                        "rank {rank}, on the same GPU in this process, has not finished its init"
                    );
                    return Ok(Progress::Idle);
                }
                Stage::Running
            }
            Stage::Running if self.guard.is_drained()? => self.check_round(candidate),
            Stage::Running => {
                self.check_members_are_alive(candidate.group)?;
                ensure!(
                    !is_fatally_late,
                    Cuda,
                    "the test of {} has hung the GPU; set NCCL_P2P_DISABLE=1",
                    candidate.place.name()
                );
                return Ok(Progress::Idle);
            }
            Stage::Done => return Ok(Progress::Done),
        };
        self.stage_deadline.restart();
        Ok(Progress::Moved)
    }

    /// No rank can finish its init without this one's next vote, so any exit is a failure.
    fn check_members_are_alive(&self, group: GpuGroup) -> Result<()> {
        let local_ranks = group.ranks().map(|rank| self.segment.local_rank_of(rank));
        let mut peers = local_ranks.filter(|&local_rank| local_rank != self.segment.rank);
        peers.find_map(|peer| StatusTable::new(&self.segment).exit_error_of(peer)).map_or(Ok(()), Err)
    }

    fn open(&mut self, TestedGroup { group, place }: TestedGroup) -> Stage {
        self.rounds_done = 0;
        match self.guard.open_scratch(place, group, &self.members, &self.segment) {
            Ok(()) => self.cast_vote(Vote::TestMore),
            // Most consumer cards have no peer access, which is no cause for alarm.
            Err(cause) if place == ScratchPlace::Peer => {
                log::info(format_args!("rank {}: cuda-peer is not used: {cause}", group.own_rank()));
                self.cast_vote(Vote::Failed)
            }
            Err(cause) => self.reject(TestedGroup { group, place }, cause),
        }
    }

    fn follow_vote(&mut self, candidate: TestedGroup) -> Result<Stage> {
        let lowest_vote = self.vote_buffer().word(0);
        if lowest_vote == Vote::Failed as u64 {
            self.guard.reset(false)?;
            self.candidates.pop();
            return Ok(if self.candidates.is_empty() { Stage::Done } else { Stage::Opening });
        }
        if lowest_vote == Vote::Passed as u64 {
            self.guard.reset(true)?;
            return Ok(Stage::Done);
        }
        if self.rounds_done == 0 {
            self.test_time.restart();
        }
        self.launch(candidate)
    }

    fn round(&self, group: GpuGroup) -> Round<'_> {
        Round { number: self.rounds_done, group, area: self.guard.area() }
    }

    fn launch(&mut self, candidate: TestedGroup) -> Result<Stage> {
        let work = self.round(candidate.group).prepare();
        let area = self.guard.area().clone();
        self.watchdog = Some(WorkerThread::spawn(c"gxcl-watchdog", move |stop_signal| {
            if stop_signal.take(ROUND_LIMIT).is_none() {
                area.abort();
            }
        })?);
        let blocks = work.blocks;
        let entry = LaunchEntry {
            collectives: work.call_count,
            colocated_ranks: self.colocated_ranks.clone(),
            work,
            ..LaunchEntry::new(self.guard.clone(), blocks)
        };
        Ok(Stage::Launching(PendingLaunch::new(KernelLaunch::on_own_stream(entry))?))
    }

    fn check_round(&mut self, candidate: TestedGroup) -> Stage {
        self.watchdog = None;
        let wrong_sender = self.round(candidate.group).first_wrong_sender();
        self.rounds_done += 1;
        let is_late = self.guard.area().is_aborted();
        if candidate.place == ScratchPlace::Peer && (is_late || wrong_sender.is_some()) {
            self.guard.gpu.note_failed_peer_probe(is_late);
        }
        if is_late {
            return self.reject(candidate, format_args!("what peers write has not arrived within {ROUND_LIMIT:?}"));
        }
        if let Some(sender) = wrong_sender {
            return self.reject(candidate, format_args!("what rank {sender} writes arrives wrong"));
        }
        let has_tested_enough = self.rounds_done >= MIN_ROUNDS && self.test_time.has_passed();
        self.cast_vote(if has_tested_enough { Vote::Passed } else { Vote::TestMore })
    }

    fn reject(&self, TestedGroup { group, place }: TestedGroup, cause: impl Display) -> Stage {
        let rank = group.own_rank();
        log::alert(format_args!("on rank {rank}: {} is not used, so calls will be slower: {cause}", place.name()));
        self.cast_vote(Vote::Failed)
    }

    fn cast_vote(&self, vote: Vote) -> Stage {
        self.vote_buffer().set_word(0, vote as u64);
        Stage::Voting
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        if !matches!(self.stage, Stage::Done) {
            self.guard.area().abort();
        }
    }
}
