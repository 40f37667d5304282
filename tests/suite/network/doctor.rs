//! `gxcl doctor` gives its report on every kind of broken network.

use super::helpers::{on_one_switch, rendezvous_on_host_0};
use crate::support::tool::tool_path;
use crate::support::virtual_network::{VirtualNetwork, sh};
use crate::support::*;
use serde_json::Value;
use std::process::Command;

/// With this, a host never answers at the ports where its ranks listen.
const DROP_INBOUND: &str = "ip rule add ipproto tcp sport 7100-7199 blackhole";
/// With this, a host's dials to those ports fail at once.
const REJECT_OUTBOUND: &str = "ip rule add ipproto tcp dport 7100-7199 prohibit";

/// What one rank's doctor has printed.
struct Output {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Output {
    fn report(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}{}", self.stdout, self.stderr))
    }

    fn link(&self, from: usize, to: usize) -> Value {
        let is_wanted = |link: &&Value| link["from"] == from && link["to"] == to;
        self.report()["links"].as_array().unwrap().iter().find(is_wanted).unwrap().clone()
    }

    fn bandwidth(&self, from: usize, to: usize) -> f64 {
        self.link(from, to)["bandwidth_bytes_per_second"].as_f64().unwrap_or_else(|| panic!("{}", self.stdout))
    }

    #[track_caller]
    fn assert_prints(&self, status: i32, phrases: &[&str]) {
        let has_phrases = phrases.iter().all(|phrase| self.stdout.contains(phrase));
        assert!(self.status == Some(status) && has_phrases, "{:?}\n{}{}", self.status, self.stdout, self.stderr);
    }
}

/// Runs the doctor with rank r on host `hosts[r]`, or not at all for `None`. `check` gets each rank and its output.
fn run_doctor(network: &VirtualNetwork, hosts: &[Option<usize>], arguments: &[&str], check: impl Fn(usize, Output)) {
    let job = unique_name();
    let mut ranks = Vec::new();
    for (rank, &host) in hosts.iter().enumerate() {
        let Some(host) = host else { continue };
        ranks.push(network.spawn(host, || {
            set_launcher_env(&job, rank, hosts.len());
            rendezvous_on_host_0(rank);
            set_env("GXCL_PORT_RANGE", "7100-7199");
            let mut command = Command::new("timeout");
            let output =
                command.args(["-s", "KILL", "60"]).arg(tool_path()).arg("doctor").args(arguments).output().unwrap();
            let stdout = String::from_utf8(output.stdout).unwrap();
            let stderr = String::from_utf8(output.stderr).unwrap();
            assert!(rank == 0 || (output.status.success() && stdout.is_empty()), "{stdout}{stderr}");
            check(rank, Output { status: output.status.code(), stdout, stderr });
        }));
    }
    join_all(ranks);
}

/// Runs the doctor with `--json`, and gives `check` the output of rank 0.
fn check_report(network: &VirtualNetwork, hosts: &[usize], check: impl Fn(Output)) {
    let hosts: Vec<_> = hosts.iter().copied().map(Some).collect();
    run_doctor(network, &hosts, &["--json"], |rank, output| {
        if rank == 0 {
            check(output);
        }
    });
}

#[test]
#[ignore = "network tier"]
fn each_direction_of_an_asymmetric_link_has_its_own_bandwidth() {
    const SHAPED_BYTES_PER_SECOND: f64 = 20e6 / 8.0;
    on_one_switch(2, |network| {
        network.sh(1, "tc qdisc add dev eth0 root tbf rate 20mbit burst 16k limit 1mb");
        check_report(network, &[0, 1], |output| {
            output.assert_prints(0, &["the link from rank 1 on host", "the other way"]);
            let share = output.bandwidth(1, 0) / SHAPED_BYTES_PER_SECOND;
            assert!((0.5..1.1).contains(&share), "{share}");
            assert!(output.bandwidth(0, 1) > 3.0 * SHAPED_BYTES_PER_SECOND);
            // The test's hosts all have one name.
            assert_ne!(output.report()["ranks"][0]["host"], output.report()["ranks"][1]["host"]);
        });
    });
}

