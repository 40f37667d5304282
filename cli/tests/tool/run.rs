//! Tests `gxcl run`.

use crate::support::{
    BackgroundJob, GXCL, KILLED, TERMINATED, command, gxcl, gxcl_line, gxcl_with_input, has_ended, output_of,
    run_script, wait_until,
};
use rustix::process::Signal;
use std::process::Command;

#[test]
fn each_rank_gets_its_number_and_only_rank_0_gets_the_input() {
    let script = "echo $GXCL_RANK/$GXCL_WORLD_SIZE $(cat)";
    let output = gxcl_with_input(&["run", "-n", "3", "--", "sh", "-c", script], "hello");
    output.assert_success();
    assert_eq!(output.sorted_lines(), ["0/3 hello", "1/3", "2/3"]);
}

#[test]
fn ranks_get_equal_and_separate_shares_of_the_cpus() {
    let cpus = rustix::thread::sched_getaffinity(None).unwrap().count() as usize;
    let pinned = run_script(cpus, "echo $(nproc) $(grep Cpus_allowed_list /proc/self/status)");
    let mut shares = pinned.sorted_lines();
    shares.dedup();
    assert_eq!(shares.len(), cpus, "{pinned:?}");
    assert!(shares.iter().all(|share| share.starts_with("1 ")), "{pinned:?}");

    let unpinned = gxcl_line("run -n 2 --no-pin nproc");
    assert_eq!(unpinned.stdout, format!("{cpus}\n").repeat(2));
}

#[test]
fn ggml_needs_the_back_end_and_keeps_one_that_is_named() {
    let run_with = |back_end: &str| {
        let mut tool = command(&["run", "--ggml", "-n", "1", "--", "printenv", "GGML_BACKEND_PATH"]);
        output_of(tool.env("GGML_BACKEND_PATH", back_end))
    };
    run_with("").assert_refusal("-DGXCL_GGML_SOURCE_DIR");
    run_with("/usr/lib/libggml-other.so").assert_refusal("only one back end");

    let named = format!("{}/libggml-gxcl.so", env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(&named, "").unwrap();
    assert_eq!(run_with(&named).stdout.trim_end(), named);
}

#[test]
fn a_failing_rank_ends_the_job_with_its_status() {
    let output = run_script(3, "[ $GXCL_RANK = 1 ] && exit 7; trap '' TERM; sleep 90");
    assert_eq!(output.status, 7);
    assert_eq!(output.stderr.trim(), "gxcl: rank 1 exited with status 7");
    assert_eq!(run_script(2, "kill -KILL $$").status, KILLED);
    gxcl(&["run", "-n", "2", "--", "./no such program"]).assert_failure(127, "no such program");
}

#[test]
fn with_keep_going_a_crash_fails_the_job_only_if_all_ranks_crash() {
    let run = |script| gxcl(&["run", "-n", "2", "--keep-going", "--", "sh", "-c", script]);
    let one_crashes = run("[ $GXCL_RANK = 1 ] || kill -9 $$; sleep 2.5; echo through");
    one_crashes.assert_success();
    assert_eq!(one_crashes.stdout, "through\n");
    assert!(one_crashes.stderr.contains("rank 0"), "{one_crashes:?}");

    assert_eq!(run("exit $((3 * GXCL_RANK))").status, 3);
    assert_eq!(run("kill -9 $$").status, KILLED);
}

#[test]
fn signals_are_forwarded() {
    let mut handles_it = BackgroundJob::start("trap 'exit 0' USR1; echo ready; sleep 60 & wait");
    assert_eq!(handles_it.end_with(Signal::USR1), Some(0));
    let mut dies_of_it = BackgroundJob::start("echo ready; exec sleep 60");
    assert_eq!(dies_of_it.end_with(Signal::TERM), Some(TERMINATED));
}

#[test]
fn no_descendant_outlives_the_job() {
    let output = run_script(2, "setsid sleep 60 >/dev/null 2>&1 & echo $!");
    output.assert_success();
    assert_eq!(output.stdout.lines().count(), 2);
    assert!(output.stdout.lines().all(has_ended));
}

#[test]
fn a_closed_standard_error_changes_neither_the_status_nor_the_clean_up() {
    let run = |arguments: &[&str]| {
        let (_, closed) = std::io::pipe().unwrap();
        output_of(command(&["run", "-n", "2"]).args(arguments).stderr(closed))
    };
    let failed = run(&["sh", "-c", "sleep 60 >/dev/null & echo $!; exit 7"]);
    assert_eq!(failed.status, 7);
    assert_eq!(failed.stdout.lines().filter(|pid| has_ended(pid)).count(), 2);
    run(&["--keep-going", "sh", "-c", "[ $GXCL_RANK = 1 ] || kill -9 $$"]).assert_success();
    assert_eq!(run(&["./no such program"]).status, 127);
    assert_eq!(run(&["-x", "NOT_SET_ANYWHERE", "true"]).status, 1);
}

#[test]
fn no_descendant_outlives_a_killed_tool() {
    let mut job = BackgroundJob::start("setsid sleep 60 & echo $$ $!; wait");
    assert_eq!(job.end_with(Signal::KILL), None);
    wait_until(|| job.pids().into_iter().all(has_ended));
}

#[test]
fn children_that_a_shell_left_to_the_tool_are_spared() {
    let script = format!("(sleep 1; echo spared) & exec '{GXCL}' run -n 1 true");
    assert_eq!(Command::new("sh").args(["-c", &script]).output().unwrap().stdout, b"spared\n");
}

#[test]
fn nohup_protects_a_job() {
    let script = "kill -HUP $PPID; sleep 0.2; echo alive";
    let rank = ["env", "--default-signal=HUP", "sh", "-c", script];
    let output = Command::new("nohup").args([GXCL, "run", "-n", "1"]).args(rank).output().unwrap();
    assert_eq!(output.stdout, b"alive\n");
}

#[test]
fn encrypt_and_x_set_variables() {
    assert_eq!(gxcl_line("run -n 1 --encrypt -x A=b=c printenv GXCL_ENCRYPTION A").stdout, "1\nb=c\n");
    gxcl_line("run -n 1 -x NOT_SET_ANYWHERE true").assert_refusal("NOT_SET_ANYWHERE");
    gxcl_line("run -n 1 -x =1 true").assert_refusal("names no variable");
}

#[test]
fn tags_go_before_whole_lines() {
    let script = "printf a; sleep 0.1; printf 'b\\n\\nlast'; echo error >&2; exit $GXCL_RANK";
    let output = gxcl(&["run", "-n", "2", "--tag-output", "sh", "-c", script]);
    assert_eq!(output.sorted_lines(), ["[0] ", "[0] ab", "[0] last", "[1] ", "[1] ab", "[1] last"]);
    output.assert_failure(1, "[1] error\n");
    assert!(output.stderr.ends_with("gxcl: rank 1 exited with status 1\n"), "{output:?}");

    let endless_line = gxcl_line("run -n 1 --tag-output head -c 1048577 /dev/zero");
    assert_eq!(endless_line.stdout.lines().map(str::len).collect::<Vec<_>>(), [4 + (1 << 20), 4 + 1]);
}

#[test]
fn bad_options_get_a_message() {
    gxcl_line("run -n 0 true").assert_refusal("1..=4096");
    gxcl_line("run -n 2").assert_refusal("PROGRAM");
}
