//! The work that has been submitted to a device, and the thread that does it.

use crate::context::PROCESSORS;
use crate::entry::Outcome;
use crate::memory;
use crate::ptx::{Block, Launch};
use crate::settings::SETTINGS;
use std::any::Any;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant};

const SHORT_QUEUE: usize = 6;

/// Set when a piece of work has ended.
pub type Done = Arc<AtomicBool>;

#[derive(Clone)]
pub enum Work {
    Nothing,
    /// The same, keeping a value alive until then.
    Keep(#[expect(dead_code)] Arc<dyn Any + Send + Sync>),
    Kernel(Arc<Launch>),
    Copy {
        to: u64,
        from: u64,
        len: usize,
    },
    Fill {
        to: u64,
        value: u8,
        len: usize,
    },
}

struct Job {
    work: Work,
    after: Vec<Done>,
    done: Done,
    starts_at: Option<Instant>,
    /// Of a kernel: how many blocks have started, and those that still run.
    started: usize,
    blocks: Vec<Block>,
}

#[derive(Default)]
pub struct Device {
    pub ordinal: usize,
    /// A bit for each device whose memory it may access.
    pub peers: AtomicU64,
    fault: AtomicU32,
    pending: AtomicUsize,
    /// Held to submit work, and by calls that wait for the device with a lock held.
    gate: Mutex<()>,
    inbox: Mutex<Vec<Job>>,
    bell: Condvar,
    has_thread: AtomicBool,
}

pub fn all() -> &'static [Device] {
    static ALL: LazyLock<Vec<Device>> =
        LazyLock::new(|| (0..SETTINGS.devices).map(|ordinal| Device { ordinal, ..Device::default() }).collect());
    &ALL
}

/// Yields at first, and then sleeps.
fn rest(tries: u32) {
    if tries < 200 { std::thread::yield_now() } else { std::thread::sleep(Duration::from_micros(100)) }
}

impl Device {
    pub fn check(&self) -> Outcome {
        Some(self.fault.load(SeqCst)).filter(|&code| code != 0).map_or(Ok(()), Err)
    }

    pub fn wait_until(&self, condition: impl Fn() -> bool) -> Outcome {
        (0..).take_while(|_| !condition()).for_each(rest);
        self.check()
    }

    pub fn drain(&self) -> Outcome {
        self.wait_until(|| self.pending.load(SeqCst) == 0)
    }

    pub fn drain_exclusively(&self) -> Outcome {
        let _gate = self.gate.lock().unwrap();
        self.drain()
    }

    /// For calls that a real driver may make wait.
    pub fn drain_if_syncing(&self) -> Outcome {
        if SETTINGS.syncing { self.drain_exclusively() } else { Ok(()) }
    }

    /// To be held while work is submitted.
    pub fn admit(&self) -> Outcome<MutexGuard<'_, ()>> {
        let gate = self.gate.lock().unwrap();
        self.wait_until(|| !SETTINGS.short_queue || self.pending.load(SeqCst) < SHORT_QUEUE).map(|()| gate)
    }

    pub fn submit(&'static self, work: Work, after: Vec<Done>) -> Done {
        if !self.has_thread.swap(true, SeqCst) {
            std::thread::spawn(|| self.run());
        }
        let done = Done::default();
        self.pending.fetch_add(1, SeqCst);
        self.inbox.lock().unwrap().push(Job {
            work,
            after,
            done: done.clone(),
            starts_at: None,
            started: 0,
            blocks: Vec::new(),
        });
        self.bell.notify_one();
        done
    }

    fn run(&'static self) {
        let (mut jobs, mut idle_rounds) = (VecDeque::<Job>::new(), 0);
        loop {
            jobs.extend(
                self.bell
                    .wait_while(self.inbox.lock().unwrap(), |it| it.is_empty() && jobs.is_empty())
                    .unwrap()
                    .drain(..),
            );
            let mut room = PROCESSORS - jobs.iter().map(|job| job.blocks.len()).sum::<usize>();
            let (mut moved, mut is_first) = (false, true);
            jobs.retain_mut(|job| {
                let may_run = std::mem::take(&mut is_first) || !SETTINGS.one_queue;
                if self.check().is_ok() && !(may_run && job.is_due()) {
                    return true;
                }
                let ended = self.check().and_then(|()| job.advance(self, &mut room, &mut moved));
                if let Err(code) = ended {
                    self.fault.store(code, SeqCst);
                }
                if ended != Ok(false) {
                    job.work = Work::Nothing;
                    self.pending.fetch_sub(1, SeqCst);
                    job.done.store(true, SeqCst);
                    moved = true;
                }
                ended == Ok(false)
            });
            idle_rounds = if moved { 0 } else { (rest(idle_rounds), idle_rounds + 1).1 };
        }
    }
}

impl Job {
    fn is_due(&mut self) -> bool {
        self.after.retain(|done| !done.load(SeqCst));
        let delay = || Duration::from_micros(if fastrand::u8(..8) == 0 { fastrand::u64(..300) } else { 0 });
        self.after.is_empty() && *self.starts_at.get_or_insert_with(|| Instant::now() + delay()) <= Instant::now()
    }

    /// Returns whether it has ended.
    fn advance(&mut self, device: &'static Device, room: &mut usize, moved: &mut bool) -> Outcome<bool> {
        match &self.work {
            Work::Nothing | Work::Keep(_) => {}
            &Work::Copy { to, from, len } => unsafe {
                memory::backing(from, len)?.copy_to(memory::backing(to, len)?, len)
            },
            &Work::Fill { to, value, len } => unsafe { memory::backing(to, len)?.write_bytes(value, len) },
            Work::Kernel(launch) => {
                // Blocks that start late find what the early ones have done.
                if self.started < launch.blocks() && *room > 0 {
                    self.blocks.insert(
                        fastrand::usize(..=self.blocks.len()),
                        Block::new(launch.clone(), self.started, device),
                    );
                    (self.started, *room, *moved) = (self.started + 1, *room - 1, true);
                }
                for block in &mut self.blocks {
                    *moved |= block.step()?;
                }
                self.blocks.retain(|block| !block.has_ended());
                return Ok(self.blocks.is_empty() && self.started == launch.blocks());
            }
        }
        Ok(true)
    }
}
