//! Connections that are reset, links that go away and come back, and paths that lose large packets.

use super::helpers::{on_one_switch, rendezvous_on_host_0};
use crate::programs::{Random, Runner, Shape};
use crate::support::virtual_network::{VirtualNetwork, sh};
use crate::support::*;
use std::io::Write;
use std::process::Command;

/// Resets this host's TCP connections that pass a filter of `ss`, and returns how many those were.
fn reset_connections(filter: &str) -> u64 {
    let output = Command::new("ss").args(["-HKtn", "state", "established", filter]).output().unwrap();
    assert!(output.status.success());
    output.stdout.iter().filter(|&&byte| byte == b'\n').count() as u64
}

/// Whether any rank has seen the counter at 1 or more. All ranks get the same answer.
fn have_seen(comm: Comm, counter: Counter) -> bool {
    let mut votes = [counter.get() as f32];
    ok(comm.sum(&mut votes));
    votes[0] > 0.0
}

/// Resets connections and cuts hosts off at random moments, until there have been so many faults.
fn cause_faults(network: &VirtualNetwork, hosts: usize, wanted_faults: u64) {
    let faults = Counter::new();
    let mut random = Random::new(1);
    while faults.get() < wanted_faults {
        std::thread::sleep(Duration::from_micros(random.below(8000) as u64));
        let host = random.below(hosts);
        let filter = format!("dst 10.0.0.{}", 1 + (host + 1 + random.below(hosts - 1)) % hosts);
        let is_outage = random.below(40) == 0;
        if is_outage {
            sh(&format!("ip link set eth0p{host} nomaster"));
            sleep_ms(random.below(150) as u64);
            faults.add(1);
        }
        // During an outage the other end does not hear of a reset.
        if !is_outage || random.below(2) == 0 {
            network.spawn(host, || faults.add(reset_connections(&filter).min(1))).join();
        }
        if is_outage {
            sh(&format!("ip link set eth0p{host} master eth0"));
        }
    }
}

fn run_random_programs_through_faults(encryption: &str) {
    const LAYOUT: [usize; 4] = [0, 1, 1, 2];
    on_one_switch(3, |network| {
        let running = Counter::new();
        let finished = Counter::new();
        let faults = Child::spawn(|| {
            running.wait_for(LAYOUT.len() as u64);
            cause_faults(network, 3, 1000);
            finished.add(1);
        });
        let prepare = |rank| {
            rendezvous_on_host_0(rank);
            set_env("GXCL_SECRET", "sesame");
            set_env("GXCL_ENCRYPTION", encryption);
        };
        network.job(&LAYOUT, prepare, |comm| {
            let comms = vec![comm, comm.duplicate()];
            let new_runner = |largest_block| {
                let shape = Shape {
                    ranks: comm.ranks,
                    comms: 2,
                    largest_block,
                    shares_buffers: false,
                    has_any_source_receives: true,
                };
                Runner::new(shape, vec![comms.clone()])
            };
            let mut runners = [40, 5000, 300_000].map(new_runner);
            running.add(1);
            for seed in (0..).take_while(|_| !have_seen(comm, finished)) {
                if let Err(failure) = runners[seed % 3].run(seed) {
                    panic!("{failure:?} with seed {seed}: {}", last_error());
                }
            }
            comms[1].destroy();
        });
        faults.join();
    });
}

#[test]
#[ignore = "network tier"]
fn a_thousand_resets_and_outages_change_no_bit() {
    run_random_programs_through_faults("0");
}

#[test]
#[ignore = "network tier"]
fn a_thousand_resets_and_outages_change_no_bit_under_encryption() {
    run_random_programs_through_faults("1");
}

#[test]
#[ignore = "network tier"]
fn inits_and_splits_go_on_through_resets() {
    on_one_switch(2, |network| {
        let finished = Counter::new();
        let _resets = network.spawn(1, || {
            loop {
                reset_connections("dst 10.0.0.1");
            }
        });
        let prepare = |rank| {
            rendezvous_on_host_0(rank);
            // The ranks that come first wait in the rendezvous, and are reset there.
            sleep_ms(100 * rank as u64);
        };
        network.job(&[0, 1, 1], prepare, |comm| {
            for _ in 0..40 {
                for child in [comm.split(0, -(comm.rank as i32)).unwrap(), Comm::from_env()] {
                    child.assert_sums(10_000);
                    child.destroy();
                }
            }
            finished.add(1);
        });
        assert_eq!(finished.get(), 3);
    });
}

