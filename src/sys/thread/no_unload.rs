//! Keeps the library's code mapped once something may run it outside a call.
//!
//! The service thread and the clean-up at a thread's end outlive the last communicator. `libgxcl.so` is linked with
//! `-z nodelete` for that reason, but a plug-in that contains `libgxcl.a` or this crate is linked by someone else.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Makes `dlclose` leave the shared object that contains this code in place.
pub(super) fn prevent_unloading() {
    // The loader takes a lock, which the program may hold while it waits for one of our threads. So only the first call
    // goes there, and that one is on a thread of the program.
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    if HAS_RUN.swap(true, Relaxed) {
        return;
    }
    let Some(own) = object_at((&raw const HAS_RUN).cast()) else { return };
    // SAFETY: the call has no preconditions.
    let program_headers = unsafe { libc::getauxval(libc::AT_PHDR) };
    // The program itself is never unloaded, and its name is not one that the loader knows.
    if object_at(program_headers as *const c_void).is_some_and(|program| program.dli_fbase == own.dli_fbase) {
        return;
    }
    // SAFETY: the name is the loader's own string for an object that is loaded, so no code is loaded or run.
    unsafe { libc::dlopen(own.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
}

/// Returns `None` in a statically linked program.
fn object_at(address: *const c_void) -> Option<libc::Dl_info> {
    let mut object = MaybeUninit::uninit();
    // SAFETY: the call does not follow the address, and fills in `object` if it succeeds.
    unsafe { (libc::dladdr(address, object.as_mut_ptr()) != 0).then(|| object.assume_init()) }
}
