//! The calls of the layer exchange. Between begin and end the worker moves the bulk data, and any thread may wait for it.
#![allow(unsafe_code)]

use super::calls::{self, When};
use super::control::Control;
use super::core::Core;
use super::registry::Handle;
use super::task::{Task, Work};
use super::wait::drive;
use super::{Status, device, request, worker};
use crate::engine::{Exchange, Pool, RawPayload};
use crate::error::{Error, Result, ensure, error};
use crate::sys::{ViewMut, lock};
use crate::types::Progress;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

#[derive(Default)]
struct State {
    /// Of the exchange that is open.
    chunks: Option<usize>,
    /// Counts of chunks run on from one exchange to the next, so a waiter that wakes late is not misled.
    first: u64,
    arrived: u64,
    /// The worker has yet to let go of the buffers.
    is_moving: bool,
    waiters: usize,
}

/// Where threads wait for an exchange.
#[derive(Default)]
pub struct Gate(Mutex<State>, Condvar);

impl Gate {
    pub fn is_open(&self) -> bool {
        lock(&self.0).chunks.is_some()
    }

    pub(super) fn is_awaited(&self) -> bool {
        lock(&self.0).waiters > 0
    }

    fn update(&self, change: impl FnOnce(&mut State) -> bool) {
        let state = &mut *lock(&self.0);
        if change(state) && state.waiters > 0 {
            self.1.notify_all();
        }
    }

    pub(super) fn announce(&self, chunks: usize) {
        self.update(|state| {
            let arrived = state.first + chunks as u64;
            std::mem::replace(&mut state.arrived, arrived) != arrived
        });
    }

    /// `along_with` is done before any further exchange can begin.
    pub(super) fn come_to_rest(&self, along_with: impl FnOnce()) {
        self.update(|state| (along_with(), std::mem::take(&mut state.is_moving)).1);
    }

    /// Waits for a chunk, or without one for all to be over. Returns false if the data has stopped short of it.
    fn wait(&self, chunk: Option<usize>) -> Result<bool> {
        let mut state = lock(&self.0);
        let chunks = state.chunks.ok_or_else(|| error!(InvalidUsage, "no exchange is open; begin one first"))?;
        if let Some(chunk) = chunk {
            ensure!(chunk < chunks, InvalidArgument, "chunk {chunk} is out of range: the map has {chunks}");
        }
        let (first, wanted) = (state.first, chunk.map_or(u64::MAX, |chunk| state.first + chunk as u64));
        state.waiters += 1;
        let is_pending = |state: &mut State| state.is_moving && state.first == first && state.arrived <= wanted;
        state = self.1.wait_while(state, is_pending).unwrap_or_else(PoisonError::into_inner);
        state.waiters -= 1;
        Ok(state.arrived > wanted)
    }
}

pub(super) fn in_the_way() -> Error {
    error!(InvalidUsage, "an exchange is open on this communicator; call gxclExchangeEnd first")
}

/// An exchange or a gather as C makes it.
pub struct ExchangeRequest<'a> {
    /// A payload for each rank; in a gather, only the root's.
    pub sends: *const RawPayload,
    pub root: Option<i32>,
    pub map: &'a [usize],
    /// These two are ignored on a rank that cannot receive.
    pub pool: Result<Arc<Pool>>,
    pub received: *mut RawPayload,
}

impl ExchangeRequest<'_> {
    /// # Safety
    /// The pointers must be NULL or valid; `received` and the data until the exchange has ended.
    unsafe fn check(self, core: &mut Core) -> Result<Box<Exchange>> {
        core.check_open()?;
        ensure!(core.relay.is_none(), InvalidUsage, "a relay session has no exchange; use AlltoAllv");
        ensure!(
            core.seated.as_ref().is_some_and(|seated| seated.staging.is_none()),
            InvalidUsage,
            "an exchange takes a communicator of host ranks; make one with GXCL_DEVICE=host, or without a current context"
        );
        let (rank, ranks, Self { sends, map, received, .. }) = (core.control.rank, core.control.ranks, &self);
        let root = self.root.map(|root| request::rank_in(core, "root", root)).transpose()?;
        let receives = root.is_none_or(|root| root == rank);
        let pool = receives.then_some(self.pool.clone()).transpose()?;
        ensure!(!sends.is_null(), InvalidArgument, "the payloads to send are NULL");
        ensure!(!receives || !received.is_null(), InvalidArgument, "the array for the received payloads is NULL");
        let mut exchange = core.spare_exchanges.pop().map_or_else(|| Exchange::new(rank, ranks).map(Box::new), Ok)?;
        // SAFETY: the conditions are ours.
        unsafe {
            let output = ViewMut::from_raw(received.cast(), if receives { ranks * size_of::<RawPayload>() } else { 0 });
            let payload_for = |peer| match root {
                None => sends.add(peer).read(),
                Some(root) => {
                    if peer == root {
                        sends.read()
                    } else {
                        RawPayload::NOTHING
                    }
                }
            };
            exchange.prepare(root, payload_for, map, pool, output)?;
            device::check_on_host(core.driver, exchange.sent_parts().map(|(_, _, data)| data))?;
            (0..ranks).filter(|_| receives).for_each(|peer| received.add(peer).write(RawPayload::NOTHING));
        }
        Ok(exchange)
    }
}

