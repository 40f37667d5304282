//! The calls that communicate. Each is checked and becomes an operation, which runs at once or joins a group.
#![allow(unsafe_code)]

use super::arguments::{CollectiveArgs, Counts, ReceiveArgs, SendArgs};
use super::group::Group;
use super::operators::ScalarResidence;
use super::progress::{self, Status};
use super::registry::{CommHandle, Guard};
use super::state::{Phase, State, try_fast_path};
use crate::backend::{Call, CollectiveCall, FastPathOutcome, Operation, Stream, refuse_unmatched_self_send};
use crate::error::{Result, ensure, error};
use crate::health::deadlock::note_calling_thread;
use crate::types::{ElementType, Operator};

/// With a `group`, each of these only checks its call and adds it there.
impl CommHandle {
    /// A collective with fixed counts.
    ///
    /// # Safety
    /// The buffers that this rank uses must be NULL, which is refused, or valid until the call is complete. Until then
    /// nothing else may write them, or read the receive buffer.
    // It is inlined into each C entry point, where the kind is a constant, so that a small call is straight-line code.
    #[inline(always)]
    pub unsafe fn collective(self, args: CollectiveArgs, stream: Stream, group: Option<&mut Group>) -> Result<Status> {
        let mut guard = self.lock_for_call()?;
        let state = &mut *guard;
        let mut fast_path_outcome = FastPathOutcome::Declined;
        if group.is_none() && stream.is_default() && state.may_take_fast_path() {
            // SAFETY: the caller keeps the buffers valid.
            if let Ok(call) = unsafe { args.check(&state.argument_context) } {
                fast_path_outcome = try_fast_path(&mut *state.backend, &state.shared, &call);
            }
        }
        if fast_path_outcome == FastPathOutcome::Complete {
            state.ordered_calls_issued += 1;
            if state.has_work() {
                poll_requests(state);
            }
            return Ok(Status::Done);
        }
        // SAFETY: the caller keeps the buffers valid.
        unsafe { queue_collective(guard, args, stream, group, fast_path_outcome) }
    }

    /// AlltoAllv, AllGatherv or ReduceScatterv. The last two take the same counts twice.
    ///
    /// # Safety
    /// As for [`Self::collective`]. The arrays must be NULL, or hold a value for each rank. They are not kept.
    pub unsafe fn variable_collective(
        self,
        args: CollectiveArgs,
        send_counts: Counts,
        recv_counts: Counts,
        stream: Stream,
        group: Option<&mut Group>,
    ) -> Result<Status> {
        self.issue(Some(stream), group, |state| {
            let layout = state.queue.spares.layouts.pop().unwrap_or_default();
            // SAFETY: the caller keeps the buffers and the arrays valid.
            unsafe { args.check_variable(send_counts, recv_counts, &state.argument_context, layout) }
                .map(Call::Collective)
        })
    }

    /// # Safety
    /// The buffer must be NULL, or valid and unchanged until the call is complete.
    pub unsafe fn send(self, args: SendArgs, stream: Stream, group: Option<&mut Group>) -> Result<Status> {
        // SAFETY: the caller keeps the buffer valid.
        self.issue(Some(stream), group, |state| unsafe { args.check(state.argument_context.ranks) }.map(Call::Send))
    }

    /// # Safety
    /// The buffer and `source` must be NULL, or valid and otherwise unused until the call is complete.
    pub unsafe fn receive(self, args: ReceiveArgs, stream: Stream, group: Option<&mut Group>) -> Result<Status> {
        // SAFETY: the caller keeps both valid.
        self.issue(Some(stream), group, |state| unsafe { args.check(state.argument_context.ranks) }.map(Call::Receive))
    }

    /// Waits until the peers have made this rank's calls, and reports any mismatch. No further call may follow.
    pub fn finalize(self, group: Option<&mut Group>) -> Result<Status> {
        let guard = self.lock_for_call()?;
        if guard.phase == Phase::Finalized {
            return Err(guard
                .shared
                .with_rank_context(error!(InvalidArgument, "the communicator has been finalized already")));
        }
        check_and_issue(guard, None, group, |_| Ok(Call::Finalize))
    }

    /// Sets how long the coordinator of a relay session lets each later collective wait for a rank. It is a collective.
    pub fn set_relay_timeout(self, milliseconds: u64, group: Option<&mut Group>) -> Result<Status> {
        self.issue(None, group, |_| {
            ensure!(milliseconds > 0, InvalidArgument, "0 ms are out of range: give 1 or more");
            Ok(Call::SetRelayTimeout(milliseconds))
        })
    }

