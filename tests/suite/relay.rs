//! Relay sessions under our own coordinator. `tests/ruccl` has those that are shared with ruCCL.

use crate::support::call::{Call, Kind};
use crate::support::cases::{of_every_size, of_every_type_and_operator};
use crate::support::lab::Lab;
use crate::support::*;
use gxcl::Operator;
use gxcl::relay::{Coordinator, CoordinatorOptions, SessionId};
use gxcl::wire::{Header, Opcode};
use std::ffi::{CString, c_int};
use std::io::{Read, Write};
use std::net::TcpStream;

const ID: SessionId = SessionId([7; 16]);
const MEBIBYTE: usize = 1 << 20;

/// The coordinator's process exits with 0 if all ranks have left in order.
struct Session {
    coordinator: Child,
    address: String,
    ranks: usize,
}

fn serve(host: &str, ranks: usize, memory: usize, port: Counter) {
    let options =
        CoordinatorOptions { address: format!("{host}:0").parse().unwrap(), id: ID, ranks, memory, timeout: None };
    let coordinator = Coordinator::bind(&options).unwrap();
    port.add(coordinator.address().unwrap().port().into());
    unsafe { libc::_exit(coordinator.run().is_err().into()) }
}

fn try_join(address: &str, id: &str, rank: usize, ranks: usize) -> Result<Comm, gxclResult_t> {
    let (mut raw, [address, id]) = (null_mut(), [address, id].map(|text| CString::new(text).unwrap()));
    match unsafe { gxclCommInitRelay(&mut raw, ranks as c_int, address.as_ptr(), id.as_ptr(), rank as c_int) } {
        gxclSuccess => Ok(Comm::of(raw)),
        failure => Err(failure),
    }
}

fn join(address: &str, rank: usize, ranks: usize) -> Comm {
    try_join(address, &ID.to_string(), rank, ranks).unwrap_or_else(|_| panic!("{}", last_error()))
}

impl Session {
    fn new(ranks: usize) -> Self {
        Self::with_memory(ranks, 1 << 30)
    }

    fn with_memory(ranks: usize, memory: usize) -> Self {
        let port = Counter::new();
        let coordinator = Child::spawn(|| serve("127.0.0.1", ranks, memory, port));
        port.wait_for(1);
        Self { coordinator, address: format!("127.0.0.1:{}", port.get()), ranks }
    }

    fn start(&self, rank: usize, body: impl FnOnce(Comm)) -> Child {
        Child::spawn(|| {
            let comm = join(&self.address, rank, self.ranks);
            body(comm);
            let _ = gxclCommDestroy(comm.raw);
        })
    }

    fn start_all(&self, body: impl Fn(Comm)) -> Vec<Child> {
        (0..self.ranks).map(|rank| self.start(rank, &body)).collect()
    }

    /// Returns whether the coordinator was content.
    #[track_caller]
    fn run(mut self, body: impl Fn(Comm)) -> bool {
        self.start_all(body).into_iter().for_each(Child::join);
        self.coordinator.status() == 0
    }

    fn peak_memory(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.coordinator.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
    }
}

fn is_expressible(call: &Call) -> bool {
    !matches!(call.kind, Kind::AllGatherv | Kind::ReduceScatterv)
        && !matches!(call.operator, Some(Operator::Average | Operator::PreMulSum))
}

fn conforms(comm: Comm) {
    of_every_type_and_operator().chain(of_every_size(100_000)).filter(is_expressible).for_each(|it| it.check(comm));
    ok(comm.barrier());
}

#[test]
fn collectives_have_the_usual_bits() {
    for ranks in [1, 3, 5] {
        assert!(Session::new(ranks).run(conforms));
    }
}

