//! Processes and signals, for a program with one thread.
#![allow(unsafe_code)]

use libc::c_int;
use rustix::thread::{CpuSet, sched_setaffinity};
use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{fmt, io, ptr};

pub type Pid = libc::pid_t;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Exit(c_int),
    Signal(c_int),
}

impl Ending {
    /// As a shell reports it.
    pub fn status(self) -> u8 {
        match self {
            Self::Exit(code) => code as u8,
            Self::Signal(signal) => 128 + signal as u8,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exit(code) => write!(f, "exited with status {code}"),
            Self::Signal(signal) => write!(f, "was ended by signal {signal}"),
        }
    }
}

fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Signals that are taken one at a time instead of by a handler.
pub struct Signals {
    taken: libc::sigset_t,
    blocked_before: libc::sigset_t,
}

impl Signals {
    pub fn block() -> Self {
        use libc::*;
        let (mut taken, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: both sets are initialised before they are read.
        unsafe {
            // If it were inherited as ignored, children would be reaped unseen.
            signal(SIGCHLD, SIG_DFL);
            sigemptyset(taken.as_mut_ptr());
            for signal in [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH] {
                sigaddset(taken.as_mut_ptr(), signal);
            }
            sigprocmask(SIG_BLOCK, taken.as_ptr(), before.as_mut_ptr());
            Self { taken: taken.assume_init(), blocked_before: before.assume_init() }
        }
    }

    /// Waits for a signal, and returns it if the ranks should get it. What the terminal sends, they have had already.
    pub fn next_to_pass_on(&self, limit: Option<Duration>) -> Option<c_int> {
        let limit = limit.map(|it| libc::timespec { tv_sec: it.as_secs() as _, tv_nsec: it.subsec_nanos().into() });
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: the pointers are to locals, and zero is a valid `siginfo_t`.
        let (signal, sender) = unsafe {
            let limit = limit.as_ref().map_or(ptr::null(), ptr::from_ref);
            (libc::sigtimedwait(&self.taken, info.as_mut_ptr(), limit), info.assume_init().si_code)
        };
        // A hang-up goes only to the leader of the session.
        let for_whole_group = sender == libc::SI_KERNEL && signal != libc::SIGHUP;
        (signal > 0 && signal != libc::SIGCHLD && !for_whole_group).then_some(signal)
    }
}

pub fn own_pid() -> Pid {
    std::process::id() as Pid
}

pub fn parent_pid() -> Pid {
    std::os::unix::process::parent_id() as Pid
}

/// `None` in the child.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the program has one thread.
    Ok(Some(checked(unsafe { libc::fork() })?).filter(|&pid| pid != 0))
}

pub fn adopt_orphans() -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

/// Asks for `signal` when the parent ends. Fails if it has already.
pub fn signal_at_end_of(parent: Pid, signal: c_int) -> io::Result<()> {
    // SAFETY: it takes plain numbers.
    checked(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, signal as libc::c_ulong) })?;
    if parent_pid() == parent { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::ESRCH)) }
}

pub fn spawn(command: &mut Command, signals: &Signals, cpus: Option<CpuSet>) -> io::Result<Pid> {
    let (parent, mask) = (own_pid(), signals.blocked_before);
    // SAFETY: the closure makes only system calls.
    unsafe {
        command.pre_exec(move || {
            libc::sigprocmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
            cpus.map(|cpus| sched_setaffinity(None, &cpus)).transpose()?;
            signal_at_end_of(parent, libc::SIGKILL)
        })
    };
    Ok(command.spawn()?.id() as Pid)
}

/// Only for a child that has not been reaped, whose number cannot have been reused.
pub fn kill(child: Pid, signal: c_int) {
    // SAFETY: it takes plain numbers.
    unsafe { libc::kill(child, signal) };
}

fn wait(flags: c_int) -> Option<(Pid, Ending)> {
    let mut status = 0;
    // SAFETY: the pointer is to a local.
    let pid = unsafe { libc::waitpid(-1, &mut status, flags) };
    let signalled = libc::WIFSIGNALED(status);
    let ending =
        if signalled { Ending::Signal(libc::WTERMSIG(status)) } else { Ending::Exit(libc::WEXITSTATUS(status)) };
    (pid > 0).then_some((pid, ending))
}

/// The children that have ended.
pub fn reap() -> impl Iterator<Item = (Pid, Ending)> {
    std::iter::from_fn(|| wait(libc::WNOHANG))
}

pub fn children_of(wanted: Pid) -> Vec<Pid> {
    let child = |entry: io::Result<std::fs::DirEntry>| {
        let pid: Pid = entry.ok()?.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let parent: Pid = String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()?;
        (parent == wanted).then_some(pid)
    };
    std::fs::read_dir("/proc").into_iter().flatten().filter_map(child).collect()
}

/// Kills every child that is not spared, then the orphans that this leaves, and so on down.
pub fn end_children_but(spared: &[Pid]) {
    while let children @ [_, ..] =
        children_of(own_pid()).into_iter().filter(|child| !spared.contains(child)).collect::<Vec<_>>().as_slice()
    {
        children.iter().for_each(|&child| kill(child, libc::SIGKILL));
        // One that has changed its user cannot be killed, and is not waited for.
        std::thread::sleep(Duration::from_millis(2));
        // SAFETY: signal 0 only asks for permission.
        if reap().count() == 0 && children.iter().all(|&child| unsafe { libc::kill(child, 0) } != 0) {
            return;
        }
    }
}

pub fn random_name() -> io::Result<String> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}
