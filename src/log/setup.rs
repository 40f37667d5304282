//! Reads the process's settings, applies those that concern the log, and logs what was wrong with the rest.

use super::lines::alert;
use super::output;
use crate::config::{Environment, Settings};
use crate::error::Result;
use crate::sys::lock;
use crate::sys::process::PerProcess;
use std::collections::BTreeSet;
use std::sync::Mutex;

/// Every init finds the same faults, and a process logs each once.
static LOGGED_WARNINGS: PerProcess<Mutex<BTreeSet<String>>> = PerProcess::new();

/// Returns the settings for a communicator that is being created.
pub fn read_settings() -> Result<Settings> {
    let environment = Environment::of_process();
    let settings = output::configure(&environment).and_then(|()| Settings::read(&environment));
    for warning in environment.into_warnings() {
        let is_new = lock(LOGGED_WARNINGS.get()).insert(warning.clone());
        if is_new {
            alert(warning);
        }
    }
    settings
}
