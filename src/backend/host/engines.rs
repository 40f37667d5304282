//! The state machines of one rank, and how each kind of operation uses them.
#![allow(unsafe_code)]

use super::staging::{KernelWork, Staging};
use crate::backend::collectives::Collectives;
use crate::backend::operation::{Call, ExchangeCall, Split};
use crate::backend::p2p::{PacketStaging, PointToPoint};
use crate::backend::queue::{OperationId, Queue, TransferEvent};
use crate::backend::transfer::store_source;
use crate::error::Result;
use crate::health::AwaitedPeer;
use crate::service::Membership;
use crate::types::Progress;

pub struct Engines {
    pub collectives: Collectives,
    pub p2p: PointToPoint,
    pub staging: Option<Box<dyn Staging>>,
    /// How many polls have advanced a collective.
    pub collective_progress_count: u64,
    /// Finished operations that others depend on, while their output is on its way to the GPU.
    undelivered: Vec<OperationId>,
    /// It is dropped last, since the service thread answers for this rank while it lives.
    pub membership: Membership,
}

fn packet_staging(staging: &mut Option<Box<dyn Staging>>) -> Option<&mut dyn PacketStaging> {
    staging.as_mut()?.packets()
}

impl Engines {
    pub fn new(membership: Membership, staging: Option<Box<dyn Staging>>) -> Self {
        Self {
            collectives: Collectives::new(&membership),
            p2p: PointToPoint::new(membership.fabric.clone()),
            staging,
            collective_progress_count: 0,
            undelivered: Vec::new(),
            membership,
        }
    }

    /// Gives every operation that can run a turn, and returns whether anything moved.
    #[inline]
    pub fn advance(&mut self, queue: &mut Queue) -> Result<bool> {
        let mut moved = self.advance_transfers(queue)?;
        if self.advance_collective(queue)? {
            self.collective_progress_count += 1;
            moved = true;
        }
        if let Some(staging) = &mut self.staging {
            moved |= staging.copy_packets()?;
            if let Some(kernels) = staging.kernels_mut() {
                moved |= kernels.poll(queue, &mut self.collectives)?;
            }
            if !self.undelivered.is_empty() && staging.has_delivered_all() {
                for id in self.undelivered.drain(..) {
                    queue.complete(id, Ok(()));
                }
                moved = true;
            }
        }
        Ok(moved)
    }

    #[inline]
    fn advance_transfers(&mut self, queue: &mut Queue) -> Result<bool> {
        let mut moved = false;
        while let Some(event) = queue.next_transfer_event() {
            match event {
                TransferEvent::Post(id) | TransferEvent::Release(id) if self.give_to_kernels(&event, id, queue) => {}
                TransferEvent::Post(id) => self.p2p.post(id, queue, packet_staging(&mut self.staging))?,
                TransferEvent::Release(id) => self.p2p.release(id, queue, packet_staging(&mut self.staging))?,
                TransferEvent::Copy(id) => self.copy_locally(id, queue),
            }
            moved = true;
        }
        if !self.p2p.is_idle() {
            moved |= self.p2p.advance(queue, packet_staging(&mut self.staging))?;
        }
        while let Some(id) = self.p2p.finished.pop() {
            self.complete(id, queue);
            moved = true;
        }
        Ok(moved)
    }

    /// Returns whether the kernels carry this send or receive. They see for themselves when it is released.
    #[inline]
    fn give_to_kernels(&mut self, event: &TransferEvent, id: OperationId, queue: &Queue) -> bool {
        let Some(kernels) = self.kernels_mut().filter(|kernels| kernels.carries(&queue.operation(id).call)) else {
            return false;
        };
        if matches!(event, TransferEvent::Post(_)) {
            kernels.post(id, queue);
        }
        true
    }

