//! Runs closures in forked children, each with a time limit and an environment of its own.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::fd::{AsRawFd, FromRawFd};

/// A child that runs for longer than this has hung. Under emulation, `GXCL_TEST_SLOWNESS` multiplies the limit.
pub(super) const TIME_LIMIT_SECONDS: u32 = 120;

/// A forked process. Dropping it kills the process, unless that has been waited for.
pub struct Child {
    /// This is `None` once the process has been waited for.
    pid: Option<libc::pid_t>,
}

impl Child {
    /// Runs `body` in a child, which exits with 0 if `body` returns and with 101 if any thread panics.
    pub fn spawn(body: impl FnOnce()) -> Self {
        let pid = unsafe { libc::fork() };
        assert!(pid >= 0);
        if pid > 0 {
            return Self { pid: Some(pid) };
        }
        unsafe {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
            // Rust ignores SIGPIPE, but a C program would die of it.
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        }
        limit_time_to(TIME_LIMIT_SECONDS);
        exit_on_any_panic();
        set_default_env();
        body();
        unsafe { libc::_exit(0) }
    }

    pub fn pid(&self) -> libc::pid_t {
        self.pid.unwrap()
    }

    pub fn signal(&self, signal: i32) {
        assert_eq!(unsafe { libc::kill(self.pid(), signal) }, 0);
    }

    /// Waits for the process to end, and returns its status as `waitpid` gives it.
    pub fn status(&mut self) -> i32 {
        let pid = self.pid.take().unwrap();
        let mut status = -1;
        unsafe { libc::waitpid(pid, &mut status, 0) };
        status
    }

    /// Waits for the process to end, and asserts that it has passed.
    #[track_caller]
    pub fn join(mut self) {
        let status = self.status();
        assert!(status != libc::SIGALRM, "a child hung");
        assert_eq!(status, 0, "a child failed; see stderr");
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if let Some(pid) = self.pid {
            unsafe { libc::kill(pid, libc::SIGKILL) };
            self.status();
        }
    }
}

/// Ends this child with SIGALRM after so many seconds. This replaces any earlier limit.
pub fn limit_time_to(seconds: u32) {
    let slowness = std::env::var("GXCL_TEST_SLOWNESS").map_or(1, |text| text.parse().unwrap());
    unsafe { libc::alarm(seconds * slowness) };
}

/// Makes a panic on any thread fail the test. The message goes straight to stderr, because the test harness does not
/// capture output across a fork.
fn exit_on_any_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let _ = std::io::stderr().write_all(format!("{panic}\n").as_bytes());
        unsafe { libc::_exit(101) }
    }));
}

/// Sets the variables that every test starts with. A child of a child keeps what its parent has made of them.
fn set_default_env() {
    if std::env::var_os("GXCL_TEST_CHILD").is_some() {
        return;
    }
    set_env("GXCL_TEST_CHILD", 1);
    // The user's ~/.nccl.conf must not change the tests.
    set_env("NCCL_CONF_FILE", "/dev/null");
    // Only tests on a virtual network let the library choose among interfaces.
    set_env("GXCL_SOCKET_IFNAME", "=lo");
    set_env("GXCL_IB_DISABLE", 1);
    // On a machine with a GPU, InitAll would otherwise make device communicators.
    if env!("CARGO_CRATE_NAME") != "cuda" {
        set_env("GXCL_DEVICE", "host");
    }
}

/// Sets an environment variable. Call it only in a child, before that has other threads.
pub fn set_env(name: &str, value: impl ToString) {
    unsafe { std::env::set_var(name, value.to_string()) };
}

/// Sends a signal to this process.
pub fn raise(signal: i32) {
    unsafe { libc::raise(signal) };
}

/// Sets both the soft and the hard limit of a resource of this process.
pub fn set_resource_limit(resource: u32, limit: usize) {
    let limits = libc::rlimit { rlim_cur: limit as _, rlim_max: limit as _ };
    assert_eq!(unsafe { libc::setrlimit(resource as _, &limits) }, 0);
}

/// Returns a memory size from `/proc/<process>/status`, in bytes. `process` is a process id or `self`.
pub fn memory_size(process: impl std::fmt::Display, field: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let prefix = format!("{field}:");
    let value = status.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap();
    let kibibytes: usize = value.trim_end_matches("kB").trim().parse().unwrap();
    kibibytes << 10
}

/// Runs `body` in a child, and asserts that it passes.
#[track_caller]
pub fn isolated(body: impl FnOnce()) {
    Child::spawn(body).join();
}

/// Starts a child for each item, and gives `body` that item.
pub fn spawn_each<T>(items: impl IntoIterator<Item = T>, body: impl Fn(T)) -> Vec<Child> {
    items.into_iter().map(|item| Child::spawn(|| body(item))).collect()
}

/// Asserts that all these children pass.
#[track_caller]
pub fn join_all(children: Vec<Child>) {
    for child in children {
        child.join();
    }
}

/// Runs `body` in a child with these variables. Returns whether it passed, and what it wrote to stderr.
pub fn attempt(variables: &[(&str, &str)], body: impl FnOnce()) -> (bool, String) {
    let mut file = unsafe { File::from_raw_fd(libc::memfd_create(c"stderr".as_ptr(), 0)) };
    let mut child = Child::spawn(|| {
        unsafe {
            libc::fcntl(file.as_raw_fd(), libc::F_SETFL, libc::O_APPEND);
            libc::dup2(file.as_raw_fd(), libc::STDERR_FILENO);
        }
        for (name, value) in variables {
            set_env(name, value);
        }
        body();
    });
    let has_passed = child.status() == 0;
    let mut log = String::new();
    file.rewind().unwrap();
    file.read_to_string(&mut log).unwrap();
    (has_passed, log)
}

/// Runs `body` in a child with these variables, asserts that it passes, and returns what it wrote to stderr.
#[track_caller]
pub fn log_of(variables: &[(&str, &str)], body: impl FnOnce()) -> String {
    let (has_passed, log) = attempt(variables, body);
    assert!(has_passed, "with {variables:?}:\n{log}");
    log
}
