//! What the tests on a virtual network have in common.

use crate::support::virtual_network::{VirtualNetwork, unshare};
use crate::support::*;
use crate::transfers;

/// Runs a test with so many hosts on one switch. Host h has the address `10.0.0.<h + 1>` on `eth0`.
pub fn on_one_switch(hosts: usize, test: impl FnOnce(&VirtualNetwork)) {
    VirtualNetwork::run(hosts, |network| {
        network.add_switch("eth0", "10.0.0.");
        test(network);
    });
}

/// Like [`on_one_switch`], with a switch that delays each frame.
pub fn on_long_links(hosts: usize, delay_micros: u32, test: impl FnOnce(&VirtualNetwork)) {
    VirtualNetwork::run(hosts, |network| {
        let mut switch = network.add_delay_line(delay_micros);
        test(network);
        switch.kill().unwrap();
        switch.wait().unwrap();
    });
}

/// Sets the rendezvous address of a rank to one on the first host of [`on_one_switch`].
pub fn rendezvous_on_host_0(_rank: usize) {
    set_env("GXCL_COMM_ID", "10.0.0.1:7000");
}

/// Replaces gxcl's own launcher variables by torchrun's, with the store on the first host of [`on_one_switch`].
pub fn set_torchrun_env(rank: usize, ranks: usize, master_port: u16) {
    set_env("GXCL_RANK", "");
    set_env("GXCL_WORLD_SIZE", "");
    set_env("RANK", rank);
    set_env("WORLD_SIZE", ranks);
    set_env("MASTER_ADDR", "10.0.0.1");
    set_env("MASTER_PORT", master_port);
}

/// Changes the host name for this process and its children only.
pub fn use_own_host_name(name: &[u8]) {
    unshare(libc::CLONE_NEWUTS);
    assert_eq!(unsafe { libc::sethostname(name.as_ptr().cast(), name.len()) }, 0);
}

/// Checks an all-reduce, and sends between all pairs of ranks.
pub fn check_communication(comm: Comm) {
    comm.assert_sums(100_000);
    transfers::every_pair_exchanges_every_size(comm);
}
