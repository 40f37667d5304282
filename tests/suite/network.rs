//! Several hosts, and the addresses that cost people their first day.

use crate::support::lab::{Lab, sh};
use crate::support::*;
use crate::{conformance, lifecycle, transfers};
use gxcl::{Communicator, Route, UniqueId};
use std::io::{Read, Write};

fn meet_at(address: &'static str) -> impl Fn(usize) {
    move |_| set_env("GXCL_COMM_ID", address)
}

fn exchanges(comm: Comm) {
    comm.assert_sums(100_000);
    transfers::every_pair_exchanges_every_size(comm);
}

fn conforms_on(hosts: &[usize]) {
    Lab::run(hosts.iter().max().unwrap() + 1, |lab| {
        lab.switch("eth0", "10.0.0.");
        lab.job(hosts, meet_at("10.0.0.1:7000"), |comm| {
            conformance::conforms(comm);
            transfers::any_source_takes_each_senders_messages_in_order(comm);
            exchanges(comm);
            let child = comm.split(comm.rank as i32 % 2, 0).unwrap();
            exchanges(child);
            child.destroy();
        });
    });
}

/// A rank on each host, with an id that the last one makes and hands over out of band. Each checks the address at
/// which it reached each peer.
fn with_an_exchanged_id(lab: &Lab, hosts: usize, prepare: impl Fn(), expected: impl Fn(usize, usize) -> String) {
    let (reader, writer) = std::io::pipe().unwrap();
    let start = |rank| {
        lab.spawn(rank, || {
            prepare();
            let mut id = UniqueId([0; 128]);
            if rank + 1 == hosts {
                (&writer).write_all(&UniqueId::new().unwrap().0.repeat(hosts)).unwrap();
            }
            (&reader).read_exact(&mut id.0).unwrap();
            let (comm, mut got) = (Communicator::init_rank(id, rank, hosts).unwrap(), vec![0; hosts]);
            comm.all_to_all(&vec![rank as u32; hosts], &mut got).unwrap();
            assert!(got.into_iter().eq(0..hosts as u32));
            for peer in (0..hosts).filter(|&peer| peer != rank) {
                assert_eq!(comm.route_to(peer).unwrap(), Route::Tcp(expected(rank, peer).parse().ok()));
            }
        })
    };
    (0..hosts).map(start).collect::<Vec<_>>().into_iter().for_each(Child::join);
}

/// This namespace's TCP listeners, as /proc prints them.
fn listeners() -> Vec<String> {
    let tables = ["tcp", "tcp6"]
        .map(|name| std::fs::read_to_string(format!("/proc/self/net/{name}")).unwrap_or_default())
        .concat();
    let rows = tables.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| row[3] == "0A").map(|row| row[1].to_owned()).collect()
}

macro_rules! network_tests {
    ($(fn $name:ident() $body:block)*) => {$(
        #[test]
        #[ignore = "network tier: needs user namespaces and iproute2"]
        fn $name() $body
    )*};
}

