//! Moving cache lines about: prefetches, and copies that suit where the bytes are.

use super::cpu_model;
use std::arch::asm;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64 as x86;

pub const LINE: usize = 64;

/// Starts to fetch a cache line for reading. Any address will do.
#[inline(always)]
pub fn prefetch(at: *const u8) {
    // SAFETY: a prefetch has no effect but on timing.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        x86::_mm_prefetch::<{ x86::_MM_HINT_T0 }>(at.cast());
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{}]", in(reg) at as usize, options(nostack, readonly, preserves_flags));
    }
}

/// Starts to take a cache line from the other cores, ahead of a write.
#[inline(always)]
pub fn prefetch_for_write(at: *const u8) {
    // SAFETY: a prefetch has no effect but on timing.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{}]", in(reg) at as usize, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}]", in(reg) at as usize, options(nostack, readonly, preserves_flags));
    }
}

/// [`std::ptr::copy`], by `rep movsb` where that pays. The instruction claims whole lines without fetching them, which
/// halves the time to overwrite what another core has read; whether memmove uses it depends on the C library.
///
/// # Safety
/// As for [`std::ptr::copy`].
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if len >= 2048 && (to as usize).abs_diff(from as usize) >= len && !cpu_model::is_skylake() {
        // On Zen 3 and 4 the instruction crawls when the target is just ahead of the source within a page, and so does
        // a memmove that uses it.
        if (1..32).contains(&((to as usize).wrapping_sub(from as usize) % 4096)) && cpu_model::is_recent_zen() {
            // SAFETY: the ranges are valid and apart.
            return unsafe { Way::Prefetch.copy(from, to, len) };
        }
        if is_x86_feature_detected!("ermsb") {
            // SAFETY: the ranges are valid and apart.
            return unsafe {
                asm!("rep movsb", inout("rdi") to => _, inout("rsi") from => _, inout("rcx") len => _, options(nostack, preserves_flags))
            };
        }
    }
    // SAFETY: the conditions are ours.
    unsafe { std::ptr::copy(from, to, len) }
}

/// A way to copy, other than the plain one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// With stores that bypass the caches.
    Stream,
    /// With both sides fetched ahead.
    Prefetch,
}

impl Way {
    /// For a buffer of this size, if a plain copy is not the best.
    #[inline(always)]
    pub fn of_buffer(bytes: usize, may_stream: bool) -> Option<Self> {
        /// Twice the core's own cache.
        const PREFETCH_BYTES: usize = 2 << 20;
        /// With its input and its peers', an output of this size does not stay in a shared cache.
        const STREAM_BYTES: usize = 12 << 20;
        match bytes {
            PREFETCH_BYTES.. if cpu_model::is_skylake() => Some(Self::Prefetch),
            STREAM_BYTES.. if may_stream && cpu_model::streams_well() => Some(Self::Stream),
            _ => None,
        }
    }

    /// For a piece whose target another core has read last. A short one is not worth the trip through memory.
    #[inline(always)]
    pub fn over_readers_lines(bytes: usize, streams_pay: bool) -> Option<Self> {
        (streams_pay && bytes >= 4096).then_some(Self::Stream)
    }

    /// # Safety
    /// As for [`std::ptr::copy_nonoverlapping`].
    pub unsafe fn copy(self, from: *const u8, to: *mut u8, len: usize) {
        let head = len.min(to.addr().wrapping_neg() % LINE);
        let lines = (len - head) / LINE * LINE;
        // SAFETY: all three parts lie in the ranges, the middle one is whole lines of the target, and the CPU has the
        // instructions.
        unsafe {
            to.copy_from_nonoverlapping(from, head);
            let (from, to, rest) = (from.add(head), to.add(head), len - head - lines);
            match self {
                #[cfg(target_arch = "x86_64")]
                Self::Stream if is_x86_feature_detected!("avx512f") => stream_lines(from, to, lines),
                #[cfg(target_arch = "x86_64")]
                Self::Stream if is_x86_feature_detected!("avx") => stream_half_lines(from, to, lines),
                #[cfg(target_arch = "x86_64")]
                Self::Prefetch if is_x86_feature_detected!("avx") => prefetch_lines(from, to, lines),
                _ => to.copy_from_nonoverlapping(from, lines),
            }
            to.add(lines).copy_from_nonoverlapping(from.add(lines), rest);
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
unsafe fn stream_lines(from: *const u8, to: *mut u8, len: usize) {
    for at in (0..len).step_by(LINE) {
        // SAFETY: the caller gives whole lines of the target.
        unsafe { x86::_mm512_stream_si512(to.add(at).cast(), x86::_mm512_loadu_si512(from.add(at).cast())) };
    }
    // A later store with release order does not wait for streaming ones, and the board's stamps rely on that order.
    x86::_mm_sfence();
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn stream_half_lines(from: *const u8, to: *mut u8, len: usize) {
    for at in (0..len).step_by(LINE / 2) {
        // SAFETY: the caller gives whole lines of the target.
        unsafe { x86::_mm256_stream_si256(to.add(at).cast(), x86::_mm256_loadu_si256(from.add(at).cast())) };
    }
    // As above.
    x86::_mm_sfence();
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn prefetch_lines(from: *const u8, to: *mut u8, len: usize) {
    const LOOKAHEAD: usize = 2048;
    for line in (0..len).step_by(LINE) {
        prefetch(from.wrapping_add(line + LOOKAHEAD));
        // What lies beyond the target may be in a peer's hands.
        prefetch_for_write(to.wrapping_add((line + LOOKAHEAD).min(len - LINE)));
        for at in [line, line + LINE / 2] {
            // SAFETY: the caller gives whole lines of the target.
            unsafe { x86::_mm256_store_si256(to.add(at).cast(), x86::_mm256_loadu_si256(from.add(at).cast())) };
        }
    }
}

#[test]
fn each_way_copies_its_bytes_and_no_others() {
    let source: Vec<u8> = (0..600).map(|at| (at % 251) as u8 + 1).collect();
    for way in [Way::Stream, Way::Prefetch] {
        for (start, len) in (0..LINE).flat_map(|start| [0, 1, 63, 64, 65, 128, 517].map(|len| (start, len))) {
            let (mut target, mut expected) = ([0; 700], [0; 700]);
            expected[start..][..len].copy_from_slice(&source[3..][..len]);
            super::ViewMut::of(&mut target[start..]).copy_by(Some(way), super::View::of(&source[3..][..len]));
            assert_eq!(target, expected);
        }
    }
}

#[test]
fn a_copy_is_exact_when_the_target_is_about_a_page_ahead() {
    let original: Vec<u8> = (0..12_000).map(|at| (at % 251) as u8).collect();
    for (distance, len) in (4090..4140).flat_map(|distance| [2048, 3001, 5000].map(|len| (distance, len))) {
        let (mut memory, mut expected) = (original.clone(), original.clone());
        expected.copy_within(5..5 + len, 5 + distance);
        let whole = super::ViewMut::of(&mut memory);
        whole.slice(5 + distance, len).copy_from(*whole.slice(5, len));
        assert!(memory == expected, "{len} bytes, {distance} apart");
    }
}
