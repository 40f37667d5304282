//! Tests `gxcl status`.

use crate::support::{BackgroundJob, GXCL, gxcl, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use std::process::Command;

/// Each rank prints its number and its process id, and then becomes a `timeout` whose only child uses gxcl.
fn pid_of_rank(job: &BackgroundJob, rank: usize) -> String {
    let prefix = format!("{rank} ");
    let parent = job.first_lines.iter().find_map(|line| line.strip_prefix(&prefix)).unwrap();
    std::fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")).unwrap().trim().to_owned()
}

#[test]
fn it_finds_a_job_by_its_launcher_and_shows_a_stopped_rank() {
    let endless_perf = format!("{GXCL} perf -b 8 -e 8 --iters 1000000000 >/dev/null");
    let mut job = BackgroundJob::start(&format!("echo $GXCL_RANK $$; exec timeout --foreground 60 {endless_perf}"));
    let launcher = job.tool.id().to_string();
    wait_until(|| gxcl(&["status", &launcher]).stdout.contains("AllReduce"));

    let running = pid_of_rank(&job, 0);
    let stopped = pid_of_rank(&job, 1);
    kill_process(Pid::from_raw(stopped.parse().unwrap()).unwrap(), Signal::STOP).unwrap();
    let phrases = ["2 ranks on shm", "rank 0: in ", "waits for rank 1", "rank 1: does not answer"];
    wait_until(|| gxcl(&["status", &running]).prints_all(&phrases));
    gxcl(&["status", &stopped]).assert_failure(1, "may be stopped");
    job.end_with(Signal::KILL);
}

#[test]
fn it_says_when_there_is_no_job() {
    let mut idle = Command::new("sleep").arg("60").spawn().unwrap();
    let output = gxcl(&["status", &idle.id().to_string()]);
    idle.kill().unwrap();
    idle.wait().unwrap();
    output.assert_failure(1, "uses gxcl");
    gxcl(&["status", "4000000000"]).assert_failure(1, "no process");
}