#[test]
fn messages_match_by_tag_and_source_on_any_number_of_rails() {
    for rails in [1, 3] {
        isolated(|| {
            set_env("GX1_P2P_RAILS", rails);
            assert!(Session::new(3).run(|comm| {
                let (next, previous, sizes) = ((comm.rank + 1) % 3, (comm.rank + 2) % 3, [0, 1, 70_000, 3 * MEBIBYTE]);
                let (sent, mut got) = (sizes.map(|len| message(comm.rank, len)), sizes.map(|len| vec![0; len]));
                let mut values = [1.0; 5];
                ok(group(|| {
                    (0..4).for_each(|tag| ok(comm.recv(&mut got[tag], previous, tag as u64)));
                    ok(comm.sum(&mut values));
                    (0..4).rev().for_each(|tag| ok(comm.send(&sent[tag], next, tag as u64)));
                }));
                assert!(got == sizes.map(|len| message(previous, len)) && values == [3.0; 5]);
                if comm.rank > 0 {
                    return ok(comm.send(&[comm.rank as u8], 0, 9));
                }
                for _ in 1..3 {
                    let (mut byte, mut source) = ([9], -1);
                    ok(comm.recv_any(&mut byte, 9, &mut source));
                    assert_eq!(c_int::from(byte[0]), source);
                }
            }));
        });
    }
}

#[test]
fn what_a_session_cannot_express_is_refused_without_effect() {
    assert!(Session::new(2).run(|comm| unsafe {
        let (mut values, counts, mut raw) = ([1f32; 2], [1, 1], null_mut());
        let (buffer, average) = (values.as_mut_ptr().cast(), gxclRedOp_t::gxclAvg as c_int);
        fails(gxclAllReduce(buffer, buffer, 2, F32, average, comm.raw, null_mut()), gxclInvalidUsage, &["relay"]);
        let gathered =
            gxclAllGatherv(counts.as_ptr().cast(), buffer, counts.as_ptr(), null(), F32, comm.raw, null_mut());
        fails(gathered, gxclInvalidUsage, &["relay", "AlltoAllv"]);
        fails(gxclCommSplit(comm.raw, 0, 0, &mut raw, null_mut()), gxclInvalidUsage, &["relay"]);
        fails(comm.try_shrink(&[1 - comm.rank as c_int], 0).unwrap_err(), gxclInvalidUsage, &["relay"]);
        fails(comm.sum(&mut vec![0.0; 200 * MEBIBYTE]), gxclInvalidArgument, &["2^30"]);
        fails(gxclCommSetRelayTimeout(comm.raw, 0), gxclInvalidArgument, &["1 or more"]);
        comm.assert_sums(3);
    }));
    processes(1, |comm| fails(gxclCommSetRelayTimeout(comm.raw, 5), gxclInvalidUsage, &["no relay session"]));
}

#[test]
fn a_lone_rank_has_nobody_to_receive_from() {
    assert!(!Session::new(1).run(|comm| fails(
        comm.recv_any(&mut [0], 0, &mut 0),
        gxclInvalidUsage,
        &["only one rank"]
    )));
}

#[test]
fn disagreements_name_both_calls() {
    assert!(!Session::new(3).run(|comm| {
        let result = comm.sum(&mut vec![0.0; if comm.rank == 2 { 5 } else { 4 }]);
        fails(result, gxclInvalidUsage, &["rank 2 called AllReduce(count 5, float32, sum)", "count 4"]);
    }));
    assert!(!Session::new(2).run(|comm| {
        if comm.rank == 0 {
            let _ = comm.send(&[0; 4], 1, 0);
        }
        fails(comm.recv(&mut [0; 5], 1 - comm.rank, 0), gxclInvalidUsage, &["rank 0 called Send(count 4", "count 5"]);
    }));
}

