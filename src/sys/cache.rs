//! Prefetches, and copies that suit the CPU and the cache that the bytes are in.

use super::cpu_model;
use std::arch::asm;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64 as x86;

/// The size of a cache line in bytes.
pub const LINE_BYTES: usize = 64;

/// Starts to fetch a cache line for reading. The address need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults, and affects only timing.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        x86::_mm_prefetch::<{ x86::_MM_HINT_T0 }>(address.cast());
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{}]", in(reg) address as usize, options(nostack, readonly, preserves_flags));
    }
}

/// Starts to take a cache line from the other cores, ahead of a write. The address need not be valid.
#[inline(always)]
pub fn prefetch_for_write(address: *const u8) {
    // SAFETY: a prefetch never faults, and affects only timing.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{}]", in(reg) address as usize, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}]", in(reg) address as usize, options(nostack, readonly, preserves_flags));
    }
}

/// Copies as [`std::ptr::copy`] does, but with `rep movsb` where that is faster.
///
/// That instruction takes over whole cache lines without fetching them, which halves the time to overwrite what another
/// core has read. Whether `memmove` uses it depends on the C library.
///
/// # Safety
/// `from` must be readable and `to` must be writable for `len` bytes.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    {
        const REP_MOVSB_MIN_BYTES: usize = 2048;
        const PAGE_BYTES: usize = 4096;
        if len >= REP_MOVSB_MIN_BYTES && to.addr().abs_diff(from.addr()) >= len && !cpu_model::is_skylake() {
            // On Zen 3 and 4 the instruction is very slow if the target's offset in its page is just above the source's. So
            // is a `memmove` that uses it.
            let distance_in_page = to.addr().wrapping_sub(from.addr()) % PAGE_BYTES;
            if (1..32).contains(&distance_in_page) && cpu_model::is_recent_zen() {
                // SAFETY: the caller provides both ranges, and they are at least `len` apart.
                return unsafe { CopyMethod::Prefetch.copy(from, to, len) };
            }
            if is_x86_feature_detected!("ermsb") {
                // SAFETY: the caller provides both ranges, and they are at least `len` apart.
                return unsafe {
                    asm!(
                        "rep movsb",
                        inout("rdi") to => _,
                        inout("rsi") from => _,
                        inout("rcx") len => _,
                        options(nostack, preserves_flags),
                    )
                };
            }
        }
    }
    // SAFETY: the caller provides both ranges, and this function allows them to overlap.
    unsafe { std::ptr::copy(from, to, len) }
}

/// A method of copying that beats the plain [`copy`] in some cases.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CopyMethod {
    /// Writes with streaming stores, which bypass the caches.
    Stream,
    /// Prefetches both the source and the target.
    Prefetch,
}

impl CopyMethod {
    /// Chooses the method for filling a buffer of this size, or returns `None` if a plain copy is best.
    #[inline(always)]
    pub fn for_buffer(bytes: usize, may_stream: bool) -> Option<Self> {
        /// This is twice the size of a Skylake core's own cache.
        const PREFETCH_BYTES: usize = 2 << 20;
        /// An output of this size does not stay in a shared cache beside its input and its peers' buffers.
        const STREAM_BYTES: usize = 12 << 20;
        match bytes {
            PREFETCH_BYTES.. if cpu_model::is_skylake() => Some(Self::Prefetch),
            STREAM_BYTES.. if may_stream && cpu_model::has_fast_streaming_stores() => Some(Self::Stream),
            _ => None,
        }
    }

    /// Chooses the method for overwriting memory that another core has just read, or returns `None` if a plain copy is best.
    ///
    /// The flag caches [`cpu_model::prefers_streaming_over_shared_lines`].
    #[inline(always)]
    pub fn for_lines_read_by_peer(bytes: usize, prefers_streaming_stores: bool) -> Option<Self> {
        /// A shorter copy is not worth the trip through memory.
        const STREAM_BYTES: usize = 4096;
        (prefers_streaming_stores && bytes >= STREAM_BYTES).then_some(Self::Stream)
    }

