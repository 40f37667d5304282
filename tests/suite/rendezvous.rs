//! How ranks find each other at init, and the errors that they get when they cannot.

use crate::support::*;
use gxcl::wire::{Header, Opcode};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

/// Returns the result of `gxclCommInitFromEnv`, and asserts that it gives a handle exactly if it succeeds.
fn init_from_env() -> gxclResult_t {
    let mut raw = null_mut();
    let result = unsafe { gxclCommInitFromEnv(&mut raw) };
    assert_eq!(raw.is_null(), result != gxclSuccess);
    result
}

/// What a process passes to `gxclCommInitRank`.
struct Claim {
    rank: i32,
    ranks: i32,
}

/// Starts a process for each claim, with an id that their parent made. Asserts that all get the expected result.
fn check_claims(claims: &[Claim], expected: gxclResult_t, words: &[&str]) {
    isolated(|| {
        let id = unique_id();
        join_all(spawn_each(claims, |claim| {
            let result = unsafe { gxclCommInitRank(&mut null_mut(), claim.ranks, id, claim.rank) };
            fails(result, expected, words);
        }));
    });
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[test]
fn the_maker_of_an_id_need_not_be_a_rank() {
    check_claims(&[Claim { rank: 1, ranks: 2 }, Claim { rank: 0, ranks: 2 }], gxclSuccess, &[]);
}

#[test]
fn two_claims_to_one_rank_fail_everyone() {
    let claims = [0, 1, 1].map(|rank| Claim { rank, ranks: 4 });
    check_claims(&claims, gxclInvalidUsage, &["claim to be rank 1"]);
}

#[test]
fn different_world_sizes_fail_everyone() {
    let claims = [Claim { rank: 0, ranks: 3 }, Claim { rank: 1, ranks: 4 }, Claim { rank: 2, ranks: 4 }];
    check_claims(&claims, gxclInvalidUsage, &["world sizes", "gave 3", "gave 4"]);
}

#[test]
fn an_id_serves_once_and_only_while_its_maker_lives() {
    let init_only_rank = |id| unsafe { gxclCommInitRank(&mut null_mut(), 1, id, 0) };
    let (mut from_maker, mut to_parent) = std::io::pipe().unwrap();
    isolated(|| {
        let id = unique_id();
        ok(init_only_rank(id));
        fails(init_only_rank(id), gxclInvalidUsage, &["has been used"]);
        to_parent.write_all(&id_to_bytes(unique_id())).unwrap();
    });
    let mut unused_id = [0; 128];
    from_maker.read_exact(&mut unused_id).unwrap();
    isolated(|| fails(init_only_rank(id_from_bytes(unused_id)), gxclRemoteError, &["made the unique id"]));
}

#[test]
fn a_wrong_secret_is_refused_without_harm_to_the_job() {
    let job = unique_name();
    let start = |rank, secret: &str, body: fn()| {
        Child::spawn(|| {
            set_launcher_env(&job, rank, 2);
            set_env("GXCL_SECRET", secret);
            body();
        })
    };
    let root = start(0, "right", || Comm::from_env().assert_sums(1));
    start(1, "right ", || fails(init_from_env(), gxclInvalidUsage, &["secret"])).join();
    start(1, "right", || Comm::from_env().assert_sums(1)).join();
    root.join();
}

#[test]
fn a_timeout_lists_the_missing_ranks() {
    for (present, missing) in [([0, 2], "rank 1, rank 3"), ([1, 2], "rank 0")] {
        let job = unique_name();
        join_all(spawn_each(present, |rank| {
            set_launcher_env(&job, rank, 4);
            set_env("GXCL_INIT_TIMEOUT_MS", 1500);
            fails(init_from_env(), gxclTimeout, &[missing]);
        }));
    }
}

#[test]
fn a_rank_that_dies_while_waiting_is_named() {
    let job = unique_name();
    for victim in [0, 1] {
        let mut ranks = spawn_each(0..2, |rank| {
            set_launcher_env(&job, rank, 3);
            fails(init_from_env(), gxclRemoteError, &[&format!("rank {victim}")]);
        });
        sleep_ms(1000);
        drop(ranks.remove(victim));
        join_all(ranks);
    }
}

#[test]
fn ranks_meet_at_an_agreed_address_in_any_order_again_and_again() {
    let port = free_port();
    join_all(spawn_each(0..3, |rank| {
        let host = if rank == 1 { "127.0.0.1" } else { "localhost" };
        set_env("NCCL_COMM_ID", format!(" {host}:{port} "));
        // Rank 0, which listens, comes last.
        sleep_ms(30 * (2 - rank as u64));
        for _ in 0..20 {
            let comm = Comm::init(unique_id(), rank, 3);
            comm.assert_sums(1);
            comm.destroy();
        }
    }));
}

/// Connects to a port on loopback, as soon as something listens there.
fn connect(port: u16) -> TcpStream {
    loop {
        if let Ok(connection) = TcpStream::connect(("127.0.0.1", port)) {
            return connection;
        }
    }
}

#[test]
fn stray_connections_to_the_port_do_not_delay_the_job() {
    let port = free_port();
    let join = |rank| {
        set_env("GXCL_COMM_ID", format!("127.0.0.1:{port}"));
        set_env("GXCL_INIT_TIMEOUT_MS", 8000);
        Comm::init(unique_id(), rank, 2).assert_sums(1);
    };
    let root = Child::spawn(|| join(0));
    isolated(|| {
        let header = Header::new(Opcode::Join, [1; 16], 1, 2);
        let noise = message(0, 500);
        let oversized_join = Header { count: 1 << 30, payload_bytes: 1 << 30, ..header.carrying(&[0]) }.encode();
        let join_of_another_job = [&header.carrying(&[0; 48]).encode()[..], &[0; 48]].concat();
        drop(connect(port));
        for bytes in [&noise[..], &oversized_join, &join_of_another_job] {
            let mut connection = connect(port);
            connection.write_all(bytes).unwrap();
            // This returns when the root closes the connection.
            let _ = connection.read_to_end(&mut Vec::new());
        }
        let _silent_connections: Vec<_> = (0..400).map(|_| connect(port)).collect();
        join(1);
    });
    root.join();
}

#[test]
fn bad_settings_name_their_variable() {
    let bad_settings = [
        ("GXCL_RANK", "2"),
        ("GXCL_RANK", ""),
        ("GXCL_WORLD_SIZE", "many"),
        ("GXCL_COMM_ID", "127.0.0.1"),
        ("GXCL_COMM_ID", "127.0.0.1:0"),
        ("GXCL_TRANSPORTS", "carrier-pigeon"),
    ];
    for (name, value) in bad_settings {
        isolated(|| {
            set_launcher_env(&unique_name(), 0, 2);
            set_env(name, value);
            fails(init_from_env(), gxclInvalidArgument, &[name]);
        });
    }
}

#[test]
fn without_a_launcher_a_process_is_the_only_rank() {
    isolated(|| assert_eq!(Comm::from_env().ranks, 1));
}

#[test]
fn a_query_tells_the_launch_without_joining_it() {
    let query = || {
        let mut rank = -1;
        let mut ranks = -1;
        let mut can_span_hosts = -1;
        ok(unsafe { gxclQueryLaunch(&mut rank, &mut ranks, &mut can_span_hosts) });
        (rank, ranks, can_span_hosts)
    };
    isolated(|| {
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let threads_before = threads();
        assert_eq!(query(), (0, 0, 0));
        set_launcher_env(&unique_name(), 0, 1);
        assert_eq!(query(), (0, 1, 0));
        set_launcher_env(&unique_name(), 2, 3);
        assert_eq!(query(), (2, 3, 0));
        set_env("GXCL_COMM_ID", "127.0.0.1:7000");
        assert_eq!(query(), (2, 3, 0));
        set_env("GXCL_COMM_ID", "192.0.2.1:7000");
        assert_eq!(query(), (2, 3, 1));
        assert_eq!(threads(), threads_before);

        fails(unsafe { gxclQueryLaunch(&mut 0, null_mut(), &mut 0) }, gxclInvalidArgument, &["nranks"]);
        set_env("GXCL_RANK", 3);
        fails(unsafe { gxclQueryLaunch(&mut 0, &mut 0, &mut 0) }, gxclInvalidArgument, &["GXCL_RANK"]);
    });
}
