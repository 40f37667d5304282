//! Buffers, and the bytes that tests put in them.

use super::results::ok;
use gxcl::capi::gxclHostAlloc;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
/// This many f32 are 64 bytes, which take the fast path.
pub const SMALL_COUNT: usize = 16;
/// This many f32 are 4 MiB, which are sent in many pieces and only once the peer is in the call.
pub const LARGE_COUNT: usize = 1 << 20;

/// Allocates with `gxclHostAlloc`. The memory stays until the test frees it or the process ends.
pub fn host_alloc<T>(count: usize) -> &'static mut [T] {
    let mut start = std::ptr::null_mut();
    ok(unsafe { gxclHostAlloc(&mut start, count * size_of::<T>()) });
    unsafe { std::slice::from_raw_parts_mut(start.cast(), count) }
}

/// Makes `len` pseudo-random bytes. They differ with the seed and do not repeat soon, so misplaced data shows.
pub fn message(seed: usize, len: usize) -> Vec<u8> {
    let odd_factor = 2 * seed + 1;
    let byte_at = |index: usize| {
        let hash = ((index + 1) * odd_factor).wrapping_mul(0x9e37_79b9);
        (hash >> 15) as u8
    };
    (0..len).map(byte_at).collect()
}

/// Asserts that every element equals `expected`. A failure prints one element rather than the whole buffer.
#[track_caller]
pub fn assert_all<T: PartialEq + std::fmt::Debug>(values: &[T], expected: T) {
    if let Some(index) = values.iter().position(|value| *value != expected) {
        panic!("element {index} of {} is {:?}, not {expected:?}", values.len(), values[index]);
    }
}
