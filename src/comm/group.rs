//! Groups: calls that are collected, and then submitted together.

use super::handle_output::HandleOutput;
use super::progress::{self, Status};
use super::registry::{CommHandle, Guard};
use super::request::Request;
use super::state::{State, try_fast_path};
use crate::backend::{Call, FastPathOutcome, GroupCall, GroupMember, GroupPlanner, Operation};
use crate::error::{Error, Result, ensure};
use crate::sys::socket::PollSet;

/// A request that moves this much is worth waking the background thread for at once.
const LARGE_REQUEST_BYTES: usize = 64 << 10;

const INIT_AMONG_OTHER_CALLS: &str = "init cannot share a group with other calls; use two groups";

/// Calls on any number of communicators. They are checked as they are added, and run when the group ends.
///
/// It is empty again after that, and keeps its memory for the next group.
#[derive(Default)]
pub struct Group {
    collected: Vec<(CommHandle, Operation)>,
    /// The communicators that the group makes. Their operations are among the collected ones.
    inits: Vec<GroupInit>,
    /// Whether the group's communicators are blocking. All must be alike, and it is `None` until there is one.
    is_blocking: Option<bool>,
    refusal: Option<Error>,
    /// The fields from here on are scratch space for ending the group. `handles` is sorted, and `guards` and `members` are
    /// in the same order.
    handles: Vec<CommHandle>,
    guards: Vec<Guard>,
    members: Vec<GroupMember>,
    calls: Vec<GroupCall>,
    planner: GroupPlanner,
    poll_set: PollSet,
}

struct GroupInit {
    handle: CommHandle,
    /// `None` for a temporary communicator, which the caller never sees and which lasts only as long as the group.
    output: Option<HandleOutput>,
}

/// What becomes of the communicators that a group has made, when it ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum NewHandles {
    /// They are the caller's. A temporary one is destroyed.
    Keep,
    /// They are aborted, and the caller is left with NULL.
    TakeBack,
}

impl Group {
    /// Makes the group fail as a whole, with no effect. Only the first refusal counts.
    pub fn refuse(&mut self, refusal: Error) {
        self.refusal.get_or_insert(refusal);
    }

    pub(super) fn add(&mut self, guard: &Guard, operation: Operation) -> Result<()> {
        ensure!(self.inits.is_empty(), InvalidUsage, "{INIT_AMONG_OTHER_CALLS}");
        self.check_mode(guard.shared.is_blocking)?;
        self.collected.push((guard.handle(), operation));
        Ok(())
    }

    /// Registers a communicator that has yet to join its peers, and stores its handle. `first_call` follows its init.
    pub(super) fn add_init(
        &mut self,
        state: State,
        is_blocking: bool,
        output: Option<HandleOutput>,
        first_call: Option<Call>,
    ) -> Result<CommHandle> {
        let has_other_calls = self.inits.is_empty() && !self.collected.is_empty();
        ensure!(!has_other_calls, InvalidUsage, "{INIT_AMONG_OTHER_CALLS}");
        self.check_mode(is_blocking)?;
        let handle = CommHandle::register(state)?;
        if let Some(output) = &output {
            output.set(handle);
        }
        self.inits.push(GroupInit { handle, output });
        for call in std::iter::once(Call::Init).chain(first_call) {
            self.collected.push((handle, Operation::new(call, None)));
        }
        Ok(handle)
    }

    /// Runs one init to its end, and returns the new communicator.
    pub(super) fn run_init(state: State) -> Result<CommHandle> {
        let mut group = Self::default();
        let handle = group.add_init(state, true, None, None)?;
        // The group must forget this init, because at its end it destroys the communicators that have no output.
        group.inits.clear();
        if let Err(failure) = group.end() {
            let _ = handle.abort();
            return Err(failure);
        }
        Ok(handle)
    }

    fn check_mode(&mut self, is_blocking: bool) -> Result<()> {
        let group_is_blocking = *self.is_blocking.get_or_insert(is_blocking);
        ensure!(
            group_is_blocking == is_blocking,
            InvalidArgument,
            "blocking and non-blocking communicators cannot share a group"
        );
        Ok(())
    }

    /// Runs the calls together. On blocking communicators it returns when all have ended, with the first error.
    pub fn end(&mut self) -> Result<Status> {
        let is_blocking = self.is_blocking != Some(false);
        let submitted = self.prepare().and_then(|()| self.submit());
        let has_started = submitted.is_ok();
        let result = submitted.and_then(|()| if is_blocking { self.wait() } else { self.start_non_blocking() });
        // A non-blocking init that fails keeps its handle, since that is how the caller learns of the failure.
        let failure_needs_handles = has_started && !is_blocking;
        self.clear(if result.is_ok() || failure_needs_handles { NewHandles::Keep } else { NewHandles::TakeBack });
        result
    }

