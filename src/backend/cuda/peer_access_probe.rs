//! Tests peer memory at init. Some mainboards report peer access, and then lose or garble what is written.
//!
//! Each rank opens its peers' memory, starts its kernel, and makes two small all-reduces within a time limit. The ranks
//! vote after each of those three steps. Unless all have passed, all stage their calls through the host.
#![allow(unsafe_code)]

use super::commands::{Announcement, StagingArea};
use super::device::{ColocatedRank, GpuInfo, KernelLaunch, LaunchEntry, PeerTable, PendingLaunch, ResourceGuard};
use super::staging::{self, Copier, peer_memory};
use crate::backend::collective::{Collective, CollectiveCall};
use crate::error::{Result, ensure};
use crate::log;
use crate::sys::thread::WorkerThread;
use crate::sys::{Deadline, View, ViewMut};
use crate::types::{CollectiveKind, Descriptor, ElementType, Operator, Progress};
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The probe gives up on peer memory if a stage takes longer than this. The limit is long because processes that share
/// a GPU are time-sliced.
const STAGE_LIMIT: Duration = Duration::from_secs(3);
/// The init fails if a stage that cannot be skipped takes longer than this.
const FATAL_LIMIT: Duration = Duration::from_secs(30);
const TEST_BYTES_PER_CHANNEL: usize = 2 << 10;

/// The probe's buffers in the staging area.
#[derive(Clone, Copy)]
enum Region {
    Vote,
    PeerTable,
    Input,
    FirstOutput,
    SecondOutput,
}

impl Region {
    const BYTES: usize = 128 << 10;
    const OUTPUTS: [Self; 2] = [Self::FirstOutput, Self::SecondOutput];

    fn of(self, area: &StagingArea) -> ViewMut<'_> {
        area.slots().slice(self as usize * Self::BYTES, Self::BYTES)
    }
}

/// The stages come in this order. After a vote that has failed, the probe goes on to `Ending`, or to `Done` if no
/// kernel has been launched.
enum Stage {
    OpeningPeers,
    /// Opening may wait for the device, so no kernel is launched before all ranks have done that.
    VotingOnOpening,
    /// Waits at the launch barrier for the colocated ranks.
    Launching(PendingLaunch),
    AwaitingKernel,
    LoadingPeerTable,
    /// Each rank votes the number of its channels, or 0 if its kernel is not ready.
    VotingOnChannels,
    /// The kernels make two all-reduces of this many bytes.
    Reducing {
        bytes: usize,
    },
    VotingOnSums,
    /// Waits for the kernel to end.
    Ending,
    Done,
}

pub struct PeerAccessProbe {
    guard: Arc<ResourceGuard>,
    rank: usize,
    gpus: Vec<Option<GpuInfo>>,
    launch_entry: LaunchEntry,
    copier: Copier,
    stage: Stage,
    stage_deadline: Deadline,
    /// The addresses of the peers' scratch memory, as the kernel needs them. It is set once that memory is open.
    peer_table: Option<PeerTable>,
    has_passed: bool,
    /// Ends the kernel if the probe does not. The thread that commands the kernel also calls CUDA, and so can be held
    /// up behind it.
    watchdog: Option<WorkerThread>,
}

impl PeerAccessProbe {
    pub fn new(
        guard: Arc<ResourceGuard>,
        rank: usize,
        gpus: Vec<Option<GpuInfo>>,
        colocated_ranks: Arc<[ColocatedRank]>,
        channels: usize,
    ) -> Self {
        Self {
            launch_entry: LaunchEntry { collectives: 1, colocated_ranks, ..LaunchEntry::new(guard.clone(), channels) },
            copier: Copier::new(guard.area().clone()),
            guard,
            rank,
            gpus,
            stage: Stage::OpeningPeers,
            stage_deadline: Deadline::after(Some(STAGE_LIMIT)),
            peer_table: None,
            has_passed: false,
            watchdog: None,
        }
    }

    pub fn has_passed(&self) -> bool {
        self.has_passed
    }

    /// After a poll that has moved, returns the vote that must complete before the next poll, if there is one.
    ///
    /// # Safety
    /// The result must not outlive the probe, whose memory holds the vote.
    pub unsafe fn vote(&self) -> Option<CollectiveCall> {
        if !matches!(self.stage, Stage::VotingOnOpening | Stage::VotingOnChannels | Stage::VotingOnSums) {
            return None;
        }
        let vote = staging::vote(Region::Vote.of(self.guard.area()), None);
        // SAFETY: the caller keeps the probe, and so the staging area.
        Some(unsafe { CollectiveCall::new(vote, None) })
    }

