//! The layer exchange under load and in trouble. `c_tests/exchange.c` has its plain uses and its refusals.

use crate::support::*;
use gxcl::{Communicator, Part, Payload, SparePool};

const NOTHING: gxclPayload_t = gxclPayload_t { parts: null(), nParts: 0 };
const MAP: [usize; 4] = [1, 2, 3, 4];
/// More than any link holds.
const LARGE: usize = 48 << 20;

fn new_pool() -> gxclSparePool_t {
    let mut pool = null_mut();
    ok(unsafe { gxclSparePoolCreate(&mut pool, 0, 0) });
    pool
}

/// Gives every peer the same bulk part.
struct Layer {
    comm: Comm,
    pool: gxclSparePool_t,
    data: Vec<u8>,
    sends: Vec<gxclPayload_t>,
    got: Vec<gxclPayload_t>,
}

impl Layer {
    fn new(comm: Comm, data: Vec<u8>) -> Self {
        Self { comm, pool: new_pool(), data, sends: vec![NOTHING; comm.ranks], got: vec![NOTHING; comm.ranks] }
    }

    fn begin(&mut self, bytes: usize, map: &[usize]) -> gxclResult_t {
        let ends = [0, bytes / 3, bytes / 2, bytes];
        let part = gxclPart_t { data: self.data.as_ptr().cast(), bytes, chunkEnds: ends.as_ptr(), nChunks: 4 };
        self.sends.fill(gxclPayload_t { parts: &part, nParts: 1 });
        self.sends[self.comm.rank] = NOTHING;
        unsafe {
            gxclExchangeBegin(
                self.sends.as_ptr(),
                self.got.as_mut_ptr(),
                map.as_ptr(),
                map.len(),
                self.pool,
                self.comm.raw,
            )
        }
    }

    fn finish(&mut self) {
        ok(gxclExchangeEnd(self.comm.raw));
        ok(unsafe { gxclSparePoolRecycle(self.pool, self.got.as_mut_ptr(), self.got.len()) });
    }
}

fn data_of(payload: gxclPayload_t) -> &'static [u8] {
    unsafe { std::slice::from_raw_parts((*payload.parts).data.cast(), (*payload.parts).bytes) }
}

/// Any pattern of partners, parts and sizes, between other collectives.
pub fn random_patterns(comm: Comm, turns: usize) {
    let (pool, source) = (new_pool(), message(1, 700_000));
    let draw = |words: [usize; 4]| {
        words.iter().fold(7usize, |hash, word| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(31))
    };
    // Each part's data, and its chunk ends.
    let payload = |turn, from, to| {
        let part = |part| {
            let data = &source[part + from..][..[0, 1, 100, 5000, 70_000, 600_000][draw([turn, from, to, part]) % 6]];
            let mut ends = Vec::from_iter((1..turn % 6).map(|chunk| draw([chunk, from, to, part]) % (data.len() + 1)));
            ends.extend((turn % 6 > 0).then_some(data.len()));
            ends.sort_unstable();
            (data, if (part + to) % 3 == 0 { Vec::new() } else { ends })
        };
        let parts = draw([turn, from, to, 99]) % 5;
        (from != to && parts < 4).then(|| Vec::from_iter((0..parts).map(part)))
    };
    for turn in 0..turns {
        let (ours, map) =
            (Vec::from_iter((0..comm.ranks).map(|to| payload(turn, comm.rank, to))), Vec::from_iter(0..turn % 6));
        let raw = |(data, ends): &(&[u8], Vec<usize>)| gxclPart_t {
            data: data.as_ptr().cast(),
            bytes: data.len(),
            chunkEnds: ends.as_ptr(),
            nChunks: ends.len(),
        };
        let parts =
            Vec::from_iter(ours.iter().map(|it| it.as_ref().map(|parts| Vec::from_iter(parts.iter().map(raw)))));
        let sends = Vec::from_iter(
            parts
                .iter()
                .map(|it| it.as_ref().map_or(NOTHING, |it| gxclPayload_t { parts: it.as_ptr(), nParts: it.len() })),
        );
        let mut got = vec![NOTHING; comm.ranks];
        ok(unsafe { gxclExchangeBegin(sends.as_ptr(), got.as_mut_ptr(), map.as_ptr(), map.len(), pool, comm.raw) });
        for chunk in std::iter::once(None).chain((0..map.len()).map(Some)) {
            chunk.inspect(|&chunk| ok(gxclExchangeWait(chunk, comm.raw)));
            for (from, got) in got.iter().enumerate() {
                let expected = payload(turn, from, comm.rank);
                assert_eq!((!got.parts.is_null()).then_some(got.nParts), expected.as_ref().map(Vec::len));
                for (index, (data, ends)) in expected.into_iter().flatten().enumerate() {
                    let part = unsafe { *got.parts.add(index) };
                    let arrived = if ends.is_empty() { data.len() } else { chunk.map_or(0, |chunk| ends[chunk]) };
                    assert!(
                        part.bytes == data.len()
                            && unsafe { std::slice::from_raw_parts(part.data.cast::<u8>(), arrived) }
                                == &data[..arrived]
                    );
                }
            }
        }
        ok(gxclExchangeEnd(comm.raw));
        ok(unsafe { gxclSparePoolRecycle(pool, got.as_mut_ptr(), got.len()) });
        if turn % 3 == 0 {
            comm.assert_sums(1 + 500 * turn);
        }
    }
    comm.destroy();
}

