//! Posts the sends and receives of a proxied launch to its kernel, one at a time in each direction.

use crate::backend::cuda::commands::{DIRECTIONS, StagingArea, StartedLaunch};
use crate::backend::cuda::work::{BufferMap, Direction, GpuGroup, KernelTransfer};
use crate::backend::operation::Call;
use crate::backend::queue::{OperationId, Queue};
use std::collections::VecDeque;

/// An operation, with its place in the order in which the program has made them.
#[derive(Clone, Copy)]
struct Pending {
    order: u64,
    id: OperationId,
}

#[derive(Default)]
struct DirectionQueue {
    waiting: VecDeque<Pending>,
    /// The operation that the kernel has.
    posted: Option<OperationId>,
}

#[derive(Default)]
pub struct ProxiedTransfers {
    directions: [DirectionQueue; DIRECTIONS],
    /// The receives from any source that have matched no message.
    any_source: VecDeque<Pending>,
    next_order: u64,
    outstanding: usize,
}

impl ProxiedTransfers {
    pub fn is_idle(&self) -> bool {
        self.outstanding == 0
    }

    pub fn add(&mut self, id: OperationId, queue: &Queue) {
        let pending = Pending { order: self.next_order, id };
        self.next_order += 1;
        self.outstanding += 1;
        let direction = match &queue.operation(id).call {
            Call::Send(send) => Some(Direction { member: send.to, is_send: true }),
            _ => queue.receive(id).from.map(|member| Direction { member, is_send: false }),
        };
        match direction {
            Some(direction) => self.directions[direction.index()].waiting.push_back(pending),
            None => self.any_source.push_back(pending),
        }
    }

    /// Completes what the kernel has finished. Returns whether there was any.
    pub fn complete_finished(&mut self, area: &StagingArea, group: GpuGroup, queue: &mut Queue) -> bool {
        let outstanding_before = self.outstanding;
        for direction in Direction::all_of(group) {
            let posted = &mut self.directions[direction.index()].posted;
            let Some(id) = posted.take_if(|_| area.has_completed_transfer(direction.index())) else { continue };
            if !direction.is_send {
                queue.set_sender(id, direction.member);
            }
            queue.complete(id, Ok(()));
            self.outstanding -= 1;
        }
        self.outstanding < outstanding_before
    }

    /// Posts the next operation in each direction that is free, unless that is blocked. Returns whether anything moved.
    pub fn post_due(
        &mut self,
        area: &StagingArea,
        launch: StartedLaunch,
        group: GpuGroup,
        queue: &Queue,
        buffers: &BufferMap,
    ) -> bool {
        let mut has_moved = false;
        for direction in Direction::all_of(group) {
            if self.directions[direction.index()].posted.is_some() {
                continue;
            }
            if self.is_turn_of_any_source(direction) {
                if !area.has_unmatched_message(launch, direction.member) {
                    continue;
                }
                // With the lowest order there is, no later receive from any source gets ahead of the matched one.
                let id = self.any_source.pop_front().expect("it is the turn of one").id;
                self.directions[direction.index()].waiting.push_front(Pending { order: 0, id });
                has_moved = true;
            }
            let own = &mut self.directions[direction.index()];
            let Some(&Pending { id, .. }) = own.waiting.front().filter(|next| !queue.is_blocked(next.id)) else {
                continue;
            };
            own.waiting.pop_front();
            let buffer = if direction.is_send { &queue.send(id).buffer } else { &queue.receive(id).buffer };
            area.post_transfer(direction.index(), KernelTransfer::new(direction, buffer.view(), buffers).words());
            own.posted = Some(id);
            has_moved = true;
        }
        has_moved
    }

    /// Whether the next message in a direction belongs to a receive from any source, if that is still unmatched then.
    pub fn is_turn_of_any_source(&self, direction: Direction) -> bool {
        let Some(any_source) = self.any_source.front().filter(|_| !direction.is_send) else { return false };
        self.directions[direction.index()].waiting.front().is_none_or(|named| any_source.order < named.order)
    }

    pub fn posted(&self, direction: Direction) -> Option<OperationId> {
        self.directions[direction.index()].posted
    }

    pub fn next_waiting(&self, direction: Direction) -> Option<OperationId> {
        self.directions[direction.index()].waiting.front().map(|pending| pending.id)
    }

    pub fn oldest_any_source_receive(&self) -> Option<OperationId> {
        self.any_source.front().map(|pending| pending.id)
    }
}
