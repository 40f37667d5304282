//! A communicator's operations, from their submission until they are complete.
//!
//! The queue owns them, and a back end refers to them by id. It gives the back end the collectives one at a time, in the
//! order of their issue, and the sends and receives as they come. An operation is *blocked* while an earlier call of its
//! group that shares memory with it has yet to complete.

use super::collective::Collective;
use super::exchange::Exchange;
use super::operation::{Call, ExchangeCall, Operation};
use super::shared_state::SharedState;
use super::trace_recorder::RecordedInputs;
use super::transfer::{ReceiveCall, SendCall, store_source};
use crate::error::{Error, Result, error};
use crate::schedule::Layout;
use crate::timeline::OpenEvent;
use crate::types::{FastMap, Message};
use slab::Slab;
use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;

pub type OperationId = usize;

pub struct Queue {
    shared: Arc<SharedState>,
    /// The operations of the call that is being submitted. Until [`Self::admit`], a refusal can still take them back.
    pub incoming: Vec<Operation>,
    entries: Slab<Entry>,
    /// The collectives that have yet to finish, oldest first.
    collectives: VecDeque<OperationId>,
    /// The sum of [`Call::sequence_numbers`] over those.
    sequence_numbers: u64,
    /// The sends, receives and copies that the back end has yet to hear of.
    new_transfers: VecDeque<OperationId>,
    /// The blocked operations that may run, and are not yet marked so.
    released: VecDeque<OperationId>,
    blocked_count: usize,
    /// How many operations have ever been queued.
    pushed_count: u64,
    /// How many operations belong to the communicator's current call, and not to a request.
    current_call_count: usize,
    current_call_error: Option<Error>,
    has_completed_init: bool,
    /// Set by [`Self::internal`].
    is_internal: bool,
    /// The first collective's inputs, once they are in the trace.
    recorded_inputs: Option<RecordedInputs>,
    /// An overlapped exchange that is complete. It is kept until its caller ends it.
    pub completed_exchange: Option<Box<Exchange>>,
    /// With `GXCL_TIMELINE`, the event of each operation.
    open_events: FastMap<OperationId, OpenEvent>,
    pub spares: Spares,
}

struct Entry {
    operation: Operation,
    is_blocked: bool,
    /// The back end has heard of this send or receive.
    is_posted: bool,
    /// The rank whose message a receive has got.
    sender: Cell<Option<u16>>,
}

/// Memory of completed operations. Later ones reuse it, so that the steady state allocates nothing.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "each box moves into a call")]
pub struct Spares {
    pub layouts: Vec<Box<Layout>>,
    pub exchanges: Vec<Box<Exchange>>,
}

/// What a back end has to do for a send, a receive or a local copy.
pub enum TransferEvent {
    /// Post a send or a receive for matching. If it is blocked, leave its buffer alone until it is released.
    Post(OperationId),
    /// A send or a receive that was blocked when it was posted may use its buffer.
    Release(OperationId),
    /// Carry out a local copy.
    Copy(OperationId),
}

impl Queue {
    pub fn new(shared: Arc<SharedState>) -> Self {
        Self {
            shared,
            incoming: Vec::with_capacity(1),
            entries: Slab::with_capacity(1),
            collectives: VecDeque::with_capacity(1),
            sequence_numbers: 0,
            new_transfers: VecDeque::new(),
            released: VecDeque::new(),
            blocked_count: 0,
            pushed_count: 0,
            current_call_count: 0,
            current_call_error: None,
            has_completed_init: false,
            is_internal: false,
            recorded_inputs: None,
            completed_exchange: None,
            open_events: FastMap::default(),
            spares: Spares::default(),
        }
    }

    /// A queue that the CUDA back end keeps for itself. `GXCL_TRACE` does not record its collectives, since it cannot
    /// read GPU memory. Nor does it count its sends and receives, which that back end does when it launches them.
    pub fn internal(shared: Arc<SharedState>) -> Self {
        Self { is_internal: true, ..Self::new(shared) }
    }

