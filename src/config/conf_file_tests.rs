//! Tests which configuration files count, and how they are read.

use super::environment::Environment;
use super::settings::Settings;
use rustix::fs::{CWD, Mode, mkfifoat};
use std::fs;
use std::path::PathBuf;

/// A folder that stands for both the home directory and `/etc`.
struct Folder(PathBuf);

impl Folder {
    fn new(test: &str) -> Self {
        let path = std::env::temp_dir().join(format!("gxcl-conf-{test}-{}", std::process::id()));
        fs::create_dir_all(&path).unwrap();
        Self(path)
    }

    /// Returns the file's path.
    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        fs::write(self.0.join(name), contents).unwrap();
        self.path_of(name)
    }

    fn path_of(&self, name: &str) -> String {
        self.0.join(name).to_str().unwrap().to_owned()
    }

    /// Returns what `read` makes of an environment with these variables, and the warnings.
    fn read<T>(&self, variables: &[(&str, &str)], read: impl FnOnce(&Environment) -> T) -> (T, Vec<String>) {
        let lookup = |wanted: &str| match variables.iter().find(|&&(name, _)| name == wanted) {
            Some((_, value)) => Some(value.into()),
            None => (wanted == "HOME").then(|| self.0.clone().into()),
        };
        let system_file = self.0.join("nccl.conf");
        let environment = Environment::new(&lookup, Some(&system_file));
        (read(&environment), environment.into_warnings())
    }

    /// Returns the values of `NCCL_A`, `NCCL_B` and `NCCL_C`, which are empty where unset, and the warnings.
    fn values(&self, variables: &[(&str, &str)]) -> ([String; 3], Vec<String>) {
        self.read(variables, |environment| {
            ["NCCL_A", "NCCL_B", "NCCL_C"]
                .map(|name| environment.exact(name).map(|variable| variable.value).unwrap_or_default())
        })
    }

    #[track_caller]
    fn assert_values(&self, variables: &[(&str, &str)], expected: [&str; 3]) {
        assert_eq!(self.values(variables), (expected.map(String::from), Vec::new()));
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

#[test]
fn the_environment_comes_before_the_users_file_and_that_before_the_systems() {
    let folder = Folder::new("order");
    folder.assert_values(&[], ["", "", ""]);
    folder.write("nccl.conf", "NCCL_A=system\nNCCL_B=system\nNCCL_C=system\n");
    folder.write(".nccl.conf", "NCCL_A=home\nNCCL_B=home\nNCCL_B=again\n");
    let named = folder.write("named", "NCCL_A=named\nNCCL_C=\n");
    folder.assert_values(&[("NCCL_A", "environment")], ["environment", "home", "system"]);
    folder.assert_values(&[("NCCL_A", ""), ("NCCL_CONF_FILE", "")], ["", "home", "system"]);
    folder.assert_values(&[("NCCL_CONF_FILE", &named)], ["named", "system", ""]);
    folder.assert_values(&[("NCCL_CONF_FILE", "/dev/null")], ["system"; 3]);
    folder.assert_values(&[("HOME", "")], ["system"; 3]);
}

#[test]
fn all_settings_see_the_files() {
    let folder = Folder::new("settings");
    folder.write("nccl.conf", "NCCL_SHM_DISABLE=1\nNCCL_NET=Socket\nNCCL_IB_TC=0x6a\nNCCL_SOCKET_IFNAME==ens1f0\n");
    let settings = folder.read(&[], Settings::read).0.unwrap();
    assert!(!settings.transports.shm && !settings.transports.rdma);
    assert_eq!(settings.rdma.traffic_class, 106);
    assert_eq!(settings.interfaces.unwrap().value, "=ens1f0");
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let folder = Folder::new("forms");
    for text in [
        &b"NCCL_A==x\nNCCL_B=y z#1"[..],
        b"\xef\xbb\xbfNCCL_A==x\r\n\r\nNCCL_B=y z#1\r\n",
        b"NCCL_A==x\rNCCL_B=y z#1\r",
        b"  # caf\xe9\n#NCCL_C=no\n\tNCCL_A = =x \nFI_PROVIDER=efa\nNCCL_B=y z#1 # why\nNCCL_C= # none\n",
        b"#!/bin/sh\nexport NCCL_A=\"=x\" # why\nexport\tNCCL_B='y z#1'\nNCCL_C=''\n",
    ] {
        folder.write(".nccl.conf", text);
        folder.assert_values(&[], ["=x", "y z#1", ""]);
    }
}

#[test]
fn a_bad_line_gets_a_warning_and_the_others_count() {
    let folder = Folder::new("lines");
    for (line, cause) in [
        ("NCCL_A 1", "NCCL_NAME=value"),
        ("set NCCL_A=1", "NCCL_NAME=value"),
        ("nccl_a=1", "capitals"),
        ("NCCL_A=\"1", "not closed"),
        ("NCCL_A='1'2", "after the closing quote"),
        ("GXCL_ENCRYPTION=1", "only in the environment"),
    ] {
        folder.write(".nccl.conf", format!("NCCL_B=2\r\n{line}\r\nNCCL_C=3\r\n"));
        let (values, warnings) = folder.values(&[]);
        assert_eq!(values, ["", "2", "3"]);
        assert!(matches!(&warnings[..], [only] if only.contains("line 2 ") && only.contains(cause)), "{warnings:?}");
    }
    folder.write(".nccl.conf", "prose\n".repeat(1000));
    assert_eq!(folder.values(&[]).1.len(), 5);
}

#[test]
fn an_unusable_file_gets_a_warning_and_the_systems_counts() {
    let folder = Folder::new("files");
    folder.write("nccl.conf", "NCCL_A=system");
    let fifo = folder.path_of("fifo");
    mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
    for (path, cause) in [
        (folder.path_of("missing"), "No such file"),
        (folder.path_of(""), "directory"),
        (fifo, "pipe"),
        ("/dev/zero".to_owned(), "device"),
        (folder.write("huge", "NCCL_A=huge\n".repeat(100_000)), "larger than"),
        (folder.write("wide", b"\xff\xfeN\0C\0"), "UTF-16"),
    ] {
        let (values, warnings) = folder.values(&[("NCCL_CONF_FILE", &path)]);
        assert_eq!(values, ["system", "", ""]);
        assert!(matches!(&warnings[..], [only] if only.contains(&path) && only.contains(cause)), "{warnings:?}");
    }
}
