//! Shows why `src/sys` uses some parts of parking_lot, crossbeam and the standard library, and not others.
//!
//! gxcl runs inside another program's process, so its locks, channels and threads must work in a forked child, when `malloc`
//! refuses, and in exit handlers. Each test runs the same scenario with what gxcl uses and with the alternative, in a child
//! process. If an alternative stops failing here, it is worth adopting.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

#[allow(dead_code)]
#[path = "suite/support/malloc.rs"]
mod malloc;

/// These are the library's own source files, which are private to it.
#[allow(dead_code, unused_imports)]
#[path = "../src/sys"]
mod sys {
    pub mod lock;
    pub mod thread;
}

/// This stands in for the library's error module, which those files import.
mod error {
    pub use std::io::Result;

    pub trait OrSystem<T> {
        fn or_system(self, doing: &str) -> Result<T>;
    }

    impl<T> OrSystem<T> for Result<T> {
        fn or_system(self, _doing: &str) -> Result<T> {
            self
        }
    }
}

use crossbeam_utils::CachePadded;
use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;
use sys::lock::{TryLock, lock};
use sys::thread::{AtThreadExit, Channel, Thread, WorkerThread};

/// This is long enough for a wait to stop spinning and go to sleep.
const SHORT_WAIT: Duration = Duration::from_millis(50);
/// A child that should succeed is killed after this many seconds.
const PATIENT_SECONDS: u32 = 30;

/// Rust's allocations bypass the refusals, as if the reserve of gxcl's allocator never ran out. So whatever fails here
/// allocates in a way that no global allocator can rescue.
struct NeverRefused;

#[global_allocator]
static ALLOCATOR: NeverRefused = NeverRefused;

unsafe extern "C" {
    fn __libc_memalign(alignment: usize, size: usize) -> *mut c_void;
}

unsafe impl GlobalAlloc for NeverRefused {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { __libc_memalign(layout.align(), layout.size()).cast() }
    }

    unsafe fn dealloc(&self, start: *mut u8, _layout: Layout) {
        unsafe { libc::free(start.cast()) }
    }
}

#[derive(Debug, PartialEq)]
enum Outcome {
    Succeeded,
    Panicked,
    /// The process aborted. Older C libraries fault where newer ones abort.
    Crashed,
    Hung,
}

/// Runs a scenario in a forked child, which counts as hung after `seconds`.
fn in_child(seconds: u32, scenario: impl FnOnce()) -> Outcome {
    let child = unsafe { libc::fork() };
    assert!(child >= 0);
    if child == 0 {
        unsafe {
            // The expected crashes should leave neither core files nor messages.
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::dup2(libc::open(c"/dev/null".as_ptr(), libc::O_WRONLY), libc::STDERR_FILENO);
            libc::alarm(seconds);
        }
        let has_panicked = catch_unwind(AssertUnwindSafe(scenario)).is_err();
        unsafe { libc::_exit(has_panicked.into()) };
    }
    let mut status = 0;
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    if libc::WIFEXITED(status) {
        return if libc::WEXITSTATUS(status) == 0 { Outcome::Succeeded } else { Outcome::Panicked };
    }
    match libc::WTERMSIG(status) {
        libc::SIGALRM => Outcome::Hung,
        libc::SIGABRT | libc::SIGSEGV => Outcome::Crashed,
        signal => panic!("the child was ended by signal {signal}"),
    }
}

fn spawn(body: impl FnOnce() + Send + 'static) -> Thread {
    Thread::spawn(c"test", body).unwrap()
}

