//! Finds out which CPUs this process may use, and moves threads among them.

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use std::fs::{self, read_to_string};
use std::path::{Component, Path, PathBuf};

/// An affinity mask has room for this many CPUs.
pub const MAX_CPUS: usize = CpuSet::MAX_CPU;

/// Returns the CPUs that the calling thread may run on, or all possible ones if the kernel does not say.
pub fn allowed() -> Vec<usize> {
    let all_cpus = 0..CpuSet::MAX_CPU;
    match sched_getaffinity(None) {
        Ok(set) => all_cpus.filter(|&cpu| set.is_set(cpu)).collect(),
        Err(_) => all_cpus.collect(),
    }
}

/// Returns the CPU that the calling thread runs on. The scheduler may move it at any moment.
pub fn current() -> usize {
    sched_getcpu()
}

/// Moves the calling thread to `cpu`, if its affinity mask allows that one. The mask is the same afterwards.
pub fn move_to(cpu: usize) {
    let Ok(mask) = sched_getaffinity(None) else { return };
    if !mask.is_set(cpu) {
        return;
    }
    // Linux has no call that only moves a thread. If it refuses, the thread is only slower.
    if pin_to(cpu).is_err() {
        return;
    }
    // Setting the old mask again would keep the thread off any CPU that its cgroup gains later. So that is done only if
    // the old mask was narrower than the cgroup's.
    unpin();
    if sched_getaffinity(None).ok() != Some(mask) {
        let _ = sched_setaffinity(None, &mask);
    }
}

/// Lets the calling thread run only on `cpu`.
fn pin_to(cpu: usize) -> rustix::io::Result<()> {
    let mut mask = CpuSet::new();
    mask.set(cpu);
    sched_setaffinity(None, &mask)
}

/// Lets the calling thread run on every CPU of its cgroup, if it has inherited a mask of only one.
pub fn leave_single_cpu() {
    if allowed().len() == 1 {
        unpin();
    }
}

/// Lets the calling thread run on every CPU of its cgroup.
fn unpin() {
    let mut all = CpuSet::new();
    for cpu in 0..CpuSet::MAX_CPU {
        all.set(cpu);
    }
    // The kernel drops the CPUs that the cgroup forbids. If it refuses, the thread is only slower.
    let _ = sched_setaffinity(None, &all);
}

/// Returns the tightest cgroup quota that applies to this process, in whole CPUs, or `None` if there is none.
///
/// `std::thread::available_parallelism` cannot serve, since it mixes in the affinity mask. A pinned rank's mask says
/// nothing about the CPUs of its peers. The quota of a group above a container's own is hidden from the container.
pub fn quota() -> Option<usize> {
    quota_under(Path::new("/"))
}

/// The tests pass a made-up tree as `root`.
fn quota_under(root: &Path) -> Option<usize> {
    let memberships = fs::read(root.join("proc/self/cgroup")).ok()?;
    let mount_table = fs::read(root.join("proc/self/mountinfo")).ok()?;
    let mounts = lines_of(&mount_table).filter_map(CgroupMount::parse);
    mounts.filter_map(|mount| mount.tightest_quota(root, &memberships)).min()
}

/// Skips a line that is not UTF-8, so that one odd name does not hide the others.
fn lines_of(text: &[u8]) -> impl Iterator<Item = &str> {
    text.split(|&byte| byte == b'\n').filter_map(|line| str::from_utf8(line).ok())
}

/// A host can have both versions at once. The CPU controller is then in one of them, and the other has no quota files.
#[derive(Clone, Copy)]
enum CgroupVersion {
    V1,
    V2,
}

impl CgroupVersion {
    /// Returns the group in a line of /proc/self/cgroup, such as `4:cpu,cpuacct:/job`, if the line is for this version.
    fn group_in(self, membership: &str) -> Option<&Path> {
        let (_hierarchy, rest) = membership.split_once(':')?;
        let (controllers, group) = rest.split_once(':')?;
        let is_for_this_version = match self {
            Self::V1 => lists_cpu_controller(controllers),
            Self::V2 => controllers.is_empty(),
        };
        is_for_this_version.then_some(Path::new(group))
    }

    /// Reads the quota that is set on one group, whatever its ancestors have.
    fn read_quota(self, folder: &Path) -> Option<usize> {
        let read = |file| read_to_string(folder.join(file)).ok();
        match self {
            Self::V1 => whole_cpus(&read("cpu.cfs_quota_us")?, &read("cpu.cfs_period_us")?),
            Self::V2 => {
                let limit = read("cpu.max")?;
                let (quota, period) = limit.split_once(' ')?;
                whole_cpus(quota, period)
            }
        }
    }
}

/// A mounted tree of cgroups that may have CPU quotas.
struct CgroupMount {
    version: CgroupVersion,
    /// The group whose files are at the mount point. In a container, this is often the container's own group.
    top_group: PathBuf,
    mount_point: PathBuf,
}

