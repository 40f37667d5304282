//! Tests `gxcl run --hosts` with a script in place of ssh, so that every host is this one, on loopback.

mod ending;
mod starting;
mod streams;

use crate::support::{BackgroundJob, GXCL, Output, command, output_of};
use std::process::{Command, Stdio};

const STAND_IN_SSH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tool/run_hosts/stand-in-ssh");

fn arguments(hosts: &str) -> [&str; 7] {
    ["run", "--ssh", STAND_IN_SSH, "-x", "GXCL_SOCKET_IFNAME==lo", "--hosts", hosts]
}

/// A command that launches on the hosts, and is killed if it hangs. The caller adds the program.
fn launcher(hosts: &str) -> Command {
    command(&arguments(hosts))
}

/// The same as a line for a shell.
fn launcher_line(hosts: &str) -> String {
    shlex::try_join([GXCL].into_iter().chain(arguments(hosts))).unwrap()
}

fn run_script(hosts: &str, options: &[&str], script: &str) -> Output {
    output_of(launcher(hosts).args(options).args(["sh", "-c", script]))
}

/// Starts a script on the hosts `a` and `b`, and returns once each has printed a line.
fn start_script(options: &[&str], script: &str) -> BackgroundJob {
    let mut command = Command::new(GXCL);
    command.args(arguments("a,b")).args(options).args(["sh", "-c", script]);
    BackgroundJob::start_command(command.stdin(Stdio::null()).stderr(Stdio::piped()))
}
