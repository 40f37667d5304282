//! Tests `gxcl status`.

use crate::support::{BackgroundJob, GXCL, command, gxcl, send_signal, wait_for_output, wait_until};
use rustix::process::Signal;
use std::io::{BufRead, BufReader};
use std::process::Command;

/// Each rank prints its number and its process id, and then becomes a `timeout` whose only child uses gxcl.
fn pid_of_rank(job: &BackgroundJob, rank: usize) -> String {
    let prefix = format!("{rank} ");
    let parent = job.first_lines.iter().find_map(|line| line.strip_prefix(&prefix)).unwrap();
    std::fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")).unwrap().trim().to_owned()
}

#[test]
fn it_finds_a_job_by_its_launcher_and_shows_a_stopped_rank() {
    let (mut job, running) = start_endless_job();
    let stopped = pid_of_rank(&job, 1);
    send_signal(&stopped, Signal::STOP);
    let phrases = ["2 ranks on shm", "rank 0: in ", "waits for rank 1", "rank 1: does not answer"];
    wait_until(|| gxcl(&["status", "-i", "0.1", &running]).prints_all(&phrases));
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

fn start_endless_job() -> (BackgroundJob, String) {
    let endless_perf = format!("{GXCL} perf -b 8 -e 8 --iters 1000000000 >/dev/null");
    let job = BackgroundJob::start(&format!("echo $GXCL_RANK $$; exec timeout --foreground 60 {endless_perf}"));
    let launcher = job.tool.id().to_string();
    wait_until(|| gxcl(&["status", "-i", "0.01", &launcher]).stdout.contains("AllReduce"));
    let pid = pid_of_rank(&job, 0);
    (job, pid)
}

#[test]
fn it_prints_figures_as_text_and_for_prometheus() {
    let (mut job, pid) = start_endless_job();
    let text = gxcl(&["status", "-i", "0.1", &pid]);
    assert!(text.prints_all(&["verdict: ", "calls/s", "waiting", "reconnects"]), "{text:?}");

    let metrics = gxcl(&["status", "-i", "0.1", "--prometheus", &pid]).stdout;
    assert!(metrics.contains("# TYPE gxcl_calls_total counter\ngxcl_calls_total{communicator=\""), "{metrics}");
    for sample in metrics.lines().filter(|line| !line.starts_with('#')) {
        let (series, value) = sample.rsplit_once("} ").unwrap();
        assert!(series.contains(",host=\"") && value.parse::<f64>().unwrap() >= 0.0, "{sample}");
        assert!(!series.starts_with("gxcl_calls_total") || value != "0");
    }
    gxcl(&["status", "-i", "0", &pid]).assert_refusal("0.01");
    job.end_with(Signal::KILL);
}

#[test]
fn without_a_process_it_lists_each_job_once() {
    let (mut job, pid) = start_endless_job();
    let pids = [pid, pid_of_rank(&job, 1)].map(|pid| pid.parse::<u64>().unwrap());
    let listing: serde_json::Value = serde_json::from_str(&gxcl(&["status", "--json"]).stdout).unwrap();
    let is_ours = |listed: &&serde_json::Value| listed["pids"].as_array().unwrap().contains(&pids[0].into());
    let ours: Vec<_> = listing["jobs"].as_array().unwrap().iter().filter(is_ours).collect();
    assert!(ours.len() == 1 && ours[0]["ranks"] == 2, "{listing}");
    assert!(ours[0]["pids"].as_array().unwrap().contains(&pids[1].into()), "{listing}");
    assert!(ours[0]["command"].as_str().unwrap().contains("perf -b 8"), "{listing}");
    job.end_with(Signal::KILL);
}

#[test]
fn a_watch_goes_on_until_the_job_ends() {
    let (mut job, pid) = start_endless_job();
    let mut watch = command(&["status", "--watch", "--json", "-i", "0.05", &pid]).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut next_calls = || {
        let status: serde_json::Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        status["communicators"][0]["ranks"][1]["counters"]["calls"].as_u64().unwrap()
    };
    let first_calls = next_calls();
    wait_until(|| next_calls() > first_calls);
    job.end_with(Signal::TERM);
    lines.for_each(drop);
    wait_for_output(watch).assert_success();
}