    /// Queues the incoming operations.
    pub fn admit(&mut self) {
        let mut incoming = std::mem::take(&mut self.incoming);
        for operation in incoming.drain(..) {
            self.push(operation);
        }
        self.incoming = incoming;
    }

    pub fn push(&mut self, operation: Operation) {
        let id = self.entries.vacant_key();
        let is_blocked = match operation.dependencies.as_ref().map(|node| node.block_until_ready(id)) {
            None => false,
            Some(Ok(is_blocked)) => is_blocked,
            Some(Err(failure)) => {
                self.shared.fail(failure);
                true
            }
        };
        if operation.call.runs_in_order() {
            self.collectives.push_back(id);
            self.sequence_numbers += operation.call.sequence_numbers();
        } else {
            self.new_transfers.push_back(id);
        }
        self.pushed_count += 1;
        self.blocked_count += usize::from(is_blocked);
        self.current_call_count += usize::from(operation.request.is_none());
        if let Some(timeline) = self.shared.timeline() {
            let call = &operation.call;
            let collective = call.descriptor().map(|descriptor| timeline.start_collective(descriptor, call.bytes()));
            let transfer = call.message().map(|message| timeline.start_transfer(message));
            if let Some(event) = collective.or(transfer) {
                self.open_events.insert(id, event);
            }
        }
        self.entries.insert(Entry { operation, is_blocked, is_posted: false, sender: Cell::new(None) });
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline(always)]
    pub fn has_collectives(&self) -> bool {
        !self.collectives.is_empty()
    }

    /// Whether a blocking call, or a call on a non-blocking communicator, has yet to complete.
    #[inline(always)]
    pub fn has_current_call(&self) -> bool {
        self.current_call_count > 0
    }

    pub fn has_completed_init(&self) -> bool {
        self.has_completed_init
    }

    /// Names an operation that has yet to complete, for a message.
    pub fn describe_any_operation(&self) -> Option<String> {
        self.entries.iter().next().map(|(_, entry)| entry.operation.call.to_string())
    }

    pub fn has_requests(&self) -> bool {
        self.entries.len() > self.current_call_count
    }

    /// Whether other operations of the same group have yet to complete.
    pub fn has_others_in_group(&self, id: OperationId) -> bool {
        match &self.operation(id).request {
            Some(request) => request.unfinished_operations() > 1,
            None => self.current_call_count > 1,
        }
    }

    pub fn has_blocked_operations(&self) -> bool {
        self.blocked_count > 0
    }

    pub fn operation_count(&self) -> usize {
        self.entries.len()
    }

    pub fn pushed_count(&self) -> u64 {
        self.pushed_count
    }

    pub fn completed_count(&self) -> u64 {
        self.pushed_count - self.entries.len() as u64
    }

    /// Whether the back end has yet to hear of some send, receive or copy.
    pub fn has_unposted_transfers(&self) -> bool {
        !self.new_transfers.is_empty()
    }

    /// Lists the collectives in the order of their issue, and then the other operations.
    pub fn operation_ids(&self) -> impl Iterator<Item = OperationId> {
        let others = self.entries.iter().filter(|(_, entry)| !entry.operation.call.runs_in_order());
        self.collectives.iter().copied().chain(others.map(|(id, _)| id))
    }

    /// The most sequence numbers that the queued collectives will take.
    pub fn sequence_numbers(&self) -> u64 {
        self.sequence_numbers
    }

