//! The verdict of `gxcl status`, and the counters, on a job with several hosts.

use super::helpers::{on_long_links, on_one_switch, rendezvous_on_host_0};
use crate::counters::{counters_of, peer_counters_of};
use crate::support::virtual_network::{VirtualNetwork, sh};
use crate::support::*;
use crate::verdicts::{assert_verdict, run_layers};

/// Starts a job with rank r on host `hosts[r]`, and asserts the verdict that rank 0 gives.
fn check_job(
    network: &VirtualNetwork,
    hosts: &[usize],
    body: impl Fn(Comm),
    (straggler, slow_link, words): (Option<usize>, Option<[usize; 2]>, &[&str]),
) {
    let job = unique_name();
    let start = |(rank, &host)| {
        network.spawn(host, || {
            set_launcher_env(&job, rank, hosts.len());
            rendezvous_on_host_0(rank);
            body(Comm::from_env());
        })
    };
    let ranks: Vec<_> = hosts.iter().enumerate().map(start).collect();
    network.spawn(hosts[0], || assert_verdict(ranks[0].pid(), straggler, slow_link, words)).join();
}

/// Limits what one host sends to another, and leaves its other traffic alone.
fn limit_rate(network: &VirtualNetwork, from: usize, to: usize, rate: &str) {
    let address = format!("10.0.0.{}", to + 1);
    network.sh(from, "tc qdisc add dev eth0 root handle 1: htb");
    network.sh(from, &format!("tc class add dev eth0 parent 1: classid 1:1 htb rate {rate} quantum 1500"));
    network.sh(from, &format!("tc filter add dev eth0 parent 1: u32 match ip dst {address} flowid 1:1"));
}

#[test]
#[ignore = "network tier"]
fn a_slow_rank_is_named_among_ranks_on_its_own_host_and_on_others() {
    on_one_switch(3, |network| {
        let body = |comm: Comm| run_layers(comm, 20_000, if comm.rank == 3 { 25 } else { 10 });
        check_job(network, &[0, 0, 1, 1, 2], body, (Some(3), None, &["rank 3 on host", "arrives last"]));
    });
}

#[test]
#[ignore = "network tier"]
fn a_link_that_is_slow_one_way_is_named_and_no_rank_is() {
    on_one_switch(3, |network| {
        limit_rate(network, 1, 2, "4mbit");
        for count in [2000, 10_000] {
            let words = ["the link between rank 1 on host", "is the limit", "Mbit/s"];
            check_job(network, &[0, 1, 2], |comm| run_layers(comm, count, 1), (None, Some([1, 2]), &words));
        }
    });
}

#[test]
#[ignore = "network tier"]
fn a_link_with_a_long_delay_is_named() {
    on_long_links(2, 10_000, |network| {
        check_job(network, &[0, 1], |comm| run_layers(comm, 16, 2), (None, Some([0, 1]), &["round trip of 2"]));
    });
}

#[test]
#[ignore = "network tier"]
fn among_equal_ranks_on_fast_links_nothing_stands_out() {
    on_one_switch(3, |network| {
        check_job(network, &[0, 1, 2], |comm| run_layers(comm, 20_000, 20), (None, None, &["nothing stands out"]));
    });
}

#[test]
#[ignore = "network tier"]
fn a_connection_that_is_replaced_is_counted() {
    on_one_switch(2, |network| {
        network.job(&[0, 1], rendezvous_on_host_0, |comm| {
            comm.assert_sums(10);
            if comm.rank == 0 {
                sh("ss -HKtn state established dst 10.0.0.2 >/dev/null");
            }
            comm.assert_sums(10);
            ok(comm.barrier());
            let reconnects = peer_counters_of(comm, comm.next()).reconnects;
            assert!(reconnects >= 1 && counters_of(comm).reconnects >= reconnects);
        });
    });
}