#[test]
fn any_pattern_arrives() {
    on_each_transport(|_| [1, 2, 5].into_iter().for_each(|ranks| processes(ranks, |comm| random_patterns(comm, 90))));
}

#[test]
fn bulk_data_moves_while_the_body_makes_no_call() {
    on_each_transport(|_| {
        let has_all = Counter::new();
        processes(2, |comm| {
            let mut layer = Layer::new(comm, message(comm.rank, LARGE));
            ok(layer.begin(LARGE, &MAP));
            if comm.rank == 1 {
                has_all.wait_for(1);
            }
            std::thread::scope(|scope| {
                [3, 0, 3, 1].map(|chunk| scope.spawn(move || ok(gxclExchangeWait(chunk, { comm }.raw)))).len()
            });
            assert!(data_of(layer.got[1 - comm.rank]) == message(1 - comm.rank, LARGE));
            ok(comm.status());
            layer.finish();
            has_all.add(1);
        })
    });
}

#[test]
fn a_loop_allocates_nothing_after_its_first_layer() {
    on_each_transport(|_| {
        processes(3, |comm| {
            // A rank that the machine holds up for tens of milliseconds is probed, which may allocate.
            let quiet_loop = |attempt| {
                let comm = comm.split(0, attempt).unwrap();
                let mut layer = Layer::new(comm, vec![1; 2 << 20]);
                let mut turn =
                    |bytes| (ok(layer.begin(bytes, &MAP)), ok(gxclExchangeWait(2, comm.raw)), layer.finish());
                turn(1 << 20);
                let before = malloc::count();
                (0..20).for_each(|index| _ = turn((index * 300_007) % (2 << 20)));
                let mut allocations = [(malloc::count() - before) as f32];
                ok(comm.sum(&mut allocations));
                allocations == [0.0]
            };
            assert!((0..12).any(quiet_loop));
        })
    });
}

#[test]
fn ranks_that_disagree_all_hear_of_it() {
    on_each_transport(|_| {
        processes(3, |comm| {
            let map = if comm.rank == 2 { [1, 2, 3, 5] } else { MAP };
            fails(Layer::new(comm, vec![0; 9]).begin(9, &map), gxclInvalidUsage, &["rank 2 called Exchange(4 chunks"]);
            fails(gxclExchangeEnd(comm.raw), gxclInvalidUsage, &["no exchange is open"]);
        });
        processes(2, |comm| {
            let (data, mut values) = (vec![0u8; LARGE], [0.0; 3]);
            let part = gxclPart_t { data: data.as_ptr().cast(), bytes: LARGE, chunkEnds: null(), nChunks: 0 };
            let gather = || unsafe { gxclGatherParts(&part, 1, null_mut(), 0, null_mut(), comm.raw) };
            let result = if comm.rank == 0 { comm.sum(&mut values) } else { gather() };
            fails(result, gxclInvalidUsage, &["AllReduce(count 3", "GatherParts(root 0)"]);
        });
    });
}

