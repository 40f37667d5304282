//! The verdict of `gxcl status` on jobs with a planted slow rank, and with none. `network/verdicts.rs` plants slow links.

use crate::support::tool::output_of_tool;
use crate::support::*;
use serde_json::Value;

/// Makes calls until the test kills a rank, as the layers of a model do. A rank computes for `work_ms` in each layer.
pub fn run_layers(comm: Comm, count: usize, work_ms: u64) {
    let mut values = vec![0.0; count];
    while comm.sum(&mut values) == gxclSuccess {
        sleep_ms(work_ms);
    }
}

/// Asserts the verdict on a process's first communicator. A busy machine can make any rank late for a moment, so it must
/// only come out right twice in a row.
#[track_caller]
pub fn assert_verdict(pid: libc::pid_t, straggler: Option<usize>, slow_link: Option<[usize; 2]>, words: &[&str]) {
    let mut verdicts = Vec::new();
    let mut right_in_a_row = 0;
    wait_for_communicator(pid);
    while right_in_a_row < 2 {
        assert!(verdicts.len() < 12, "{words:?} were expected in {verdicts:#?}");
        let output = output_of_tool(["status", "--json", "--interval", "0.6", &pid.to_string()]);
        let status = &serde_json::from_str::<Value>(&output).unwrap()["communicators"][0];
        let sentence = status["verdict"].as_str().unwrap();
        let is_right = status["straggler"] == serde_json::json!(straggler)
            && status["slow_link"] == serde_json::json!(slow_link)
            && words.iter().all(|word| sentence.contains(word));
        right_in_a_row = if is_right { right_in_a_row + 1 } else { 0 };
        verdicts.push(sentence.to_owned());
    }
}

fn wait_for_communicator(pid: libc::pid_t) {
    while !crate::status::status_text(pid as u32).contains("communicator") {
        sleep_ms(10);
    }
}

#[test]
fn a_slow_rank_is_named_and_the_ranks_that_wait_for_it_are_not() {
    on_each_transport(|_| {
        let ranks = start_processes(4, |comm| run_layers(comm, 1000, if comm.rank == 2 { 25 } else { 10 }));
        assert_verdict(ranks[0].pid(), Some(2), None, &["rank 2 on host", "arrives last in", "% of calls, by 1"]);
    });
}

#[test]
fn a_slow_stage_of_a_pipeline_is_named() {
    isolated(|| {
        let ranks = start_processes(3, |comm| {
            if comm.rank == 0 {
                ok(comm.send(&[0], 1, 0));
            }
            while comm.recv(&mut [0], comm.previous(), 0) == gxclSuccess {
                sleep_ms(if comm.rank == 1 { 30 } else { 5 });
                let _ = comm.send(&[0], comm.next(), 0);
            }
        });
        assert_verdict(ranks[2].pid(), Some(1), None, &["rank 1 on host"]);
    });
}

#[test]
fn among_equal_ranks_nothing_stands_out() {
    on_each_transport(|_| {
        let ranks = start_processes(3, |comm| run_layers(comm, 1000, 20));
        assert_verdict(ranks[1].pid(), None, None, &["nothing stands out"]);
    });
}

#[test]
fn ranks_that_take_turns_at_being_late_are_no_stragglers_and_their_link_is_not_blamed() {
    on_each_transport(|_| {
        let ranks = start_processes(2, |comm| {
            for layer in 0.. {
                sleep_ms(if layer % 2 == comm.rank { 20 } else { 2 });
                if comm.sum(&mut [0.0; 100]) != gxclSuccess {
                    return;
                }
            }
        });
        assert_verdict(ranks[0].pid(), None, None, &["nothing stands out"]);
    });
}

#[test]
fn a_rank_that_never_comes_is_named_through_the_rank_in_between() {
    isolated(|| {
        let ranks = start_processes(3, |comm| match comm.rank {
            2 => sleep_until_killed(),
            _ => ok(comm.recv(&mut [0], comm.next(), 0)),
        });
        assert_verdict(ranks[0].pid(), None, None, &["has waited", "for rank 2 on host"]);
    });
}

#[test]
fn a_rank_that_is_missing_from_a_collective_is_a_straggler() {
    isolated(|| {
        let ranks = start_processes(3, |comm| if comm.rank == 1 { sleep_until_killed() } else { ok(comm.barrier()) });
        assert_verdict(ranks[0].pid(), Some(1), None, &["has waited", "for rank 1 on host"]);
    });
}

#[test]
fn a_rank_with_little_to_do_does_not_hide_the_slowest() {
    isolated(|| {
        let ranks = start_processes(3, |comm| run_layers(comm, 10, [24, 32, 2][comm.rank]));
        assert_verdict(ranks[0].pid(), Some(1), None, &["rank 1 on host"]);
    });
}

#[test]
fn a_job_that_has_gone_quiet_is_judged_by_its_calls_so_far() {
    isolated(|| {
        let ranks = start_processes(2, |comm| {
            for _ in 0..10 {
                sleep_ms(40 * comm.rank as u64);
                ok(comm.barrier());
            }
            sleep_until_killed();
        });
        sleep_ms(1000);
        assert_verdict(ranks[0].pid(), Some(1), None, &["rank 1 on host", "arrives last"]);
    });
}
