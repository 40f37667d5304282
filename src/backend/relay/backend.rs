//! The back end of a rank in a relay session.
//!
//! Each poll sends the requests of the operations that can run, and completes those whose replies have come. A thread of
//! its own keeps up the heartbeats between calls.

use super::collectives::{Collectives, check_collective};
use super::dialer::Dialer;
use super::protocol::{COLLECTIVE_CONNECTION, MAX_RAILS, check_fits_in_frame};
use super::session::{HEARTBEAT_INTERVAL, Session, SessionOptions};
use super::session_id::SessionId;
use super::timeouts::SessionTimeouts;
use super::transfers::Transfers;
use crate::backend::host_memory::HostMemoryCheck;
use crate::backend::interface::Backend;
use crate::backend::operation::{Call, Operation};
use crate::backend::queue::{OperationId, Queue, TransferEvent};
use crate::backend::shared_state::SharedState;
use crate::backend::transfer::store_source;
use crate::backend::wait::WaitStyle;
use crate::config::{Environment, Settings};
use crate::error::{Result, error};
use crate::sys::lock;
use crate::sys::socket::PollSet;
use crate::sys::thread::{Channel, WorkerThread};
use crate::transport::ExitReason;
use std::sync::{Arc, Mutex};

pub struct RelayBackend {
    shared: Arc<SharedState>,
    /// The heartbeat thread uses it too.
    session: Arc<Mutex<Session>>,
    /// It is stopped when the rank leaves the session.
    heartbeat_thread: Option<WorkerThread>,
    host_memory: HostMemoryCheck,
    collectives: Collectives,
    transfers: Transfers,
    timeouts: SessionTimeouts,
}

impl RelayBackend {
    /// `address` is the coordinator's. Nothing is sent before the first poll.
    pub fn new(
        shared: Arc<SharedState>,
        address: &str,
        id: SessionId,
        settings: &Settings,
        host_memory: HostMemoryCheck,
    ) -> Result<Self> {
        shared.start_own_counters();
        shared.set_id(id.0, settings.trace.clone(), settings.timeline.as_deref())?;
        let dialer = Dialer::new(address)?;
        let options = SessionOptions {
            id,
            rank: shared.rank,
            ranks: shared.ranks,
            rails: rails_from_environment()?,
            liveness_timeout: settings.timeouts.liveness,
        };
        let session = Arc::new(Mutex::new(Session::new(dialer, options)));
        let heartbeat_thread = spawn_heartbeat_thread(session.clone(), shared.clone())?;
        Ok(Self {
            session,
            heartbeat_thread: Some(heartbeat_thread),
            host_memory,
            collectives: Collectives::new(shared.ranks),
            transfers: Transfers::default(),
            timeouts: SessionTimeouts::new(settings.init_timeout),
            shared,
        })
    }

    /// Starts the operations that can run, and returns whether there were any.
    fn start_operations(&mut self, queue: &mut Queue, session: &mut Session) -> Result<bool> {
        let mut has_started_any = false;
        while let Some(event) = queue.next_transfer_event() {
            match event {
                TransferEvent::Post(id) => self.transfers.post(id, queue, session)?,
                TransferEvent::Release(id) => self.transfers.release(id, queue, session)?,
                TransferEvent::Copy(id) => self.copy_locally(id, queue),
            }
            has_started_any = true;
        }
        has_started_any |= self.collectives.start_next(queue, session)?;
        Ok(has_started_any)
    }

    fn copy_locally(&self, id: OperationId, queue: &mut Queue) {
        if let Call::Copy(copy) = &queue.operation(id).call {
            copy.to.view_mut().copy_from(copy.from.view());
            store_source(&copy.source, self.shared.rank);
        }
        queue.complete(id, Ok(()));
    }

    /// Completes the operations that the coordinator has answered, and returns whether there were any.
    fn handle_replies(&mut self, queue: &mut Queue, session: &mut Session) -> Result<bool> {
        let has_replies = session.has_replies();
        while let Some(reply) = session.next_reply() {
            if reply.connection == COLLECTIVE_CONNECTION {
                self.collectives.on_reply(&reply, queue)?;
            } else {
                self.transfers.on_reply(reply, queue)?;
            }
        }
        Ok(has_replies)
    }

    /// Returns one of the operations that wait for the coordinator. One that only waits for its group does not count.
    fn any_waiting_operation(&self, queue: &Queue, session: &Session) -> Option<OperationId> {
        if self.collectives.awaits_reply() || !session.has_joined() {
            queue.current_collective()
        } else {
            self.transfers.any_unanswered()
        }
    }