    /// The result of the current call, once it is complete.
    pub fn take_call_result(&mut self) -> Result<()> {
        match self.current_call_error.take() {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    pub fn operation(&self, id: OperationId) -> &Operation {
        &self.entries[id].operation
    }

    pub fn call_mut(&mut self, id: OperationId) -> &mut Call {
        &mut self.entries[id].operation.call
    }

    pub fn is_blocked(&self, id: OperationId) -> bool {
        self.entries[id].is_blocked
    }

    pub fn send(&self, id: OperationId) -> &SendCall {
        match &self.operation(id).call {
            Call::Send(send) => send,
            other => unreachable!("{other} was taken for a send"),
        }
    }

    pub fn receive(&self, id: OperationId) -> &ReceiveCall {
        match &self.operation(id).call {
            Call::Receive(receive) => receive,
            other => unreachable!("{other} was taken for a receive"),
        }
    }

    /// Notes whose message a receive has got, and tells its caller if that has asked.
    pub fn set_sender(&self, id: OperationId, sender: usize) {
        store_source(&self.receive(id).source, sender);
        self.entries[id].sender.set(Some(sender as u16));
    }

    /// A back end calls this in each poll until it returns `None`, before anything else. That also unblocks collectives.
    pub fn next_transfer_event(&mut self) -> Option<TransferEvent> {
        if self.blocked_count > 0
            && let Some(event) = self.next_release()
        {
            return Some(event);
        }
        while let Some(id) = self.new_transfers.pop_front() {
            let entry = &mut self.entries[id];
            entry.is_posted = true;
            match entry.operation.call {
                Call::Copy(_) if entry.is_blocked => {}
                Call::Copy(_) => return Some(TransferEvent::Copy(id)),
                _ => return Some(TransferEvent::Post(id)),
            }
        }
        None
    }

    fn next_release(&mut self) -> Option<TransferEvent> {
        self.shared.take_released(&mut self.released);
        while let Some(id) = self.released.pop_front() {
            // A destroy may have cancelled the operation.
            let Some(entry) = self.entries.get_mut(id) else { continue };
            entry.is_blocked = false;
            self.blocked_count -= 1;
            match entry.operation.call {
                _ if !entry.is_posted => {}
                Call::Copy(_) => return Some(TransferEvent::Copy(id)),
                _ => return Some(TransferEvent::Release(id)),
            }
        }
        None
    }

    /// The collective whose turn it is, unless it is blocked.
    pub fn current_collective(&self) -> Option<OperationId> {
        self.collectives.front().copied().filter(|&id| !self.is_blocked(id))
    }

    /// The call of [`Self::current_collective`].
    #[inline]
    pub fn call_of_current_collective(&self) -> Option<&Call> {
        Some(&self.operation(self.current_collective()?).call)
    }

    /// [`Self::current_collective`], for a back end that is about to run it. The trace gets its inputs first, since the
    /// call may overwrite them.
    pub fn start_collective(&mut self) -> Option<OperationId> {
        let id = self.current_collective()?;
        if let Some(recorder) = self.shared.trace_recorder()
            && !self.is_internal
            && self.recorded_inputs.is_none()
            && let Call::Collective(call) = &self.entries[id].operation.call
        {
            self.recorded_inputs = recorder.record_inputs(&call.get());
        }
        Some(id)
    }

    /// The collective `position` places behind the current one, if it may start along with that.
    pub fn fusable_collective(&self, position: usize) -> Option<&Collective<'_>> {
        // A trace needs each call's inputs just before the call starts.
        if self.shared.trace_recorder().is_some() {
            return None;
        }
        let entry = &self.entries[*self.collectives.get(position)?];
        match &entry.operation.call {
            Call::Collective(call) if !entry.is_blocked => call.with_fixed_counts(),
            _ => None,
        }
    }

    /// Gives the next collective its turn. The back end must still [`Self::complete`] the current one.
    pub fn pop_collective(&mut self) {
        let Some(id) = self.collectives.pop_front() else { return };
        let call = &self.entries[id].operation.call;
        self.sequence_numbers -= call.sequence_numbers();
        if let Some(inputs) = self.recorded_inputs.take()
            && let (Some(recorder), Call::Collective(call)) = (self.shared.trace_recorder(), call)
        {
            recorder.record_outputs(&inputs, &call.get());
        }
    }

    /// Completes the current collective, whose id is `id`, and gives the next its turn.
    pub fn complete_collective(&mut self, id: OperationId, result: Result<()>) {
        self.pop_collective();
        self.complete(id, result);
    }

    /// Removes an operation that has ended, and tells whatever waits for it. An error here leaves the communicator usable.
    pub fn complete(&mut self, id: OperationId, result: Result<()>) {
        let entry = self.entries.remove(id);
        self.blocked_count -= usize::from(entry.is_blocked);
        self.account_for(id, &entry, result.is_ok());
        let Operation { call, request, dependencies, .. } = entry.operation;
        if result.is_ok() {
            self.recycle(call);
        } else {
            drop(call);
        }
        match dependencies {
            Some(node) if result.is_ok() => node.complete(),
            abandoned => drop(abandoned),
        }
        match request {
            Some(request) => request.finish_operation(result.map_err(|error| self.shared.with_rank_context(error))),
            None => {
                self.current_call_count -= 1;
                if let Err(error) = result {
                    self.current_call_error.get_or_insert(error);
                }
            }
        }
    }

    /// Adds an operation that has ended to the counters and the timeline.
    #[inline]
    fn account_for(&mut self, id: OperationId, entry: &Entry, has_succeeded: bool) {
        let call = &entry.operation.call;
        let sender = entry.sender.get().map(usize::from);
        let message = call.message().map(|message| Message { peer: message.peer.or(sender), ..message });
        if let Some(counters) = self.shared.counters().filter(|_| has_succeeded) {
            match (message, call) {
                (Some(message), _) if !self.is_internal => counters.count_transfer(message),
                (_, Call::Exchange(call)) => call.exchange.count_in(counters),
                _ if call.descriptor().is_some() => counters.count_collective(call.bytes()),
                _ => {}
            }
        }
        if let Some(timeline) = self.shared.timeline()
            && let Some(event) = self.open_events.remove(&id)
        {
            timeline.end_call(event, message, !has_succeeded);
        }
    }

    /// Fails a receive that a destroy has found unmatched.
    pub fn cancel_receive(&mut self, id: OperationId) {
        let receive = self.receive(id).message();
        self.complete(id, Err(error!(InvalidUsage, "the communicator was destroyed before {receive} had a message")));
    }

    fn recycle(&mut self, call: Call) {
        match call {
            Call::Init => self.has_completed_init = true,
            // No call takes layouts from the spares of an internal queue, so they would pile up there.
            Call::Collective(call) if !self.is_internal => self.spares.layouts.extend(call.into_layout()),
            Call::Exchange(ExchangeCall { exchange, reporter: None }) => self.retire_exchange(exchange),
            Call::Exchange(ExchangeCall { exchange, reporter: Some(reporter) }) => {
                self.completed_exchange = Some(exchange);
                // Dropping the reporter tells the exchange's caller that it has ended.
                drop(reporter);
            }
            _ => {}
        }
    }

    /// Records an exchange that has ended, and lets go of its buffers.
    pub fn retire_exchange(&mut self, mut exchange: Box<Exchange>) {
        // After a revoke the buffers are the caller's again.
        if let Some(recorder) = self.shared.trace_recorder()
            && !self.shared.has_failed()
        {
            recorder.record_exchange(&exchange);
        }
        exchange.release_memory();
        self.spares.exchanges.push(exchange);
    }

    /// Completes every operation with the error. The back end must have let go of them.
    #[cold]
    pub fn fail_all(&mut self, error: &Error) {
        self.incoming.clear();
        self.collectives.clear();
        self.sequence_numbers = 0;
        self.new_transfers.clear();
        self.recorded_inputs = None;
        let ids: Vec<_> = self.entries.iter().map(|(id, _)| id).collect();
        for id in ids {
            self.complete(id, Err(error.clone()));
        }
    }
}