impl CgroupMount {
    /// Parses a line of /proc/self/mountinfo, such as `36 30 0:32 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu`.
    fn parse(line: &str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let (file_system_type, rest) = file_system.split_once(' ')?;
        let (_source, options) = rest.split_once(' ')?;
        let version = match file_system_type {
            "cgroup" if lists_cpu_controller(options) => CgroupVersion::V1,
            "cgroup2" => CgroupVersion::V2,
            _ => return None,
        };
        let mut paths = mount.split(' ').skip(3);
        let top_group = unescape(paths.next()?);
        let mount_point = unescape(paths.next()?);
        Some(Self { version, top_group, mount_point })
    }

    /// Looks at the process's group, and at all its ancestors that this mount shows.
    fn tightest_quota(&self, root: &Path, memberships: &[u8]) -> Option<usize> {
        let own_group = lines_of(memberships).find_map(|line| self.version.group_in(line))?;
        let below_top = own_group.strip_prefix(&self.top_group).ok()?;
        // The kernel writes `/..` for a group outside the process's cgroup namespace.
        if below_top.components().any(|name| name == Component::ParentDir) {
            return None;
        }
        let top_folder = root.join(self.mount_point.strip_prefix("/").ok()?);
        below_top.ancestors().filter_map(|group| self.version.read_quota(&top_folder.join(group))).min()
    }
}

fn lists_cpu_controller(list: &str) -> bool {
    list.split(',').any(|name| name == "cpu")
}

/// Undoes the octal escapes of /proc/self/mountinfo. The backslash comes last, so that it starts no further escape.
fn unescape(path: &str) -> PathBuf {
    path.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n").replace(r"\134", r"\").into()
}

