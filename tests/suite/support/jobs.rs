//! Starts the ranks of a test, as processes or as threads, and chooses their transport.

use super::comm::{Comm, unique_id};
use super::process::{Child, isolated, join_all, set_env, spawn_each};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// Runs a test in a child with shared memory alone, and in another with TCP alone. The test gets the transport's name.
#[track_caller]
pub fn on_each_transport(test: impl Fn(&str)) {
    for transport in ["shm", "tcp"] {
        isolated(|| {
            set_env("GXCL_TRANSPORTS", transport);
            test(transport);
        });
    }
}

/// Runs a test in a child with TCP as the only transport.
#[track_caller]
pub fn over_tcp(test: impl FnOnce()) {
    isolated(|| {
        set_env("GXCL_TRANSPORTS", "tcp");
        test();
    });
}

/// Makes a name that no other test on this host is using.
pub fn unique_name() -> String {
    static NAMES_MADE: AtomicU32 = AtomicU32::new(0);
    format!("test-{}-{}", std::process::id(), NAMES_MADE.fetch_add(1, SeqCst))
}

/// Sets the variables with which a launcher tells a process its job and its rank.
pub fn set_launcher_env(job: &str, rank: usize, ranks: usize) {
    set_env("GXCL_JOB_ID", job);
    set_env("GXCL_RANK", rank);
    set_env("GXCL_WORLD_SIZE", ranks);
}

/// Starts a process for each rank, as a launcher does. `body` gets the rank, and makes the communicator itself.
pub fn launch(ranks: usize, body: impl Fn(usize)) -> Vec<Child> {
    let job = unique_name();
    spawn_each(0..ranks, |rank| {
        set_launcher_env(&job, rank, ranks);
        body(rank);
    })
}

/// Starts `body` on every rank of a communicator, in a process each, and does not wait.
pub fn start_processes(ranks: usize, body: impl Fn(Comm)) -> Vec<Child> {
    launch(ranks, |_| body(Comm::from_env()))
}

/// Runs `body` on every rank of a communicator, in a process each, and asserts that all pass.
#[track_caller]
pub fn processes(ranks: usize, body: impl Fn(Comm)) {
    join_all(start_processes(ranks, body));
}

/// Runs `body` on every rank of a communicator, in a thread each, and asserts that all pass.
#[track_caller]
pub fn threads(ranks: usize, body: impl Fn(Comm) + Sync) {
    isolated(|| {
        let id = unique_id();
        std::thread::scope(|scope| {
            for rank in 0..ranks {
                let body = &body;
                scope.spawn(move || body(Comm::init(id, rank, ranks)));
            }
        })
    });
}
