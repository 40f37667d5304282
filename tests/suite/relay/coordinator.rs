//! The coordinator turns away what does not belong to its session, and keeps within its memory.

use crate::support::relay::{Outcome, SESSION_ID, Session, join, try_join};
use crate::support::*;
use gxcl::relay::SessionId;
use gxcl::wire::{Header, Opcode};
use std::io::{Read, Write};
use std::net::TcpStream;

#[test]
fn joins_that_do_not_fit_are_refused_and_do_no_harm() {
    let session = Session::new(2);
    isolated(|| {
        let address = &session.address;
        let id = SESSION_ID.to_string();
        let other_id = SessionId([8; 16]).to_string();
        let refusal = |address: &str, id: &str, ranks| try_join(address, id, 0, ranks).unwrap_err();
        fails(refusal(address, &other_id, 2), gxclInvalidUsage, &["another session"]);
        fails(refusal(address, &id, 3), gxclInvalidUsage, &["2 ranks, not 3"]);
        fails(refusal(address, "7", 2), gxclInvalidArgument, &["32 hexadecimal digits"]);
        fails(refusal("127.0.0.1", &id, 2), gxclInvalidArgument, &["host:port"]);
        set_env("GXCL_INIT_TIMEOUT_MS", 300);
        fails(refusal(address, &id, 2), gxclTimeout, &["rank 1"]);
    });
    session.run(Outcome::Succeeded, |comm| comm.assert_sums(9));
}

/// Opens 600 connections that send nothing or nonsense. Closes half of them, and returns the others.
fn open_stray_connections(address: &str) -> Vec<TcpStream> {
    let oversized_join = Header { payload_bytes: 1 << 30, ..Header::new(Opcode::Join, SESSION_ID.0, 0, 2) };
    let first_bytes = [&b""[..], b"GET / HTTP/1.1\r\n\r\n", &[0xff; 200], &oversized_join.encode()];
    let mut still_open = Vec::new();
    for index in 0..600 {
        let mut connection = TcpStream::connect(address).unwrap();
        let _ = connection.write_all(first_bytes[index % 4]);
        if index % 8 < 4 {
            still_open.push(connection);
        }
    }
    still_open
}

fn assert_closed_by_peer(connection: &mut TcpStream) {
    connection.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    match connection.read(&mut [0]) {
        Ok(bytes) => assert_eq!(bytes, 0),
        Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset),
    }
}

#[test]
fn stray_connections_and_idleness_do_no_harm() {
    let session = Session::new(2);
    let joined = Counter::new();
    let may_go_on = Counter::new();
    let mut strays = open_stray_connections(&session.address);
    let ranks = spawn_each(0..2, |rank| {
        set_env("GXCL_LIVENESS_MS", 2000);
        let comm = join(&session.address, rank, 2);
        joined.add(1);
        may_go_on.wait_for(1);
        sleep_ms(4500);
        comm.assert_sums(9);
        comm.destroy();
    });
    joined.wait_for(2);
    strays.extend(open_stray_connections(&session.address));
    isolated(|| {
        let refusal = try_join(&session.address, &SESSION_ID.to_string(), 1, 2).unwrap_err();
        fails(refusal, gxclInvalidUsage, &["already"]);
    });
    assert_closed_by_peer(&mut strays[2]);
    may_go_on.add(1);
    join_all(ranks);
    session.coordinator.join();
}

#[test]
fn a_sender_that_runs_ahead_is_held_up_within_the_memory_limit() {
    let session = Session::with_memory(2, 16 * MIB);
    let peak_memory = || memory_size(session.coordinator.pid(), "VmHWM");
    let peak_before = peak_memory();
    let sent = Counter::new();
    join_all(session.start_all(|comm| {
        if comm.rank == 0 {
            for index in 0..200 {
                ok(comm.send(&vec![index; MIB], 1, 0));
                sent.add(1);
            }
        } else {
            sent.wait_for(4);
            sleep_ms(500);
            assert!(sent.get() <= 8, "{}", sent.get());
            let mut bytes = vec![0; MIB];
            for index in 0..200 {
                ok(comm.recv(&mut bytes, 0, 0));
                assert!(bytes == vec![index; MIB]);
            }
        }
        assert!(peak_memory() < peak_before + 32 * MIB);
        ok(comm.barrier());
        fails(comm.sum(&mut vec![0.0; 5 * MIB]), gxclRemoteError, &["--memory"]);
    }));
}
