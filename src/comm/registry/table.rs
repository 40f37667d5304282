//! Handles, and the slots that they name.
//!
//! A handle is a slot's index and a serial number, not a pointer, so a stale or foreign one is refused without being
//! followed. Slots are never freed, so locking one takes no reference count.
#![allow(unsafe_code)]

use crate::comm::handover::{Handover, Holder};
use crate::comm::info::CommInfo;
use crate::comm::state::State;
use crate::error::{Error, Result, ensure, error};
use crate::sys::process::PerProcess;
use crate::sys::{lock, wait_until};
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::sync::{Arc, Mutex, OnceLock};

const SLOTS_PER_CHUNK: usize = 64;
const CAPACITY: usize = 1 << 16;

/// One rank of a communicator, as C's `gxclComm_t` names it. Any value is safe to use: gxcl checks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CommHandle(pub usize);

#[derive(Default)]
#[repr(align(128))]
pub(super) struct Slot {
    /// 0 while the slot is vacant. While its communicator is being ended, it is the handle's complement, which is no
    /// handle of this slot.
    pub(super) handle: AtomicUsize,
    pub(super) handover: Handover,
    pub(super) state: UnsafeCell<Option<Box<State>>>,
    pub(super) info: Mutex<Option<Arc<CommInfo>>>,
}

// SAFETY: only the thread that holds the lock in `handover` touches `state`.
unsafe impl Sync for Slot where State: Send {}

struct Table {
    chunks: [OnceLock<Box<[Slot; SLOTS_PER_CHUNK]>>; CAPACITY / SLOTS_PER_CHUNK],
    vacancies: Mutex<Vacancies>,
}

#[derive(Default)]
struct Vacancies {
    /// The slots from here on have never been used.
    first_unused: usize,
    vacated: Vec<usize>,
}

impl Default for Table {
    fn default() -> Self {
        Self { chunks: [const { OnceLock::new() }; _], vacancies: Mutex::default() }
    }
}

static TABLE: PerProcess<Table> = PerProcess::new();

/// The serial number of the next handle. It is outside the table, so that a forked child never repeats a handle of its
/// parent. It starts high, so that no small integer or pointer is a valid handle.
static NEXT_SERIAL: AtomicUsize = AtomicUsize::new(0x6778 << 32);

impl Slot {
    /// Runs `action` under the lock of a slot that has no live handle. It waits for any thread that still holds that.
    pub(super) fn with_state<T>(&self, action: impl FnOnce(&mut Option<Box<State>>) -> T) -> T {
        struct Unlock<'a>(&'a Handover);

        impl Drop for Unlock<'_> {
            fn drop(&mut self) {
                self.0.unlock();
            }
        }

        wait_until(None, || self.handover.try_lock(Holder::Poller).is_ok());
        let _unlock = Unlock(&self.handover);
        // SAFETY: this thread holds the lock.
        action(unsafe { &mut *self.state.get() })
    }
}

impl CommHandle {
    /// The handle of no communicator.
    pub const NULL: Self = Self(0);

    pub(in crate::comm) fn all() -> impl Iterator<Item = Self> {
        let slots = TABLE.get().chunks.iter().filter_map(OnceLock::get).flat_map(|chunk| chunk.iter());
        slots.map(|slot| Self(slot.handle.load(Acquire))).filter(|handle| handle.is_live())
    }

    pub(in crate::comm) fn register(state: State) -> Result<Self> {
        let table = TABLE.get();
        let index = lock(&table.vacancies).take()?;
        let chunk =
            table.chunks[index / SLOTS_PER_CHUNK].get_or_init(|| Box::new(std::array::from_fn(|_| Slot::default())));
        let slot = &chunk[index % SLOTS_PER_CHUNK];
        let handle = Self(NEXT_SERIAL.fetch_add(1, Relaxed) * CAPACITY + index);
        *lock(&slot.info) = Some(state.info.clone());
        slot.with_state(|vacant| *vacant = Some(Box::new(state)));
        slot.handle.store(handle.0, Release);
        Ok(handle)
    }

    /// The slot that the handle has or once had.
    #[inline(always)]
    pub(super) fn any_slot(self) -> Option<&'static Slot> {
        let index = self.0 % CAPACITY;
        TABLE.get().chunks[index / SLOTS_PER_CHUNK].get().map(|chunk| &chunk[index % SLOTS_PER_CHUNK])
    }

    #[inline(always)]
    pub(super) fn live_slot(self) -> Option<&'static Slot> {
        self.any_slot().filter(|slot| self.0 != 0 && self.owns(slot))
    }

    #[inline(always)]
    pub(super) fn owns(self, slot: &Slot) -> bool {
        slot.handle.load(Acquire) == self.0
    }

    pub(in crate::comm) fn is_live(self) -> bool {
        self.live_slot().is_some()
    }

    /// The hand-over of a live communicator. It stays valid, and harmless to use, after the communicator has gone.
    pub(in crate::comm) fn handover(self) -> Option<&'static Handover> {
        self.live_slot().map(|slot| &slot.handover)
    }

    #[cold]
    pub(super) fn unknown(self) -> Error {
        match self.0 {
            0 => error!(InvalidArgument, "the communicator is NULL"),
            other => error!(InvalidArgument, "{other:#x} is not a communicator of this process, or has been destroyed"),
        }
    }

    pub(in crate::comm) fn info(self) -> Result<Arc<CommInfo>> {
        let slot = self.live_slot().ok_or_else(|| self.unknown())?;
        lock(&slot.info).clone().filter(|_| self.owns(slot)).ok_or_else(|| self.unknown())
    }

    /// [`Self::info`], which reports a stale handle only once its communicator has let go of the callers' buffers.
    pub(in crate::comm) fn info_or_wait_for_end(self) -> Result<Arc<CommInfo>> {
        self.info().inspect_err(|_| {
            let is_ending = |slot: &Slot| self.0 != usize::MAX && slot.handle.load(Acquire) == !self.0;
            wait_until(None, || !self.any_slot().is_some_and(is_ending));
        })
    }

    /// Prefixes the error with this rank. If the handle is not live, it returns the error for a bad handle instead.
    #[cold]
    pub fn with_rank_context(self, error: Error) -> Error {
        match self.info() {
            Ok(info) => info.shared.with_rank_context(error),
            Err(unknown) => unknown,
        }
    }
}

/// Lets the background thread take over whatever work the slot's communicator has.
pub(super) fn hand_over_slot(slot: &Slot, is_urgent: bool) {
    if slot.handover.leave_work(is_urgent)
        && let Some(info) = &*lock(&slot.info)
    {
        info.shared.wake_background_thread();
    }
}

/// Lets a later communicator have the slot of a handle that has been retired.
pub(super) fn vacate(slot: &Slot, handle: CommHandle) {
    slot.handle.store(0, Release);
    lock(&TABLE.get().vacancies).vacated.push(handle.0 % CAPACITY);
}

impl Vacancies {
    fn take(&mut self) -> Result<usize> {
        if let Some(index) = self.vacated.pop() {
            return Ok(index);
        }
        ensure!(self.first_unused < CAPACITY, InvalidUsage, "{CAPACITY} communicators are open; destroy some");
        self.first_unused += 1;
        Ok(self.first_unused - 1)
    }
}
