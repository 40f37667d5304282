//! The service's thread.

use super::{Service, State};
use crate::error::{Result, error};
use crate::sys::process::PerProcess;
use crate::sys::socket::PollSet;
use crate::sys::thread::{Letterbox, Thread};
use crate::sys::{clock, lock};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

type Command = Box<dyn FnOnce(&mut State) + Send>;

pub(super) fn once_a_process(start: fn() -> Result<Service>) -> Result<&'static Service> {
    static SERVICE: PerProcess<Mutex<Option<&'static Service>>> = PerProcess::new();
    match &mut *lock(SERVICE.get()) {
        Some(service) => Ok(service),
        none => Ok(none.insert(Box::leak(Box::new(start()?)))),
    }
}

/// The thread owns the queue, so a command is dropped if that has ended.
pub(super) struct Runner(Weak<Mutex<Vec<Command>>>);

impl Runner {
    pub fn start(make: impl FnOnce() -> State + Send + 'static) -> Result<Self> {
        let commands = Arc::new(Mutex::new(Vec::<Command>::new()));
        let runner = Self(Arc::downgrade(&commands));
        Thread::spawn(c"gxcl-service", move || {
            let (mut state, mut set) = (make(), PollSet::default());
            loop {
                let due = state.watch(&mut set, clock::now());
                set.wait(due.map(|due| due.saturating_duration_since(clock::now())));
                state.step(&set.ready(), clock::now());
                let commands = std::mem::take(&mut *lock(&commands));
                commands.into_iter().for_each(|command| command(&mut state));
            }
        })?;
        Ok(runner)
    }

    pub fn call<T: Send + 'static>(
        &self,
        wake: impl Fn(),
        command: impl FnOnce(&mut State) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let result = Arc::new(Letterbox::default());
        if let Some(commands) = self.0.upgrade() {
            let reply = result.clone();
            lock(&commands).push(Box::new(move |state| reply.put(command(state))));
        }
        while self.0.strong_count() > 0 {
            wake();
            if let Some(result) = result.take(Duration::from_millis(100)) {
                return result;
            }
        }
        Err(error!(Internal, "gxcl's service thread has ended"))
    }
}
