//! What the host knows of its kernel's work with peers.
#![allow(unsafe_code)]

use super::stall::{StalledKernel, check_lengths, silent_kernel};
use super::transfers::ProxiedTransfers;
use super::watch::KernelWatch;
use crate::backend::collective::BlockCounts;
use crate::backend::collectives::Collectives;
use crate::backend::cuda::commands::{AwaitedPeers, CallRecord, StagingArea, StartedLaunch};
use crate::backend::cuda::work::{BufferMap, GpuGroup, KernelCall};
use crate::backend::host::KernelWork;
use crate::backend::operation::Call;
use crate::backend::queue::{OperationId, Queue};
use crate::error::{Error, Result};
use crate::health::deadlock::QueueSnapshot;
use crate::health::{AwaitedPeer, Fabric, WaitDescription};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

/// Names a call that has been given to [`KernelPath::queue_call`]. In each launch they count from 1.
#[derive(Clone, Copy, Default)]
pub struct CallNumber(u64);

/// The batch that the proxy thread is running.
struct ProxiedLaunch {
    launch: StartedLaunch,
    buffers: Arc<BufferMap>,
}

pub struct KernelPath {
    fabric: Arc<Fabric>,
    area: Arc<StagingArea>,
    pub group: GpuGroup,
    watch: KernelWatch,
    /// How many calls of direct launches have gone into the flight recorder.
    recorded_calls: u64,
    proxied: Option<ProxiedLaunch>,
    /// The calls that are not complete, each with its history hash. The first has been posted.
    calls: VecDeque<(KernelCall, u64)>,
    completed_calls: u64,
    transfers: ProxiedTransfers,
    /// Work has been posted, or the kernel has been seen to move, outside a poll.
    has_moved: bool,
    /// Set once the kernel has been silent for this hop budget.
    silent_for: Option<Duration>,
}

impl KernelPath {
    pub fn new(fabric: Arc<Fabric>, area: Arc<StagingArea>, group: GpuGroup) -> Self {
        Self {
            fabric,
            area,
            group,
            watch: KernelWatch::new(),
            recorded_calls: 0,
            proxied: None,
            calls: VecDeque::new(),
            completed_calls: 0,
            transfers: ProxiedTransfers::default(),
            has_moved: false,
            silent_for: None,
        }
    }

    /// A poll must have come between the launch's announcement and this, so that all earlier calls are on record.
    pub fn begin_launch(&mut self, launch: StartedLaunch, buffers: Arc<BufferMap>) {
        self.proxied = Some(ProxiedLaunch { launch, buffers });
        self.completed_calls = 0;
    }

    pub fn end_launch(&mut self) {
        self.proxied = None;
    }

    /// Has the kernel run a call after those that it has been given so far.
    pub fn queue_call(&mut self, call: KernelCall, history_hash: u64) -> CallNumber {
        self.calls.push_back((call, history_hash));
        if self.calls.len() == 1 {
            self.post_next_call();
        }
        CallNumber(self.completed_calls + self.calls.len() as u64)
    }

    /// Returns whether the kernel had completed the call at the last poll.
    pub fn has_completed(&self, call: CallNumber) -> bool {
        self.completed_calls >= call.0
    }

    pub fn has_proxied_work(&self) -> bool {
        !self.calls.is_empty() || !self.transfers.is_idle()
    }

    fn post_next_call(&mut self) {
        if let (Some(proxied), Some((call, history_hash))) = (&self.proxied, self.calls.front()) {
            self.area.post_call(proxied.launch, self.completed_calls + 1, call.words(), *history_hash);
            self.has_moved = true;
        }
    }

    /// Returns whether anything moved.
    fn serve_proxied_launch(&mut self, queue: &mut Queue) -> bool {
        // SAFETY: an operation stays in the queue, with its buffers, until the kernel has completed it.
        let mut has_moved = self.has_proxied_work() && unsafe { self.area.serve_host_copies() };
        let Some(launch) = self.proxied.as_ref().map(|proxied| proxied.launch) else { return has_moved };
        if !self.calls.is_empty() && self.area.has_completed_call(launch, self.completed_calls + 1) {
            self.calls.pop_front();
            self.completed_calls += 1;
            self.post_next_call();
            has_moved = true;
        }
        if let Some(ProxiedLaunch { buffers, .. }) = &self.proxied
            && !self.transfers.is_idle()
        {
            has_moved |= self.transfers.complete_finished(&self.area, self.group, queue);
            has_moved |= self.transfers.post_due(&self.area, launch, self.group, queue, buffers);
        }
        has_moved
    }