/// Divides a quota by its period, rounding down. A quota of `max` or -1 means no limit, and gives `None`.
fn whole_cpus(quota: &str, period: &str) -> Option<usize> {
    let quota: usize = quota.trim().parse().ok()?;
    let period: usize = period.trim().parse().ok()?;
    quota.checked_div(period)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_moves_and_keeps_its_mask() {
        let cpus = allowed();
        let arrives_on = |&cpu: &usize| {
            move_to(cpu);
            current() == cpu
        };
        // The scheduler may move the thread on at once, so one round in which it has not is enough.
        assert!((0..100).any(|_| cpus.iter().take(2).all(arrives_on)));
        assert_eq!(allowed(), cpus);
    }

    #[test]
    fn a_move_does_not_widen_a_mask() {
        let pinned = std::thread::spawn(|| {
            let cpu = current();
            pin_to(cpu).unwrap();
            move_to(cpu);
            assert_eq!(allowed(), [cpu]);
        });
        pinned.join().unwrap();
    }

    #[test]
    fn a_pinned_thread_does_not_move() {
        let pinned = std::thread::spawn(|| {
            let cpus = allowed();
            pin_to(cpus[0]).unwrap();
            move_to(cpus[cpus.len() - 1]);
            assert_eq!(current(), cpus[0]);
            assert_eq!(allowed(), [cpus[0]]);
        });
        pinned.join().unwrap();
    }

    const VERSION_1_MOUNTS: &str = "\
        22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n\
        35 30 0:31 / /sys/fs/cgroup/cpuset rw shared:14 - cgroup cgroup rw,cpuset\n\
        36 30 0:32 / /sys/fs/cgroup/cpu rw shared:15 master:2 - cgroup cgroup rw,cpu\n";
    const VERSION_2_MOUNT: &str = "30 22 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw,nsdelegate\n";

    /// A made-up root folder with the files of /proc and of the cgroups.
    struct Tree(PathBuf);

    impl Tree {
        fn new(memberships: &str, mounts: impl AsRef<[u8]>) -> Self {
            let name = format!("gxcl-cgroups-{}-{:?}", std::process::id(), std::thread::current().id());
            let tree = Self(std::env::temp_dir().join(name));
            tree.write("proc/self", "cgroup", memberships);
            tree.write("proc/self", "mountinfo", mounts);
            tree
        }

        fn write(&self, folder: &str, file: &str, contents: impl AsRef<[u8]>) {
            let folder = self.0.join(folder);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join(file), contents).unwrap();
        }

        fn set_version_1_quota(&self, folder: &str, microseconds: i64) {
            self.write(folder, "cpu.cfs_quota_us", format!("{microseconds}\n"));
            self.write(folder, "cpu.cfs_period_us", "100000\n");
        }

        fn quota(&self) -> Option<usize> {
            quota_under(&self.0)
        }
    }

    impl Drop for Tree {
        fn drop(&mut self) {
            fs::remove_dir_all(&self.0).unwrap();
        }
    }

    #[test]
    fn the_tightest_version_1_quota_of_the_group_and_its_ancestors_counts() {
        let tree = Tree::new("3:cpuset:/other\n2:cpuacct:/other\n1:cpu:/jobs/a:b/rank\n", VERSION_1_MOUNTS);
        tree.set_version_1_quota("sys/fs/cgroup/cpu", -1);
        tree.set_version_1_quota("sys/fs/cgroup/cpu/other", 100_000);
        tree.set_version_1_quota("sys/fs/cgroup/cpu/jobs/a:b/rank", -1);
        assert_eq!(tree.quota(), None);
        tree.set_version_1_quota("sys/fs/cgroup/cpu/jobs", 400_000);
        assert_eq!(tree.quota(), Some(4));
        tree.set_version_1_quota("sys/fs/cgroup/cpu/jobs/a:b/rank", 300_000);
        assert_eq!(tree.quota(), Some(3));
    }

    #[test]
    fn the_tightest_version_2_quota_of_the_group_and_its_ancestors_counts() {
        let tree = Tree::new("0::/jobs/rank\n", VERSION_2_MOUNT);
        tree.write("sys/fs/cgroup/jobs/rank", "cpu.max", "max 100000\n");
        assert_eq!(tree.quota(), None);
        tree.write("sys/fs/cgroup/jobs/rank", "cpu.max", "800000 100000\n");
        assert_eq!(tree.quota(), Some(8));
        tree.write("sys/fs/cgroup/jobs", "cpu.max", "100000 50000\n");
        assert_eq!(tree.quota(), Some(2));
    }

    #[test]
    fn the_controller_may_share_a_mount_that_is_anywhere() {
        let mount = r"36 30 0:32 / /my\040groups/cpu,cpuacct rw - cgroup none rw,cpuacct,cpu";
        let tree = Tree::new("4:cpuacct,cpu:/job\n", mount);
        tree.set_version_1_quota("my groups/cpu,cpuacct/job", 200_000);
        assert_eq!(tree.quota(), Some(2));
    }

    #[test]
    fn a_container_may_have_its_own_group_as_the_root_of_the_mount() {
        let mount = r"36 30 0:32 /pods/a\134x2db /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct";
        let tree = Tree::new(r"4:cpu,cpuacct:/pods/a\x2db", mount);
        tree.set_version_1_quota("sys/fs/cgroup/cpu,cpuacct", 600_000);
        tree.set_version_1_quota("sys/fs/cgroup/cpu,cpuacct/pods", 200_000);
        assert_eq!(tree.quota(), Some(6));
        tree.write("proc/self", "cgroup", r"4:cpu,cpuacct:/pods/a\x2db/pods");
        assert_eq!(tree.quota(), Some(2));
    }

    #[test]
    fn a_container_may_have_a_cgroup_namespace() {
        let tree = Tree::new("0::/\n", VERSION_2_MOUNT);
        tree.write("sys/fs/cgroup", "cpu.max", "300000 100000\n");
        assert_eq!(tree.quota(), Some(3));
    }

    #[test]
    fn a_mount_that_does_not_hold_the_group_does_not_count() {
        let tree = Tree::new("0::/../outside\n", VERSION_2_MOUNT);
        tree.write("sys/fs/cgroup", "cpu.max", "300000 100000\n");
        assert_eq!(tree.quota(), None);
        tree.write("proc/self", "cgroup", "0::/job10\n");
        tree.write("proc/self", "mountinfo", "30 22 0:26 /job1 /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");
        assert_eq!(tree.quota(), None);
    }

    #[test]
    fn a_hybrid_host_may_have_the_controller_in_either_version() {
        let unified = "46 30 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n";
        let tree = Tree::new("1:cpu:/old\n0::/new\n", [VERSION_1_MOUNTS, unified].concat());
        tree.set_version_1_quota("sys/fs/cgroup/cpu/old", 500_000);
        assert_eq!(tree.quota(), Some(5));
        tree.write("proc/self", "cgroup", "3:cpuset:/old\n0::/new\n");
        tree.write("sys/fs/cgroup/unified/new", "cpu.max", "700000 100000\n");
        assert_eq!(tree.quota(), Some(7));
    }

    #[test]
    fn lines_that_make_no_sense_are_skipped() {
        let mounts = [b"\n - \n23 22 8:2 / /caf\xe9 rw - ext4 /dev/sda2 rw\n", VERSION_2_MOUNT.as_bytes()].concat();
        let tree = Tree::new("\n1:cpu\n0::/\n", mounts);
        tree.write("sys/fs/cgroup", "cpu.max", "300000 100000\n");
        assert_eq!(tree.quota(), Some(3));
        assert_eq!(quota_under(&tree.0.join("without proc")), None);
    }

    #[test]
    fn quotas_round_down_and_unlimited_is_none() {
        assert_eq!(whole_cpus("250000", "100000\n"), Some(2));
        assert_eq!(whole_cpus("max", "100000"), None);
        assert_eq!(whole_cpus("-1\n", "100000\n"), None);
        assert_eq!(whole_cpus("", ""), None);
    }
}
