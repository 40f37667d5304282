//! The GPUs. Each has a thread that gives the submitted jobs their turns, and a primary context, which is its only one.

use crate::handle::{Handle, new_handle};
use crate::job::{Completion, Job, Progress, Work};
use crate::regions::{AddressSpace, Region};
use crate::settings::SETTINGS;
use crate::status::*;
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard};
use std::time::Duration;

pub const MEMORY_BYTES: usize = 8 << 30;
/// Each multiprocessor runs one block at a time.
pub const MULTIPROCESSORS: usize = 16;
/// In the mode `short-queue`, a submission blocks while this many jobs are pending.
const SHORT_QUEUE_JOBS: usize = 6;
/// The handle of the first device's context. The others follow it.
const FIRST_CONTEXT: Handle = 0xc0_0000_0000;

thread_local! {
    /// The last of these contexts is the thread's current one.
    pub static CONTEXT_STACK: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub struct Device {
    pub ordinal: usize,
    pub address_space: AddressSpace,
    /// The error code of the job that has faulted, or 0. As in CUDA, the error never goes away.
    fault: AtomicU32,
    /// A reset sets this, and the next retain of the primary context clears it.
    is_destroyed: AtomicBool,
    /// What has a lower handle than this is from before the last reset. It is also the context's id.
    first_valid_handle: AtomicUsize,
    pending_jobs: AtomicUsize,
    /// This stands for the driver's lock. It is held to submit work, and by some calls while they wait for the device.
    submission_lock: Mutex<()>,
    /// The jobs that the device's thread has yet to take.
    new_jobs: Mutex<Vec<Job>>,
    job_submitted: Condvar,
    has_thread: AtomicBool,
}

fn devices() -> &'static [Device] {
    static DEVICES: LazyLock<Vec<Device>> = LazyLock::new(|| (0..SETTINGS.devices).map(Device::new).collect());
    &DEVICES
}

/// Yields for the first tries of a wait, and later sleeps.
fn back_off(tries: u32) {
    if tries < 200 { std::thread::yield_now() } else { std::thread::sleep(Duration::from_micros(100)) }
}

impl Device {
    fn new(ordinal: usize) -> Self {
        let first_valid_handle = AtomicUsize::new(new_handle());
        Self { ordinal, address_space: AddressSpace::of_device(ordinal), first_valid_handle, ..Self::default() }
    }

