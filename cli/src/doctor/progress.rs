//! Says on stderr what the doctor is doing, so that a slow or broken link does not look like a hang.

use crate::failure::print_message;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(1);

/// A thread names the current step once a second, if that has changed. So a quick run prints nothing.
pub struct Progress {
    steps: Sender<String>,
}

impl Default for Progress {
    fn default() -> Self {
        let (steps, receiver) = mpsc::channel();
        // Without the thread, the doctor only works in silence.
        let _ = std::thread::Builder::new().spawn(move || print_steps(&receiver));
        Self { steps }
    }
}

impl Progress {
    pub fn begin(&self, step: String) {
        let _ = self.steps.send(step);
    }
}

fn print_steps(steps: &Receiver<String>) {
    let mut unprinted = None;
    let mut due = Instant::now() + INTERVAL;
    loop {
        match steps.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok(step) => unprinted = Some(step),
            Err(RecvTimeoutError::Timeout) => {
                if let Some(step) = unprinted.take() {
                    print_message(format_args!("doctor: {step}"));
                }
                due = Instant::now() + INTERVAL;
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
