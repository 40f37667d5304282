//! Links that are missing, cut or slow, and peers that are lost on another host.

use super::helpers::{on_one_switch, rendezvous_on_host_0, use_own_host_name};
use crate::support::virtual_network::{VirtualNetwork, sh};
use crate::support::*;

#[test]
#[ignore = "network tier"]
fn a_peer_that_cannot_be_reached_is_named_with_what_was_tried() {
    VirtualNetwork::run(3, |network| {
        network.add_cable(0, 1);
        network.add_cable(0, 2);
        let prepare = |rank: usize| {
            set_env("GXCL_COMM_ID", format!("10.0.{}.1:7000", rank.max(1)));
            set_env("GXCL_LIVENESS_MS", 500);
        };
        network.job(&[0, 1, 2], prepare, |comm| {
            if comm.rank == 1 {
                fails(comm.send(&[0], 2, 0), gxclTimeout, &["rank 2", "10.0.2.2", "firewall"]);
            }
        });
    });
}

/// Runs all-reduces while `cut` disconnects host 2, which has rank 3 of four.
fn check_that_the_cut_rank_is_named(cut: impl FnOnce(&VirtualNetwork)) {
    const LIVENESS: Duration = Duration::from_secs(2);
    on_one_switch(3, |network| {
        let running = Counter::new();
        let cut_at = Counter::new();
        let cutter = Child::spawn(|| {
            running.wait_for(4);
            cut(network);
            cut_at.set_time(now());
        });
        let prepare = |rank| {
            rendezvous_on_host_0(rank);
            set_env("GXCL_LIVENESS_MS", LIVENESS.as_millis());
        };
        network.job(&[0, 0, 1, 2], prepare, |comm| {
            ok(comm.barrier());
            running.add(1);
            let failure = repeat_until_failure(|| comm.sum(&mut [0.0; 100]));
            let words = if comm.rank == 3 { "silent" } else { "rank 3 has been silent" };
            fails(failure, gxclTimeout, &[words]);
            assert!(now() < cut_at.time() + LIVENESS + Duration::from_secs(1));
            if comm.rank < 3 {
                comm.shrink(&comm.failed_ranks()).assert_sums(1000);
            }
        });
        cutter.join();
    });
}

#[test]
#[ignore = "network tier"]
fn a_host_that_is_cut_off_at_the_switch_is_named_in_a_timeout() {
    check_that_the_cut_rank_is_named(|_| sh("ip link set eth0p2 nomaster"));
}

#[test]
#[ignore = "network tier"]
fn a_host_whose_interface_goes_down_is_named_in_a_timeout() {
    check_that_the_cut_rank_is_named(|network| network.sh(2, "ip link set eth0 down"));
}

#[test]
#[ignore = "network tier"]
fn a_slow_link_is_neither_a_cycle_nor_a_timeout() {
    on_one_switch(2, |network| {
        network.sh(0, "tc qdisc add dev eth0 root tbf rate 400kbit burst 4kb limit 1mb");
        let prepare = |rank| {
            rendezvous_on_host_0(rank);
            set_env("GXCL_HOP_BUDGET_MS", 1000);
        };
        network.job(&[0, 1], prepare, |comm| {
            // Each rank is in a receive from the other while rank 0's messages are on their way.
            let mut bytes = message(comm.rank, 64 * KIB);
            for sender in [0, 0, 1] {
                ok(comm.transfer(&mut bytes, sender, 1 - sender));
            }
            assert!(bytes == message(0, 64 * KIB));
        });
    });
}

/// Rank 1, on the host "far-host", runs `misbehave` while rank 0 is in a barrier. Rank 0's error must name that host.
fn check_that_the_host_is_named(misbehave: impl Fn(Comm), expected: gxclResult_t) {
    const HOST_NAMES: [&str; 2] = ["near-host", "far-host"];
    on_one_switch(2, |network| {
        let job = unique_name();
        let start = |rank: usize| {
            network.spawn(rank, || {
                use_own_host_name(HOST_NAMES[rank].as_bytes());
                set_launcher_env(&job, rank, 2);
                rendezvous_on_host_0(rank);
                set_env("GXCL_LIVENESS_MS", 1000);
                let comm = Comm::from_env();
                ok(comm.barrier());
                if rank == 1 {
                    misbehave(comm);
                    sleep_until_killed();
                }
                comm.set_timeout_ms(2500);
                fails(comm.barrier(), expected, &["rank 1", "far-host"]);
            })
        };
        let _far_rank = start(1);
        start(0).join();
    });
}

