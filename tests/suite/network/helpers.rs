//! What the tests on a virtual network have in common.

use crate::support::virtual_network::VirtualNetwork;
use crate::support::*;
use crate::transfers;

/// Runs a test with so many hosts on one switch. Host h has the address `10.0.0.<h + 1>` on `eth0`.
pub fn on_one_switch(hosts: usize, test: impl FnOnce(&VirtualNetwork)) {
    VirtualNetwork::run(hosts, |network| {
        network.add_switch("eth0", "10.0.0.");
        test(network);
    });
}

/// Sets the rendezvous address of a rank to one on the first host of [`on_one_switch`].
pub fn rendezvous_on_host_0(_rank: usize) {
    set_env("GXCL_COMM_ID", "10.0.0.1:7000");
}

/// Checks an all-reduce, and sends between all pairs of ranks.
pub fn check_communication(comm: Comm) {
    comm.assert_sums(100_000);
    transfers::every_pair_exchanges_every_size(comm);
}
