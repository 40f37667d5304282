//! The processor: how much of it this process may use, and how to move cache lines about in it.

use rustix::thread::{CpuSet, sched_getaffinity};
use std::arch::asm;
use std::fs::read_to_string;
use std::path::Path;

/// Starts to fetch a cache line for reading. Any address will do.
#[inline(always)]
pub fn prefetch(at: *const u8) {
    // SAFETY: a prefetch has no effect but on timing.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(at.cast());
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
    {
        // Zen 3 and 4 crawl when the target is just ahead of the source within a page.
        let aliased = || (1..32).contains(&((to as usize).wrapping_sub(from as usize) % 4096));
        if len >= 2048
            && (to as usize).abs_diff(from as usize) >= len
            && !aliased()
            && is_x86_feature_detected!("ermsb")
        {
            // SAFETY: the ranges are valid and apart.
            return unsafe {
                asm!("rep movsb", inout("rdi") to => _, inout("rsi") from => _, inout("rcx") len => _, options(nostack, preserves_flags))
            };
        }
    }
    // SAFETY: the conditions are ours.
    unsafe { std::ptr::copy(from, to, len) }
}

/// The CPUs that the calling thread may run on.
pub fn allowed() -> Vec<usize> {
    let Ok(set) = sched_getaffinity(None) else { return (0..CpuSet::MAX_CPU).collect() };
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
}

/// The tightest cgroup quota above this process, in whole CPUs.
pub fn quota() -> Option<usize> {
    let groups = read_to_string("/proc/self/cgroup").ok()?;
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let root = Path::new("/sys/fs/cgroup");
    let version_2 =
        Path::new(own).ancestors().filter_map(|group| read_to_string(root.join(group).join("cpu.max")).ok());
    let version_1 = ["quota", "period"].map(|part| read_to_string(root.join(format!("cpu/cpu.cfs_{part}_us"))));
    let version_1 = version_1.map(Result::unwrap_or_default).join(" ");
    version_2.chain([version_1]).filter_map(|limit| whole_cpus(&limit)).min()
}

/// Parses `QUOTA PERIOD`; a quota of `max` or -1 is no limit.
fn whole_cpus(limit: &str) -> Option<usize> {
    let mut numbers = limit.split_whitespace().map(|number| number.parse::<usize>().ok());
    numbers.next()??.checked_div(numbers.next()??)
}

#[test]
fn quotas_round_down_and_unlimited_is_none() {
    let parsed = ["250000 100000\n", "max 100000", "-1\n 100000\n", " "].map(whole_cpus);
    assert_eq!(parsed, [Some(2), None, None, None]);
}

/// [`copy`] past the caches, where the CPU can store a whole line at once. Narrower stores gain next to nothing.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
pub unsafe fn stream(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512f") {
        // SAFETY: the conditions are ours, and the CPU has the feature.
        return unsafe { stream_lines(from, to, len) };
    }
    // SAFETY: the conditions are ours.
    unsafe { copy(from, to, len) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
unsafe fn stream_lines(from: *const u8, to: *mut u8, len: usize) {
    use std::arch::x86_64::{_mm_sfence, _mm512_loadu_si512, _mm512_stream_si512};
    const LINE: usize = 64;
    let head = len.min(to.addr().wrapping_neg() % LINE);
    let end = head + (len - head) / LINE * LINE;
    // SAFETY: all three parts lie in the ranges, and the middle one is whole lines of the target.
    unsafe {
        to.copy_from_nonoverlapping(from, head);
        for at in (head..end).step_by(LINE) {
            _mm512_stream_si512(to.add(at).cast(), _mm512_loadu_si512(from.add(at).cast()));
        }
        _mm_sfence();
        to.add(end).copy_from_nonoverlapping(from.add(end), len - end);
    }
}