#[test]
fn joins_that_do_not_fit_are_refused_and_do_no_harm() {
    let session = Session::new(2);
    isolated(|| {
        let (address, id, other) = (&session.address[..], &ID.to_string()[..], &SessionId([8; 16]).to_string()[..]);
        let refused = |address, id, ranks| try_join(address, id, 0, ranks).unwrap_err();
        fails(refused(address, other, 2), gxclInvalidUsage, &["another session"]);
        fails(refused(address, id, 3), gxclInvalidUsage, &["2 ranks, not 3"]);
        fails(refused(address, "7", 2), gxclInvalidArgument, &["32 hexadecimal digits"]);
        fails(refused("127.0.0.1", id, 2), gxclInvalidArgument, &["host:port"]);
        set_env("GXCL_INIT_TIMEOUT_MS", 300);
        fails(refused(address, id, 2), gxclTimeout, &["rank 1"]);
    });
    assert!(session.run(|comm| comm.assert_sums(9)));
}

#[test]
fn strangers_and_idleness_do_no_harm() {
    let session = Session::new(2);
    let disturb = || {
        let boast = Header { payload_bytes: 1 << 30, ..Header::new(Opcode::Join, ID.0, 0, 2) };
        let openings = [&b""[..], b"GET / HTTP/1.1\r\n\r\n", &[0xff; 200], &boast.encode()];
        let open = |index: usize| {
            let mut stranger = TcpStream::connect(&session.address).unwrap();
            let _ = stranger.write_all(openings[index % 4]);
            (index % 8 < 4).then_some(stranger)
        };
        (0..600).filter_map(open).collect::<Vec<_>>()
    };
    let (step, mut strangers) = (Counter::new(), disturb());
    let ranks = (0..2).map(|rank| {
        Child::spawn(|| {
            set_env("GXCL_LIVENESS_MS", 2000);
            let comm = join(&session.address, rank, 2);
            step.add(1);
            step.wait_for(3);
            sleep_ms(4500);
            comm.assert_sums(9);
            comm.destroy();
        })
    });
    let ranks: Vec<_> = ranks.collect();
    step.wait_for(2);
    strangers.extend(disturb());
    isolated(|| fails(try_join(&session.address, &ID.to_string(), 1, 2).unwrap_err(), gxclInvalidUsage, &["already"]));
    strangers[2].set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    assert!(
        strangers[2].read(&mut [0]).map_or_else(|it| it.kind() == std::io::ErrorKind::ConnectionReset, |it| it == 0)
    );
    step.add(1);
    ranks.into_iter().for_each(Child::join);
    session.coordinator.join();
}

#[test]
fn a_sender_that_runs_ahead_is_held_up_within_the_memory() {
    let (session, sent) = (Session::with_memory(2, 16 * MEBIBYTE), Counter::new());
    let before = session.peak_memory();
    let ranks = session.start_all(|comm| {
        let mut bytes = vec![0; MEBIBYTE];
        if comm.rank == 1 {
            sent.wait_for(4);
            sleep_ms(500);
            assert!(sent.get() <= 8, "{}", sent.get());
        }
        for index in 0..200 {
            if comm.rank == 0 {
                ok(comm.send(&[index; MEBIBYTE], 1, 0));
                sent.add(1);
            } else {
                ok(comm.recv(&mut bytes, 0, 0));
                assert!(bytes == [index; MEBIBYTE]);
            }
        }
        assert!(session.peak_memory() < before + 32 * MEBIBYTE);
        ok(comm.barrier());
        fails(comm.sum(&mut vec![0.0; 5 * MEBIBYTE]), gxclRemoteError, &["--memory"]);
    });
    ranks.into_iter().for_each(Child::join);
}

#[test]
fn a_rank_may_finish_first() {
    let has_gone = Counter::new();
    assert!(!Session::new(3).run(|comm| {
        let mut bytes = [comm.rank as u8; 9];
        if comm.rank == 2 {
            ok(comm.send(&bytes, 0, 0));
            comm.destroy();
            return has_gone.add(1);
        }
        has_gone.wait_for(1);
        ok(if comm.rank == 0 { comm.recv(&mut bytes, 2, 0) } else { gxclSuccess });
        ok(if comm.rank == 0 { comm.send(&bytes, 1, 0) } else { comm.recv(&mut bytes, 0, 0) });
        assert_eq!(bytes, [2; 9]);
        has_gone.add(1);
        has_gone.wait_for(3);
        fails(comm.barrier(), gxclRemoteError, &["rank 2", "destroyed"]);
    }));
}