    /// Starts the calls, and returns without waiting for them. An error means that none has had any effect.
    ///
    /// An init that starts in this way keeps its handle even if it fails, as on a non-blocking communicator.
    pub fn end_async(&mut self) -> Result<Request> {
        let result = self.prepare().and_then(|()| self.start_request());
        self.clear(if result.is_ok() { NewHandles::Keep } else { NewHandles::TakeBack });
        result
    }

    /// Locks the communicators, and turns the collected calls into the operations that carry them out.
    fn prepare(&mut self) -> Result<()> {
        if let Some(refusal) = self.refusal.take() {
            return Err(refusal);
        }
        self.handles.extend(self.collected.iter().map(|(handle, _)| *handle));
        self.handles.sort_unstable();
        self.handles.dedup();
        for handle in &self.handles {
            let guard = handle.lock_for_call()?;
            self.members
                .push(GroupMember { shared: guard.shared.clone(), ordered_calls_issued: guard.ordered_calls_issued });
            self.guards.push(guard);
        }
        for (handle, operation) in self.collected.drain(..) {
            let member = self.handles.binary_search(&handle).expect("every handle was listed");
            self.calls.push(GroupCall::new(member, operation));
        }
        self.planner.plan(&mut self.calls, &self.members)
    }

    fn submit(&mut self) -> Result<()> {
        for call in self.calls.drain(..) {
            self.members[call.member].ordered_calls_issued += u64::from(call.operation.call.runs_in_order());
            self.guards[call.member].queue.incoming.push(call.operation);
        }
        progress::submit(&mut self.guards)?;
        for (guard, member) in self.guards.iter_mut().zip(&self.members) {
            guard.ordered_calls_issued = member.ordered_calls_issued;
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<Status> {
        progress::wait_for_calls(&mut self.guards, &mut self.poll_set)?;
        Ok(Status::Done)
    }

    /// Every communicator is started, even after one has failed.
    fn start_non_blocking(&mut self) -> Result<Status> {
        let mut result = Ok(Status::Done);
        for guard in self.guards.drain(..) {
            match progress::finish_call(guard) {
                Ok(Status::Done) => {}
                // The first error is kept. Otherwise `InProgress` replaces `Done`.
                other => result = result.and(other),
            }
        }
        result
    }

    fn start_request(&mut self) -> Result<Request> {
        for guard in &self.guards {
            guard.backend.check_request().map_err(|refusal| guard.shared.with_rank_context(refusal))?;
        }
        ensure!(
            self.inits.iter().all(|init| init.output.is_some()),
            InvalidUsage,
            "the split or grow of a revoked communicator cannot be a request; use gxclGroupEnd"
        );
        if self.calls.is_empty() || self.try_fast_path() == FastPathOutcome::Complete {
            return Ok(Request::DONE);
        }
        let (request, completion) = Request::new(self.calls.len(), &self.handles);
        let mut bytes = 0usize;
        for call in &mut self.calls {
            call.operation.request = Some(completion.clone());
            bytes = bytes.saturating_add(call.operation.call.bytes());
        }
        self.submit()?;
        for guard in self.guards.drain(..) {
            progress::start_request(guard, bytes >= LARGE_REQUEST_BYTES);
        }
        Ok(request)
    }

    /// A request of one small collective takes the fast path. A group that is waited for never does.
    fn try_fast_path(&mut self) -> FastPathOutcome {
        let ([call], [guard]) = (&self.calls[..], &mut self.guards[..]) else { return FastPathOutcome::Declined };
        let Call::Collective(call) = &call.operation.call else { return FastPathOutcome::Declined };
        let state = &mut **guard;
        let Some(call) = call.with_fixed_counts().filter(|_| state.may_take_fast_path()) else {
            return FastPathOutcome::Declined;
        };
        let fast_path_outcome = try_fast_path(&mut *state.backend, &state.shared, call);
        state.ordered_calls_issued += u64::from(fast_path_outcome == FastPathOutcome::Complete);
        fast_path_outcome
    }

    /// Empties the group, and unlocks whatever it still has locked.
    fn clear(&mut self, new_handles: NewHandles) {
        self.collected.clear();
        self.calls.clear();
        self.handles.clear();
        self.members.clear();
        self.guards.clear();
        self.is_blocking = None;
        // An error in ending a communicator means that another thread has ended it.
        for GroupInit { handle, output } in self.inits.drain(..) {
            if new_handles == NewHandles::TakeBack {
                if let Some(output) = output {
                    output.set(CommHandle::NULL);
                }
                let _ = handle.abort();
            } else if output.is_none() {
                let _ = handle.destroy();
            }
        }
    }
}

/// The calls of a group that never ends do not run. Its outputs may be gone, so they are left alone.
impl Drop for Group {
    fn drop(&mut self) {
        self.guards.clear();
        for init in self.inits.drain(..) {
            let _ = init.handle.abort();
        }
    }
}
