//! A relay session among hosts that cannot reach each other. This file's name puts it in the network tier.

use super::calls::conforms;
use crate::support::relay::{AMPLE_MEMORY, join, run_coordinator};
use crate::support::virtual_network::VirtualNetwork;
use crate::support::*;

/// The coordinator is on host 0, and rank r on host r + 1, which has a cable to host 0 alone.
#[test]
#[ignore = "network tier"]
fn ranks_need_reach_only_the_coordinator() {
    const RANKS: usize = 3;
    VirtualNetwork::run(RANKS + 1, |network| {
        for host in 1..=RANKS {
            network.add_cable(0, host);
        }
        let port = Counter::new();
        network.on_every_host(|host| {
            if host == 0 {
                run_coordinator("0.0.0.0", RANKS, AMPLE_MEMORY, port);
            }
            let next_host = host % RANKS + 1;
            let direct_connection = std::net::TcpStream::connect(format!("10.0.{next_host}.2:9"));
            assert_eq!(direct_connection.unwrap_err().kind(), std::io::ErrorKind::NetworkUnreachable);
            port.wait_for(1);
            let comm = join(&format!("10.0.{host}.1:{}", port.get()), host - 1, RANKS);
            conforms(comm);
            comm.destroy();
        });
    });
}

/// The coordinator is on host 0, and rank r on host r + 1.
#[test]
#[ignore = "network tier"]
fn an_error_gives_the_address_of_the_rank_that_it_names() {
    VirtualNetwork::run(3, |network| {
        network.add_cable(0, 1);
        network.add_cable(0, 2);
        let port = Counter::new();
        let _coordinator = network.spawn(0, || run_coordinator("0.0.0.0", 2, AMPLE_MEMORY, port));
        port.wait_for(1);
        let _leaving = network.spawn(2, || join(&format!("10.0.2.1:{}", port.get()), 1, 2).destroy());
        let waiting = network.spawn(1, || {
            let comm = join(&format!("10.0.1.1:{}", port.get()), 0, 2);
            fails(comm.barrier(), gxclRemoteError, &["rank 1 destroyed", " (rank 1 is on host 10.0.2.2)"]);
        });
        waiting.join();
    });
}
