//! Tests signals and failures, and that nothing is left running.

use super::{launcher_line, run_script, start_script};
use crate::support::{INTERRUPTED, KILLED, TERMINATED, has_ended, send_signal, state_of, test_folder, wait_until};
use crate::terminal::{CTRL_C, CTRL_Z, Terminal};
use rustix::process::Signal;

#[test]
fn a_failing_rank_ends_the_job_with_its_status() {
    let output = run_script("a,b:2", &[], "setsid sleep 90 & echo $$ $!; [ $GXCL_RANK = 1 ] && exit 7; wait");
    assert_eq!(output.status, 7);
    assert_eq!(output.stderr, "gxcl: rank 1 on host b exited with status 7\n");
    assert_eq!(output.stdout.split_whitespace().filter(|pid| has_ended(pid)).count(), 6);
}

#[test]
fn with_keep_going_the_others_outlive_a_crash_and_a_lost_host() {
    let script =
        "case $TEST_HOST in a) kill -9 $$;; b) kill -9 $TEST_SSH_PID; sleep 90;; esac; sleep 2.5; echo through";
    let output = run_script("a,b,c", &["--keep-going"], script);
    output.assert_success();
    assert_eq!(output.stdout, "through\n");
    assert_eq!(output.stderr.matches("the others go on").count(), 2, "{output:?}");
    assert_eq!(run_script("a,b", &["--keep-going"], "kill -9 $$").status, KILLED);
}

#[test]
fn signals_are_forwarded() {
    let mut handles_it = start_script(&[], "trap 'exit 0' USR1; echo ready; sleep 60 & wait");
    assert_eq!(handles_it.end_with(Signal::USR1), Some(0));
    let mut dies_of_it = start_script(&[], "echo ready; exec sleep 60");
    assert_eq!(dies_of_it.end_with(Signal::TERM), Some(TERMINATED));
}

#[test]
fn nothing_outlives_a_killed_launcher() {
    let mut job = start_script(&[], "setsid sleep 60 & echo $$ $! $PPID $TEST_SSH_PID; wait");
    assert_eq!(job.end_with(Signal::KILL), None);
    wait_until(|| job.pids().into_iter().all(has_ended));
}

#[test]
fn nothing_outlives_a_killed_ssh() {
    let mut job = start_script(&[], "setsid sleep 60 & echo $TEST_SSH_PID $$ $!; wait");
    send_signal(job.pids()[0], Signal::KILL);
    assert_eq!(job.wait(), Some(1));
    assert!(job.pids().into_iter().all(has_ended));
    let message = job.read_stderr();
    assert!(message.starts_with("gxcl: lost host ") && message.ends_with("was ended by signal 9\n"), "{message}");
}

#[test]
fn ctrl_z_during_the_login_holds_the_ranks_back() {
    let root = test_folder();
    let mut terminal = Terminal::start("PS1='prompt ' exec sh -i");
    terminal.expect("prompt ");
    let folder = shlex::try_quote(root.to_str().unwrap()).unwrap();
    terminal.type_keys(&format!("cd {folder}; TEST_ROOT=$PWD {} touch started\n", launcher_line("slow")));
    terminal.expect("logging in");
    terminal.type_keys(CTRL_Z);
    terminal.expect("prompt ");

    std::fs::write(root.join("go"), "").unwrap();
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert!(!root.join("started").exists());
    terminal.type_keys("fg; exit $?\n");
    assert_eq!(terminal.wait(), Some(0));
    assert!(root.join("started").exists());
}

#[test]
fn ctrl_z_suspends_the_ranks_and_ctrl_c_ends_them() {
    let mut terminal = Terminal::start("PS1='prompt ' exec sh -i");
    terminal.expect("prompt ");
    let script = r#"printf "%s=%s\n" pid $$; read word && echo got=$word; sleep 60; true"#;
    terminal.type_keys(&format!("{} sh -c '{script}'\n", launcher_line("a,b")));
    let pids = [terminal.expect_line("pid="), terminal.expect_line("pid=")];

    terminal.type_keys(CTRL_Z);
    terminal.expect("prompt ");
    wait_until(|| pids.iter().all(|pid| state_of(pid) == Some('T')));
    terminal.type_keys("fg\n");
    wait_until(|| pids.iter().all(|pid| state_of(pid) != Some('T')));
    terminal.type_keys("hello\n");
    terminal.expect("got=hello");

    terminal.type_keys(CTRL_C);
    terminal.expect("prompt ");
    assert!(pids.iter().all(|pid| has_ended(pid)));
    terminal.type_keys("exit $?\n");
    assert_eq!(terminal.wait(), Some(INTERRUPTED));
}