#[test]
#[ignore = "network tier"]
fn two_hosts_that_drop_connections_reach_only_the_third_and_need_a_relay() {
    on_one_switch(3, |network| {
        network.sh(1, DROP_INBOUND);
        network.sh(2, DROP_INBOUND);
        check_report(network, &[0, 1, 2], |output| {
            output.assert_prints(1, &["neither of rank 1", "gxcl coordinator"]);
            assert!(output.stderr.contains("doctor: connecting each rank"), "{}", output.stderr);
            assert_eq!(output.link(0, 1)["dial"], "no_answer");
            assert_eq!(output.link(1, 0)["dial"], "connected");
            assert!(output.link(0, 1)["reachable"] == true && output.bandwidth(0, 1) > 0.0);
            for link in [output.link(1, 2), output.link(2, 1)] {
                assert!(link["reachable"] == false && link["problem"]["kind"] == "no_connection", "{link}");
            }
        });
    });
}

#[test]
#[ignore = "network tier"]
fn a_firewall_that_rejects_one_direction_is_named_and_needs_no_relay() {
    on_one_switch(2, |network| {
        network.sh(0, REJECT_OUTBOUND);
        check_report(network, &[0, 1, 1], |output| {
            output.assert_prints(0, &["cannot connect to host", "(refused)"]);
            assert!(!output.stdout.contains("relay"), "{}", output.stdout);
            assert_eq!(output.link(1, 2)["transport"], "shm");
            assert_eq!(output.report()["ranks"][1]["host"], output.report()["ranks"][2]["host"]);
        });
    });
}

#[test]
#[ignore = "network tier"]
fn ranks_that_never_start_or_are_cut_off_leave_the_others_their_table() {
    on_one_switch(3, |network| {
        sh("ip link set eth0p2 nomaster");
        let hosts = [Some(0), None, Some(1), Some(2)];
        run_doctor(network, &hosts, &["--wait", "3"], |rank, output| match rank {
            0 => {
                let row = "from 0           .  not tested         yes  not tested";
                output.assert_prints(1, &[row, "0 - 2  tcp 10.0.0.2", "ranks 1, 3 did not reach rank 0 within 3 s"]);
            }
            3 => assert!(output.stderr.contains("cannot reach rank 0: tried 10.0.0.1:7000"), "{}", output.stderr),
            _ => assert_eq!(output.stderr, ""),
        });
    });
}

#[test]
#[ignore = "network tier"]
fn firewalls_that_allow_only_the_rendezvous_are_told_from_a_missing_rank() {
    on_one_switch(2, |network| {
        network.sh(0, DROP_INBOUND);
        network.sh(1, DROP_INBOUND);
        check_report(network, &[0, 1], |output| {
            output.assert_prints(1, &["rank 1 reached the job's port", "gxcl coordinator"]);
            assert_eq!(output.report()["ranks"][1]["absence"]["kind"], "no_link_to_rank_0");
        });
    });
}

#[test]
#[ignore = "network tier"]
fn a_path_that_drops_large_packets_is_found_even_if_it_leads_to_rank_0() {
    on_one_switch(2, |network| {
        // A small MTU would not do, because virtual interfaces pass unsegmented packets of any size.
        sh("tc qdisc add dev eth0p0 root tbf rate 1gbit burst 1000 limit 1mb");
        check_report(network, &[0, 1], |output| {
            output.assert_prints(1, &["a message of 512 bytes arrives, and one of 1024 never does", "MTU"]);
            let link = output.link(1, 0);
            assert!(link["reachable"] == false && link["problem"]["kind"] == "drops_large_packets", "{link}");
            assert!(link["latency_us"].is_f64() && output.link(0, 1)["reachable"] == true, "{}", output.stdout);
        });
    });
}
