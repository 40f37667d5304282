//! Cache lines, and prefetches of them.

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
