//! The bulk parts move while the caller computes, and a loop over layers does not allocate.

use super::layer::{CHUNK_MAP, LARGE, Layer, first_part, wait_for_chunk};
use crate::support::*;

#[test]
fn bulk_data_moves_while_the_body_makes_no_call() {
    on_each_transport(|_| {
        let finished = Counter::new();
        processes(2, |comm| {
            let mut layer = Layer::new(comm, message(comm.rank, LARGE));
            ok(layer.begin(LARGE, &CHUNK_MAP));
            if comm.rank == 1 {
                finished.wait_for(1);
            }
            std::thread::scope(|scope| {
                for chunk in [3, 0, 3, 1] {
                    scope.spawn(move || ok(wait_for_chunk(comm, chunk)));
                }
            });
            assert!(first_part(&layer.received[comm.next()]) == message(comm.next(), LARGE));
            ok(comm.status());
            layer.end_and_recycle();
            finished.add(1);
        })
    });
}

/// Runs a loop over layers on a fresh communicator. Returns how often all ranks together allocated after the first layer.
fn allocations_after_the_first_layer(parent: Comm) -> f32 {
    let comm = parent.duplicate();
    let mut layer = Layer::new(comm, vec![1; 2 * MIB]);
    let mut exchange = |bytes| {
        ok(layer.begin(bytes, &CHUNK_MAP));
        ok(wait_for_chunk(comm, 2));
        layer.end_and_recycle();
    };
    exchange(MIB);
    let before = malloc::count();
    for index in 0..20 {
        exchange((index * 300_007) % (2 * MIB));
    }
    let mut allocations = [(malloc::count() - before) as f32];
    ok(comm.sum(&mut allocations));
    allocations[0]
}

#[test]
fn a_loop_allocates_nothing_after_its_first_layer() {
    on_each_transport(|_| {
        processes(3, |comm| {
            // A rank that the machine holds up for tens of milliseconds is probed, which may allocate. So try repeatedly.
            assert!((0..12).any(|_| allocations_after_the_first_layer(comm) == 0.0));
        })
    });
}
