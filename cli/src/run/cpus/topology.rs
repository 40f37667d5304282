//! Reads from sysfs which socket, NUMA node, L3 cache and core each CPU belongs to.

use std::fs::{read_dir, read_to_string};
use std::path::Path;

/// The kernel has a folder for each CPU in this one.
pub const SYSFS_FOLDER: &str = "/sys/devices/system/cpu";

/// One hardware thread. `None` means that the kernel does not say, as is common on AArch64 and in containers.
///
/// A cache and a core go by the number of their first CPU. The kernel's own ids can be missing or repeated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cpu {
    pub number: usize,
    pub socket: Option<usize>,
    pub numa_node: Option<usize>,
    pub l3_cache: Option<usize>,
    /// A CPU whose siblings are unknown counts as a core of its own.
    pub core: usize,
}

impl Cpu {
    pub fn read(sysfs_folder: &Path, number: usize) -> Self {
        let folder = sysfs_folder.join(format!("cpu{number}"));
        Self {
            number,
            socket: read_first_number(&folder.join("topology/physical_package_id")),
            numa_node: read_numa_node(&folder),
            l3_cache: read_l3_cache(&folder),
            core: read_first_number(&folder.join("topology/thread_siblings_list")).unwrap_or(number),
        }
    }
}

/// A CPU's folder has a link to its node, with a name such as `node1`.
fn read_numa_node(cpu_folder: &Path) -> Option<usize> {
    let mut entries = read_dir(cpu_folder).ok()?.flatten();
    entries.find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok())
}

/// The L3 cache is not always `index3`, since a CPU may show fewer than three caches below it.
fn read_l3_cache(cpu_folder: &Path) -> Option<usize> {
    let mut caches = read_dir(cpu_folder.join("cache")).ok()?.flatten();
    let l3_cache = caches.find(|cache| read_first_number(&cache.path().join("level")) == Some(3))?;
    read_first_number(&l3_cache.path().join("shared_cpu_list"))
}

/// Reads a number, or the first of a list such as `4-7,12`. The kernel's -1 for "unknown" gives `None`.
fn read_first_number(file: &Path) -> Option<usize> {
    let text = read_to_string(file).ok()?;
    text.trim().split([',', '-']).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    /// Reads a CPU from a made-up sysfs, in which that CPU's folder has these files.
    fn read_made_up(number: usize, files: &[(&str, &str)]) -> Cpu {
        let sysfs = std::env::temp_dir().join(format!("gxcl-sysfs-{}-{number}", std::process::id()));
        fs::create_dir_all(&sysfs).unwrap();
        for (name, text) in files {
            let path = sysfs.join(format!("cpu{number}/{name}"));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let cpu = Cpu::read(&sysfs, number);
        fs::remove_dir_all(sysfs).unwrap();
        cpu
    }

    #[test]
    fn an_x86_server_shows_everything() {
        let files = [
            ("topology/physical_package_id", "1"),
            ("topology/core_id", "0"),
            ("topology/thread_siblings_list", "13,77"),
            ("node11/cpulist", "12-15,76-79"),
            ("cache/uevent", ""),
            ("cache/index2/level", "2"),
            ("cache/index2/shared_cpu_list", "13,77"),
            ("cache/index3/level", "3"),
            ("cache/index3/shared_cpu_list", "8-15,72-79"),
        ];
        let expected = Cpu { number: 77, socket: Some(1), numa_node: Some(11), l3_cache: Some(8), core: 13 };
        assert_eq!(read_made_up(77, &files), expected);
    }

    #[test]
    fn the_l3_cache_is_found_by_its_level() {
        let files = [
            ("cache/index2/level", "3"),
            ("cache/index2/shared_cpu_list", "4-7"),
            ("cache/index3/level", "4"),
            ("cache/index3/shared_cpu_list", "0-7"),
        ];
        assert_eq!(read_made_up(6, &files).l3_cache, Some(4));
    }

    #[test]
    fn an_aarch64_host_may_show_no_socket_and_no_l3_cache() {
        let files = [
            ("topology/physical_package_id", "-1"),
            ("topology/core_id", "1"),
            ("topology/thread_siblings_list", "5"),
            ("node0/cpulist", "0-7"),
            ("cache/index2/level", "2"),
            ("cache/index2/shared_cpu_list", "4-7"),
        ];
        let expected = Cpu { number: 5, socket: None, numa_node: Some(0), l3_cache: None, core: 5 };
        assert_eq!(read_made_up(5, &files), expected);
    }

    #[test]
    fn a_container_may_show_nothing() {
        assert_eq!(read_made_up(3, &[]), Cpu { number: 3, socket: None, numa_node: None, l3_cache: None, core: 3 });
    }
}
