//! Results are the same however the ranks are spread over the hosts.

use super::helpers::{check_communication, on_one_switch, rendezvous_on_host_0};
use crate::support::virtual_network::VirtualNetwork;
use crate::support::*;
use crate::{conformance, lifecycle, transfers};

/// Runs the conformance checks with rank r on host `hosts[r]`.
fn conforms_on(hosts: &[usize]) {
    let host_count = hosts.iter().max().unwrap() + 1;
    on_one_switch(host_count, |network| {
        network.job(hosts, rendezvous_on_host_0, |comm| {
            conformance::conforms(comm);
            transfers::any_source_takes_each_senders_messages_in_order(comm);
            check_communication(comm);
            let child = comm.split(comm.rank as i32 % 2, 0).unwrap();
            check_communication(child);
            child.destroy();
        });
    });
}

#[test]
#[ignore = "network tier"]
fn two_ranks_on_each_of_two_hosts() {
    conforms_on(&[0, 0, 1, 1]);
}

#[test]
#[ignore = "network tier"]
fn three_ranks_on_one_host_and_two_on_another() {
    conforms_on(&[0, 0, 0, 1, 1]);
}

#[test]
#[ignore = "network tier"]
fn round_robin() {
    conforms_on(&[0, 1, 0, 1, 0]);
}

#[test]
#[ignore = "network tier"]
fn two_ranks_on_each_of_three_hosts() {
    conforms_on(&[0, 0, 1, 1, 2, 2]);
}

#[test]
#[ignore = "network tier"]
fn split_across_hosts_over_ipv6() {
    VirtualNetwork::run(2, |network| {
        network.add_switch("eth0", "fd00::");
        let prepare = |_| set_env("GXCL_COMM_ID", "[fd00::1]:7000");
        network.job(&[0, 1, 0, 1, 1], prepare, |comm| lifecycle::split_orders_by_key_then_rank(comm.duplicate()));
    });
}