    /// Creates a sum that first multiplies this rank's input by the scalar. Returns its id, for
    /// [`Reduction::Created`](super::Reduction::Created).
    ///
    /// # Safety
    /// `scalar` must point to one element. If each call reads it, it must stay valid until the operator is destroyed and
    /// its calls are complete.
    pub unsafe fn create_pre_mul_sum(
        self,
        element: ElementType,
        scalar: *const u8,
        residence: ScalarResidence,
    ) -> Result<i32> {
        let mut guard = self.lock_for_call()?;
        // SAFETY: the caller keeps the scalar valid.
        let created = unsafe { guard.argument_context.operators.create_pre_mul_sum(element, scalar, residence) };
        created.map_err(|refusal| guard.shared.with_rank_context(refusal))
    }

    /// Gives one of [`Operator::COMPRESSED_SUMS`] an id, for the C interface.
    pub fn create_compressed_sum(self, operator: Operator) -> Result<i32> {
        let mut guard = self.lock_for_call()?;
        let created = guard.argument_context.operators.create_compressed_sum(operator);
        created.map_err(|refusal| guard.shared.with_rank_context(refusal))
    }

    /// Destroys a created operator of either kind. Calls that use it already are not affected, and may be in progress.
    pub fn destroy_operator(self, id: i32) -> Result<()> {
        let mut guard = self.lock_as_caller()?;
        guard.argument_context.operators.destroy(id).map_err(|refusal| guard.shared.with_rank_context(refusal))
    }

    /// Locks, checks, and then runs a call that has no fast path, or adds it to `group`. `check` builds the call.
    #[inline]
    pub(super) fn issue(
        self,
        stream: Option<Stream>,
        group: Option<&mut Group>,
        check: impl FnOnce(&mut State) -> Result<Call>,
    ) -> Result<Status> {
        check_and_issue(self.lock_for_call()?, stream, group, check)
    }
}

/// Gives the outstanding requests a turn after a call on the fast path. A loop of such calls holds the lock nearly all
/// the time, and would otherwise starve them.
#[cold]
#[inline(never)]
fn poll_requests(state: &mut State) {
    state.check_stall_if_due();
    state.poll();
}

/// The slow path of a collective. It checks the arguments again, so that the fast path need not keep them in memory.
///
/// # Safety
/// As for [`CommHandle::collective`].
#[inline(never)]
unsafe fn queue_collective(
    mut guard: Guard,
    args: CollectiveArgs,
    stream: Stream,
    group: Option<&mut Group>,
    fast_path_outcome: FastPathOutcome,
) -> Result<Status> {
    // SAFETY: the caller keeps the buffers valid until the call is complete, and the creator of an operator its scalar.
    let check = |state: &mut State| unsafe {
        Ok(Call::Collective(CollectiveCall::new(args.check(&state.argument_context)?, None)))
    };
    if fast_path_outcome != FastPathOutcome::Published {
        return check_and_issue(guard, Some(stream), group, check);
    }
    if let Some(fabric) = guard.shared.fabric() {
        note_calling_thread(fabric.own_status());
    }
    // The peers have seen the call, so nothing may refuse it any more.
    let operation = Operation::new(check(&mut guard)?, Some(stream));
    run(guard, operation)
}

#[inline]
fn check_and_issue(
    mut guard: Guard,
    stream: Option<Stream>,
    group: Option<&mut Group>,
    check: impl FnOnce(&mut State) -> Result<Call>,
) -> Result<Status> {
    let operation = check_call(&mut guard, stream, check).map_err(|refusal| guard.shared.with_rank_context(refusal))?;
    let Some(group) = group else { return run(guard, operation) };
    group.add(&guard, operation).map_err(|refusal| guard.shared.with_rank_context(refusal))?;
    Ok(Status::Done)
}

/// Asks the communicator, `check` and the back end in turn whether they take the call.
#[inline]
pub(super) fn check_call(
    state: &mut State,
    stream: Option<Stream>,
    check: impl FnOnce(&mut State) -> Result<Call>,
) -> Result<Operation> {
    state.check_open()?;
    let operation = Operation::new(check(state)?, stream);
    state.backend.check(&operation)?;
    Ok(operation)
}

/// Runs an operation that is in no group.
fn run(mut guard: Guard, operation: Operation) -> Result<Status> {
    submit_alone(&mut guard, operation)?;
    progress::finish_call(guard)
}

#[inline]
pub(super) fn submit_alone(guard: &mut Guard, operation: Operation) -> Result<()> {
    refuse_unmatched_self_send(&operation.call, &guard.shared)?;
    let runs_in_order = operation.call.runs_in_order();
    guard.queue.incoming.push(operation);
    progress::submit(std::slice::from_mut(guard))?;
    guard.ordered_calls_issued += u64::from(runs_in_order);
    Ok(())
}
