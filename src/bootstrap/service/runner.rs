//! The service's thread.

use super::{Service, State};
use crate::error::{Result, error};
use crate::sys::process::{self, PerProcess};
use crate::sys::socket::PollSet;
use crate::sys::{clock, lock};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

type Command = Box<dyn FnOnce(&mut State) + Send>;

pub(super) fn once_a_process(start: fn() -> Result<Service>) -> Result<&'static Service> {
    static SERVICE: PerProcess<Mutex<Option<&'static Service>>> = PerProcess::new();
    match &mut *lock(SERVICE.get()) {
        Some(service) => Ok(service),
        none => Ok(none.insert(Box::leak(Box::new(start()?)))),
    }
}

pub(super) struct Runner(mpsc::Sender<Command>);

impl Runner {
    pub fn start(make: impl FnOnce() -> State + Send + 'static) -> Result<Self> {
        let (commands, inbox) = mpsc::channel::<Command>();
        process::spawn("gxcl-service", move || {
            let (mut state, mut set) = (make(), PollSet::default());
            loop {
                let due = state.watch(&mut set, clock::now());
                set.wait(due.map(|due| due.saturating_duration_since(clock::now())));
                state.step(&set.ready(), clock::now());
                inbox.try_iter().for_each(|command| command(&mut state));
            }
        })?;
        Ok(Self(commands))
    }

    pub fn call<T: Send + 'static>(
        &self,
        wake: impl Fn(),
        command: impl FnOnce(&mut State) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = mpsc::sync_channel(1);
        let _ = self.0.send(Box::new(move |state| drop(reply.send(command(state)))));
        loop {
            wake();
            match result.recv_timeout(Duration::from_millis(100)) {
                Ok(result) => return result,
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(_) => return Err(error!(Internal, "gxcl's service thread has ended")),
            }
        }
    }
}