network_tests! {
    fn two_and_two() {
        conforms_on(&[0, 0, 1, 1]);
    }

    fn three_and_two() {
        conforms_on(&[0, 0, 0, 1, 1]);
    }

    fn round_robin() {
        conforms_on(&[0, 1, 0, 1, 0]);
    }

    fn three_hosts_of_two() {
        conforms_on(&[0, 0, 1, 1, 2, 2]);
    }

    fn split_across_hosts_over_ipv6() {
        Lab::run(2, |lab| {
            lab.switch("eth0", "fd00::");
            lab.job(&[0, 1, 0, 1, 1], meet_at("[fd00::1]:7000"), |comm| {
                lifecycle::split_orders_by_key_then_rank(comm.split(0, 0).unwrap());
            });
        });
    }

    fn every_host_has_the_same_docker0_address_and_port() {
        Lab::run(3, |lab| {
            (0..3).for_each(|host| lab.dead_end(host, "docker0", "172.17.0.1/16"));
            // The same again, under a name that gives nothing away.
            (0..3).for_each(|host| lab.dead_end(host, "inner", "172.30.0.1/16"));
            lab.switch("eth0", "10.0.0.");
            with_an_exchanged_id(lab, 3, || set_env("GXCL_PORT_RANGE", "7100-7100"), |_, peer| format!("10.0.0.{}", peer + 1));
        });
    }

    fn an_address_that_leads_to_another_rank_or_to_silence_is_passed_over() {
        Lab::run(3, |lab| {
            // From host 0, host 1's first address is really host 2's, and host 2's first swallows packets.
            lab.cable(0, 2);
            lab.dead_end(1, "first", "10.0.2.2/24");
            lab.dead_end(0, "void", "10.9.9.1/24");
            lab.dead_end(2, "void", "10.9.9.2/24");
            lab.switch("eth0", "10.0.0.");
            lab.job(&[0, 1, 2], |rank| {
                meet_at("10.0.0.1:7000")(rank);
                set_env("GXCL_PORT_RANGE", "7100-7100");
            }, exchanges);
        });
    }

    fn each_pair_has_its_own_cable_and_subnet() {
        Lab::run(3, |lab| {
            [(0, 1), (0, 2), (1, 2)].into_iter().for_each(|(a, b)| lab.cable(a, b));
            with_an_exchanged_id(lab, 3, || (), |rank, peer| format!("10.{}.{}.{}", rank.min(peer), rank.max(peer), 1 + u8::from(peer > rank)));
        });
    }

    fn rank_0s_own_name_is_loopback() {
        Lab::run(2, |lab| {
            lab.switch("eth0", "10.0.0.");
            lab.job(&[0, 1], |rank| {
                assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
                let address = ["127.0.1.1", "10.0.0.1"][rank];
                sh(&format!("mount -t tmpfs none /mnt; echo {address} head >/mnt/hosts; mount --bind /mnt/hosts /etc/hosts"));
                set_env("GXCL_COMM_ID", "head:7000");
            }, exchanges);
        });
    }

    fn the_interface_and_the_ports_can_be_chosen() {
        Lab::run(2, |lab| {
            lab.switch("eth0", "10.0.0.");
            lab.switch("data0", "10.1.0.");
            for filter in ["data", "^eth,lo", "=data0"] {
                with_an_exchanged_id(lab, 2, || set_env("NCCL_SOCKET_IFNAME", filter), |_, peer| format!("10.1.0.{}", peer + 1));
            }
            lab.spawn(0, || {
                set_env("GXCL_SOCKET_IFNAME", "wlan");
                fails(unsafe { gxclGetUniqueId(&mut std::mem::zeroed()) }, gxclInvalidArgument, &["GXCL_SOCKET_IFNAME", "data0"]);
                set_env("GXCL_SOCKET_IFNAME", "data");
                set_env("GXCL_PORT_RANGE", "4096-4097");
                let _taken = std::net::TcpListener::bind("10.1.0.1:4096").unwrap();
                unique_id();
                assert!(listeners().contains(&"0100010A:1001".to_owned()) && listeners().len() == 2);
            }).join();
        });
    }

    fn a_loopback_address_keeps_every_listener_on_loopback() {
        Lab::run(1, |lab| {
            lab.dead_end(0, "eth0", "10.0.0.1/24");
            lab.job(&[0, 0], |rank| {
                meet_at("127.0.0.1:7000")(rank);
                set_env("GXCL_TRANSPORTS", "tcp");
            }, |comm| {
                let found = listeners();
                assert!(found.len() == 2 && found.iter().all(|it| it.starts_with("0100007F:")), "{found:?}");
                exchanges(comm);
            });
        });
    }

    fn an_id_reaches_other_hosts_where_only_rdma_is_allowed() {
        Lab::run(2, |lab| {
            lab.switch("eth0", "10.0.0.");
            let (reader, writer) = std::io::pipe().unwrap();
            let start = |rank| {
                lab.spawn(rank, || {
                    set_env("GXCL_TRANSPORTS", "shm,rdma");
                    set_env("GXCL_IB_HCA", "=none");
                    set_env("GXCL_INIT_TIMEOUT_MS", 5000);
                    let mut id = UniqueId([0; 128]);
                    if rank == 0 {
                        (&writer).write_all(&UniqueId::new().unwrap().0.repeat(2)).unwrap();
                    }
                    (&reader).read_exact(&mut id.0).unwrap();
                    // They meet, and find that they have no device.
                    let failure = Communicator::init_rank(id, rank, 2).and_then(|comm| comm.barrier()).unwrap_err();
                    assert!(failure.message().contains("GXCL_TRANSPORTS"), "{failure}");
                })
            };
            [0, 1].map(start).into_iter().for_each(Child::join);
        });
    }

    fn a_peer_that_cannot_be_reached_is_named_with_what_was_tried() {
        Lab::run(3, |lab| {
            lab.cable(0, 1);
            lab.cable(0, 2);
            lab.job(&[0, 1, 2], |rank| {
                set_env("GXCL_COMM_ID", format!("10.0.{}.1:7000", rank.max(1)));
                set_env("GXCL_LIVENESS_MS", 500);
            }, |comm| {
                if comm.rank == 1 {
                    fails(comm.send(&[0], 2, 0), gxclTimeout, &["rank 2", "10.0.2.2", "firewall"]);
                }
            });
        });
    }

    fn a_cut_link_is_a_timeout_that_names_the_rank_behind_it() {
        // The carrier goes, or the cut host's own interface.
        for cut in [|_: &Lab| sh("ip link set eth0p2 nomaster"), |lab: &Lab| lab.sh(2, "ip link set eth0 down")] {
            Lab::run(3, |lab| {
                lab.switch("eth0", "10.0.0.");
                let (running, cut_at, liveness) = (Counter::new(), Counter::new(), Duration::from_secs(2));
                let cutter = Child::spawn(|| (running.wait_for(4), cut(lab), cut_at.set_time(now())).2);
                lab.job(&[0, 0, 1, 2], |rank| (meet_at("10.0.0.1:7000")(rank), set_env("GXCL_LIVENESS_MS", liveness.as_millis())).1, |comm| {
                    ok(comm.barrier());
                    running.add(1);
                    let failure = std::iter::repeat_with(|| comm.sum(&mut [0.0; 100])).find(|&it| it != gxclSuccess);
                    fails(failure.unwrap(), gxclTimeout, &[if comm.rank == 3 { "silent" } else { "rank 3 has been silent" }]);
                    assert!(now() < cut_at.time() + liveness + Duration::from_secs(1));
                    (comm.rank < 3).then(|| comm.shrink(&comm.failed_ranks()).assert_sums(1000));
                });
                cutter.join();
            });
        }
    }

    fn a_slow_link_is_neither_a_cycle_nor_a_timeout() {
        Lab::run(2, |lab| {
            lab.switch("eth0", "10.0.0.");
            lab.sh(0, "tc qdisc add dev eth0 root tbf rate 400kbit burst 4kb limit 1mb");
            lab.job(&[0, 1], |rank| (meet_at("10.0.0.1:7000")(rank), set_env("GXCL_HOP_BUDGET_MS", 1000)).1, |comm| {
                // Both are in a receive from the other while the first message is on its way.
                let mut bytes = message(comm.rank, 64 << 10);
                for sender in [0, 0, 1] {
                    ok(if comm.rank == sender { comm.send(&bytes, 1 - sender, 0) } else { comm.recv(&mut bytes, sender, 0) });
                }
                assert!(bytes == message(0, 64 << 10));
            });
        });
    }

    fn a_full_dev_shm_does_not_matter() {
        Lab::run(1, |lab| {
            lab.job(&[0, 0, 0], |_| {
                assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
                sh("mount -t tmpfs -o size=4k none /dev/shm; ! head -c 1M /dev/zero >/dev/shm/full 2>/dev/null");
            }, |comm| (exchanges(comm), ok(comm.sum(host_alloc(1 << 20)))).1);
        });
    }

    fn status_refuses_another_user() {
        isolated(|| {
            let ranks = start_processes(1, |_| sleep_ms(100_000));
            crate::status::shows(&ranks[0], &["this process has rank 0"]);
            // To the kernel's checks, a process in a user namespace of its own is a stranger.
            isolated(|| {
                assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWUSER) }, 0);
                assert!(gxcl::host::status_of(ranks[0].pid() as u32).unwrap_err().message().contains("another user"));
            });
        });
    }

    fn torchruns_variables_work_beside_its_store() {
        Lab::run(2, |lab| {
            lab.switch("eth0", "10.0.0.");
            lab.job(&[0, 0, 1, 1], |rank| {
                ["GXCL_RANK", "GXCL_WORLD_SIZE"].into_iter().for_each(|name| set_env(name, ""));
                let variables = format!("RANK={rank} WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 MASTER_ADDR=10.0.0.1 MASTER_PORT=29500");
                variables.split(' ').filter_map(|pair| pair.split_once('=')).for_each(|(name, value)| set_env(name, value));
                std::mem::forget((rank == 1).then(|| std::net::TcpListener::bind("0.0.0.0:29500").unwrap()));
            }, exchanges);
        });
    }
}
