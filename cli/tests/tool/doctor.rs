//! Tests `gxcl doctor`.

use crate::support::{GXCL, gxcl, run_script};
use serde_json::Value;

#[test]
fn it_describes_the_host() {
    let output = gxcl(&["doctor"]);
    output.assert_success();
    assert!(output.prints_all(&["kernels", "interface:  lo", "CUDA:", "RDMA:", "open files"]), "{output:?}");
}

#[test]
fn it_describes_each_pair_of_ranks() {
    let rank_2_on_tcp = format!("[ $GXCL_RANK = 2 ] && export GXCL_TRANSPORTS=tcp; exec '{GXCL}' doctor");
    let output = run_script(3, &rank_2_on_tcp);
    output.assert_success();
    let phrases = ["0 - 1  shm", "0 - 2  tcp 127.0.0.1", "1 - 2  tcp", "rank 2 is on this host but reached by TCP"];
    assert!(output.prints_all(&phrases), "{output:?}");
}

#[test]
fn the_json_document_has_each_rank_and_each_ordered_pair() {
    let output = gxcl(&["run", "-n", "2", GXCL, "doctor", "--json"]);
    output.assert_success();
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!(report["version"], 1);
    assert!(report["advice"].is_array());
    for (number, rank) in report["ranks"].as_array().unwrap().iter().enumerate() {
        assert!(
            rank["rank"] == number && rank["host"] == report["ranks"][0]["host"] && rank["gpus"].is_array(),
            "{rank}"
        );
        for figure in ["memory_bytes", "memory_bandwidth_bytes_per_second"] {
            assert!(rank[figure].as_u64().unwrap() > 0, "{rank}");
        }
    }
    let links = report["links"].as_array().unwrap();
    assert_eq!(links.len(), 2);
    for (link, (from, to)) in links.iter().zip([(0, 1), (1, 0)]) {
        assert!(link["from"] == from && link["to"] == to && link["reachable"] == true && link["transport"] == "shm");
        for figure in ["latency_us", "bandwidth_bytes_per_second"] {
            assert!(link[figure].as_f64().unwrap() > 0.0, "{link}");
        }
    }
}

#[test]
fn a_rank_that_never_starts_gets_advice_and_the_others_a_table() {
    let output = run_script(3, &format!("[ $GXCL_RANK = 1 ] || GXCL_INIT_TIMEOUT_MS=2000 exec '{GXCL}' doctor"));
    output.assert_failure(1, "doctor: waiting for rank 1");
    assert!(output.prints_all(&["0 - 2  shm", "rank 1 did not reach rank 0 within 2 s"]), "{output:?}");
}

#[test]
fn a_rank_that_dies_midway_is_named_and_the_others_are_still_tested() {
    // Rank 1 is held back, so that rank 2 has joined and is waiting for its first request when it is killed.
    let script = format!(
        "case $GXCL_RANK in 1) sleep 1.5 ;; 2) timeout -s KILL 1 '{GXCL}' doctor; exit 0 ;; esac; exec '{GXCL}' doctor --wait 5"
    );
    let output = run_script(3, &script);
    let is_named = output.stdout.contains("advice: rank 2 ") && !output.stdout.contains("of rank 1 has ended");
    assert!(output.status == 1 && is_named && output.prints_all(&["0 - 1  shm"]), "{output:?}");
}

#[test]
fn a_bad_setting_is_named_although_the_doctor_would_replace_it() {
    run_script(1, &format!("GXCL_LIVENESS_MS=soon '{GXCL}' doctor")).assert_refusal("GXCL_LIVENESS_MS");
}
