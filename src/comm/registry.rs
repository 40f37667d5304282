//! The table of live communicators. A handle is a slot's index and a serial number, not a pointer, so a stale or
//! foreign one is refused without being followed. Slots are never freed, so entering one takes no reference count.

use super::control::Control;
use super::core::Core;
use super::exchange;
use crate::error::{Error, Result, ensure, error};
use crate::sys::process::PerProcess;
use crate::sys::{TryLock, TryLockGuard, clock, lock};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

const CHUNK: usize = 64;
const CAPACITY: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handle(pub usize);

#[derive(Default)]
#[repr(align(128))]
pub struct Slot {
    /// 0 while the slot is vacant. While its communicator is being ended, the complement, which is no handle of this slot.
    handle: AtomicUsize,
    core: TryLock<Option<Box<Core>>>,
    control: Mutex<Option<Arc<Control>>>,
}

struct Table {
    chunks: [OnceLock<Box<[Slot; CHUNK]>>; CAPACITY / CHUNK],
    /// The count of slots ever used, and the vacant ones among them.
    vacancies: Mutex<(usize, Vec<usize>)>,
}

impl Default for Table {
    fn default() -> Self {
        Self { chunks: [const { OnceLock::new() }; _], vacancies: Mutex::default() }
    }
}

static TABLE: PerProcess<Table> = PerProcess::new();

/// Outside the table, so that a forked child never repeats a handle of its parent. It starts clear of small integers
/// and of pointers.
static NEXT_SERIAL: AtomicUsize = AtomicUsize::new(0x6778 << 32);