/// Rank 0 sends a message into a path that loses it, and makes no further call. Rank 1 waits for a message from any rank, so
/// it watches no link either.
fn check_that_a_completed_send_arrives(lose_path: impl Fn(&VirtualNetwork), after_send: impl Fn(&VirtualNetwork)) {
    on_one_switch(2, |network| {
        network.add_switch("spare", "10.1.0.");
        let stage = Counter::new();
        let faults = Child::spawn(|| {
            stage.wait_for(2);
            lose_path(network);
            stage.add(1);
            stage.wait_for(4);
            after_send(network);
        });
        network.job(&[0, 1], rendezvous_on_host_0, |comm| {
            ok(comm.transfer(&mut [0], 0, 1));
            stage.add(1);
            stage.wait_for(3);
            let mut bytes = message(comm.rank, 10_000);
            if comm.rank == 0 {
                ok(comm.send(&bytes, 1, 0));
                stage.add(1);
                stage.wait_for(5);
            } else {
                ok(comm.recv_any(&mut bytes, 0, &mut 0));
                assert!(bytes == message(0, 10_000));
                stage.add(1);
            }
        });
        faults.join();
    });
}

#[test]
#[ignore = "network tier"]
fn a_completed_send_is_sent_again_without_a_further_call() {
    let reset_and_mend = |network: &VirtualNetwork| {
        network.spawn(0, || assert!(reset_connections("dst 10.0.0.2") > 0)).join();
        sh("ip link set eth0p1 master eth0");
    };
    check_that_a_completed_send_arrives(|_| sh("ip link set eth0p1 nomaster"), reset_and_mend);
}

#[test]
#[ignore = "network tier"]
fn a_completed_send_takes_another_interface_when_its_own_has_gone() {
    check_that_a_completed_send_arrives(|network| network.sh(0, "ip link delete eth0"), |_| ());
}

#[test]
#[ignore = "network tier"]
fn a_large_call_moves_to_another_interface_when_the_peers_has_gone() {
    on_one_switch(2, |network| {
        network.add_switch("spare", "10.1.0.");
        let running = Counter::new();
        let finished = Counter::new();
        let faults = Child::spawn(|| {
            running.wait_for(2);
            network.sh(1, "ip link set eth0 down");
            finished.add(1);
        });
        network.job(&[0, 1], rendezvous_on_host_0, |comm| {
            comm.assert_sums(LARGE_COUNT);
            running.add(1);
            while !have_seen(comm, finished) {
                comm.assert_sums(LARGE_COUNT);
            }
            comm.assert_sums(LARGE_COUNT);
        });
        faults.join();
    });
}

#[test]
#[ignore = "network tier"]
fn the_job_goes_on_within_three_seconds_of_the_end_of_a_long_outage() {
    VirtualNetwork::run(2, |network| {
        let mut switch = network.add_delay_line(25_000);
        let running = Counter::new();
        let mended = Counter::new();
        let mended_at = Counter::new();
        let faults = Child::spawn(|| {
            let commands = switch.stdin.as_mut().unwrap();
            running.wait_for(2);
            writeln!(commands, "cut").unwrap();
            sleep_ms(20_000);
            mended_at.set_time(now());
            mended.add(1);
            writeln!(commands, "mend").unwrap();
        });
        network.job(&[0, 1], rendezvous_on_host_0, |comm| {
            comm.assert_sums(10_000);
            running.add(1);
            while mended.get() == 0 {
                comm.assert_sums(10_000);
            }
            let delay = now() - mended_at.time();
            assert!(delay < Duration::from_secs(3), "{delay:?}");
        });
        faults.join();
        switch.kill().unwrap();
        switch.wait().unwrap();
    });
}

#[test]
#[ignore = "network tier"]
fn a_path_that_drops_large_packets_is_not_blamed_on_the_peers_program() {
    for receiver_is_late in [false, true] {
        on_one_switch(2, |network| {
            // A small MTU would not do, because virtual interfaces pass unsegmented packets of any size.
            sh("tc qdisc add dev eth0p1 root tbf rate 1gbit burst 1000 limit 1mb");
            let destroyed = Counter::new();
            let failed = Counter::new();
            let job = unique_name();
            network.on_every_host(|rank| {
                set_launcher_env(&job, rank, 2);
                rendezvous_on_host_0(rank);
                set_env("GXCL_LIVENESS_MS", 700);
                let comm = Comm::from_env();
                ok(comm.barrier());
                let mut bytes = message(0, 5000);
                if rank == 0 {
                    ok(comm.broadcast(&mut bytes, 0));
                    comm.destroy();
                    destroyed.add(1);
                    failed.wait_for(1);
                } else {
                    destroyed.wait_for(receiver_is_late.into());
                    fails(comm.broadcast(&mut bytes, 0), gxclRemoteError, &["rank 0", "did not arrive", "MTU"]);
                    failed.add(1);
                }
            });
        });
    }
}
