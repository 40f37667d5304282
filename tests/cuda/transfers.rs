//! Send and receive on device buffers.

use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;

const SIZES: [usize; 7] = [0, 1, 4099, 64 << 10, (64 << 10) + 1, 256 << 10, 1_300_001];

/// Fills a buffer with the test message of this seed, and returns the buffer.
pub fn with_message(buffer: Buffer, seed: usize) -> Buffer {
    buffer.write(&message(seed, buffer.len));
    buffer
}

/// A send to a peer, and the receive of the same size from it.
struct Exchange {
    peer: usize,
    send: Buffer,
    recv: Buffer,
    /// The seed of the message that the peer sends.
    expected_seed: usize,
}

/// Allocates a buffer whose kind of memory and alignment depend on `variant`.
fn varied_buffer(gpu: Gpu, len: usize, variant: usize) -> Buffer {
    let allocate = if variant % 3 == 2 { Gpu::pinned } else { Gpu::device };
    allocate(gpu, len + 16).slice(variant % 5, len)
}

/// Exchanges messages with every rank, itself included, in one group. That is more packets at once than there are
/// slots.
pub fn exchanges_with_all(comm: Comm, gpu: Gpu) {
    let stream = gpu.stream();
    let seed = |from: usize, to: usize, index: usize| (from * 8 + to) * 8 + index;
    let mut exchanges = Vec::new();
    for peer in 0..comm.ranks {
        for (index, len) in SIZES.into_iter().enumerate() {
            let send = with_message(varied_buffer(gpu, len, index), seed(comm.rank, peer, index));
            let recv = varied_buffer(gpu, len, index + 2);
            exchanges.push(Exchange { peer, send, recv, expected_seed: seed(peer, comm.rank, index) });
        }
    }
    ok(group(|| {
        for exchange in &exchanges {
            ok(comm.send_on(exchange.send, exchange.peer, stream));
            ok(comm.recv_on(exchange.recv, exchange.peer, stream));
        }
        // Ranks of one process on one GPU are launched together only for a collective.
        ok(unsafe { gxclBarrier(comm.raw, stream) });
    }));
    sync(stream);
    for Exchange { peer, recv, expected_seed, .. } in exchanges {
        assert!(recv.read() == message(expected_seed, recv.len), "{} bytes from rank {peer}", recv.len);
    }
}

#[test]
fn all_pairs_in_one_group() {
    on_each_path(|| gpu_threads(5, exchanges_with_all));
    on_host_scratch(|| gpu_processes(2, exchanges_with_all));
}

#[test]
fn between_a_host_rank_and_a_device_rank() {
    fn send_and_check_echoes() {
        let comm = Comm::from_env();
        for len in SIZES {
            let mut echo = vec![0; len];
            ok(comm.send(&message(len, len), 1, 0));
            ok(comm.recv(&mut echo, 1, 0));
            assert!(echo == message(len, len));
        }
    }
    fn echo_through_the_gpu() {
        let gpu = Gpu::open(0);
        let comm = Comm::from_env();
        for buffer in SIZES.map(|len| gpu.device(len)) {
            ok(comm.recv_on(buffer, 0, LEGACY));
            ok(comm.send_on(buffer, 0, LEGACY));
        }
        comm.destroy();
    }
    on_each_transport(|_| {
        processes_before_init(2, |rank| if rank == 0 { send_and_check_echoes() } else { echo_through_the_gpu() });
    });
}

#[test]
fn tags_out_of_order_and_any_source() {
    on_each_path(check_tags_out_of_order_and_any_source);
}

fn check_tags_out_of_order_and_any_source() {
    const LEN: usize = 999;
    gpu_processes(2, |comm, gpu| unsafe {
        let buffers = [0, 1].map(|tag| with_message(gpu.device(LEN), tag + 2 * comm.rank));
        let mut sources = [-1; 2];
        if comm.rank == 0 {
            for tag in [0, 1] {
                ok(gxclSendTagged(buffers[tag].start, LEN, U8, 1, tag as u64, comm.raw, LEGACY));
            }
        } else {
            for tag in [1, 0] {
                let source = &raw mut sources[tag];
                ok(gxclRecvTagged(buffers[tag].start, LEN, U8, GXCL_ANY_SOURCE, tag as u64, source, comm.raw, LEGACY));
            }
        }
        sync(LEGACY);
        assert!(buffers.map(Buffer::read) == [0, 1].map(|tag| message(tag, LEN)));
        assert_eq!(sources, if comm.rank == 0 { [-1; 2] } else { [0; 2] });

        let source_on_gpu = buffers[0].start.cast();
        let refused = gxclRecvTagged(null_mut(), 0, U8, 0, 0, source_on_gpu, comm.raw, LEGACY);
        fails(refused, gxclInvalidArgument, &["`source` is in device memory"]);
    });
}

/// There are more messages than slots, so the last ones wait in the link of a rank that has gone.
#[test]
fn what_a_rank_sent_before_it_went_is_delivered() {
    on_each_path(|| {
        let has_gone = Counter::new();
        gpu_processes(2, |comm, gpu| {
            let buffers: Vec<_> = (0..30).map(|index| with_message(gpu.device(4001), index + comm.rank)).collect();
            if comm.rank == 0 {
                for buffer in buffers {
                    ok(comm.send_on(buffer, 1, LEGACY));
                }
                comm.destroy();
                has_gone.add(1);
                return;
            }
            has_gone.wait_for(1);
            ok(group(|| {
                for &buffer in &buffers {
                    ok(comm.recv_on(buffer, 0, LEGACY));
                }
            }));
            sync(LEGACY);
            ok(comm.status());
            for (index, buffer) in buffers.into_iter().enumerate() {
                assert!(buffer.read() == message(index, 4001));
            }
        });
    });
}

/// Rank 0's requests to send fill its links to eight ranks, and a small message waits behind them on each. Those ranks
/// read their links only after the last rank has had its own small message.
#[test]
fn small_messages_behind_full_links_hold_up_no_other() {
    const LARGE: usize = (64 << 10) + 1;
    const SMALL: usize = 8;
    const LAST_RANK: usize = 9;
    let lens = || [LARGE; 64].into_iter().chain([SMALL]);
    processes_before_init(LAST_RANK + 1, |rank| {
        let gpu = (rank == 0).then(|| Gpu::open(0));
        let comm = Comm::from_env();
        let mut received = vec![0; LARGE];
        if let Some(gpu) = gpu {
            let buffer = with_message(gpu.device(LARGE), 0);
            ok(group(|| {
                for peer in 1..LAST_RANK {
                    for len in lens() {
                        ok(comm.send_on(buffer.slice(0, len), peer, LEGACY));
                    }
                }
                ok(comm.send_on(buffer.slice(0, SMALL), LAST_RANK, LEGACY));
            }));
            sync(LEGACY);
        } else if rank == LAST_RANK {
            ok(comm.recv(&mut received[..SMALL], 0, 0));
            for peer in 1..LAST_RANK {
                ok(comm.send(&[], peer, 0));
            }
        } else {
            ok(comm.recv(&mut [], LAST_RANK, 0));
            for len in lens() {
                ok(comm.recv(&mut received[..len], 0, 0));
                assert!(received[..len] == message(0, len));
            }
        }
        ok(comm.status());
    });
}
