//! Child processes with a time limit.

use super::{Comm, Duration, sleep_ms};
use std::io::{Read, Seek, Write};
use std::os::fd::FromRawFd;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

/// Under emulation, `GXCL_TEST_SLOWNESS` multiplies it.
const TIME_LIMIT_SECONDS: u32 = 120;

pub struct Child(Option<libc::pid_t>);

impl Child {
    pub fn spawn(body: impl FnOnce()) -> Self {
        let pid = unsafe { libc::fork() };
        assert!(pid >= 0);
        if pid > 0 {
            return Self(Some(pid));
        }
        unsafe {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
            libc::alarm(TIME_LIMIT_SECONDS * std::env::var("GXCL_TEST_SLOWNESS").map_or(1, |it| it.parse().unwrap()));
            // Rust ignores it; a C program would die of it.
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        }
        // The harness's capture of output does not reach across a fork, and a panic on any thread fails the test.
        std::panic::set_hook(Box::new(|panic| {
            let _ = std::io::stderr().write_all(format!("{panic}\n").as_bytes());
            unsafe { libc::_exit(101) }
        }));
        // Only a lab lets the library choose among interfaces.
        if std::env::var_os("GXCL_TEST_CHILD").is_none() {
            set_env("GXCL_TEST_CHILD", 1);
            set_env("GXCL_SOCKET_IFNAME", "=lo");
            set_env("GXCL_IB_DISABLE", 1);
            // On a machine with a GPU, InitAll would take that.
            if env!("CARGO_CRATE_NAME") != "cuda" {
                set_env("GXCL_DEVICE", "host");
            }
        }
        body();
        unsafe { libc::_exit(0) }
    }

    pub fn pid(&self) -> libc::pid_t {
        self.0.unwrap()
    }

    pub fn signal(&self, signal: i32) {
        assert_eq!(unsafe { libc::kill(self.pid(), signal) }, 0);
    }

    pub fn status(&mut self) -> i32 {
        let mut status = -1;
        unsafe { libc::waitpid(self.0.take().unwrap(), &mut status, 0) };
        status
    }

    #[track_caller]
    pub fn join(mut self) {
        let status = self.status();
        assert!(status != libc::SIGALRM, "a child hung");
        assert_eq!(status, 0, "a child failed; see stderr");
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.0.is_some() {
            unsafe { libc::kill(self.pid(), libc::SIGKILL) };
            self.status();
        }
    }
}

/// Only in a child, before it has other threads.
pub fn set_env(name: &str, value: impl ToString) {
    unsafe { std::env::set_var(name, value.to_string()) };
}

#[track_caller]
pub fn isolated(body: impl FnOnce()) {
    Child::spawn(body).join();
}

/// Runs `body` in a child with these variables. Returns whether it passed, and what it wrote to stderr.
pub fn attempt(variables: &[(&str, &str)], body: impl FnOnce()) -> (bool, String) {
    let fd = unsafe { libc::memfd_create(c"stderr".as_ptr(), 0) };
    let mut child = Child::spawn(|| {
        unsafe { (libc::fcntl(fd, libc::F_SETFL, libc::O_APPEND), libc::dup2(fd, 2)) };
        variables.iter().for_each(|(name, value)| set_env(name, value));
        body();
    });
    let (status, mut file, mut log) = (child.status(), unsafe { std::fs::File::from_raw_fd(fd) }, String::new());
    file.rewind().and_then(|()| file.read_to_string(&mut log)).unwrap();
    (status == 0, log)
}

#[track_caller]
pub fn log_of(variables: &[(&str, &str)], body: impl FnOnce()) -> String {
    let (has_passed, log) = attempt(variables, body);
    assert!(has_passed, "with {variables:?}:\n{log}");
    log
}

/// Runs a test with shared memory, and again with TCP alone.
#[track_caller]
pub fn on_each_transport(test: impl Fn(&str)) {
    for transport in ["shm", "tcp"] {
        isolated(|| {
            set_env("GXCL_TRANSPORTS", transport);
            test(transport);
        });
    }
}

/// On a clock that all processes share.
pub fn now() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn unique_name() -> String {
    static NAMES: AtomicU32 = AtomicU32::new(0);
    format!("test-{}-{}", std::process::id(), NAMES.fetch_add(1, SeqCst))
}

/// Gives this process a place in a job, as a launcher does.
pub fn place_in(job: &str, rank: usize, ranks: usize) {
    set_env("GXCL_JOB_ID", job);
    set_env("GXCL_RANK", rank);
    set_env("GXCL_WORLD_SIZE", ranks);
}

pub fn start_processes(ranks: usize, body: impl Fn(Comm)) -> Vec<Child> {
    let job = unique_name();
    let start = |rank| {
        Child::spawn(|| {
            place_in(&job, rank, ranks);
            body(Comm::from_env());
        })
    };
    (0..ranks).map(start).collect()
}

/// Runs `body` on every rank of a new communicator, in a process each.
#[track_caller]
pub fn processes(ranks: usize, body: impl Fn(Comm)) {
    for child in start_processes(ranks, body) {
        child.join();
    }
}

/// The same, in a thread each.
#[track_caller]
pub fn threads(ranks: usize, body: impl Fn(Comm) + Sync) {
    isolated(|| {
        let id = super::unique_id();
        std::thread::scope(|scope| {
            for rank in 0..ranks {
                let body = &body;
                scope.spawn(move || body(Comm::init(id, rank, ranks)));
            }
        })
    });
}

/// A number that children share, to order their steps without the library.
#[derive(Clone, Copy)]
pub struct Counter(&'static AtomicU64);

impl Counter {
    pub fn new() -> Self {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        Self(unsafe { &*libc::mmap(std::ptr::null_mut(), 8, access, flags, -1, 0).cast() })
    }

    pub fn add(self, amount: u64) {
        self.0.fetch_add(amount, SeqCst);
    }

    pub fn get(self) -> u64 {
        self.0.load(SeqCst)
    }

    /// For a counter that is still 0.
    pub fn set_time(self, time: Duration) {
        self.add(time.as_nanos() as u64);
    }

    pub fn time(self) -> Duration {
        Duration::from_nanos(self.get())
    }

    pub fn wait_for(self, value: u64) {
        let reached = (0..TIME_LIMIT_SECONDS * 1000).any(|_| self.get() >= value || (sleep_ms(1), false).1);
        assert!(reached, "the count stayed at {}", self.get());
    }
}