    /// Copies the whole cache lines of the target by this method, and the bytes before and after them plainly.
    ///
    /// # Safety
    /// `from` must be readable and `to` must be writable for `len` bytes, and the two ranges must not overlap.
    pub unsafe fn copy(self, from: *const u8, to: *mut u8, len: usize) {
        let head_bytes = len.min(to.addr().wrapping_neg() % LINE_BYTES);
        let body_bytes = (len - head_bytes) / LINE_BYTES * LINE_BYTES;
        let tail_bytes = len - head_bytes - body_bytes;
        // SAFETY: the three parts lie in the caller's ranges, the body is whole lines of the target, and each arm checks that
        // the CPU has its instructions.
        unsafe {
            to.copy_from_nonoverlapping(from, head_bytes);
            let from = from.add(head_bytes);
            let to = to.add(head_bytes);
            match self {
                #[cfg(target_arch = "x86_64")]
                Self::Stream if is_x86_feature_detected!("avx512f") => stream_with_avx512(from, to, body_bytes),
                #[cfg(target_arch = "x86_64")]
                Self::Stream if is_x86_feature_detected!("avx") => stream_with_avx(from, to, body_bytes),
                #[cfg(target_arch = "x86_64")]
                Self::Prefetch if is_x86_feature_detected!("avx") => copy_with_prefetches(from, to, body_bytes),
                _ => to.copy_from_nonoverlapping(from, body_bytes),
            }
            to.add(body_bytes).copy_from_nonoverlapping(from.add(body_bytes), tail_bytes);
        }
    }
}

/// # Safety
/// The CPU must have AVX-512. Both ranges must be valid and must not overlap, and the target must be whole cache lines.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
unsafe fn stream_with_avx512(from: *const u8, to: *mut u8, len: usize) {
    for offset in (0..len).step_by(LINE_BYTES) {
        // SAFETY: the offset lies within both ranges, and the target is aligned because it is whole lines.
        unsafe { x86::_mm512_stream_si512(to.add(offset).cast(), x86::_mm512_loadu_si512(from.add(offset).cast())) };
    }
    // A later release store, such as that of a sequence flag, would not wait for streaming stores without this fence.
    x86::_mm_sfence();
}

/// # Safety
/// The CPU must have AVX. Both ranges must be valid and must not overlap, and the target must be whole cache lines.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn stream_with_avx(from: *const u8, to: *mut u8, len: usize) {
    for offset in (0..len).step_by(LINE_BYTES / 2) {
        // SAFETY: the offset lies within both ranges, and the target is aligned because it is whole lines.
        unsafe { x86::_mm256_stream_si256(to.add(offset).cast(), x86::_mm256_loadu_si256(from.add(offset).cast())) };
    }
    // A later release store, such as that of a sequence flag, would not wait for streaming stores without this fence.
    x86::_mm_sfence();
}

/// # Safety
/// The CPU must have AVX. Both ranges must be valid and must not overlap, and the target must be whole cache lines.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn copy_with_prefetches(from: *const u8, to: *mut u8, len: usize) {
    const PREFETCH_DISTANCE: usize = 2048;
    for line in (0..len).step_by(LINE_BYTES) {
        prefetch(from.wrapping_add(line + PREFETCH_DISTANCE));
        // The prefetch stops at the end of the target, because a peer may be using the lines after it.
        prefetch_for_write(to.wrapping_add((line + PREFETCH_DISTANCE).min(len - LINE_BYTES)));
        for offset in [line, line + LINE_BYTES / 2] {
            // SAFETY: the offset lies within both ranges, and the target is aligned because it is whole lines.
            unsafe { x86::_mm256_store_si256(to.add(offset).cast(), x86::_mm256_loadu_si256(from.add(offset).cast())) };
        }
    }
}
