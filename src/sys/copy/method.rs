//! The ways to copy bytes.

/// Copies as [`std::ptr::copy`] does, and avoids the one case in which that can be several times too slow.
///
/// # Safety
/// `from` must be readable and `to` must be writable for `len` bytes.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    /// From about this length on, the C library may use `rep movsb`.
    const LONG_COPY_BYTES: usize = 2048;
    const PAGE_BYTES: usize = 4096;
    // That instruction can stall if the target's offset in its page is just above the source's. Two neighbouring
    // buffers from `malloc` often lie like that.
    let is_just_above = (1..32).contains(&(to.addr().wrapping_sub(from.addr()) % PAGE_BYTES));
    if len >= LONG_COPY_BYTES && is_just_above && to.addr().abs_diff(from.addr()) >= len {
        // SAFETY: the caller provides both ranges, and they are at least `len` apart.
        return unsafe { CopyMethod::Vector.copy(from, to, len) };
    }
    // SAFETY: the caller provides both ranges, and this function allows them to overlap.
    unsafe { std::ptr::copy(from, to, len) }
}

/// A way to copy. On a CPU that lacks the instructions of a method, the C library copies instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyMethod {
    /// A loop of vector loads and stores.
    Vector,
    /// The instruction `rep movsb`, which on some CPUs takes over whole cache lines without fetching them.
    RepMovsb,
    /// The vector loop, with prefetches of both the source and the target.
    Prefetch,
    /// Streaming stores, which bypass the caches.
    Stream,
}

impl CopyMethod {
    /// Lists every method. Streaming comes last, because it is not always allowed.
    pub const ALL: [Self; 4] = [Self::Vector, Self::RepMovsb, Self::Prefetch, Self::Stream];

    /// # Safety
    /// `from` must be readable and `to` must be writable for `len` bytes, and the two ranges must not overlap.
    pub unsafe fn copy(self, from: *const u8, to: *mut u8, len: usize) {
        #[cfg(target_arch = "x86_64")]
        if len >= crate::sys::cache::LINE_BYTES && is_x86_feature_detected!("avx") {
            // SAFETY: the conditions are this function's own, and the two that have just been checked.
            return unsafe { x86::copy(self, from, to, len) };
        }
        // SAFETY: the conditions are this function's own.
        unsafe { to.copy_from_nonoverlapping(from, len) }
    }
}

/// Every function here needs a CPU with AVX, and two valid ranges of `len` bytes that do not overlap.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::CopyMethod;
    use crate::sys::cache::{LINE_BYTES, prefetch, prefetch_for_write};
    use std::arch::asm;
    use std::arch::x86_64::*;

    const PREFETCH_DISTANCE: usize = 2048;

    /// # Safety
    /// See the module. Also, `len` must be at least one cache line.
    #[target_feature(enable = "avx")]
    pub unsafe fn copy(method: CopyMethod, from: *const u8, to: *mut u8, len: usize) {
        // The method gets the whole lines of the target. One unaligned line at each end covers the bytes beside them.
        let head_bytes = to.addr().wrapping_neg() % LINE_BYTES;
        let body_bytes = (len - head_bytes) / LINE_BYTES * LINE_BYTES;
        // SAFETY: the three parts lie in the caller's ranges, and the body is whole lines of the target.
        unsafe {
            if head_bytes > 0 {
                copy_line(from, to);
            }
            copy_whole_lines(method, from.add(head_bytes), to.add(head_bytes), body_bytes);
            if head_bytes + body_bytes < len {
                copy_line(from.add(len - LINE_BYTES), to.add(len - LINE_BYTES));
            }
        }
    }

    /// # Safety
    /// See the module. Also, the target must be whole cache lines.
    #[target_feature(enable = "avx")]
    unsafe fn copy_whole_lines(method: CopyMethod, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the conditions are this function's own, and AVX-512 is used only if the CPU has it.
        unsafe {
            match method {
                CopyMethod::Vector => copy_with_vectors(from, to, len),
                CopyMethod::RepMovsb => asm!(
                    "rep movsb",
                    inout("rdi") to => _,
                    inout("rsi") from => _,
                    inout("rcx") len => _,
                    options(nostack, preserves_flags),
                ),
                CopyMethod::Prefetch => copy_with_prefetches(from, to, len),
                CopyMethod::Stream if is_x86_feature_detected!("avx512f") => stream_with_avx512(from, to, len),
                CopyMethod::Stream => stream_with_avx(from, to, len),
            }
        }
    }

    /// # Safety
    /// See the module, with a `len` of one cache line. Neither range need be aligned.
    #[inline]
    #[target_feature(enable = "avx")]
    unsafe fn copy_line(from: *const u8, to: *mut u8) {
        // SAFETY: both ranges hold two vectors.
        unsafe {
            let low = _mm256_loadu_si256(from.cast());
            let high = _mm256_loadu_si256(from.add(LINE_BYTES / 2).cast());
            _mm256_storeu_si256(to.cast(), low);
            _mm256_storeu_si256(to.add(LINE_BYTES / 2).cast(), high);
        }
    }

    /// # Safety
    /// As for [`copy_whole_lines`].
    #[target_feature(enable = "avx")]
    unsafe fn copy_with_vectors(from: *const u8, to: *mut u8, len: usize) {
        for line in (0..len).step_by(LINE_BYTES) {
            // SAFETY: the line lies within both ranges, and the assembly is empty.
            unsafe {
                copy_line(from.add(line), to.add(line));
                // This keeps the compiler from turning the loop into a call of `memcpy`.
                asm!("", options(nostack, preserves_flags));
            }
        }
    }

    /// # Safety
    /// As for [`copy_whole_lines`].
    #[target_feature(enable = "avx")]
    unsafe fn copy_with_prefetches(from: *const u8, to: *mut u8, len: usize) {
        for line in (0..len).step_by(LINE_BYTES) {
            // The prefetches stop at the end, because a peer may be using the lines after it.
            let ahead = (line + PREFETCH_DISTANCE).min(len - LINE_BYTES);
            prefetch(from.wrapping_add(ahead));
            prefetch_for_write(to.wrapping_add(ahead));
            // SAFETY: the line lies within both ranges.
            unsafe { copy_line(from.add(line), to.add(line)) };
        }
    }

    /// # Safety
    /// As for [`copy_whole_lines`].
    #[target_feature(enable = "avx")]
    unsafe fn stream_with_avx(from: *const u8, to: *mut u8, len: usize) {
        for offset in (0..len).step_by(LINE_BYTES / 2) {
            // SAFETY: the offset lies within both ranges, and the target is aligned because it is whole lines.
            unsafe { _mm256_stream_si256(to.add(offset).cast(), _mm256_loadu_si256(from.add(offset).cast())) };
        }
        // A later release store, such as that of a sequence flag, would not wait for streaming stores without this fence.
        _mm_sfence();
    }

    /// On Intel's processors, streaming stores gain next to nothing unless each is a whole cache line.
    ///
    /// # Safety
    /// As for [`copy_whole_lines`]. Also, the CPU must have AVX-512.
    #[target_feature(enable = "avx512f")]
    unsafe fn stream_with_avx512(from: *const u8, to: *mut u8, len: usize) {
        for offset in (0..len).step_by(LINE_BYTES) {
            // SAFETY: the offset lies within both ranges, and the target is aligned because it is whole lines.
            unsafe { _mm512_stream_si512(to.add(offset).cast(), _mm512_loadu_si512(from.add(offset).cast())) };
        }
        // A later release store, such as that of a sequence flag, would not wait for streaming stores without this fence.
        _mm_sfence();
    }
}
