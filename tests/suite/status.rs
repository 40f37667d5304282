//! What a stuck job tells a person.

use crate::support::*;
use gxcl::host::status_of;
use std::io::Read;
use std::os::fd::AsRawFd;

pub fn shows(process: &Child, words: &[&str]) {
    let mut text = String::new();
    for _ in 0..1000 {
        text = status_of(process.pid() as u32).unwrap().unwrap_or_default();
        if words.iter().all(|word| text.contains(word)) {
            return;
        }
        sleep_ms(20);
    }
    panic!("{words:?} are not all in:\n{text}");
}

#[test]
fn each_rank_shows_its_call_whom_it_waits_for_and_its_last_calls() {
    on_each_transport(|transport| {
        let ranks = start_processes(3, |comm| {
            let _pair = comm.split([0, 0, GXCL_SPLIT_NOCOLOR][comm.rank], 0);
            comm.assert_sums(7);
            (comm.rank == 2).then(|| (ok(comm.send(&[0; 5], 0, 9)), sleep_ms(100_000)));
            ok(comm.recv(&mut [0; 3], comm.rank + 1, 4));
        });
        let words = [
            &format!("3 ranks on {transport}; this process has rank 1")[..],
            "2 ranks on",
            "rank 0: in Recv(3 bytes from rank 1, tag 4) for 1.",
            "waits for rank 1, and in the end for rank 2",
            "rank 2: in no call for 1.",
            "#2 AllReduce(count 7, float32, sum)\n    Send(5 bytes to rank 0, tag 9)",
        ];
        shows(&ranks[1], &words);
    });
}

#[test]
fn a_rendezvous_shows_who_is_missing() {
    let job = unique_name();
    let waiting = Child::spawn(|| (place_in(&job, 0, 3), _ = Comm::from_env()).1);
    isolated(|| shows(&waiting, &["waits for rank 1, rank 2"]));
}

#[test]
#[ignore = "slow tier: it takes a minute"]
fn after_a_minute_a_warning_names_the_absent_rank() {
    processes(2, |comm| {
        let (mut reader, writer) = std::io::pipe().unwrap();
        let stderr = unsafe { (libc::dup(2), libc::dup2(writer.as_raw_fd(), 2)).0 };
        sleep_ms(63_000 * comm.rank as u64);
        let result = comm.barrier();
        unsafe { libc::dup2(stderr, 2) };
        drop(writer);
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        ok(result);
        assert_eq!(text.matches("Barrier has waited 60000 ms for a call of rank 1").count(), 1 - comm.rank, "{text}");
    });
}
