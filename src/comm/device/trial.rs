//! The test of peer memory at init. Some boards report peer access, and then lose or garble what is written.
//!
//! Each rank opens its peers' memory, starts its kernel, and makes two small all-reduces within a time limit. The ranks
//! vote after each of the three. Unless all have passed, all stage through the host.
#![allow(unsafe_code)]

use crate::cuda::{Arrival, GpuCard, Launch, Lease, Part, Sibling};
use crate::engine::Collective;
use crate::engine::staging::{self, Copier, peer};
use crate::error::{Result, ensure};
use crate::health::Stopwatch;
use crate::log;
use crate::sys::thread::Attendant;
use crate::sys::{View, ViewMut, clock};
use crate::transport::gpu::{Announcement, StagingArea};
use crate::types::{Descriptor, ElementType, Kind, Operator, Progress};
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// For each stage. Processes on one GPU take turns of milliseconds.
const LIMIT: Duration = Duration::from_secs(3);
/// For the kernel to end, once it has been told to.
const LAST_LIMIT: Duration = Duration::from_secs(30);
const BYTES_A_LANE: usize = 2 << 10;
/// The slots hold the ballot, the table of peers, the input and two outputs, this far apart.
const STRIDE: usize = 128 << 10;

enum Stage {
    Opening,
    /// Opening may wait for the device, so no kernel starts before all have done that.
    Opened,
    Meeting(Arrival),
    Starting,
    /// The table is on its way to the GPU.
    Loading,
    FirstVote,
    Reducing,
    SecondVote,
    Ending,
    Over,
}

pub struct Trial {
    lease: Arc<Lease>,
    rank: usize,
    cards: Vec<Option<GpuCard>>,
    part: Part,
    copier: Copier,
    stage: Stage,
    stopwatch: Stopwatch,
    /// With its address on the GPU.
    table: Option<(Vec<u64>, usize)>,
    /// Of the all-reduces.
    bytes: usize,
    has_passed: bool,
    watchdog: Option<Attendant>,
}

/// Ends the kernel if the trial does not. The thread that serves it also calls CUDA, and can be held up behind it.
fn watchdog(area: Arc<StagingArea>) -> Result<Attendant> {
    Attendant::spawn(c"gxcl-watchdog", move |recall| recall.take(2 * LIMIT).unwrap_or_else(|| area.abort()))
}

impl Trial {
    pub fn new(
        lease: Arc<Lease>,
        rank: usize,
        cards: Vec<Option<GpuCard>>,
        siblings: Arc<[Sibling]>,
        lanes: usize,
    ) -> Self {
        let (part, copier) =
            (Part { collectives: 1, siblings, ..Part::bare(lease.clone(), lanes) }, Copier::new(lease.area().clone()));
        let (stage, stopwatch) = (Stage::Opening, Stopwatch::default());
        Self {
            lease,
            rank,
            cards,
            part,
            copier,
            stage,
            stopwatch,
            table: None,
            bytes: 0,
            has_passed: false,
            watchdog: None,
        }
    }

    pub fn has_passed(&self) -> bool {
        self.has_passed
    }

