//! Groups: calls that a thread collects, and that then progress together.

use super::core::Core;
use super::registry::{Entered, Handle};
use super::task::Work;
use super::wait::drive;
use super::{Status, device, lifecycle, worker};
use crate::cuda::Stream;
use crate::error::{Error, Result, ensure};
use crate::sys::ViewMut;
use crate::sys::thread::AtThreadExit;
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    // Exit handlers run after the thread's destructors, and may use groups. So this has none, and `CLEANER` empties it.
    static GROUP: ManuallyDrop<RefCell<Group>> = ManuallyDrop::default();
}

static CLEANER: AtThreadExit = AtThreadExit::new(clean);

extern "C" fn clean(_: *mut std::ffi::c_void) {
    GROUP.with(|group| group.take());
}

/// Its vectors are reused from one group to the next.
#[derive(Default)]
struct Group {
    calls: Vec<(Handle, Work, Option<Stream>)>,
    /// New communicators, and where the caller keeps each one's handle. One that the caller does not get lasts
    /// only as long as the group.
    inits: Vec<(Handle, Option<ViewMut<'static>>)>,
    blocking: Option<bool>,
    refusal: Option<Error>,
    members: Vec<Handle>,
    entered: Vec<Option<Entered>>,
}

fn with_group<T>(action: impl FnOnce(&mut Group) -> T) -> T {
    CLEANER.arm();
    GROUP.with(|group| action(&mut group.borrow_mut()))
}

#[inline(always)]
pub fn is_open() -> bool {
    DEPTH.get() > 0
}

pub fn start() {
    DEPTH.set(DEPTH.get() + 1);
}

/// Makes the open group, if any, fail as a whole.
#[cold]
pub fn spoil(call: &str, refusal: &Error) {
    if is_open() {
        with_group(|group| _ = group.refusal.get_or_insert_with(|| refusal.clone().within(call)));
    }
}

pub(super) fn defer(core: &Core, work: Work, stream: Option<Stream>) -> Result<()> {
    with_group(|group| {
        group.admit(core.control.blocking, false).map_err(|refusal| core.control.sign(refusal))?;
        group.calls.push((core.handle, work, stream));
        Ok(())
    })
}

pub(super) fn defer_init(
    blocking: bool,
    output: Option<ViewMut<'static>>,
    create: impl FnOnce() -> Result<Handle>,
) -> Result<()> {
    with_group(|group| {
        group.admit(blocking, true)?;
        group.inits.push((create()?, output));
        Ok(())
    })
}

pub fn end() -> Result<Status> {
    ensure!(is_open(), InvalidUsage, "no group is open on this thread; call gxclGroupStart first");
    DEPTH.set(DEPTH.get() - 1);
    if is_open() {
        return Ok(Status::Done);
    }
    with_group(|group| {
        let result = group.refusal.take().map_or_else(|| group.enter_all(), Err);
        let launched = result.is_ok();
        let result = result.and_then(|()| group.launch());
        group.entered.drain(..).flatten().for_each(|mut core| core.drop_queue());
        group.calls.clear();
        // A non-blocking init that has started keeps its handle, which reports the failure.
        let discard_inits = result.is_err() && (group.blocking == Some(true) || !launched);
        for (handle, output) in group.inits.drain(..) {
            match output {
                Some(output) if discard_inits => lifecycle::discard(handle, output),
                Some(_) => {}
                None => drop(lifecycle::destroy(handle)),
            }
        }
        group.blocking = None;
        result
    })
}

impl Group {
    fn admit(&mut self, blocking: bool, is_init: bool) -> Result<()> {
        let alike = if is_init { self.calls.is_empty() } else { self.inits.is_empty() };
        ensure!(alike, InvalidUsage, "init cannot share a group with other calls; use two groups");
        let same_mode = *self.blocking.get_or_insert(blocking) == blocking;
        ensure!(same_mode, InvalidArgument, "blocking and non-blocking communicators cannot share a group");
        Ok(())
    }

    fn enter_all(&mut self) -> Result<()> {
        self.members.clear();
        self.members.extend(self.calls.iter().map(|call| call.0).chain(self.inits.iter().map(|init| init.0)));
        self.members.sort_unstable();
        self.members.dedup();
        for handle in &self.members {
            self.entered.push(Some(handle.enter()?));
        }
        for (handle, work, stream) in self.calls.drain(..) {
            let index = self.members.binary_search(&handle).expect("listed above");
            self.entered[index].as_mut().expect("entered above").queue_on(work, stream);
        }
        self.entered
            .iter_mut()
            .flatten()
            .try_for_each(|core| core.serve_self().map_err(|refusal| core.control.sign(refusal)))
    }

    fn launch(&mut self) -> Result<Status> {
        device::launch(&mut self.entered)?;
        if self.blocking != Some(false) {
            return drive(&mut self.entered).map(|()| Status::Done);
        }
        // Every communicator is started, even after one has failed.
        let mut outcome = Ok(Status::Done);
        for core in self.entered.drain(..).flatten() {
            match worker::hand_off(core) {
                Ok(Status::Done) => {}
                other => outcome = outcome.and(other),
            }
        }
        outcome
    }
}
