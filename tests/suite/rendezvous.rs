//! Finding each other, and failing to.

use crate::support::*;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

fn init_from_env() -> gxclResult_t {
    let mut raw = null_mut();
    let result = unsafe { gxclCommInitFromEnv(&mut raw) };
    assert_eq!(raw.is_null(), result != gxclSuccess);
    result
}

/// Starts a process for each claim to a rank and a world size, with an id that their parent made.
fn claims(claims: &[(i32, i32)], expected: gxclResult_t, words: &[&str]) {
    isolated(|| {
        let id = unique_id();
        let claim = |&(rank, ranks)| {
            Child::spawn(|| fails(unsafe { gxclCommInitRank(&mut null_mut(), ranks, id, rank) }, expected, words))
        };
        claims.iter().map(claim).collect::<Vec<_>>().into_iter().for_each(Child::join);
    });
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[test]
fn the_maker_of_an_id_need_not_be_a_rank() {
    claims(&[(1, 2), (0, 2)], gxclSuccess, &[]);
}

#[test]
fn two_claims_to_one_rank_fail_everyone() {
    claims(&[(0, 4), (1, 4), (1, 4)], gxclInvalidUsage, &["claim to be rank 1"]);
}

#[test]
fn different_world_sizes_fail_everyone() {
    claims(&[(0, 3), (1, 4), (2, 4)], gxclInvalidUsage, &["world sizes", "gave 3", "gave 4"]);
}

#[test]
fn an_id_serves_once_and_only_while_its_maker_lives() {
    let (mut from_maker, mut to_parent) = std::io::pipe().unwrap();
    isolated(|| {
        let id = unique_id();
        Comm::init(id, 0, 1);
        fails(unsafe { gxclCommInitRank(&mut null_mut(), 1, id, 0) }, gxclInvalidUsage, &["has been used"]);
        to_parent.write_all(&unique_id().internal.map(|byte| byte as u8)).unwrap();
    });
    let mut bytes = [0; 128];
    from_maker.read_exact(&mut bytes).unwrap();
    let orphan = gxclUniqueId { internal: bytes.map(|byte| byte as _) };
    isolated(|| {
        fails(unsafe { gxclCommInitRank(&mut null_mut(), 1, orphan, 0) }, gxclRemoteError, &["made the unique id"])
    });
}

#[test]
fn a_wrong_secret_is_refused_without_harm_to_the_job() {
    let job = unique_name();
    let start = |rank, secret: &str, body: fn()| {
        Child::spawn(|| {
            place_in(&job, rank, 2);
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
        let start = |rank| {
            Child::spawn(|| {
                place_in(&job, rank, 4);
                set_env("GXCL_INIT_TIMEOUT_MS", 1500);
                fails(init_from_env(), gxclTimeout, &[missing]);
            })
        };
        present.map(start).into_iter().for_each(Child::join);
    }
}

#[test]
fn a_rank_that_dies_while_waiting_is_named() {
    let job = unique_name();
    for victim in [0, 1] {
        let start = |rank| {
            Child::spawn(|| {
                place_in(&job, rank, 3);
                fails(init_from_env(), gxclRemoteError, &[&format!("rank {victim}")]);
            })
        };
        let mut ranks = Vec::from([0, 1].map(start));
        sleep_ms(1000);
        drop(ranks.remove(victim));
        ranks.remove(0).join();
    }
}

#[test]
fn ranks_meet_at_an_agreed_address_in_any_order_again_and_again() {
    let port = free_port();
    let start = |rank| {
        Child::spawn(|| {
            set_env("NCCL_COMM_ID", format!(" {}:{port} ", ["localhost", "127.0.0.1"][rank % 2]));
            sleep_ms(30 * (2 - rank as u64));
            for _ in 0..20 {
                let comm = Comm::init(unique_id(), rank, 3);
                comm.assert_sums(1);
                comm.destroy();
            }
        })
    };
    [0, 1, 2].map(start).into_iter().for_each(Child::join);
}

#[test]
fn strangers_on_the_port_do_not_delay_the_job() {
    let port = free_port();
    let join = |rank| {
        set_env("GXCL_COMM_ID", format!("127.0.0.1:{port}"));
        set_env("GXCL_INIT_TIMEOUT_MS", 8000);
        Comm::init(unique_id(), rank, 2).assert_sums(1);
    };
    let root = Child::spawn(|| join(0));
    isolated(|| {
        let connect = || std::iter::repeat_with(|| TcpStream::connect(("127.0.0.1", port))).flatten().next().unwrap();
        let hello = gxcl::wire::Header::new(gxcl::wire::Opcode::Join, [1; 16], 1, 2);
        let huge = gxcl::wire::Header { count: 1 << 30, payload_bytes: 1 << 30, ..hello.carrying(&[0]) };
        let foreign = [&hello.carrying(&[0; 48]).encode()[..], &[0; 48]].concat();
        drop(connect());
        for bytes in [&message(0, 500)[..], &huge.encode(), &foreign] {
            let mut stranger = connect();
            stranger.write_all(bytes).unwrap();
            let _ = stranger.read_to_end(&mut Vec::new());
        }
        let _silent: Vec<_> = (0..400).map(|_| connect()).collect();
        join(1);
    });
    root.join();
}

#[test]
fn bad_settings_name_their_variable() {
    let cases = [
        ("GXCL_RANK", "2"),
        ("GXCL_RANK", ""),
        ("GXCL_WORLD_SIZE", "many"),
        ("GXCL_COMM_ID", "127.0.0.1"),
        ("GXCL_COMM_ID", "127.0.0.1:0"),
        ("GXCL_TRANSPORTS", "carrier-pigeon"),
    ];
    for (name, value) in cases {
        isolated(|| {
            place_in(&unique_name(), 0, 2);
            set_env(name, value);
            fails(init_from_env(), gxclInvalidArgument, &[name]);
        });
    }
}

#[test]
fn without_a_launcher_a_process_is_the_only_rank() {
    isolated(|| assert_eq!(Comm::from_env().ranks, 1));
}
