//! The group that a thread has open. In C it is implicit, between gxclGroupStart and gxclGroupEnd.

use crate::raw::Group;
use crate::sys::thread::AtThreadExit;
use std::cell::Cell;
use std::mem::ManuallyDrop;

thread_local! {
    /// How many gxclGroupStart calls have yet to be matched.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    /// A program's exit handlers run after the thread's destructors, and may use groups. So this has no destructor, and
    /// [`CLEANER`] frees it.
    static GROUP: ManuallyDrop<Cell<Option<Box<Group>>>> = const { ManuallyDrop::new(Cell::new(None)) };
}

static CLEANER: AtThreadExit = AtThreadExit::new(free_group);

extern "C" fn free_group(_: *mut std::ffi::c_void) {
    drop(GROUP.with(|group| group.take()));
}

#[inline(always)]
pub fn depth() -> u32 {
    DEPTH.get()
}

pub fn set_depth(depth: u32) {
    DEPTH.set(depth);
}

/// Takes the thread's group, for the length of one call. [`put_back`] must follow, unless the group is to be dropped.
pub fn take() -> Box<Group> {
    GROUP.with(|group| group.take()).unwrap_or_else(|| {
        CLEANER.arm();
        Box::default()
    })
}

pub fn put_back(taken: Box<Group>) {
    GROUP.with(|group| group.set(Some(taken)));
}