#[test]
fn a_rank_that_dies_freezes_aborts_or_dawdles_is_named() {
    type Ending = fn(Comm);
    let endings: [(Ending, _, _); 4] = [
        (|_| _ = unsafe { libc::raise(libc::SIGKILL) }, gxclRemoteError, "ended"),
        (|_| _ = unsafe { libc::raise(libc::SIGSTOP) }, gxclTimeout, "silent"),
        (|comm| ok(gxclCommAbort(comm.raw)), gxclRemoteError, "abort"),
        (|_| sleep_ms(100_000), gxclTimeout, "4000 ms"),
    ];
    for (ending, result, word) in endings {
        isolated(|| {
            set_env("GXCL_LIVENESS_MS", 2000);
            let (mut session, ready) = (Session::new(3), Counter::new());
            let mut ranks = session.start_all(|comm| {
                ok(gxclCommSetRelayTimeout(comm.raw, 4000));
                ready.add(1);
                ready.wait_for(3);
                if comm.rank == 2 { ending(comm) } else { fails(comm.barrier(), result, &["rank 2", word]) }
            });
            ranks.drain(..2).for_each(Child::join);
            assert_ne!(session.coordinator.status(), 0);
        });
    }
}

#[test]
fn a_ranks_own_timeout_learns_who_is_missing() {
    let session = Session::new(2);
    let _absent = session.start(1, |_| sleep_ms(100_000));
    let waiting = session.start(0, |comm| {
        ok(gxclCommSetTimeout(comm.raw, 200));
        fails(comm.barrier(), gxclTimeout, &["200 ms", "rank 1"]);
    });
    waiting.join();
}

#[test]
fn a_coordinator_that_dies_or_freezes_is_an_error() {
    for (signal, result) in [(libc::SIGKILL, gxclRemoteError), (libc::SIGSTOP, gxclTimeout)] {
        isolated(|| {
            set_env("GXCL_LIVENESS_MS", 1500);
            let (session, step) = (Session::new(2), Counter::new());
            let ranks = session.start_all(|comm| {
                step.add(1);
                step.wait_for(3);
                fails(comm.barrier(), result, &["coordinator", &session.address]);
            });
            step.wait_for(2);
            session.coordinator.signal(signal);
            sleep_ms(100);
            step.add(1);
            ranks.into_iter().for_each(Child::join);
        });
    }
}

#[test]
fn abort_frees_a_waiting_call() {
    let session = Session::new(2);
    let _absent = session.start(1, |_| sleep_ms(100_000));
    let waiting = session.start(0, |comm| {
        let aborter = std::thread::spawn(move || (sleep_ms(200), ok(gxclCommAbort({ comm }.raw))));
        assert_ne!(comm.barrier(), gxclSuccess);
        aborter.join().unwrap();
    });
    waiting.join();
}

mod network {
    use super::*;

    #[test]
    #[ignore = "network tier"]
    fn ranks_need_reach_only_the_coordinator() {
        Lab::run(4, |lab| {
            (1..4).for_each(|host| lab.cable(0, host));
            let port = Counter::new();
            let coordinator = lab.spawn(0, || serve("0.0.0.0", 3, 1 << 30, port));
            port.wait_for(1);
            let start = |rank: usize| {
                lab.spawn(rank + 1, || {
                    let neighbour = TcpStream::connect(format!("10.0.{}.2:9", (rank + 1) % 3 + 1));
                    assert_eq!(neighbour.unwrap_err().kind(), std::io::ErrorKind::NetworkUnreachable);
                    let comm = join(&format!("10.0.{}.1:{}", rank + 1, port.get()), rank, 3);
                    conforms(comm);
                    comm.destroy();
                })
            };
            [0, 1, 2].map(start).into_iter().for_each(Child::join);
            coordinator.join();
        });
    }
}