/// Rank 1 raises the signal as soon as its early parts are through.
fn interrupted_by(signal: i32, survivor: impl Fn(&mut Layer)) {
    on_each_transport(|_| {
        set_env("GXCL_LIVENESS_MS", 1500);
        let mut ranks = start_processes(2, |comm| {
            // Pages that have yet to be touched make the transfer slow.
            let mut layer = Layer::new(comm, vec![0; 8 * LARGE]);
            ok(layer.begin(if comm.rank == 1 { 8 * LARGE } else { 0 }, &MAP));
            if comm.rank == 1 { _ = unsafe { libc::raise(signal) } } else { survivor(&mut layer) }
        });
        ranks.remove(0).join();
    });
}

#[test]
fn a_partner_that_dies_or_freezes_is_named() {
    for (signal, result) in [(libc::SIGKILL, gxclRemoteError), (libc::SIGSTOP, gxclTimeout)] {
        interrupted_by(signal, |layer| {
            fails(gxclExchangeWait(3, layer.comm.raw), result, &["rank 1"]);
            ok(gxclExchangeWait(0, layer.comm.raw));
            fails(gxclExchangeEnd(layer.comm.raw), result, &["rank 1"]);
            ok(unsafe { gxclSparePoolRecycle(layer.pool, layer.got.as_mut_ptr(), 2) });
            layer.comm.destroy();
        });
    }
}

#[test]
fn the_bodys_time_does_not_count_and_abort_frees_the_waiters() {
    interrupted_by(libc::SIGSTOP, |layer| {
        let comm = layer.comm;
        sleep_ms(2500);
        ok(comm.status());
        let waiter = std::thread::spawn(move || gxclExchangeWait(3, { comm }.raw));
        sleep_ms(100);
        ok(gxclCommAbort(comm.raw));
        assert!([gxclInvalidUsage, gxclInvalidArgument].contains(&waiter.join().unwrap()));
        assert_eq!(data_of(layer.got[1])[0], 0);
        ok(unsafe { gxclSparePoolRecycle(layer.pool, layer.got.as_mut_ptr(), 2) });
    });
}

#[test]
fn one_thread_can_drive_the_plain_calls_in_a_group() {
    on_each_transport(|_| {
        let (comms, pool, data) = (Comm::all(3), new_pool(), message(2, 3 << 20));
        let part = gxclPart_t { data: data.as_ptr().cast(), bytes: data.len(), chunkEnds: null(), nChunks: 0 };
        let (mut exchanged, mut gathered) = ([[NOTHING; 3]; 3], [NOTHING; 3]);
        ok(group(|| {
            for comm in &comms {
                let mut sends = [NOTHING; 3];
                sends[(comm.rank + 1) % 3] = gxclPayload_t { parts: &part, nParts: 1 };
                ok(unsafe { gxclExchange(sends.as_ptr(), exchanged[comm.rank].as_mut_ptr(), pool, comm.raw) });
                ok(unsafe { gxclGatherParts(&part, 1, gathered.as_mut_ptr(), 1, pool, comm.raw) });
            }
        }));
        assert!((0..3).all(|rank| data_of(exchanged[rank][(rank + 2) % 3]) == data && data_of(gathered[rank]) == data));
    });
}

#[test]
fn a_body_that_panics_still_ends_its_exchange() {
    isolated(|| {
        std::thread::scope(|scope| {
            for comm in Communicator::init_all(2).unwrap() {
                scope.spawn(move || {
                    let (pool, data, ends) = (SparePool::default(), message(comm.rank(), LARGE), [LARGE]);
                    let (parts, mut sends) = ([Part::bulk(&data, &ends)], [Payload::NOTHING; 2]);
                    sends[1 - comm.rank()] = Payload::of(&parts);
                    let body = |_: &gxcl::Arrivals| std::panic::resume_unwind(Box::new(()));
                    let exchange =
                        std::panic::AssertUnwindSafe(|| comm.exchange_with::<()>(&sends, &[1], &pool, body).is_ok());
                    assert!(std::panic::catch_unwind(exchange).is_err());
                    let gathered = comm.gather_parts(&[Part::early(&[comm.rank() as u8])], 1, &pool).unwrap();
                    assert_eq!(gathered.part(0, 0), (comm.rank() == 1).then_some(&[0][..]));
                });
            }
        })
    });
}
