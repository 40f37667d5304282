//! Runs a relay session: a coordinator in one process, and each rank in another.

use super::comm::Comm;
use super::counter::Counter;
use super::process::{Child, join_all};
use super::results::last_error;
use gxcl::capi::gxclResult_t::gxclSuccess;
use gxcl::capi::{gxclCommDestroy, gxclCommInitRelay, gxclResult_t};
use gxcl::relay::{Coordinator, CoordinatorOptions, SessionId};
use std::ffi::{CString, c_int};

pub const SESSION_ID: SessionId = SessionId([7; 16]);
/// A coordinator may hold this many bytes of messages, unless the test is about that limit.
pub const AMPLE_MEMORY: usize = 1 << 30;

/// Runs a coordinator on any free port of `host`, and stores that port in `port`. The process exits with 0 if all ranks
/// have left without a failure.
pub fn run_coordinator(host: &str, ranks: usize, memory: usize, port: Counter) -> ! {
    let address = format!("{host}:0").parse().unwrap();
    let options = CoordinatorOptions { address, id: SESSION_ID, ranks, memory, timeout: None };
    let coordinator = Coordinator::bind(&options).unwrap();
    port.add(coordinator.address().unwrap().port().into());
    let exit_status = if coordinator.run().is_ok() { 0 } else { 1 };
    unsafe { libc::_exit(exit_status) }
}

pub fn try_join(address: &str, id: &str, rank: usize, ranks: usize) -> Result<Comm, gxclResult_t> {
    let address = CString::new(address).unwrap();
    let id = CString::new(id).unwrap();
    let mut raw = std::ptr::null_mut();
    let result = unsafe { gxclCommInitRelay(&mut raw, ranks as c_int, address.as_ptr(), id.as_ptr(), rank as c_int) };
    if result == gxclSuccess { Ok(Comm::of(raw)) } else { Err(result) }
}

pub fn join(address: &str, rank: usize, ranks: usize) -> Comm {
    try_join(address, &SESSION_ID.to_string(), rank, ranks).unwrap_or_else(|_| panic!("{}", last_error()))
}

/// How a session ended, as its coordinator saw it.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Succeeded,
    Failed,
}

/// A running coordinator on loopback.
pub struct Session {
    pub coordinator: Child,
    pub address: String,
    ranks: usize,
}

impl Session {
    pub fn new(ranks: usize) -> Self {
        Self::with_memory(ranks, AMPLE_MEMORY)
    }

    pub fn with_memory(ranks: usize, memory: usize) -> Self {
        let port = Counter::new();
        let coordinator = Child::spawn(|| run_coordinator("127.0.0.1", ranks, memory, port));
        port.wait_for(1);
        Self { coordinator, address: format!("127.0.0.1:{}", port.get()), ranks }
    }

    /// Starts a process that joins as `rank`, runs `body`, and destroys its communicator if `body` has not ended that.
    pub fn start(&self, rank: usize, body: impl FnOnce(Comm)) -> Child {
        Child::spawn(|| {
            let comm = join(&self.address, rank, self.ranks);
            body(comm);
            let _ = gxclCommDestroy(comm.raw);
        })
    }

    pub fn start_all(&self, body: impl Fn(Comm)) -> Vec<Child> {
        (0..self.ranks).map(|rank| self.start(rank, &body)).collect()
    }

    /// Runs `body` on every rank. Asserts that all pass, and that the session ends as expected.
    #[track_caller]
    pub fn run(mut self, expected: Outcome, body: impl Fn(Comm)) {
        join_all(self.start_all(body));
        let outcome = if self.coordinator.status() == 0 { Outcome::Succeeded } else { Outcome::Failed };
        assert_eq!(outcome, expected);
    }
}