    fn slot(&self, index: usize) -> ViewMut<'static> {
        // SAFETY: the lease keeps the memory, and a core drops its queue before its outfit.
        unsafe { ViewMut::from_raw(self.lease.area().slots().slice(index * STRIDE, STRIDE).as_mut_ptr(), STRIDE) }
    }

    fn object(&self, cause: impl Display) {
        log::alert(format_args!(
            "on rank {}: cuda-peer is not used, and calls are staged through the host: {cause}",
            self.rank
        ));
    }

    /// What the ranks in `ranks` add up to. Small integers, so that the order does not matter.
    fn values(&self, ranks: std::ops::Range<usize>) -> Vec<u8> {
        let sum = |index: usize| ranks.clone().map(|rank| (index * 7 + rank * 131) % 1021).sum::<usize>() as f32;
        (0..self.bytes / 4).flat_map(|index| sum(index).to_ne_bytes()).collect()
    }

    /// A vote that it returns must be run before the next poll.
    pub fn poll(&mut self) -> Result<(Progress, Option<Collective<'static>>)> {
        self.copier.rings.pump();
        let (waited, is_idle) = (self.stopwatch.read(clock::now()), self.copier.rings.is_idle());
        let (is_late, ballot, ranks) = (waited >= LIMIT, self.slot(0), self.cards.len());
        let vote = |value: usize, next| (ballot.set_word(0, value as u64), next).1;
        let announcement = Some(self.lease.area().announcement()).filter(|&it| it != Announcement::default());
        self.stage = match (&mut self.stage, announcement) {
            (Stage::Opening, _) => {
                self.table = self.lease.open_peers(self.rank, &self.cards).map_err(|cause| self.object(cause)).ok();
                vote(self.table.is_some().into(), Stage::Opened)
            }
            (Stage::Opened, _) if ballot.word(0) == 0 => Stage::Over,
            (Stage::Opened, _) => {
                self.watchdog = Some(watchdog(self.lease.area().clone())?);
                Stage::Meeting(Arrival::new(Launch::alone(self.part.clone()))?)
            }
            (Stage::Meeting(arrival), _) => match arrival.poll()? {
                true => Stage::Starting,
                false => {
                    let absent = arrival.absent;
                    ensure!(
                        waited < LAST_LIMIT,
                        Timeout,
                        "rank {absent}, on the same GPU in this process, has not finished its init"
                    );
                    return Ok((Progress::Idle, None));
                }
            },
            (Stage::Starting, Some(announcement)) => {
                self.copier.rings.begin(announcement.lanes());
                if let Some((words, address)) = &self.table {
                    words.iter().enumerate().for_each(|(index, &word)| self.slot(1).set_word(index, word));
                    self.copier.rings.copy(*address, self.slot(1).address(), 8 * words.len());
                }
                Stage::Loading
            }
            (Stage::Loading, _) if is_idle => {
                vote(self.table.as_ref().map_or(0, |_| self.copier.rings.lanes()), Stage::FirstVote)
            }
            (Stage::Starting | Stage::Loading, _) if is_late => {
                self.object("the GPU is too busy to test it");
                vote(0, Stage::FirstVote)
            }
            (Stage::FirstVote, _) if ballot.word(0) > 0 => {
                let (lanes, element, operator) = (ballot.word(0) as usize, ElementType::F32, Some(Operator::Sum));
                self.bytes = lanes * BYTES_A_LANE;
                self.slot(2).copy_from(View::of(&self.values(self.rank..self.rank + 1)));
                let descriptor =
                    Descriptor { kind: Kind::AllReduce, element, operator, root: 0, count: self.bytes / 4, layout: 0 };
                for recv in [self.slot(3), self.slot(4)] {
                    recv.copy_from(View::of(&vec![0xff; self.bytes]));
                    let call = Collective { descriptor, send: *self.slot(2), recv, ..staging::vote(ballot, None) };
                    peer::queue(&call, ranks, lanes, &mut self.copier);
                }
                Stage::Reducing
            }
            (Stage::Reducing, _) if is_idle || is_late => {
                let expected = View::of(&self.values(0..ranks)).crc32(0);
                let is_right =
                    is_idle && [3, 4].iter().all(|&it| self.slot(it).slice(0, self.bytes).crc32(0) == expected);
                if !is_right {
                    self.lease.taint();
                    self.lease.gpu.doubts_peer_memory.store(true, Relaxed);
                    self.object(if is_idle { "a test gave wrong sums" } else { "what peers write does not arrive" });
                }
                vote(is_right.into(), Stage::SecondVote)
            }
            (Stage::FirstVote | Stage::SecondVote, _) => {
                self.has_passed = ballot.word(0) > 0 && self.copier.rings.end();
                if !self.has_passed {
                    self.lease.area().abort();
                }
                Stage::Ending
            }
            (Stage::Ending, _) if self.lease.is_drained()? => {
                self.watchdog = None;
                self.lease.restart(self.has_passed)?;
                Stage::Over
            }
            (Stage::Over, _) => return Ok((Progress::Done, None)),
            _ => {
                ensure!(
                    waited < LAST_LIMIT,
                    Cuda,
                    "the test of peer memory has hung the GPU; take cuda-peer out of GXCL_TRANSPORTS"
                );
                return Ok((Progress::Idle, None));
            }
        };
        self.stopwatch = Stopwatch::default();
        let votes = matches!(self.stage, Stage::Opened | Stage::FirstVote | Stage::SecondVote);
        Ok((Progress::Moved, votes.then(|| staging::vote(ballot, None))))
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        if matches!(self.stage, Stage::FirstVote | Stage::Reducing) {
            self.lease.taint();
        }
        if !matches!(self.stage, Stage::Over) {
            self.lease.area().abort();
        }
    }
}