    pub fn poll(&mut self) -> Result<Progress> {
        self.copier.rings.progress();
        let is_kernel_idle = self.copier.rings.is_idle();
        let is_late = self.stage_deadline.has_passed();
        let is_fatally_late = self.stage_deadline.elapsed() >= FATAL_LIMIT;
        let announcement = self.guard.area().announcement();
        let lowest_vote = Region::Vote.of(self.guard.area()).word(0) as usize;

        self.stage = match self.stage {
            Stage::OpeningPeers => self.open_peers(),
            Stage::VotingOnOpening if lowest_vote == 0 => Stage::Done,
            Stage::VotingOnOpening => self.launch()?,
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
                Stage::AwaitingKernel
            }
            Stage::AwaitingKernel if announcement != Announcement::default() => self.load_peer_table(announcement),
            Stage::LoadingPeerTable if is_kernel_idle => {
                self.set_vote(self.copier.rings.channels());
                Stage::VotingOnChannels
            }
            Stage::AwaitingKernel | Stage::LoadingPeerTable if is_late => {
                self.report_fallback("the GPU is too busy to test it");
                self.set_vote(0);
                Stage::VotingOnChannels
            }
            Stage::VotingOnChannels | Stage::VotingOnSums if lowest_vote == 0 => self.abort_kernel(),
            Stage::VotingOnChannels => self.start_all_reduces(lowest_vote),
            Stage::Reducing { bytes } if is_kernel_idle => self.check_sums(bytes),
            Stage::Reducing { .. } if is_late => self.reject_peer_memory("what peers write does not arrive"),
            Stage::VotingOnSums => {
                self.has_passed = self.copier.rings.end();
                if self.has_passed { Stage::Ending } else { self.abort_kernel() }
            }
            Stage::Ending if self.guard.is_drained()? => {
                self.watchdog = None;
                self.guard.reset(self.has_passed)?;
                Stage::Done
            }
            Stage::Done => return Ok(Progress::Done),
            Stage::AwaitingKernel | Stage::LoadingPeerTable | Stage::Reducing { .. } | Stage::Ending => {
                ensure!(
                    !is_fatally_late,
                    Cuda,
                    "the test of peer memory has hung the GPU; take cuda-peer out of GXCL_TRANSPORTS"
                );
                return Ok(Progress::Idle);
            }
        };
        self.stage_deadline.restart();
        Ok(Progress::Moved)
    }

    fn open_peers(&mut self) -> Stage {
        match self.guard.open_peers(self.rank, &self.gpus) {
            Ok(table) => self.peer_table = Some(table),
            Err(cause) => self.report_fallback(cause),
        }
        self.set_vote(usize::from(self.peer_table.is_some()));
        Stage::VotingOnOpening
    }

    fn launch(&mut self) -> Result<Stage> {
        let area = self.guard.area().clone();
        self.watchdog = Some(WorkerThread::spawn(c"gxcl-watchdog", move |stop_signal| {
            if stop_signal.take(2 * STAGE_LIMIT).is_none() {
                area.abort();
            }
        })?);
        let launch = KernelLaunch::on_own_stream(self.launch_entry.clone());
        Ok(Stage::Launching(PendingLaunch::new(launch)?))
    }

    fn load_peer_table(&mut self, announcement: Announcement) -> Stage {
        let table = self.peer_table.as_ref().expect("every rank has voted that its peers' memory is open");
        let region = Region::PeerTable.of(self.guard.area());
        for (index, &word) in table.words.iter().enumerate() {
            region.set_word(index, word);
        }
        self.copier.rings.begin(announcement.channels());
        self.copier.rings.copy(table.device_address, region.address(), size_of_val(&table.words[..]));
        Stage::LoadingPeerTable
    }

    fn start_all_reduces(&mut self, channels: usize) -> Stage {
        let area = self.guard.area();
        let bytes = channels * TEST_BYTES_PER_CHANNEL;
        let input = Region::Input.of(area);
        input.copy_from(View::of(&test_sums(self.rank..self.rank + 1, bytes)));
        let descriptor = Descriptor {
            kind: CollectiveKind::AllReduce,
            element: ElementType::F32,
            operator: Some(Operator::Sum),
            root: 0,
            count: bytes / size_of::<f32>(),
            layout_hash: 0,
        };
        for region in Region::OUTPUTS {
            let output = region.of(area);
            output.copy_from(View::of(&vec![0xff; bytes]));
            let call = Collective::without_reduction(descriptor, *input, output);
            peer_memory::queue(&call, self.gpus.len(), channels, &mut self.copier);
        }
        Stage::Reducing { bytes }
    }

    fn check_sums(&self, bytes: usize) -> Stage {
        let expected = View::of(&test_sums(0..self.gpus.len(), bytes)).crc32(0);
        for region in Region::OUTPUTS {
            if region.of(self.guard.area()).slice(0, bytes).crc32(0) != expected {
                return self.reject_peer_memory("a test gave wrong sums");
            }
        }
        self.set_vote(1);
        Stage::VotingOnSums
    }

    /// Votes against peer memory, and keeps later communicators on this GPU from trying it.
    fn reject_peer_memory(&self, cause: &str) -> Stage {
        self.guard.forbid_scratch_reuse();
        self.guard.gpu.has_failed_peer_probe.store(true, Relaxed);
        self.report_fallback(cause);
        self.set_vote(0);
        Stage::VotingOnSums
    }

    fn abort_kernel(&self) -> Stage {
        self.guard.area().abort();
        Stage::Ending
    }

    fn set_vote(&self, vote: usize) {
        Region::Vote.of(self.guard.area()).set_word(0, vote as u64);
    }

    fn report_fallback(&self, cause: impl Display) {
        let rank = self.rank;
        log::alert(format_args!(
            "on rank {rank}: cuda-peer is not used, and calls are staged through the host: {cause}"
        ));
    }
}

impl Drop for PeerAccessProbe {
    fn drop(&mut self) {
        let may_peers_be_writing = matches!(self.stage, Stage::VotingOnChannels | Stage::Reducing { .. });
        if may_peers_be_writing {
            self.guard.forbid_scratch_reuse();
        }
        if !matches!(self.stage, Stage::Done) {
            self.guard.area().abort();
        }
    }
}

/// Returns `bytes` bytes of floats: the sums of the test inputs of these ranks. The inputs are small integers, so the
/// order of the additions does not matter.
fn test_sums(ranks: Range<usize>, bytes: usize) -> Vec<u8> {
    let mut sums = Vec::with_capacity(bytes);
    for index in 0..bytes / size_of::<f32>() {
        let sum: usize = ranks.clone().map(|rank| (index * 7 + rank * 131) % 1021).sum();
        sums.extend((sum as f32).to_ne_bytes());
    }
    sums
}
