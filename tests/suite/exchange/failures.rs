//! An exchange in which ranks disagree, die, freeze or panic.

use super::layer::{CHUNK_MAP, LARGE, Layer, early_part, first_part, wait_for_chunk};
use crate::support::*;
use gxcl::{Communicator, Part, Payload, SparePool};

#[test]
fn ranks_with_different_chunk_maps_all_get_the_error() {
    on_each_transport(|_| {
        processes(3, |comm| {
            let map = if comm.rank == 2 { [1, 2, 3, 5] } else { CHUNK_MAP };
            let mut layer = Layer::new(comm, vec![0; 9]);
            fails(layer.begin(9, &map), gxclInvalidUsage, &["rank 2 called Exchange(4 chunks"]);
            fails(gxclExchangeEnd(comm.raw), gxclInvalidUsage, &["no exchange is open"]);
        });
    });
}

#[test]
fn gather_parts_against_another_collective_is_a_mismatch() {
    on_each_transport(|_| {
        processes(2, |comm| {
            let data = vec![0u8; LARGE];
            let result = if comm.rank == 0 {
                comm.sum(&mut [0.0; 3])
            } else {
                unsafe { gxclGatherParts(&early_part(&data), 1, null_mut(), 0, null_mut(), comm.raw) }
            };
            fails(result, gxclInvalidUsage, &["AllReduce(count 3", "GatherParts(root 0)"]);
        });
    });
}

/// Runs `survivor` on rank 0, in an exchange in which rank 1 raises `signal` as soon as its early parts are through.
fn interrupted_by(signal: i32, survivor: impl Fn(&mut Layer)) {
    on_each_transport(|_| {
        set_env("GXCL_LIVENESS_MS", 1500);
        let mut ranks = start_processes(2, |comm| {
            // These pages have never been touched, which makes the transfer slow.
            let mut layer = Layer::new(comm, vec![0; 8 * LARGE]);
            if comm.rank == 0 {
                ok(layer.begin(0, &CHUNK_MAP));
                survivor(&mut layer);
            } else {
                ok(layer.begin(8 * LARGE, &CHUNK_MAP));
                raise(signal);
            }
        });
        ranks.remove(0).join();
    });
}

#[test]
fn a_partner_that_dies_or_freezes_is_named() {
    for (signal, expected) in [(libc::SIGKILL, gxclRemoteError), (libc::SIGSTOP, gxclTimeout)] {
        interrupted_by(signal, |layer| {
            fails(wait_for_chunk(layer.comm, 3), expected, &["rank 1"]);
            ok(wait_for_chunk(layer.comm, 0));
            fails(gxclExchangeEnd(layer.comm.raw), expected, &["rank 1"]);
            layer.recycle();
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
        let waiter = std::thread::spawn(move || wait_for_chunk(comm, 3));
        sleep_ms(100);
        comm.abort();
        // A waiter that starts only after the abort finds a stale handle.
        assert!([gxclInvalidUsage, gxclInvalidArgument].contains(&waiter.join().unwrap()));
        assert_eq!(first_part(&layer.received[1])[0], 0);
        layer.recycle();
    });
}

fn panic_in_the_body_and_go_on(comm: &Communicator) {
    let pool = SparePool::default();
    let data = message(comm.rank(), LARGE);
    let chunk_ends = [LARGE];
    let parts = [Part::bulk(&data, &chunk_ends)];
    let mut sends = [Payload::NOTHING; 2];
    sends[1 - comm.rank()] = Payload::of(&parts);
    // Unlike `panic!`, this does not run the panic hook, which would end the process.
    let body = |_: &gxcl::Arrivals| std::panic::resume_unwind(Box::new(()));
    let exchange = std::panic::AssertUnwindSafe(|| comm.exchange_with::<()>(&sends, &[1], &pool, body).is_ok());
    assert!(std::panic::catch_unwind(exchange).is_err());

    let gathered = comm.gather_parts(&[Part::early(&[comm.rank() as u8])], 1, &pool).unwrap();
    let expected: Option<&[u8]> = if comm.rank() == 1 { Some(&[0]) } else { None };
    assert_eq!(gathered.part(0, 0), expected);
}

#[test]
fn a_body_that_panics_still_ends_its_exchange() {
    isolated(|| {
        std::thread::scope(|scope| {
            for comm in Communicator::init_all(2).unwrap() {
                scope.spawn(move || panic_in_the_body_and_go_on(&comm));
            }
        })
    });
}