    pub fn with_ordinal(ordinal: i32) -> Outcome<&'static Self> {
        devices().get(ordinal as usize).ok_or(INVALID_DEVICE)
    }

    pub fn of_context(context: Handle) -> Outcome<&'static Self> {
        devices().get(context.wrapping_sub(FIRST_CONTEXT)).ok_or(INVALID_CONTEXT)
    }

    /// Returns the device of the current context. It fails if a job has faulted there.
    pub fn current() -> Outcome<&'static Self> {
        let context = CONTEXT_STACK.with_borrow(|stack| stack.last().copied()).ok_or(INVALID_CONTEXT)?;
        let device = Self::of_context(context)?;
        device.context_id()?;
        device.check_fault()?;
        Ok(device)
    }

    pub fn context_id(&self) -> Outcome<u64> {
        require(!self.is_destroyed.load(SeqCst), CONTEXT_IS_DESTROYED)?;
        Ok(self.first_valid_handle.load(SeqCst) as u64)
    }

    /// Fails for the handle of a stream, an event or a function that a reset has destroyed.
    pub fn check_handle(&self, handle: Handle) -> Outcome {
        require(handle as u64 > self.context_id()?, CONTEXT_IS_DESTROYED)
    }

    /// Destroys the primary context. It keeps its handle, which stays current wherever it is.
    pub fn reset(&self) -> Outcome {
        self.synchronize_exclusively()?;
        Region::remove_all_of(self.ordinal);
        self.first_valid_handle.store(new_handle(), SeqCst);
        self.is_destroyed.store(true, SeqCst);
        Ok(())
    }

    pub fn retain_context(&self) -> Handle {
        self.is_destroyed.store(false, SeqCst);
        self.context()
    }

    pub fn context(&self) -> Handle {
        FIRST_CONTEXT + self.ordinal
    }

    pub fn check_fault(&self) -> Outcome {
        let code = self.fault.load(SeqCst);
        require(code == 0, code)
    }

    pub fn wait_until(&self, condition: impl Fn() -> bool) -> Outcome {
        let mut tries = 0;
        while !condition() {
            back_off(tries);
            tries += 1;
        }
        self.check_fault()
    }

    /// Waits until no job is pending.
    pub fn synchronize(&self) -> Outcome {
        self.wait_until(|| self.pending_jobs.load(SeqCst) == 0)
    }

    /// Waits until no job is pending, and keeps other threads from submitting any meanwhile.
    pub fn synchronize_exclusively(&self) -> Outcome {
        let _lock = self.submission_lock.lock().unwrap();
        self.synchronize()
    }

    /// Calls that a real driver may make wait for the device use this. It waits only in the mode `syncing`.
    pub fn synchronize_if_hostile(&self) -> Outcome {
        if SETTINGS.syncing { self.synchronize_exclusively() } else { Ok(()) }
    }

    /// Waits for room in the queue, and returns the lock that must be held while work is submitted.
    pub fn lock_for_submission(&self) -> Outcome<MutexGuard<'_, ()>> {
        let lock = self.submission_lock.lock().unwrap();
        self.wait_until(|| !SETTINGS.short_queue || self.pending_jobs.load(SeqCst) < SHORT_QUEUE_JOBS)?;
        Ok(lock)
    }

    pub fn submit(&'static self, work: Work, dependencies: Vec<Completion>) -> Completion {
        let had_thread = self.has_thread.swap(true, SeqCst);
        if !had_thread {
            std::thread::spawn(|| self.run());
        }
        let job = Job::new(work, dependencies);
        let completion = job.completion.clone();
        self.pending_jobs.fetch_add(1, SeqCst);
        self.new_jobs.lock().unwrap().push(job);
        self.job_submitted.notify_one();
        completion
    }

    /// The body of the device's thread.
    fn run(&'static self) {
        let mut jobs = Vec::new();
        let mut idle_rounds = 0;
        loop {
            self.take_new_jobs(&mut jobs);
            if self.run_round(&mut jobs) {
                idle_rounds = 0;
            } else {
                back_off(idle_rounds);
                idle_rounds += 1;
            }
        }
    }

    /// Sleeps for as long as there is no job at all.
    fn take_new_jobs(&self, jobs: &mut Vec<Job>) {
        let new_jobs = self.new_jobs.lock().unwrap();
        let has_none = |new_jobs: &mut Vec<Job>| new_jobs.is_empty() && jobs.is_empty();
        let mut new_jobs = self.job_submitted.wait_while(new_jobs, has_none).unwrap();
        jobs.append(&mut new_jobs);
    }

    /// Gives a turn to each job that may run, and removes those that end. Returns whether any did more than wait.
    fn run_round(&'static self, jobs: &mut Vec<Job>) -> bool {
        let mut free_multiprocessors = MULTIPROCESSORS - jobs.iter().map(Job::running_blocks).sum::<usize>();
        let mut has_moved = false;
        for (index, mut job) in std::mem::take(jobs).into_iter().enumerate() {
            let progress = if self.check_fault().is_err() {
                // After a fault, every job ends without running.
                Progress::Ended
            } else if (index == 0 || !SETTINGS.one_queue) && job.is_due() {
                job.advance(&self.address_space, &mut free_multiprocessors).unwrap_or_else(|code| {
                    self.fault.store(code, SeqCst);
                    Progress::Ended
                })
            } else {
                Progress::Waiting
            };
            has_moved |= progress != Progress::Waiting;
            if progress == Progress::Ended {
                let completion = job.finish();
                self.pending_jobs.fetch_sub(1, SeqCst);
                completion.signal();
            } else {
                jobs.push(job);
            }
        }
        has_moved
    }
}
