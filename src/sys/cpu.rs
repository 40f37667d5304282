//! Finds out how many CPUs this process may use.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::fs::read_to_string;
use std::path::Path;

const CGROUP_ROOT: &str = "/sys/fs/cgroup";

/// Returns the CPUs that the calling thread may run on, or all possible ones if the kernel does not say.
pub fn allowed() -> Vec<usize> {
    let all_cpus = 0..CpuSet::MAX_CPU;
    match sched_getaffinity(None) {
        Ok(set) => all_cpus.filter(|&cpu| set.is_set(cpu)).collect(),
        Err(_) => all_cpus.collect(),
    }
}

/// Lets the calling thread run on every CPU of its cgroup, if it has inherited a mask of only one.
pub fn leave_single_cpu() {
    if allowed().len() > 1 {
        return;
    }
    let mut all = CpuSet::new();
    for cpu in 0..CpuSet::MAX_CPU {
        all.set(cpu);
    }
    // The kernel drops the CPUs that the cgroup forbids. If it refuses, the thread is only slower.
    let _ = sched_setaffinity(None, &all);
}

/// Returns the tightest cgroup quota that applies to this process, in whole CPUs, or `None` if there is none.
pub fn quota() -> Option<usize> {
    let memberships = read_to_string("/proc/self/cgroup").ok()?;
    let own_group = memberships.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let version_2_quotas = Path::new(own_group).ancestors().filter_map(version_2_quota);
    version_2_quotas.chain(version_1_quota()).min()
}

fn version_2_quota(group: &Path) -> Option<usize> {
    let limit = read_to_string(Path::new(CGROUP_ROOT).join(group).join("cpu.max")).ok()?;
    let (quota, period) = limit.split_once(' ')?;
    whole_cpus(quota, period)
}

fn version_1_quota() -> Option<usize> {
    let quota = read_to_string(Path::new(CGROUP_ROOT).join("cpu/cpu.cfs_quota_us")).ok()?;
    let period = read_to_string(Path::new(CGROUP_ROOT).join("cpu/cpu.cfs_period_us")).ok()?;
    whole_cpus(&quota, &period)
}

/// Divides a quota by its period, rounding down. A quota of `max` or -1 means no limit, and gives `None`.
fn whole_cpus(quota: &str, period: &str) -> Option<usize> {
    let quota: usize = quota.trim().parse().ok()?;
    let period: usize = period.trim().parse().ok()?;
    quota.checked_div(period)
}

#[test]
fn quotas_round_down_and_unlimited_is_none() {
    assert_eq!(whole_cpus("250000", "100000\n"), Some(2));
    assert_eq!(whole_cpus("max", "100000"), None);
    assert_eq!(whole_cpus("-1\n", "100000\n"), None);
    assert_eq!(whole_cpus("", ""), None);
}