/// The plain exchange, or a gather.
///
/// # Safety
/// As for [`ExchangeRequest::check`].
pub unsafe fn run(handle: Handle, request: ExchangeRequest, when: When) -> Result<Status> {
    // SAFETY: the conditions are ours.
    calls::submit(handle, None, when, |core| unsafe { request.check(core) }.map(|it| Work::Task(Task::Exchange(it))))
}

/// # Safety
/// As for [`ExchangeRequest::check`].
pub unsafe fn begin(handle: Handle, request: ExchangeRequest, when: When) -> Result<()> {
    let mut core = handle.enter()?;
    let (control, chunks) = (core.control.clone(), request.map.len());
    let refuse = |refusal| control.sign(refusal);
    if when.defers() {
        return Err(refuse(error!(
            InvalidUsage,
            "an exchange cannot begin in a group; end the group, or use gxclExchange"
        )));
    }
    // SAFETY: the conditions are ours.
    let exchange = unsafe { request.check(&mut core) }.map_err(refuse)?;
    // Nothing may fail once the caller has its payloads.
    worker::hire(&mut core).map_err(refuse)?;
    core.queue(Work::Task(Task::Exchange(exchange)));
    core.overlap = Overlap::AwaitingEarlyParts;
    drive(&mut [Some(&mut *core)])?;
    let is_moving = matches!(core.overlap, Overlap::InBackground);
    control.gate.update(|state| {
        (state.chunks, state.is_moving, state.first) = (Some(chunks), is_moving, state.arrived);
        state.arrived += if is_moving { 0 } else { chunks as u64 };
        true
    });
    // A failure is sticky, so the waits and the end report it.
    if is_moving && !matches!(worker::hand_off(core), Ok(Status::InProgress)) {
        control.gate.come_to_rest(|| ());
    }
    Ok(())
}

pub fn wait_for_chunk(handle: Handle, chunk: usize) -> Result<()> {
    let control = handle.control_or_its_end()?;
    // An abort makes the handle stale a moment before it records its failure.
    let cause = || control.check().and(Err(error!(InvalidUsage, "the communicator has been aborted")));
    let outcome = control.gate.wait(Some(chunk)).and_then(|has_come| if has_come { Ok(()) } else { cause() });
    outcome.map_err(|failure| control.sign(failure))
}

pub fn end(handle: Handle) -> Result<()> {
    end_on(handle, &*handle.control_or_its_end()?)
}

pub(super) fn end_on(handle: Handle, control: &Control) -> Result<()> {
    control.gate.wait(None).map_err(|refusal| control.sign(refusal))?;
    // It waits out the queries of other threads, so that a sound exchange is always closed.
    let core = handle.enter_for_work();
    control.gate.update(|state| state.chunks.take().is_some());
    let outcome = match core.map(|mut core| (std::mem::take(&mut core.overlap), core)) {
        Some((Overlap::Complete(exchange), mut core)) => {
            core.retire_exchange(exchange);
            Ok(())
        }
        _ => control.check().and(Err(error!(InvalidUsage, "another thread has ended the exchange"))),
    };
    outcome.map_err(|failure| control.sign(failure))
}

/// How far an exchange with a body has come.
#[derive(Default)]
pub enum Overlap {
    #[default]
    None,
    AwaitingEarlyParts,
    InBackground,
    /// It is kept until its end.
    Complete(Box<Exchange>),
}

impl Core {
    /// Acts on the progress of the exchange that is the first task, and returns what the caller is to see.
    pub(super) fn follow_exchange(&mut self, progress: Progress) -> Progress {
        let Some(Task::Exchange(exchange)) = self.tasks.front_mut() else { return progress };
        let (arrived, is_done) = (exchange.chunks_arrived(), progress == Progress::Done);
        let pauses = matches!(self.overlap, Overlap::AwaitingEarlyParts) && arrived.is_some();
        if is_done || pauses {
            exchange.hand_over();
        }
        if let (Overlap::InBackground, Some(chunks)) = (&self.overlap, arrived) {
            self.control.gate.announce(chunks);
        }
        if is_done && let Some(Task::Exchange(exchange)) = self.tasks.pop_front() {
            match self.overlap {
                Overlap::None => self.retire_exchange(exchange),
                _ => self.overlap = Overlap::Complete(exchange),
            }
        } else if pauses {
            self.overlap = Overlap::InBackground;
            return Progress::Done;
        }
        if is_done && !self.tasks.is_empty() { Progress::Moved } else { progress }
    }

    /// Lets the payloads of an open exchange be recycled.
    pub(super) fn drop_exchange(&mut self) {
        if !matches!(std::mem::take(&mut self.overlap), Overlap::None) {
            self.tasks.clear();
        }
    }

    fn retire_exchange(&mut self, mut exchange: Box<Exchange>) {
        // After a revoke the buffers are the caller's again.
        let recorder = self.control.recorder.get().filter(|_| self.control.check().is_ok());
        recorder.inspect(|recorder| recorder.record_exchange(&exchange));
        exchange.retire();
        self.spare_exchanges.push(exchange);
    }
}
