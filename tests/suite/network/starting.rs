//! Inits in surroundings that get in their way: late names, taken ports, a sandbox and a firewall.

use super::helpers::{check_communication, on_one_switch, rendezvous_on_host_0, set_torchrun_env};
use crate::support::virtual_network::{sh, unshare};
use crate::support::*;
use std::net::TcpListener;

/// Gives this process a hosts file of its own, which starts empty, and no name server.
fn use_own_hosts_file() {
    unshare(libc::CLONE_NEWNS);
    sh("mount -t tmpfs none /mnt; touch /mnt/hosts; echo nameserver 127.0.0.1 >/mnt/resolv.conf");
    sh("mount --bind /mnt/hosts /etc/hosts; mount --bind /mnt/resolv.conf /etc/resolv.conf");
}

#[test]
#[ignore = "network tier"]
fn a_name_that_resolves_late_or_wrongly_at_first_is_waited_for_without_blocking() {
    const LONG_NAME: &str =
        "trainer-0.a-headless-service-with-a-long-name.a-namespace-with-a-long-name.svc.cluster.local";
    for name in ["trainer-0.svc", LONG_NAME] {
        on_one_switch(2, |network| {
            network.on_every_host(|rank| {
                use_own_hosts_file();
                set_env("GXCL_COMM_ID", format!("{name}:7000"));
                let id = unique_id();
                // From now on the name server takes queries, and never answers.
                let _silent = std::net::UdpSocket::bind("127.0.0.1:53").unwrap();
                sh("echo options timeout:1 attempts:1 >>/mnt/resolv.conf");
                let start = now();
                let comm = Comm::begin(id, rank, 2);
                for _ in 0..10 {
                    assert_eq!(comm.status(), gxclInProgress);
                }
                assert!(now() - start < Duration::from_millis(900));
                sh(&format!(
                    "sleep 0.2; echo 10.0.0.99 {name} >/mnt/hosts; sleep 1.5; echo 10.0.0.1 {name} >/mnt/hosts"
                ));
                ok(comm.status_after(gxclInProgress));
            });
        });
    }
}

#[test]
#[ignore = "network tier"]
fn two_torchrun_jobs_on_neighbouring_ports_do_not_collide() {
    on_one_switch(2, |network| {
        let stores_are_open = Counter::new();
        let _stores = network.spawn(0, || {
            let _listeners = [29500, 29501].map(|port| TcpListener::bind(("0.0.0.0", port)).unwrap());
            stores_are_open.add(1);
            sleep_until_killed();
        });
        stores_are_open.wait_for(1);
        join_all(spawn_each([29500, 29501], |port| {
            let prepare = |rank| set_torchrun_env(rank, 2, port);
            network.job(&[0, 1], prepare, |comm| {
                let mut ports = [port as f32];
                ok(comm.sum(&mut ports));
                assert_eq!(ports, [2.0 * port as f32]);
            });
        }));
    });
}

#[test]
#[ignore = "network tier"]
fn one_port_for_each_process_is_enough_even_if_the_rendezvous_has_it() {
    for (layout, range, interfaces) in
        [(&[0, 1][..], "7000-7000", ""), (&[0, 1], "7000-7000", "eth0"), (&[0, 0, 1], "7000-7001", "")]
    {
        on_one_switch(2, |network| {
            let prepare = |rank| {
                rendezvous_on_host_0(rank);
                set_env("GXCL_PORT_RANGE", range);
                set_env("GXCL_SOCKET_IFNAME", interfaces);
            };
            network.job(layout, prepare, |comm| {
                sleep_ms(if comm.rank == 0 { 50 } else { 0 });
                for other in [Comm::from_env(), comm.duplicate()] {
                    other.assert_sums(1000);
                    other.destroy();
                }
            });
        });
    }
}

