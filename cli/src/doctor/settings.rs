//! Replaces those of the user's settings that suit a job, but would get in the way of its diagnosis.
#![allow(unsafe_code)]

use anyhow::Result;
use std::env;
use std::time::Duration;

const DEFAULT_WAIT: Duration = Duration::from_secs(20);

/// The doctor has time limits of its own, and keeps only the liveness timeout, by which it notices a frozen rank.
/// Its many small communicators would each leave a trace and a timeline.
const REPLACEMENTS: [(&str, &str); 5] = [
    ("GXCL_TIMEOUT_MS", "0"),
    ("GXCL_HOP_BUDGET_MS", "0"),
    ("GXCL_LIVENESS_MS", "30000"),
    ("GXCL_TRACE", ""),
    ("GXCL_TIMELINE", ""),
];

/// Returns how long the ranks wait for each other to start, where `None` is for ever. The process must have no other thread.
pub fn replace(chosen_wait: Option<Duration>) -> Result<Option<Duration>> {
    // This reads all settings, so that a bad value is reported before it is replaced.
    gxcl::host::offered_interfaces()?;
    let wait = match chosen_wait {
        None if is_set("INIT_TIMEOUT_MS") => gxcl::host::init_timeout(&|name| env::var_os(name))?,
        chosen => Some(chosen.unwrap_or(DEFAULT_WAIT)),
    };
    let init_timeout = wait.map_or(0, |wait| wait.as_millis()).to_string();
    for (name, value) in REPLACEMENTS.into_iter().chain([("GXCL_INIT_TIMEOUT_MS", init_timeout.as_str())]) {
        // SAFETY: no other thread exists that could read the environment.
        unsafe { env::set_var(name, value) };
    }
    // The library's reminders would call every peer "rank 1", which is its number in a communicator of two.
    if !is_set("DEBUG") {
        gxcl::set_log_callback(Some(Box::new(|_, _| ())))?;
    }
    Ok(wait)
}

fn is_set(suffix: &str) -> bool {
    let has_value = |prefix: &&str| env::var_os(format!("{prefix}_{suffix}")).is_some_and(|value| !value.is_empty());
    ["GXCL", "NCCL"].iter().any(has_value)
}
