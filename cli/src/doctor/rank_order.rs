//! Judges how the ranks are numbered across the hosts.
//!
//! A float sum follows a fixed tree over the ranks, so a host can add up only whole subtrees before it sends them.

use std::collections::BTreeSet;

/// Says what the order of the ranks costs, if anything. `hosts` has a label for each rank's host.
pub fn advice(hosts: &[u32]) -> Option<String> {
    let host_count = hosts.iter().collect::<BTreeSet<_>>().len();
    let partial_sums = count_local_subtrees(hosts);
    (partial_sums > host_count).then(|| {
        format!(
            "the ranks' order costs bandwidth: a float sum or product sends {partial_sums} partial results from \
             {host_count} hosts, where one from each would do; that takes ranks that are numbered host by host, and the \
             same power of two of them on each host; only the last host may have fewer"
        )
    })
}

/// Counts the largest subtrees that lie on one host.
fn count_local_subtrees(hosts: &[u32]) -> usize {
    if hosts.iter().all(|&host| host == hosts[0]) {
        return 1;
    }
    let (left, right) = hosts.split_at(hosts.len().next_power_of_two() / 2);
    count_local_subtrees(left) + count_local_subtrees(right)
}

#[test]
fn only_an_order_that_keeps_partial_sums_apart_gets_advice() {
    for hosts in [&[0, 0, 0][..], &[0, 1, 2], &[0, 0, 2, 2, 4], &[0, 0, 0, 0, 4, 4, 4]] {
        assert_eq!(advice(hosts), None, "{hosts:?}");
    }
    assert!(advice(&[0, 1, 0, 1]).unwrap().contains("4 partial results from 2 hosts"));
    assert!(advice(&[0, 0, 0, 3, 3, 3]).unwrap().contains("4 partial results from 2 hosts"));
}
