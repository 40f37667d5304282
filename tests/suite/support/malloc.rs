//! Replaces the C library's allocation functions, so that a test can count allocations and have them refused.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static COUNT: AtomicUsize = AtomicUsize::new(0);
/// Allocations fail once [`COUNT`] has reached this number.
static REFUSED_FROM: AtomicUsize = AtomicUsize::new(usize::MAX);

/// The number of allocations that this process has asked for.
pub fn count() -> usize {
    COUNT.load(Relaxed)
}

/// Lets this many further allocations succeed, and refuses all later ones.
pub fn refuse_after(allocations: usize) {
    REFUSED_FROM.store(count().saturating_add(allocations), Relaxed);
}

unsafe extern "C" {
    fn __libc_malloc(size: usize) -> *mut c_void;
    fn __libc_calloc(count: usize, size: usize) -> *mut c_void;
    fn __libc_realloc(old: *mut c_void, size: usize) -> *mut c_void;
    fn __libc_memalign(alignment: usize, size: usize) -> *mut c_void;
}

fn unless_refused(allocate: impl FnOnce() -> *mut c_void) -> *mut c_void {
    if COUNT.fetch_add(1, Relaxed) < REFUSED_FROM.load(Relaxed) {
        return allocate();
    }
    unsafe { *libc::__errno_location() = libc::ENOMEM };
    std::ptr::null_mut()
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut c_void {
    unless_refused(|| unsafe { __libc_malloc(size) })
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    unless_refused(|| unsafe { __libc_calloc(count, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(old: *mut c_void, size: usize) -> *mut c_void {
    unless_refused(|| unsafe { __libc_realloc(old, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(start: *mut *mut c_void, alignment: usize, size: usize) -> c_int {
    let block = unless_refused(|| unsafe { __libc_memalign(alignment, size) });
    if block.is_null() {
        return libc::ENOMEM;
    }
    unsafe { start.write(block) };
    0
}