#[test]
#[ignore = "network tier"]
fn every_error_about_a_rank_on_another_host_names_that_host() {
    check_that_the_host_is_named(|_| raise(libc::SIGKILL), gxclRemoteError);
    check_that_the_host_is_named(Comm::abort, gxclRemoteError);
    check_that_the_host_is_named(Comm::destroy, gxclRemoteError);
    check_that_the_host_is_named(|_| raise(libc::SIGSTOP), gxclTimeout);
    check_that_the_host_is_named(|_| (), gxclTimeout);
    check_that_the_host_is_named(|comm| _ = comm.sum(&mut [0.0]), gxclInvalidUsage);
    check_that_the_host_is_named(|comm| _ = comm.recv(&mut [0], 0, 0), gxclInvalidUsage);
}

/// Cuts off a host with four of seven ranks. The others must have recovered by `recover` within two liveness limits.
fn check_that_a_lost_host_costs_one_limit(recover: impl Fn(Comm) -> Comm) {
    const LIVENESS: Duration = Duration::from_secs(2);
    const LAYOUT: [usize; 7] = [0, 1, 1, 1, 1, 2, 2];
    on_one_switch(3, |network| {
        let running = Counter::new();
        let cut_at = Counter::new();
        let cutter = Child::spawn(|| {
            running.wait_for(LAYOUT.len() as u64);
            cut_at.set_time(now());
            sh("ip link set eth0p1 nomaster");
        });
        let prepare = |rank| {
            rendezvous_on_host_0(rank);
            set_env("GXCL_LIVENESS_MS", LIVENESS.as_millis());
        };
        network.job(&LAYOUT, prepare, |comm| {
            ok(comm.barrier());
            running.add(1);
            assert_eq!(repeat_until_failure(|| comm.sum(&mut [0.0; 100])), gxclTimeout);
            let smaller = recover(comm);
            assert!(now() < cut_at.time() + 2 * LIVENESS);
            assert_eq!(smaller.ranks, if LAYOUT[comm.rank] == 1 { 4 } else { 3 });
            smaller.assert_sums(1000);
            smaller.destroy();
        });
        cutter.join();
    });
}

#[test]
#[ignore = "network tier"]
fn a_lost_host_costs_one_liveness_limit() {
    check_that_a_lost_host_costs_one_limit(|comm| comm.shrink_to_survivors().unwrap());
}

#[test]
#[ignore = "network tier"]
fn a_lost_host_costs_one_liveness_limit_in_a_programs_own_loop() {
    check_that_a_lost_host_costs_one_limit(|comm| {
        let mut known_before = 0;
        loop {
            let failed = comm.failed_ranks();
            assert!(failed.len() > known_before, "{}", last_error());
            known_before = failed.len();
            if let Ok(smaller) = comm.try_shrink(&failed, GXCL_SHRINK_ABORT) {
                return smaller;
            }
        }
    });
}

#[test]
#[ignore = "network tier"]
fn a_short_outage_during_a_shrink_loses_no_rank() {
    on_one_switch(2, |network| {
        let stage = Counter::new();
        let faults = Child::spawn(|| {
            stage.wait_for(4);
            network.sh(1, "ip link set eth0 down");
            stage.add(1);
            sleep_ms(1500);
            network.sh(1, "ip link set eth0 up");
        });
        network.job(&[0, 0, 1, 1], rendezvous_on_host_0, |comm| {
            comm.assert_sums(1);
            stage.arrive_and_wait_for(5);
            let same = comm.shrink_to_survivors().unwrap();
            assert_eq!(same.ranks, 4);
            same.assert_sums(1000);
        });
        faults.join();
    });
}
