//! Sharing out the CPUs.

use rustix::thread::{CpuSet, sched_getaffinity};

/// An equal share for each rank, of neighbouring CPUs. `None` where ranks outnumber CPUs: the scheduler then shares
/// them more evenly than any pinning.
pub fn shares(ranks: usize) -> Option<Vec<CpuSet>> {
    let allowed = sched_getaffinity(None).ok()?;
    let mut cpus: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    // By socket, last-level cache and core, so that a share holds whole ones where it can.
    let parts = ["topology/physical_package_id", "cache/index3/id", "topology/core_id"];
    cpus.sort_by_cached_key(|cpu| {
        let read = |part| std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/{part}")).ok();
        parts.map(|part| read(part)?.trim().parse::<i64>().ok())
    });
    let to_set = |share: &[usize]| {
        let mut set = CpuSet::new();
        share.iter().for_each(|&cpu| set.set(cpu));
        set
    };
    (ranks <= cpus.len()).then(|| cpus.chunks_exact(cpus.len() / ranks).take(ranks).map(to_set).collect())
}