/// Makes `socket` fail for these address families, as systemd's `RestrictAddressFamilies` does.
fn forbid_address_families(families: &[i32]) {
    const NUMBER_OFFSET: u32 = 0;
    const FIRST_ARGUMENT_OFFSET: u32 = 16;
    let instruction = |code: u32, k: u32, jt: usize, jf: usize| libc::sock_filter {
        code: code as u16,
        jt: jt as u8,
        jf: jf as u8,
        k,
    };
    let load = |offset| instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0);
    let jump_if = |value, if_equal, otherwise| instruction(libc::BPF_JMP | libc::BPF_JEQ, value, if_equal, otherwise);
    let mut program =
        vec![load(NUMBER_OFFSET), jump_if(libc::SYS_socket as u32, 0, families.len() + 1), load(FIRST_ARGUMENT_OFFSET)];
    program
        .extend(families.iter().enumerate().map(|(index, &family)| jump_if(family as u32, families.len() - index, 0)));
    program.push(instruction(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0));
    program.push(instruction(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EAFNOSUPPORT as u32, 0, 0));
    let filter = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) }, 0);
}

#[test]
#[ignore = "network tier"]
fn a_service_that_may_not_use_netlink_or_even_ip_can_make_an_id() {
    on_one_switch(2, |network| {
        for families in [&[libc::AF_NETLINK][..], &[libc::AF_NETLINK, libc::AF_INET, libc::AF_INET6]] {
            let service = network.spawn(0, || {
                forbid_address_families(families);
                assert!(unsafe { libc::socket(libc::AF_NETLINK, libc::SOCK_RAW, 0) } < 0);
                threads(2, |comm| comm.assert_sums(1000));
            });
            service.join();
        }
        let prepare = |rank| {
            forbid_address_families(&[libc::AF_NETLINK]);
            rendezvous_on_host_0(rank);
        };
        network.job(&[0, 1], prepare, check_communication);
    });
}

#[test]
#[ignore = "network tier"]
fn a_stuck_init_says_on_every_side_what_it_waits_for() {
    on_one_switch(3, |network| {
        network.sh(2, "ip neigh add 10.0.0.1 lladdr 02:00:00:00:00:99 dev eth0");
        let job = unique_name();
        let start = |rank, host, variables: &[(&str, &str)], expected: gxclResult_t, words: &[&str]| {
            network.spawn(host, || {
                set_launcher_env(&job, rank, 6);
                rendezvous_on_host_0(rank);
                set_env("GXCL_INIT_TIMEOUT_MS", 7000);
                let log = log_of(variables, || assert_eq!(unsafe { gxclCommInitFromEnv(&mut null_mut()) }, expected));
                assert!(words.iter().all(|word| log.contains(word)), "rank {rank}: {log}");
            })
        };
        let missing = "waits for rank 2, rank 3, rank 4, rank 5";
        let mut ranks = vec![
            start(
                0,
                0,
                &[],
                gxclTimeout,
                &["rank 0 has been in init", "port 7000", missing, "rank 3 from 10.0.0.2", "secret"],
            ),
            start(1, 1, &[], gxclTimeout, &["rank 1 has been in init", missing]),
            start(2, 2, &[], gxclTimeout, &["cannot reach rank 0", "10.0.0.1:7000 (no answer)", "firewall"]),
            start(4, 1, &[("GXCL_COMM_ID", "10.0.0.2:7000")], gxclTimeout, &["10.0.0.2:7000 (Connection refused"]),
        ];
        sleep_ms(500);
        ranks.push(start(3, 1, &[("GXCL_SECRET", "wrong")], gxclInvalidUsage, &[]));
        ranks.push(network.spawn(1, || {
            use_own_hosts_file();
            start(5, 1, &[("GXCL_COMM_ID", "nowhere:7000")], gxclTimeout, &["nowhere does not resolve"]).join();
        }));
        // The maker of an id speaks up too, although it is no rank.
        let log = log_of(&[("GXCL_INIT_TIMEOUT_MS", "6000"), ("GXCL_SOCKET_IFNAME", "=lo")], || {
            sh("ip link set lo up");
            let id = unique_id();
            isolated(|| {
                set_env("GXCL_DEBUG", "NONE");
                assert_eq!(unsafe { gxclCommInitRank(&mut null_mut(), 2, id, 1) }, gxclTimeout);
            });
        });
        assert!(log.contains("1 of 2 ranks have arrived, and it waits for rank 0"), "{log}");
        join_all(ranks);
    });
}