    /// Lists, once each, the peers that the last poll has found the collective waiting for. Without any, it lists those of
    /// the sends and receives. The receives of requests count only if a thread `awaits_requests`.
    pub fn list_awaited(&self, queue: &Queue, awaits_requests: bool, awaited: &mut Vec<AwaitedPeer>) {
        self.collectives.list_awaited(awaited);
        if let Some(Call::Exchange(call)) = queue.call_of_current_collective() {
            call.exchange.list_awaited(&self.collectives, awaited);
        }
        if let Some(kernels) = self.kernels().filter(|_| awaited.is_empty()) {
            kernels.list_awaited(awaited);
        }
        if awaited.is_empty() {
            self.p2p.list_awaited(queue, awaits_requests, awaited);
        }
    }

    #[inline]
    pub fn kernels(&self) -> Option<&dyn KernelWork> {
        self.staging.as_ref()?.kernels()
    }

    #[inline]
    pub fn kernels_mut(&mut self) -> Option<&mut dyn KernelWork> {
        self.staging.as_mut()?.kernels_mut()
    }

    /// Whether the rank's kernel is carrying out calls that are in no queue.
    #[inline]
    pub fn is_in_direct_launch(&self) -> bool {
        self.kernels().is_some_and(KernelWork::is_in_direct_launch)
    }

    fn copy_locally(&mut self, id: OperationId, queue: &mut Queue) {
        if let Call::Copy(copy) = &queue.operation(id).call {
            match packet_staging(&mut self.staging) {
                // SAFETY: a launch keeps its buffers until its copies are done, and a copy to or from a snapshot has
                // dependencies, so it stays queued until then.
                Some(staging) => unsafe { staging.copy(copy.to.view_mut(), copy.from.view()) },
                None => copy.to.view_mut().copy_from(copy.from.view()),
            }
            store_source(&copy.source, self.membership.fabric.rank);
        }
        self.complete(id, queue);
    }

    #[inline]
    fn advance_collective(&mut self, queue: &mut Queue) -> Result<bool> {
        let Some(id) = queue.start_collective() else { return Ok(false) };
        let progress = if let Call::Collective(call) = &queue.operation(id).call {
            match &mut self.staging {
                Some(staging) => staging.advance(&call.get(), &mut self.collectives)?,
                None => self.collectives.advance_fused(&call.get(), |position| queue.fusable_collective(position))?,
            }
        } else {
            match queue.call_mut(id) {
                Call::Exchange(call) => self.advance_exchange(call)?,
                Call::Finalize => self.collectives.poll_peers_caught_up(&self.membership.fabric)?,
                Call::Split(split) => match self.advance_split(&mut **split) {
                    Err(error) if split.leaves_parent_usable(&error) => {
                        queue.complete_collective(id, Err(error));
                        return Ok(true);
                    }
                    outcome => outcome?,
                },
                other => unreachable!("the host back end got {other}"),
            }
        };
        if progress == Progress::Done {
            queue.pop_collective();
            self.complete(id, queue);
        }
        Ok(progress != Progress::Idle)
    }

    fn advance_exchange(&mut self, call: &mut ExchangeCall) -> Result<Progress> {
        let progress = call.exchange.advance(&mut self.collectives, &self.membership.fabric)?;
        // The caller of an overlapped exchange gets its payloads as soon as their early parts are there.
        if let (Some(reporter), Some(chunks)) = (&call.reporter, call.exchange.chunks_arrived()) {
            call.exchange.fill_output();
            reporter.report(chunks);
        } else if progress == Progress::Done {
            call.exchange.fill_output();
        }
        Ok(progress)
    }

    fn advance_split(&mut self, split: &mut dyn Split) -> Result<Progress> {
        if let Some(call) = split.collective() {
            let progress = self.collectives.advance(&call)?;
            if progress != Progress::Done {
                return Ok(progress);
            }
        }
        split.advance(&self.membership)
    }

    /// Whatever depends on the operation must not start while its output is still on its way to the GPU.
    #[inline]
    fn complete(&mut self, id: OperationId, queue: &mut Queue) {
        if self.staging.is_some() && queue.operation(id).dependencies.is_some() {
            self.undelivered.push(id);
        } else {
            queue.complete(id, Ok(()));
        }
    }
}
