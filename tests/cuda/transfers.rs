//! Send and receive on device buffers.

use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;

const SIZES: [usize; 7] = [0, 1, 4099, 64 << 10, (64 << 10) + 1, 256 << 10, 1_300_001];

fn filled(buffer: Buffer, seed: usize) -> Buffer {
    (buffer.write(&message(seed, buffer.len)), buffer).1
}

/// To every rank, itself included, in one group: more packets at once than there are slots.
pub fn exchanges_with_all(comm: Comm, gpu: Gpu) {
    let (stream, ranks) = (gpu.stream(), 0..comm.ranks);
    let seed = |from: usize, to: usize, index: usize| (from * 8 + to) * 8 + index;
    let cases =
        || ranks.clone().flat_map(|peer| SIZES.into_iter().enumerate().map(move |(index, len)| (peer, index, len)));
    let kinds = [Gpu::device, Gpu::device, Gpu::pinned];
    let prepare = |(peer, index, len): (usize, usize, usize)| {
        let [send, recv] = [index, index + 2].map(|kind| kinds[kind % 3](gpu, len + 16).part(kind % 5, len));
        (filled(send, seed(comm.rank, peer, index)), recv)
    };
    let buffers: Vec<_> = cases().map(prepare).collect();
    ok(group(|| {
        for ((peer, ..), &(send, recv)) in cases().zip(&buffers) {
            ok(comm.send_on(send, peer, stream));
            ok(comm.recv_on(recv, peer, stream));
        }
        // Ranks of one process on one GPU are launched together only for a collective.
        ok(unsafe { gxclBarrier(comm.raw, stream) });
    }));
    sync(stream);
    for ((peer, index, len), (_, recv)) in cases().zip(buffers) {
        assert!(recv.read() == message(seed(peer, comm.rank, index), len), "{len} bytes from rank {peer}");
    }
}

#[test]
fn all_pairs_in_one_group() {
    on_each_transport(|_| gpu_threads(5, exchanges_with_all));
}

#[test]
fn between_a_host_rank_and_a_device_rank() {
    on_each_transport(|_| {
        let job = unique_name();
        let host = Child::spawn(|| {
            place_in(&job, 0, 2);
            let comm = Comm::from_env();
            for len in SIZES {
                let mut echo = vec![0; len];
                ok(comm.send(&message(len, len), 1, 0));
                ok(comm.recv(&mut echo, 1, 0));
                assert!(echo == message(len, len));
            }
        });
        isolated(|| {
            place_in(&job, 1, 2);
            let (gpu, comm) = (Gpu::open(0), Comm::from_env());
            for buffer in SIZES.map(|len| gpu.device(len)) {
                ok(comm.recv_on(buffer, 0, LEGACY));
                ok(comm.send_on(buffer, 0, LEGACY));
            }
            comm.destroy();
        });
        host.join();
    });
}

#[test]
fn tags_out_of_order_and_any_source() {
    gpu_processes(2, |comm, gpu| unsafe {
        let (buffers, mut sources) = ([0, 1].map(|tag| filled(gpu.device(999), tag + 2 * comm.rank)), [-1; 2]);
        for tag in [comm.rank, 1 - comm.rank] {
            let (buffer, source) = (buffers[tag].start, &raw mut sources[tag]);
            ok(match comm.rank {
                0 => gxclSendTagged(buffer, 999, U8, 1, tag as u64, comm.raw, LEGACY),
                _ => gxclRecvTagged(buffer, 999, U8, GXCL_ANY_SOURCE, tag as u64, source, comm.raw, LEGACY),
            });
        }
        sync(LEGACY);
        assert!(buffers.map(Buffer::read) == [0, 1].map(|tag| message(tag, 999)));
        assert_eq!(sources, [comm.rank as i32 - 1; 2]);
        let refused = gxclRecvTagged(null_mut(), 0, U8, 0, 0, buffers[0].start.cast(), comm.raw, LEGACY);
        fails(refused, gxclInvalidArgument, &["`source` is in device memory"]);
    });
}

/// There are more messages than slots, so the last ones wait in the link of a rank that has gone.
#[test]
fn what_a_rank_sent_before_it_went_is_delivered() {
    on_each_transport(|_| {
        let has_gone = Counter::new();
        gpu_processes(2, |comm, gpu| {
            let buffers: Vec<_> = (0..30).map(|index| filled(gpu.device(4001), index + comm.rank)).collect();
            if comm.rank == 0 {
                buffers.iter().for_each(|&buffer| ok(comm.send_on(buffer, 1, LEGACY)));
                return (comm.destroy(), has_gone.add(1)).1;
            }
            has_gone.wait_for(1);
            ok(group(|| buffers.iter().for_each(|&buffer| ok(comm.recv_on(buffer, 0, LEGACY)))));
            sync(LEGACY);
            ok(comm.status());
            assert!(buffers.iter().enumerate().all(|(index, buffer)| buffer.read() == message(index, 4001)));
        });
    });
}

/// Offers fill the links to eight ranks, which read them only after the ninth has had its message.
#[test]
fn small_messages_behind_full_links_hold_up_no_other() {
    const LARGE: usize = (64 << 10) + 1;
    let job = unique_name();
    let start = |rank| {
        Child::spawn(|| {
            place_in(&job, rank, 10);
            let (gpu, comm) = ((rank == 0).then(|| Gpu::open(0)), Comm::from_env());
            let (lens, mut bytes) = (|| [LARGE; 64].into_iter().chain([8]), vec![0; LARGE]);
            if let Some(gpu) = gpu {
                let buffer = filled(gpu.device(LARGE), 0);
                let sends = (1..9).flat_map(|peer| lens().map(move |len| (peer, len))).chain([(9, 8)]);
                ok(group(|| sends.for_each(|(peer, len)| ok(comm.send_on(buffer.part(0, len), peer, LEGACY)))));
                sync(LEGACY);
            } else if rank == 9 {
                ok(comm.recv(&mut bytes[..8], 0, 0));
                (1..9).for_each(|peer| ok(comm.send(&[], peer, 0)));
            } else {
                ok(comm.recv(&mut [], 9, 0));
                lens().for_each(|len| {
                    (ok(comm.recv(&mut bytes[..len], 0, 0)), assert!(bytes[..len] == message(0, len))).1
                });
            }
            ok(comm.status());
        })
    };
    (0..10).map(start).collect::<Vec<_>>().into_iter().for_each(Child::join);
}
