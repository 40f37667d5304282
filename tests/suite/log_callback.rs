//! `gxclSetLogCallback` takes the log lines that would have gone to stderr.

use crate::support::*;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

const VERSION: c_int = 1;
const WARNING: c_int = 2;
const INFO: c_int = 3;

#[derive(Debug)]
struct Line {
    level: c_int,
    text: String,
}

/// The lines that one registration of the callback has received.
#[derive(Default)]
struct Log {
    lines: Mutex<Vec<Line>>,
}

impl Log {
    /// Directs the library's log to a fresh `Log`.
    fn install() -> &'static Self {
        unsafe extern "C" fn record(level: c_int, line: *const c_char, user: *mut c_void) {
            let log = unsafe { &*user.cast::<Log>() };
            let text = unsafe { CStr::from_ptr(line) }.to_str().unwrap().to_owned();
            log.lines.lock().unwrap().push(Line { level, text });
        }
        let log: &Self = Box::leak(Box::default());
        ok(unsafe { gxclSetLogCallback(Some(record), std::ptr::from_ref(log).cast_mut().cast()) });
        log
    }

    fn take(&self) -> Vec<Line> {
        std::mem::take(&mut self.lines.lock().unwrap())
    }
}

/// Logs a warning that has the words "root <root>".
fn cause_a_warning(comm: Comm, root: usize) {
    assert_eq!(comm.broadcast(&mut [0], root), gxclInvalidArgument);
}

#[test]
fn the_callback_gets_the_levels_that_gxcl_debug_asks_for_and_stderr_gets_nothing() {
    let cases: [(&str, &[c_int]); 5] = [
        ("", &[]),
        ("NONE", &[]),
        ("VERSION", &[VERSION]),
        ("WARN", &[VERSION, WARNING]),
        ("INFO", &[VERSION, WARNING, INFO]),
    ];
    for (setting, expected_levels) in cases {
        let stderr = log_of(&[("GXCL_DEBUG", setting)], || {
            let log = Log::install();
            cause_a_warning(Comm::all(2)[0], 7);
            let lines = log.take();
            let mut levels: Vec<_> = lines.iter().map(|line| line.level).collect();
            levels.sort_unstable();
            levels.dedup();
            assert_eq!(levels, expected_levels, "{lines:?}");
            for line in lines {
                assert!(!line.text.is_empty() && !line.text.ends_with('\n'), "{line:?}");
                assert_eq!(line.level == WARNING, line.text.contains("root 7"), "{line:?}");
            }
        });
        assert_eq!(stderr, "");
    }
}

#[test]
fn the_callback_can_be_replaced_and_null_restores_stderr() {
    let stderr = log_of(&[("GXCL_DEBUG", "WARN")], || {
        let comm = Comm::all(1)[0];
        let first = Log::install();
        cause_a_warning(comm, 7);
        let second = Log::install();
        cause_a_warning(comm, 8);
        ok(unsafe { gxclSetLogCallback(None, null_mut()) });
        cause_a_warning(comm, 9);
        for (log, words) in [(first, "root 7"), (second, "root 8")] {
            let lines = log.take();
            assert!(lines.len() == 1 && lines[0].text.contains(words), "{lines:?}");
        }
    });
    assert!(stderr.contains("root 9") && !stderr.contains("root 7") && !stderr.contains("root 8"), "{stderr}");
}

#[test]
fn no_line_is_lost_while_another_thread_replaces_the_callback() {
    const WARNINGS_PER_THREAD: usize = 2000;
    log_of(&[("GXCL_DEBUG", "WARN")], || {
        let comms = Comm::all(2);
        let mut logs = vec![Log::install()];
        std::thread::scope(|scope| {
            for &comm in &comms {
                scope.spawn(move || {
                    for _ in 0..WARNINGS_PER_THREAD {
                        cause_a_warning(comm, 7);
                    }
                });
            }
            for _ in 0..500 {
                logs.push(Log::install());
                std::thread::yield_now();
            }
        });
        let lines: usize = logs.iter().map(|log| log.take().len()).sum();
        assert_eq!(lines, comms.len() * WARNINGS_PER_THREAD);
    });
}

/// Replacing the callback waits for a running one, so from inside the callback it would never return.
#[test]
fn a_callback_that_tries_to_remove_itself_is_refused() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" fn try_to_remove_itself(_level: c_int, _line: *const c_char, _user: *mut c_void) {
        assert_eq!(unsafe { gxclSetLogCallback(None, null_mut()) }, gxclInvalidUsage);
        CALLS.fetch_add(1, SeqCst);
    }
    log_of(&[("GXCL_DEBUG", "WARN")], || {
        let comm = Comm::all(1)[0];
        ok(unsafe { gxclSetLogCallback(Some(try_to_remove_itself), null_mut()) });
        cause_a_warning(comm, 7);
        cause_a_warning(comm, 8);
        assert_eq!(CALLS.load(SeqCst), 2);
    });
}