    /// Fails if a connection that some operation needs has ended, or a timeout has expired.
    fn check_wait(&mut self, queue: &Queue, session: &mut Session) -> Result<()> {
        let Some(waiting) = self.any_waiting_operation(queue, session) else {
            self.timeouts.end_wait();
            return Ok(());
        };
        session.check_connections(|connection| match connection {
            COLLECTIVE_CONNECTION => self.collectives.awaits_reply(),
            rail => self.transfers.awaits_reply_on(rail),
        })?;
        let describe_call = || queue.operation(waiting).call.to_string();
        let Err(timeout) = self.timeouts.check(session, self.shared.timeouts(), describe_call) else { return Ok(()) };
        // The coordinator's answer to the abort is the better message, since only it knows which ranks are missing.
        match session.abort(&timeout) {
            Some(answer) if answer.kind() == timeout.kind() => Err(answer),
            _ => Err(timeout),
        }
    }
}

/// Reads the number of rails. The variable is ruCCL's, since all ranks of a session need the same value.
fn rails_from_environment() -> Result<usize> {
    let Some(variable) = Environment::of_process().trimmed("GX1_P2P_RAILS") else { return Ok(1) };
    match variable.value.parse() {
        Ok(rails @ 1..=MAX_RAILS) => Ok(rails),
        _ => Err(variable.invalid(format_args!("a number from 1 to {MAX_RAILS}"))),
    }
}

/// The thread polls the session, which sends the heartbeats. So it also notices a session that ends between calls.
fn spawn_heartbeat_thread(session: Arc<Mutex<Session>>, shared: Arc<SharedState>) -> Result<WorkerThread> {
    WorkerThread::spawn(c"gxcl-relay", move |stop: &Channel<()>| {
        while stop.take(HEARTBEAT_INTERVAL / 2).is_none() {
            let mut session = lock(&session);
            if !session.has_joined() {
                continue;
            }
            // A call whose reply came before the end must still get it.
            if let Err(failure) = session.poll()
                && !session.has_replies()
            {
                shared.fail(failure);
            }
        }
    })
}

impl Backend for RelayBackend {
    fn check(&self, operation: &Operation) -> Result<()> {
        self.host_memory.check(operation)?;
        match &operation.call {
            Call::Collective(call) => check_collective(&call.get(), self.shared.ranks),
            Call::Send(send) => check_fits_in_frame(send.buffer.len()),
            Call::Receive(receive) => check_fits_in_frame(receive.buffer.len()),
            Call::Exchange(_) => Err(error!(InvalidUsage, "a relay session has no exchange; use AlltoAllv")),
            Call::Split(_) | Call::Launch => Err(error!(InvalidUsage, "a relay session has no {}", operation.call)),
            Call::Init | Call::Finalize | Call::SetRelayTimeout(_) | Call::Copy(_) => Ok(()),
        }
    }

    fn poll(&mut self, queue: &mut Queue) -> Result<bool> {
        let session = self.session.clone();
        let session = &mut *lock(&session);
        let was_joining = !session.has_joined();

        let has_started_any = self.start_operations(queue, session)?;
        let session_status = session.poll();
        let has_data_moved = self.timeouts.note_activity(session.activity());

        let mut has_completed_any = self.handle_replies(queue, session)?;
        has_completed_any |= self.transfers.finish_cancelling_receives(queue, session);
        if was_joining {
            // The init completes under the same lock as the join, before the heartbeat thread can find a later failure.
            has_completed_any |= self.collectives.start_next(queue, session)?;
        }

        if has_completed_any || queue.is_empty() {
            // These calls succeed even if the session has ended since. The next poll reports that to any others.
            self.timeouts.end_wait();
        } else {
            session_status?;
            self.check_wait(queue, session)?;
        }
        Ok(has_started_any || has_data_moved || has_completed_any)
    }

    fn wait_style(&self, _: &Queue) -> WaitStyle {
        WaitStyle::Sleep
    }

    fn add_to_poll_set(&self, _: &Queue, set: &mut PollSet) -> bool {
        let session = lock(&self.session);
        session.add_to_poll_set(set);
        // The heartbeat thread may have read a reply since the last poll, and then no socket would end the sleep.
        !session.has_replies()
    }

    fn cancel_receives(&mut self, _: &mut Queue) {
        self.transfers.begin_cancelling_receives(&mut lock(&self.session));
    }

    /// It blocks for a moment, while the coordinator takes the rank's last frames.
    fn exit(&mut self, reason: &ExitReason) {
        self.heartbeat_thread = None;
        let mut session = lock(&self.session);
        match reason {
            ExitReason::Destroyed | ExitReason::Died => session.leave(),
            ExitReason::Failed(failure) => {
                session.abort(failure);
            }
            ExitReason::Aborted | ExitReason::Revoked => {
                session.abort(&error!(Remote, "it has aborted its communicator; see its log"));
            }
        }
        session.close();
    }
}

impl Drop for RelayBackend {
    fn drop(&mut self) {
        self.exit(&ExitReason::Destroyed);
    }
}
