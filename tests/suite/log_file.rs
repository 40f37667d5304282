//! `NCCL_DEBUG_FILE` sends the log to a file, and NCCL's configuration files can set it.

use crate::support::*;
use std::ffi::CString;
use std::fs;

/// Makes a communicator, and logs a warning that has the words "root <root>".
fn cause_a_warning(root: usize) {
    assert_eq!(Comm::all(1)[0].broadcast(&mut [0], root), gxclInvalidArgument);
}

#[test]
fn the_file_takes_the_log_from_the_level_warn_on() {
    let folder = TempFolder::empty();
    let path = folder.path_of("log");
    for (level, goes_to_file) in [("VERSION", false), ("WARN", true), ("INFO", true)] {
        fs::write(&path, "an earlier run\n").unwrap();
        let stderr = log_of(&[("NCCL_DEBUG", level), ("NCCL_DEBUG_FILE", &path)], || {
            // This fails before any init.
            assert_eq!(gxclGroupEnd(), gxclInvalidUsage);
            cause_a_warning(7);
            cause_a_warning(8);
        });
        let file = folder.read("log");
        assert_eq!(stderr.is_empty(), goes_to_file, "{stderr}");
        assert_eq!(file.contains("an earlier run"), !goes_to_file, "{file}");
        for words in ["GroupEnd", "is in use", "root 7", "root 8"] {
            assert_eq!(file.contains(words), goes_to_file, "{file}");
        }
    }
}

#[test]
fn a_forked_child_has_its_own_file_and_an_executed_program_none() {
    let folder = TempFolder::empty();
    log_of(&[("GXCL_DEBUG", "WARN"), ("GXCL_DEBUG_FILE", &folder.path_of("%h.%p"))], || {
        let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
        let host = host.trim().split('.').next().unwrap();
        let own_log = || folder.read(&format!("{host}.{}", std::process::id()));
        cause_a_warning(7);
        isolated(|| {
            cause_a_warning(8);
            assert!(own_log().contains("root 8") && !own_log().contains("root 7"));
        });
        assert!(own_log().contains("root 7") && !own_log().contains("root 8"));

        let listing = std::process::Command::new("ls").args(["-l", "/proc/self/fd"]).output().unwrap();
        let descriptors = String::from_utf8(listing.stdout).unwrap();
        assert!(descriptors.contains("->") && !descriptors.contains(&folder.path_of("")), "{descriptors}");
    });
}

#[test]
fn a_forked_child_adds_to_a_file_of_the_same_name() {
    let folder = TempFolder::empty();
    log_of(&[("NCCL_DEBUG", "WARN"), ("NCCL_DEBUG_FILE", &folder.path_of("log"))], || {
        cause_a_warning(7);
        isolated(|| cause_a_warning(8));
        cause_a_warning(9);
    });
    let file = folder.read("log");
    assert!(["root 7", "root 8", "root 9"].iter().all(|words| file.contains(words)), "{file}");
}

#[test]
fn the_name_of_stderr_does_not_erase_the_programs_output() {
    let stderr = log_of(&[("NCCL_DEBUG", "WARN"), ("NCCL_DEBUG_FILE", "/dev/stderr")], || {
        unsafe { libc::write(libc::STDERR_FILENO, c"before\n".as_ptr().cast(), 7) };
        cause_a_warning(7);
    });
    assert!(stderr.starts_with("before\n") && stderr.contains("root 7"), "{stderr}");
}

#[test]
fn a_file_that_cannot_be_opened_fails_init_only_in_the_gxcl_spelling() {
    let folder = TempFolder::empty();
    let fifo = CString::new(folder.path_of("fifo")).unwrap();
    assert_eq!(unsafe { libc::mkfifo(fifo.as_ptr(), 0o600) }, 0);
    for path in ["missing/log", "", "fifo"].map(|name| folder.path_of(name)) {
        let stderr = log_of(&[("NCCL_DEBUG", "WARN"), ("NCCL_DEBUG_FILE", &path)], || {
            cause_a_warning(7);
            cause_a_warning(8);
        });
        assert!(stderr.matches("NCCL_DEBUG_FILE").count() == 1 && stderr.contains("root 7"), "{stderr}");
        log_of(&[("NCCL_DEBUG", "WARN"), ("GXCL_DEBUG_FILE", &path)], || {
            let mut comm = null_mut();
            fails(unsafe { gxclCommInitAll(&mut comm, 1, null()) }, gxclInvalidArgument, &["GXCL_DEBUG_FILE", &path]);
        });
    }
}

#[test]
fn a_full_disk_hides_no_line() {
    let stderr = log_of(&[("NCCL_DEBUG", "WARN"), ("NCCL_DEBUG_FILE", "/dev/full")], || cause_a_warning(7));
    assert!(stderr.contains("root 7"), "{stderr}");
}

#[test]
fn the_users_configuration_file_counts_and_leaves_the_environment_alone() {
    let folder = TempFolder::empty();
    let lines = format!("NCCL_DEBUG=WARN\nNCCL_DEBUG_FILE={}\nNCCL_SHM_DISABLE=1\nprose\n", folder.path_of("log"));
    fs::write(folder.path_of(".nccl.conf"), lines).unwrap();
    let stderr = log_of(&[("HOME", &folder.path_of("")), ("NCCL_CONF_FILE", "")], || {
        Comm::all(2);
        assert_eq!(std::env::var_os("NCCL_SHM_DISABLE"), None);
    });
    let file = folder.read("log");
    assert!(stderr.is_empty() && file.contains("transports: tcp") && file.contains("line 4 "), "{stderr}{file}");
}
