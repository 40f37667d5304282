//! Divides the CPUs that the tool may use among the ranks.

use rustix::thread::{CpuSet, sched_getaffinity};

/// Gives each rank an equal share of neighbouring CPUs.
///
/// Returns `None` where ranks outnumber CPUs: the scheduler then shares them more evenly than any pinning.
pub fn shares(ranks: usize) -> Option<Vec<CpuSet>> {
    let allowed = sched_getaffinity(None).ok()?;
    let mut cpus: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    if ranks > cpus.len() {
        return None;
    }
    cpus.sort_by_cached_key(|&cpu| Location::of(cpu));
    Some(cpus.chunks_exact(cpus.len() / ranks).take(ranks).map(to_set).collect())
}

/// Where a CPU is. In this order, a share holds whole sockets, caches and cores where it can.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Location {
    socket: Option<i64>,
    last_level_cache: Option<i64>,
    core: Option<i64>,
}

impl Location {
    fn of(cpu: usize) -> Self {
        let read = |file: &str| {
            let text = std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/{file}")).ok()?;
            text.trim().parse().ok()
        };
        Self {
            socket: read("topology/physical_package_id"),
            last_level_cache: read("cache/index3/id"),
            core: read("topology/core_id"),
        }
    }
}

fn to_set(cpus: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        set.set(cpu);
    }
    set
}
