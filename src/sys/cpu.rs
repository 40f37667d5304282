//! How much of the processor this process may use.

use rustix::thread::{CpuSet, sched_getaffinity};
use std::fs::read_to_string;
use std::path::Path;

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