    /// Copies the calls that direct launches have begun to the flight recorder. Returns whether there were any.
    fn record_direct_calls(&mut self, collectives: &mut Collectives) -> bool {
        let recorded_before = self.recorded_calls;
        while let Some(record) = self.area.call_record(self.recorded_calls) {
            match record {
                CallRecord::Known { call, history_hash } => {
                    collectives.record(&call, history_hash);
                    let blocks = BlockCounts::of(call.kind, self.group.size, call.root as usize == self.group.member);
                    self.fabric.segment.counters().count_collective(call.bytes() * blocks.send.max(blocks.recv));
                    // The kernel gets past a call with elements only if all ranks have the same history.
                    if !call.is_empty() {
                        collectives.confirm_history();
                    }
                }
                CallRecord::Overwritten => {
                    self.fabric.own_status().flight_recorder.record_unknown();
                    self.fabric.segment.counters().count_collective(0);
                }
            }
            self.recorded_calls += 1;
        }
        self.recorded_calls > recorded_before
    }

    fn has_work(&self) -> bool {
        self.is_in_direct_launch() || self.has_proxied_work()
    }

    fn stalled_kernel(&self) -> StalledKernel<'_> {
        StalledKernel {
            fabric: &self.fabric,
            area: &self.area,
            group: self.group,
            awaited: if self.has_work() { self.watch.awaited() } else { AwaitedPeers::default() },
            transfers: &self.transfers,
            is_direct: self.is_in_direct_launch(),
        }
    }
}

impl KernelWork for KernelPath {
    fn carries(&self, call: &Call) -> bool {
        self.group.carries(call)
    }

    fn post(&mut self, id: OperationId, queue: &Queue) {
        if let Some(message) = queue.operation(id).call.message() {
            self.fabric.own_status().note_transfer(message);
        }
        self.transfers.add(id, queue);
        self.has_moved = true;
    }

    fn poll(&mut self, queue: &mut Queue, collectives: &mut Collectives) -> Result<bool> {
        check_lengths(&self.area, self.group)?;
        let mut has_moved = self.watch.poll(&self.area);
        // A graph can be replayed while the host finishes a split, whose calls come first.
        has_moved |= match self.proxied {
            Some(_) => self.serve_proxied_launch(queue),
            None => self.record_direct_calls(collectives),
        };
        has_moved |= std::mem::take(&mut self.has_moved);
        if has_moved {
            self.watch.await_fresh_reports();
        }
        match self.silent_for.take() {
            Some(limit) if !has_moved && !self.is_stalled() => {
                Err(self.stalled_kernel().death_of_a_peer().unwrap_or_else(|| silent_kernel(self.fabric.rank, limit)))
            }
            _ => Ok(has_moved),
        }
    }

    fn is_in_direct_launch(&self) -> bool {
        self.proxied.is_none() && self.watch.is_running && !self.watch.launch.is_proxied()
    }

    fn is_stalled(&self) -> bool {
        !self.has_work() || (!self.has_moved && self.watch.is_stalled())
    }

    fn await_fresh_reports(&mut self) {
        // The reports that have come during the stall check are not fresh.
        self.has_moved |= self.watch.poll(&self.area);
        self.watch.await_fresh_reports();
    }

    fn check_for_silence(&mut self, hop_budget: Option<Duration>) {
        self.silent_for = hop_budget.filter(|&limit| self.watch.has_been_silent_for(limit));
    }

    fn describe_wait(&self, queue: &Queue, wait: &mut WaitDescription) {
        self.stalled_kernel().describe_wait(queue, wait);
    }

    fn list_awaited(&self, awaited: &mut Vec<AwaitedPeer>) {
        self.stalled_kernel().list_awaited(awaited);
    }

    fn pending_error(&self) -> Option<Error> {
        self.stalled_kernel().pending_error()
    }

    fn add_to_snapshot(&self, queue: &Queue, snapshot: &mut QueueSnapshot) {
        self.stalled_kernel().add_to_snapshot(queue, snapshot);
    }
}
