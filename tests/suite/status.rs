//! What a stuck job tells a person, through `gxcl status` and on stderr.

use crate::support::*;
use gxcl::host::status_of;
use std::io::Read;
use std::os::fd::AsRawFd;

/// Returns what `gxcl status` prints for a process.
pub fn status_text(pid: u32) -> String {
    status_of(pid).unwrap().unwrap_or_default()
}

/// Asserts that within 20 s the status of a process contains all of `words`.
#[track_caller]
pub fn assert_status_shows(process: &Child, words: &[&str]) {
    let mut text = String::new();
    for _ in 0..1000 {
        text = status_text(process.pid() as u32);
        if words.iter().all(|word| text.contains(word)) {
            return;
        }
        sleep_ms(20);
    }
    panic!("{words:?} are not all in:\n{text}");
}

/// Waits until the status of this process contains `words`. That tells when another thread has entered a call.
pub fn wait_until_own_status_shows(words: &str) {
    while !status_text(std::process::id()).contains(words) {}
}

#[test]
fn each_rank_shows_its_call_whom_it_waits_for_and_its_last_calls() {
    on_each_transport(|transport| {
        let ranks = start_processes(3, |comm| {
            let color = if comm.rank < 2 { 0 } else { GXCL_SPLIT_NOCOLOR };
            let _pair = comm.split(color, 0);
            comm.assert_sums(7);
            if comm.rank == 2 {
                ok(comm.send(&[0; 5], 0, 9));
                sleep_until_killed();
            }
            ok(comm.recv(&mut [0; 3], comm.rank + 1, 4));
        });
        let heading = format!("3 ranks on {transport}; this process has rank 1");
        let words = [
            &heading,
            "2 ranks on",
            "rank 0: in Recv(3 bytes from rank 1, tag 4) for 1.",
            "waits for rank 1, and in the end for rank 2",
            "rank 2: in no call for 1.",
            "#2 AllReduce(count 7, float32, sum)\n    Send(5 bytes to rank 0, tag 9)",
        ];
        assert_status_shows(&ranks[1], &words);
    });
}

#[test]
fn a_rendezvous_shows_who_is_missing() {
    let job = unique_name();
    let waiting = Child::spawn(|| {
        set_launcher_env(&job, 0, 3);
        Comm::from_env();
    });
    isolated(|| assert_status_shows(&waiting, &["waits for rank 1, rank 2"]));
}

#[test]
#[ignore = "slow tier: it takes a minute"]
fn after_a_minute_a_warning_names_the_absent_rank() {
    processes(2, |comm| {
        let (mut reader, writer) = std::io::pipe().unwrap();
        let real_stderr = unsafe { libc::dup(libc::STDERR_FILENO) };
        unsafe { libc::dup2(writer.as_raw_fd(), libc::STDERR_FILENO) };
        if comm.rank == 1 {
            sleep_ms(63_000);
        }
        let result = comm.barrier();
        unsafe { libc::dup2(real_stderr, libc::STDERR_FILENO) };
        drop(writer);
        let mut log = String::new();
        reader.read_to_string(&mut log).unwrap();
        ok(result);
        let warnings = log.matches("Barrier has waited 60000 ms for a call of rank 1").count();
        assert_eq!(warnings, if comm.rank == 0 { 1 } else { 0 }, "{log}");
    });
}