fn wait_for(flag: &AtomicBool) {
    while !flag.load(SeqCst) {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Runs a scenario while `malloc` refuses everything, on a thread that has never run Rust's runtime, like a C program's.
fn without_memory(scenario: fn()) -> Outcome {
    static HAS_FINISHED: AtomicBool = AtomicBool::new(false);
    in_child(PATIENT_SECONDS, || {
        let thread = spawn(move || {
            malloc::refuse_after(0);
            scenario();
            HAS_FINISHED.store(true, SeqCst);
        });
        thread.join();
        assert!(HAS_FINISHED.load(SeqCst));
    })
}

fn wait_on_std_condvar(limit: Duration) {
    let mutex = Mutex::new(());
    drop(Condvar::new().wait_timeout(lock(&mutex), limit));
}

fn wait_on_our_channel() {
    let channel = Channel::default();
    assert_eq!(channel.take(SHORT_WAIT), None);
    channel.put(1);
    assert_eq!(channel.take(SHORT_WAIT), Some(1));
}

fn wait_on_parking_lot_mutex() {
    let mutex = parking_lot::Mutex::new(());
    let _held = mutex.lock();
    assert!(mutex.try_lock_for(SHORT_WAIT).is_none());
}

fn wait_on_crossbeam_channel() {
    let (_sender, receiver) = crossbeam_channel::bounded::<()>(1);
    assert!(receiver.recv_timeout(SHORT_WAIT).is_err());
}

/// A thread's first wait in parking_lot registers a thread-local's destructor, and the C library aborts if it has no memory
/// for that.
#[test]
fn without_memory_a_wait_in_parking_lot_aborts() {
    assert_eq!(without_memory(|| wait_on_std_condvar(SHORT_WAIT)), Outcome::Succeeded);
    assert_eq!(without_memory(wait_on_parking_lot_mutex), Outcome::Crashed);
}

/// A thread's first wait on these channels allocates its `std::thread::Thread`, and registers a thread-local's destructor.
#[test]
fn without_memory_a_wait_on_a_crossbeam_or_std_channel_aborts() {
    fn wait_on_std_channel() {
        let (_sender, receiver) = std::sync::mpsc::sync_channel::<()>(1);
        assert!(receiver.recv_timeout(SHORT_WAIT).is_err());
    }
    assert_eq!(without_memory(wait_on_our_channel), Outcome::Succeeded);
    assert_eq!(without_memory(wait_on_crossbeam_channel), Outcome::Crashed);
    assert_eq!(without_memory(wait_on_std_channel), Outcome::Crashed);
}

/// crossbeam's scoped threads are the standard library's, so this covers them too.
#[test]
fn without_memory_starting_a_std_thread_aborts() {
    fn start_ours() {
        if let Ok(thread) = Thread::spawn(c"test", || ()) {
            thread.join();
        }
    }
    fn start_std() {
        if let Ok(thread) = std::thread::Builder::new().spawn(|| ()) {
            thread.join().unwrap();
        }
    }
    assert_eq!(without_memory(start_ours), Outcome::Succeeded);
    assert_eq!(without_memory(start_std), Outcome::Crashed);
}

#[test]
fn without_memory_a_thread_local_with_a_destructor_aborts() {
    extern "C" fn do_nothing(_: *mut c_void) {}
    static AT_EXIT: AtThreadExit = AtThreadExit::new(do_nothing);
    thread_local!(static LOCAL: String = const { String::new() });

    assert_eq!(without_memory(|| AT_EXIT.arm()), Outcome::Succeeded);
    assert_eq!(without_memory(|| LOCAL.with(|_| ())), Outcome::Crashed);
}

/// All of parking_lot's locks share one table of waiting threads, and each bucket of the table has a lock. If a fork happens
/// while another thread holds that lock, then in the child every wait that hashes to the bucket hangs, even on a lock that the
/// child has created itself.
#[test]
fn after_a_fork_a_wait_in_parking_lot_can_hang() {
    /// This many consecutive addresses reach every bucket of the table.
    const CONDVARS: usize = 256;
    static HOLDS_BUCKET: AtomicBool = AtomicBool::new(false);

    /// Stops this thread at the point that every waiting thread passes, where it holds its bucket's lock.
    fn stop_inside_parking_lot() {
        let key = (&raw const HOLDS_BUCKET).addr();
        let while_bucket_is_locked = || loop {
            HOLDS_BUCKET.store(true, SeqCst);
            std::thread::sleep(Duration::from_secs(1));
        };
        let token = parking_lot_core::DEFAULT_PARK_TOKEN;
        unsafe { parking_lot_core::park(key, while_bucket_is_locked, || (), |_, _| (), token, None) };
    }
    fn wait_with_parking_lot() {
        let mutex = parking_lot::Mutex::new(());
        let condvars: Vec<_> = (0..CONDVARS).map(|_| parking_lot::Condvar::new()).collect();
        for condvar in &condvars {
            condvar.wait_for(&mut mutex.lock(), Duration::from_micros(1));
        }
    }
    fn wait_with_ours() {
        let mutex = Mutex::new(());
        let condvars: Vec<_> = (0..CONDVARS).map(|_| Condvar::new()).collect();
        for condvar in &condvars {
            drop(condvar.wait_timeout(lock(&mutex), Duration::from_micros(1)));
        }
        wait_on_our_channel();
    }
    fn fork_at_the_wrong_moment(seconds: u32, scenario: fn()) -> Outcome {
        spawn(stop_inside_parking_lot).detach();
        wait_for(&HOLDS_BUCKET);
        in_child(seconds, scenario)
    }

    // Each parent is itself a child, so that the stopped thread does not outlive the test.
    let check_ours = || assert_eq!(fork_at_the_wrong_moment(PATIENT_SECONDS, wait_with_ours), Outcome::Succeeded);
    let check_parking_lot = || assert_eq!(fork_at_the_wrong_moment(2, wait_with_parking_lot), Outcome::Hung);
    assert_eq!(in_child(PATIENT_SECONDS, check_ours), Outcome::Succeeded);
    assert_eq!(in_child(PATIENT_SECONDS, check_parking_lot), Outcome::Succeeded);
    // The same waits succeed after a fork at any other moment.
    assert_eq!(in_child(PATIENT_SECONDS, wait_with_parking_lot), Outcome::Succeeded);
}

#[test]
fn a_std_thread_takes_the_programs_signals() {
    fn takes_sigint() -> bool {
        unsafe {
            let mut blocked = std::mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut blocked);
            libc::sigismember(&blocked, libc::SIGINT) == 0
        }
    }
    let answer = Arc::new(Channel::default());
    let answer_for_thread = answer.clone();
    spawn(move || answer_for_thread.put(takes_sigint())).join();
    assert_eq!(answer.take(Duration::ZERO), Some(false));
    assert!(std::thread::spawn(takes_sigint).join().unwrap());
}

/// An exit handler runs after the thread's thread-locals have been destroyed. That rules out none of the candidates.
#[test]
fn every_kind_of_wait_works_in_an_exit_handler() {
    fn wait_in_every_way() {
        wait_on_std_condvar(SHORT_WAIT);
        wait_on_our_channel();
        wait_on_parking_lot_mutex();
        wait_on_crossbeam_channel();
    }
    extern "C" fn handler() {
        wait_in_every_way();
        unsafe { libc::_exit(0) };
    }
    let outcome = in_child(PATIENT_SECONDS, || {
        wait_in_every_way();
        unsafe {
            libc::atexit(handler);
            libc::exit(1);
        }
    });
    assert_eq!(outcome, Outcome::Succeeded);
}

#[test]
fn a_channel_keeps_the_latest_value_and_loses_no_wake_up() {
    const ROUNDS: u32 = 2000;
    let replies = Arc::new(Channel::default());
    replies.put(0);
    replies.put(1);
    assert_eq!(replies.take(Duration::ZERO), Some(1));
    assert_eq!(replies.take(SHORT_WAIT), None);

    let replies_for_thread = replies.clone();
    let worker = WorkerThread::spawn(c"test", move |wake_up| {
        for round in 0..ROUNDS {
            wake_up.take(Duration::MAX);
            replies_for_thread.put(round);
        }
    })
    .unwrap();
    for round in 0..ROUNDS {
        worker.wake_up.put(());
        assert_eq!(replies.take(Duration::from_secs(PATIENT_SECONDS.into())), Some(round));
    }
}

#[test]
fn a_try_lock_has_one_holder_at_a_time() {
    let value = TryLock::new(0);
    let mut guard = value.try_lock().unwrap();
    assert!(value.try_lock().is_none());
    std::thread::scope(|scope| {
        scope.spawn(|| *value.lock() *= 2);
        *guard = 3;
        drop(guard);
    });
    assert_eq!(*value.lock(), 6);
}

/// The layout of shared memory relies on this, which the crate does not promise.
#[test]
fn cache_padded_puts_its_value_at_the_start_of_two_cache_lines() {
    let padded = CachePadded::new(AtomicU64::new(0));
    assert_eq!(align_of_val(&padded), 128);
    assert_eq!(size_of_val(&padded), 128);
    assert_eq!((&raw const *padded).addr(), (&raw const padded).addr());
}
