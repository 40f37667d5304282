//! A reader such as `head` may go at any time. Every subcommand then ends without a message.

use crate::support::{GXCL, Output, command, output_of, test_folder, wait_for_output};
use crate::trace::{Layer, write_trace};
use std::io::{BufRead, BufReader};

fn run_without_reader(arguments: &[&str]) -> Output {
    let (_, closed) = std::io::pipe().unwrap();
    output_of(command(arguments).stdout(closed))
}

#[track_caller]
fn assert_quiet(output: &Output, status: i32) {
    let is_progress = |line: &str| line.starts_with("gxcl: doctor: ");
    assert!(output.status == status && output.stderr.lines().all(is_progress), "{output:?}");
}

#[test]
fn perf_stops_on_all_ranks_after_the_first_line() {
    // So many sizes would outlast the test's time limit.
    let mut perf = command(&["perf", "-n", "3", "-b", "8", "-e", "700K", "-i", "8"]).spawn().unwrap();
    let first_line = BufReader::new(perf.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(first_line.starts_with("# gxcl"), "{first_line}");
    assert_quiet(&wait_for_output(perf), 0);
}

#[test]
fn what_only_prints_succeeds() {
    let printers: [&[&str]; 6] = [
        &["--help"],
        &["completions", "bash"],
        &["man"],
        &["perf", "-e", "8", "--json"],
        &["doctor"],
        &["run", "-n", "2", GXCL, "doctor", "--json"],
    ];
    for arguments in printers {
        assert_quiet(&run_without_reader(arguments), 0);
    }
}

#[test]
fn run_gives_the_status_of_sigpipe_without_a_message() {
    const BROKEN_PIPE: i32 = 128 + 13;
    assert_quiet(&run_without_reader(&["run", "-n", "2", "yes"]), BROKEN_PIPE);
    assert_quiet(&run_without_reader(&["run", "-n", "2", "--tag-output", "yes"]), BROKEN_PIPE);
    // While the reader is there, a broken pipe is the rank's own failure.
    crate::support::run_script(1, "kill -PIPE $$").assert_failure(BROKEN_PIPE, "signal 13");
}

#[test]
fn trace_diff_keeps_its_verdict() {
    let folder = test_folder();
    let one = write_trace(&folder.join("one.mtrc"), &[Layer::new("a", &[1.0])]);
    let two = write_trace(&folder.join("two.mtrc"), &[Layer::new("a", &[2.0])]);
    assert_quiet(&run_without_reader(&["trace", "show", &one]), 0);
    assert_quiet(&run_without_reader(&["trace", "diff", &one, &one, "--errors"]), 0);
    assert_quiet(&run_without_reader(&["trace", "diff", &one, &two, "--json"]), 1);
}
