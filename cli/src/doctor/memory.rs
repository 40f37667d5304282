//! Finds out how much memory the host has, and how fast its CPUs read it.

use rustix::thread::{CpuSet, sched_setaffinity};
use std::fs::read_to_string;
use std::hint::black_box;
use std::path::Path;
use std::sync::Barrier;
use std::time::Instant;

/// The buffers of all threads together must be well beyond the caches, which grow with the number of CPUs.
const MIN_TOTAL_BYTES: usize = 256 << 20;
const MIN_BYTES_PER_CPU: usize = 16 << 20;
/// The measurement takes at most the free memory divided by this.
const FREE_MEMORY_DIVISOR: u64 = 4;
const PASSES: usize = 3;
const WORDS_PER_CACHE_LINE: usize = 8;

/// The host's memory, or the limit of this process's cgroup if that is lower.
pub fn total_bytes() -> Option<u64> {
    within_cgroup_limit("MemTotal:")
}

fn within_cgroup_limit(meminfo_key: &str) -> Option<u64> {
    let meminfo = read_to_string("/proc/meminfo").ok()?;
    let line = meminfo.lines().find_map(|line| line.strip_prefix(meminfo_key))?;
    let kibibytes: u64 = line.split_whitespace().next()?.parse().ok()?;
    Some(cgroup_limit().unwrap_or(u64::MAX).min(kibibytes << 10))
}

fn cgroup_limit() -> Option<u64> {
    let root = Path::new("/sys/fs/cgroup");
    let memberships = read_to_string("/proc/self/cgroup").ok()?;
    let own_group = memberships.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let version_2_files = Path::new(own_group).ancestors().map(|group| root.join(group).join("memory.max"));
    let files = version_2_files.chain([root.join("memory/memory.limit_in_bytes")]);
    files.filter_map(|file| read_to_string(file).ok()?.trim().parse().ok()).min()
}

/// Returns the bytes per second that one thread on each of these CPUs read together, or `None` if memory is short.
pub fn read_bandwidth(cpus: &[usize]) -> Option<u64> {
    let max_threads = gxcl::host::cpu_quota().unwrap_or(usize::MAX).max(1);
    let cpus = &cpus[..cpus.len().min(max_threads)];
    let total_bytes = MIN_TOTAL_BYTES.max(MIN_BYTES_PER_CPU * cpus.len());
    if cpus.is_empty() || total_bytes as u64 > within_cgroup_limit("MemAvailable:")? / FREE_MEMORY_DIVISOR {
        return None;
    }
    let words = total_bytes / cpus.len() / size_of::<u64>();
    let mut buffers = vec![Vec::new(); cpus.len()];
    for buffer in &mut buffers {
        buffer.try_reserve_exact(words).ok()?;
    }

    let barrier = &Barrier::new(cpus.len());
    let passes_by_thread: Vec<_> = std::thread::scope(|scope| {
        let start = |(&cpu, buffer)| scope.spawn(move || read_on(cpu, buffer, words, barrier));
        let threads: Vec<_> = cpus.iter().zip(buffers).map(start).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
    });
    let time_of = |pass: usize| {
        let first_start = passes_by_thread.iter().map(|passes| passes[pass].start).min()?;
        let last_end = passes_by_thread.iter().map(|passes| passes[pass].end).max()?;
        Some(last_end - first_start)
    };
    let best_time = (0..PASSES).filter_map(time_of).min()?;
    Some((total_bytes as f64 / best_time.as_secs_f64()) as u64)
}

/// Returns when each pass has started and ended.
fn read_on(cpu: usize, mut buffer: Vec<u64>, words: usize, barrier: &Barrier) -> [std::ops::Range<Instant>; PASSES] {
    let mut only_cpu = CpuSet::new();
    only_cpu.set(cpu);
    // If the CPU is another cgroup's, the thread stays on those of its own rank.
    let _ = sched_setaffinity(None, &only_cpu);
    // The first write puts each page into the memory that is next to this CPU.
    buffer.resize(words, 1);
    std::array::from_fn(|_| {
        barrier.wait();
        let start = Instant::now();
        // One word brings in its whole cache line, so the loop is limited by the memory and not by its instructions.
        let lines = black_box(&buffer).as_chunks::<WORDS_PER_CACHE_LINE>().0;
        black_box(lines.iter().fold(0, |bits, line| bits ^ line[0]));
        start..Instant::now()
    })
}