/// Exclusive use of a communicator.
pub struct Entered(TryLockGuard<'static, Option<Box<Core>>>);

impl Deref for Entered {
    type Target = Core;

    #[inline(always)]
    fn deref(&self) -> &Core {
        self.0.as_ref().expect("checked on entry")
    }
}

impl DerefMut for Entered {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Core {
        self.0.as_mut().expect("checked on entry")
    }
}

impl Handle {
    pub fn all() -> impl Iterator<Item = Self> {
        let slots = TABLE.get().chunks.iter().filter_map(OnceLock::get).flat_map(|chunk| chunk.iter());
        slots.map(|slot| Self(slot.handle.load(Acquire))).filter(|handle| handle.slot().is_ok())
    }

    pub fn register(mut core: Core) -> Result<Self> {
        let table = TABLE.get();
        let index = {
            let (used, vacant) = &mut *lock(&table.vacancies);
            ensure!(
                *used < CAPACITY || !vacant.is_empty(),
                InvalidUsage,
                "{CAPACITY} communicators are open; destroy some"
            );
            vacant.pop().unwrap_or_else(|| std::mem::replace(used, *used + 1))
        };
        let chunk = table.chunks[index / CHUNK].get_or_init(|| Box::new(std::array::from_fn(|_| Slot::default())));
        let (slot, handle) = (&chunk[index % CHUNK], Self(NEXT_SERIAL.fetch_add(1, Relaxed) * CAPACITY + index));
        core.handle = handle;
        *lock(&slot.control) = Some(core.control.clone());
        *slot.core.lock() = Some(Box::new(core));
        slot.handle.store(handle.0, Release);
        Ok(handle)
    }

    #[inline(always)]
    fn place(self) -> Option<&'static Slot> {
        let index = self.0 % CAPACITY;
        TABLE.get().chunks[index / CHUNK].get().map(|chunk| &chunk[index % CHUNK])
    }

    #[inline(always)]
    fn slot(self) -> Result<&'static Slot> {
        self.place().filter(|slot| self.0 != 0 && self.owns(slot)).ok_or_else(|| self.unknown())
    }

    #[inline(always)]
    fn owns(self, slot: &Slot) -> bool {
        slot.handle.load(Acquire) == self.0
    }

    #[cold]
    fn unknown(self) -> Error {
        match self.0 {
            0 => error!(InvalidArgument, "the communicator is NULL"),
            other => error!(InvalidArgument, "{other:#x} is not a communicator of this process, or has been destroyed"),
        }
    }

    pub fn control(self) -> Result<Arc<Control>> {
        let slot = self.slot()?;
        lock(&slot.control).clone().filter(|_| self.owns(slot)).ok_or_else(|| self.unknown())
    }

    /// [`Self::control`], which reports a stale handle only once no call of its communicator uses the caller's buffers.
    pub fn control_or_its_end(self) -> Result<Arc<Control>> {
        self.control().inspect_err(|_| {
            while self.0 != usize::MAX && self.place().is_some_and(|slot| slot.handle.load(Acquire) == !self.0) {
                clock::sleep(Duration::from_micros(50));
            }
        })
    }

    /// Says which rank refused a call, if there is such a rank.
    #[cold]
    pub fn sign(self, refusal: Error) -> Error {
        self.control().map_or_else(|unknown| unknown, |control| control.sign(refusal))
    }

    /// Fails if another thread, or the worker, is in a call.
    #[inline(always)]
    pub fn enter(self) -> Result<Entered> {
        let slot = self.slot()?;
        match slot.core.try_lock().filter(|_| self.owns(slot)).map(Entered) {
            Some(core) if !core.control.in_progress.load(Acquire) => Ok(core),
            entered => Err(self.busy(entered.is_some())),
        }
    }

    #[cold]
    fn busy(self, was_in_progress: bool) -> Error {
        match self.control() {
            Ok(control) if control.gate.is_open() => control.sign(exchange::in_the_way()),
            Ok(control) if was_in_progress || control.in_progress.load(Acquire) => control.sign(error!(
                InvalidArgument,
                "a non-blocking call is still in progress; poll gxclCommGetAsyncError until it reports success"
            )),
            // A query or a revoke may be telling the peers of a failure.
            Ok(control) => control.sign(control.check().err().unwrap_or_else(|| {
                error!(InvalidUsage, "another thread is in a call on this communicator; take turns")
            })),
            Err(unknown) => unknown,
        }
    }

    /// For the worker or the end of an exchange, whose turn it is. `None` once the communicator is being ended.
    pub fn enter_for_work(self) -> Option<Entered> {
        let slot = self.slot().ok()?;
        // The slot may pass to another communicator, whose calls must not be waited for.
        while self.owns(slot) {
            match slot.core.try_lock() {
                Some(core) => return self.owns(slot).then_some(Entered(core)),
                None => std::thread::yield_now(),
            }
        }
        None
    }

    /// Makes the handle stale, and lets `hurry` end any call that is under way. Of several threads that try, one succeeds.
    pub fn retire(self, hurry: impl FnOnce(&Control)) -> Result<Retired> {
        let slot = self.slot()?;
        slot.handle.compare_exchange(self.0, !self.0, AcqRel, Acquire).map_err(|_| self.unknown())?;
        let control = lock(&slot.control).take();
        let control = control.expect("a live slot has a communicator");
        hurry(&control);
        control.registrations.clear();
        Ok(Retired(slot, self.0 % CAPACITY))
    }
}

/// A communicator without a handle, and its place in the table. A call may still be on its way out of it.
#[must_use]
pub struct Retired(&'static Slot, usize);

impl Retired {
    pub fn is_left_within(&self, limit: Duration) -> bool {
        let (deadline, is_left) = (clock::now() + limit, || self.0.core.try_lock().is_some());
        while !is_left() && clock::now() < deadline {
            clock::sleep(Duration::from_micros(50));
        }
        is_left()
    }

    /// Waits for that call.
    pub fn finish(self) -> Box<Core> {
        let mut core = self.0.core.lock().take().expect("a live slot has a communicator");
        core.drop_exchange();
        self.0.handle.store(0, Release);
        lock(&TABLE.get().vacancies).1.push(self.1);
        core
    }
}
