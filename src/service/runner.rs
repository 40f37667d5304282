//! Runs the service's event loop on a thread, and passes commands to it. The library's own tests replace this file with
//! `simulation/runner.rs`.

use super::state::State;
use crate::error::{Result, error};
use crate::sys::process::PerProcess;
use crate::sys::socket::PollSet;
use crate::sys::thread::{Channel, Thread};
use crate::sys::{clock, lock};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

/// A thread that waits for a command wakes the service thread again at this interval, and checks that it still runs.
const WAKE_INTERVAL: Duration = Duration::from_millis(100);

type Command = Box<dyn FnOnce(&mut State) + Send>;

/// A value that each process makes once and keeps for ever. A forked child makes its own.
pub(super) struct OncePerProcess<T: 'static> {
    value: PerProcess<Mutex<Option<&'static T>>>,
}

impl<T: Sync> OncePerProcess<T> {
    pub const fn new() -> Self {
        Self { value: PerProcess::new() }
    }

    /// If `start` fails, the next call tries it again.
    pub fn get_or_start(&'static self, start: fn() -> Result<T>) -> Result<&'static T> {
        let mut stored = lock(self.value.get());
        if let Some(value) = *stored {
            return Ok(value);
        }
        let value = Box::leak(Box::new(start()?));
        *stored = Some(value);
        Ok(value)
    }
}

pub(super) struct Runner {
    /// The thread owns the queue, so a dead reference shows that the thread has ended.
    commands: Weak<Mutex<Vec<Command>>>,
}

impl Runner {
    /// Starts the thread, which calls `make_state` first.
    pub fn start(make_state: impl FnOnce() -> State + Send + 'static) -> Result<Self> {
        let commands = Arc::new(Mutex::new(Vec::new()));
        let runner = Self { commands: Arc::downgrade(&commands) };
        Thread::spawn(c"gxcl-service", move || run_event_loop(make_state(), &commands))?;
        Ok(runner)
    }

    /// Queues `command`, wakes the thread with `wake`, and waits for the result.
    pub fn call<T: Send + 'static>(
        &self,
        wake: impl Fn(),
        command: impl FnOnce(&mut State) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let reply = Arc::new(Channel::default());
        if let Some(commands) = self.commands.upgrade() {
            let threads_reply = reply.clone();
            lock(&commands).push(Box::new(move |state| threads_reply.put(command(state))));
        }
        while self.commands.strong_count() > 0 {
            wake();
            if let Some(result) = reply.take(WAKE_INTERVAL) {
                return result;
            }
        }
        Err(error!(Internal, "gxcl's service thread has ended"))
    }
}

fn run_event_loop(mut state: State, commands: &Mutex<Vec<Command>>) {
    let mut set = PollSet::default();
    loop {
        let due = state.add_to_poll_set(&mut set, clock::now());
        set.wait(due.map(|due| due.saturating_duration_since(clock::now())));
        state.step(&set.ready(), clock::now());
        let queued = std::mem::take(&mut *lock(commands));
        for command in queued {
            command(&mut state);
        }
    }
}
