//! The calls of the layer exchange.
//!
//! An overlapped exchange begins like a blocking call, but returns as soon as the early parts have arrived. The background
//! thread then moves the bulk parts, and any thread may wait for their chunks.
#![allow(unsafe_code)]

use super::arguments::check_rank;
use super::background;
use super::calls::{check_call, submit_alone};
use super::group::Group;
use super::info::CommInfo;
use super::progress::Status;
use super::registry::{CommHandle, OnUnlock};
use super::state::{Phase, State};
use crate::backend::{Call, Exchange, ExchangeCall, Pool, RawPayload};
use crate::error::{Error, Result, ensure, error};
use crate::sys::ViewMut;
use std::sync::Arc;

/// The arguments of an exchange, or of a gather of parts, as C gives them.
pub struct ExchangeArgs<'a> {
    /// A payload for each rank. A gather has only one, for the root.
    pub sends: *const RawPayload,
    /// Set for a gather.
    pub root: Option<i32>,
    /// The position at which each chunk ends.
    pub chunk_map: &'a [usize],
    /// Where the received payloads get their memory. A rank that receives nothing ignores it, even if it is an error.
    pub pool: Result<Arc<Pool>>,
    /// Gets a payload from each rank.
    pub received: *mut RawPayload,
}

impl ExchangeArgs<'_> {
    /// # Safety
    /// The pointers must be NULL or valid, and `received` and the payloads' data must stay so until the exchange has ended.
    unsafe fn check(self, state: &mut State) -> Result<Call> {
        let Self { sends, chunk_map, received, .. } = self;
        let rank = state.argument_context.rank;
        let ranks = state.argument_context.ranks;
        let root = self.root.map(|root| check_rank("root", root, ranks)).transpose()?;
        let receives = root.is_none_or(|root| root == rank);
        let pool = if receives { Some(self.pool?) } else { None };
        ensure!(!sends.is_null(), InvalidArgument, "the payloads to send are NULL");
        ensure!(!receives || !received.is_null(), InvalidArgument, "the array for the received payloads is NULL");
        let mut exchange = match state.queue.spares.exchanges.pop() {
            Some(spare) => spare,
            None => Box::new(Exchange::new(rank, ranks)?),
        };
        let received_count = if receives { ranks } else { 0 };
        // SAFETY: the caller keeps the arrays and the data valid, and NULL is ruled out.
        unsafe {
            let payload_for = |peer| match root {
                None => sends.add(peer).read(),
                Some(root) if peer == root => sends.read(),
                Some(_) => RawPayload::NOTHING,
            };
            let output = ViewMut::from_raw(received.cast(), received_count * size_of::<RawPayload>());
            exchange.prepare(root, payload_for, chunk_map, pool, output)?;
            for peer in 0..received_count {
                received.add(peer).write(RawPayload::NOTHING);
            }
        }
        Ok(Call::Exchange(ExchangeCall { exchange, reporter: None }))
    }
}

impl CommHandle {
    /// An exchange that is complete when it returns, like any collective, or a gather of parts.
    ///
    /// # Safety
    /// The pointers must be NULL or valid, and `received` and the payloads' data must stay so until the call is complete.
    pub unsafe fn exchange(self, args: ExchangeArgs, group: Option<&mut Group>) -> Result<Status> {
        // SAFETY: the caller keeps the memory valid.
        self.issue(None, group, |state| unsafe { args.check(state) })
    }

    /// Begins an overlapped exchange, and returns when the early parts have arrived.
    ///
    /// # Safety
    /// The pointers must be NULL or valid, and the payloads' data must stay so until [`Self::end_exchange`].
    pub unsafe fn begin_exchange(self, args: ExchangeArgs) -> Result<()> {
        let mut guard = self.lock_for_call()?;
        let info = guard.info.clone();
        let with_rank_context = |error| info.shared.with_rank_context(error);
        let chunks = args.chunk_map.len();
        // SAFETY: the caller keeps the memory valid.
        let mut operation =
            check_call(&mut guard, None, |state| unsafe { args.check(state) }).map_err(with_rank_context)?;
        // The thread is started first, since this call must not fail after it has stored the received payloads for the
        // caller.
        background::ensure_started(&guard).map_err(with_rank_context)?;
        if let Call::Exchange(call) = &mut operation.call {
            call.reporter = Some(info.exchange.start());
        }
        submit_alone(&mut guard, operation)?;
        guard.drive_until(|state| !state.queue.has_current_call() || info.exchange.has_early_parts());
        // A failure after the early parts is sticky, so the waits and the end report it.
        if !info.exchange.has_early_parts() {
            return guard.queue.take_call_result().map_err(with_rank_context);
        }
        if guard.phase == Phase::Ready {
            guard.phase = Phase::InExchange;
        }
        info.exchange.open(chunks);
        guard.on_unlock = OnUnlock::HandOverNow;
        Ok(())
    }

    /// Waits until a chunk of the open exchange has arrived from all partners. Any thread may call it.
    pub fn wait_for_chunk(self, chunk: usize) -> Result<()> {
        let info = self.info_or_wait_for_end()?;
        let wait = || {
            let chunks = info.exchange.open_chunks().ok_or_else(no_exchange)?;
            ensure!(chunk < chunks, InvalidArgument, "chunk {chunk} is out of range: the map has {chunks}");
            if info.exchange.wait_for_chunk(chunk) {
                return Ok(());
            }
            // An abort makes the handle stale a moment before it records its failure.
            info.shared.check()?;
            Err(error!(InvalidUsage, "the communicator has been aborted"))
        };
        wait().map_err(|failure| info.shared.with_rank_context(failure))
    }

    /// Waits until the open exchange has let go of all buffers, and closes it, also if it has failed.
    pub fn end_exchange(self) -> Result<()> {
        let info = self.info_or_wait_for_end()?;
        self.close_exchange(&info).map_err(|failure| info.shared.with_rank_context(failure))
    }

    fn close_exchange(self, info: &CommInfo) -> Result<()> {
        info.exchange.open_chunks().ok_or_else(no_exchange)?;
        info.exchange.wait_until_stopped();
        let guard = self.lock_when_free();
        info.exchange.close();
        if let Some(mut guard) = guard
            && let Some(exchange) = guard.queue.completed_exchange.take()
        {
            guard.queue.retire_exchange(exchange);
            if guard.phase == Phase::InExchange {
                guard.phase = Phase::Ready;
            }
            return Ok(());
        }
        info.shared.check()?;
        Err(error!(InvalidUsage, "another thread has ended the exchange"))
    }
}

fn no_exchange() -> Error {
    error!(InvalidUsage, "no exchange is open; begin one first")
}
