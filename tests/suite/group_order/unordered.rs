//! Calls of a group that share no written byte advance together, however close their buffers lie.

use crate::support::*;
use std::ffi::c_void;
use std::ops::Range;

/// A block is so large that its send has to wait for the receive.
const BLOCK: usize = 512 * KIB;
const BLOCKS: usize = 8;

/// A collective among two ranks, with its buffers in `BLOCKS` blocks of memory.
type Collective = fn(Comm, Blocks) -> gxclResult_t;

#[derive(Clone, Copy)]
struct Blocks {
    start: *mut u8,
}

impl Blocks {
    fn at(self, block: usize) -> *mut c_void {
        self.start.wrapping_add(block * BLOCK).cast()
    }
}

fn bytes_of(block: usize) -> Range<usize> {
    block * BLOCK..(block + 1) * BLOCK
}

/// Rank 0 groups the collective with a later send of `block`, which rank 1 receives before it joins the collective.
fn check_send_after(comm: Comm, collective: Collective, block: usize) {
    let mut memory = message(comm.rank, BLOCKS * BLOCK);
    let blocks = Blocks { start: memory.as_mut_ptr() };
    if comm.rank == 0 {
        ok(group(|| {
            ok(collective(comm, blocks));
            ok(comm.send(&memory[bytes_of(block)], 1, 0));
        }));
    } else {
        let mut received = vec![0; BLOCK];
        ok(comm.recv(&mut received, 0, 0));
        ok(collective(comm, blocks));
        assert!(received == message(0, BLOCKS * BLOCK)[bytes_of(block)]);
    }
}

/// Rank 0 groups the collective with an earlier receive into `block`, which rank 1 sends only after the collective.
fn check_receive_before(comm: Comm, collective: Collective, block: usize) {
    let mut memory = vec![0; BLOCKS * BLOCK];
    let blocks = Blocks { start: memory.as_mut_ptr() };
    if comm.rank == 0 {
        ok(group(|| {
            ok(comm.recv(&mut memory[bytes_of(block)], 1, 0));
            ok(collective(comm, blocks));
        }));
        assert_all(&memory[bytes_of(block)], 9);
    } else {
        ok(collective(comm, blocks));
        ok(comm.send(&vec![9; BLOCK], 0, 0));
    }
}

/// Asserts that the collective does not write `block` on rank 0.
fn assert_not_written(block: usize, collective: Collective) {
    on_each_transport(|_| processes(2, |comm| check_send_after(comm, collective, block)));
}

/// Asserts that the collective neither reads nor writes these blocks on rank 0.
fn assert_untouched(blocks: &[usize], collective: Collective) {
    on_each_transport(|_| {
        processes(2, |comm| {
            for &block in blocks {
                check_send_after(comm, collective, block);
                check_receive_before(comm, collective, block);
            }
        });
    });
}

#[test]
fn buffers_that_only_adjoin() {
    assert_untouched(&[0, 2, 4], |comm, blocks| unsafe {
        gxclAllReduce(blocks.at(1), blocks.at(3), BLOCK, U8, SUM, comm.raw, null_mut())
    });
}

#[test]
fn the_gaps_of_an_all_gatherv() {
    assert_untouched(&[1, 3], |comm, blocks| unsafe {
        let counts = [BLOCK; 2];
        let starts = [3 * BLOCK, BLOCK];
        gxclAllGatherv(blocks.at(0), blocks.at(1), counts.as_ptr(), starts.as_ptr(), U8, comm.raw, null_mut())
    });
}

#[test]
fn the_gaps_of_an_alltoallv() {
    static COUNTS: [usize; 2] = [BLOCK; 2];
    static STARTS: [usize; 2] = [0, 2 * BLOCK];
    assert_untouched(&[1, 5], |comm, blocks| unsafe {
        let counts = COUNTS.as_ptr();
        let starts = STARTS.as_ptr();
        gxclAlltoAllv(blocks.at(0), counts, starts, blocks.at(4), counts, starts, U8, comm.raw, null_mut())
    });
}

#[test]
fn an_empty_block_that_starts_inside_another_buffer() {
    assert_untouched(&[2], |comm, blocks| unsafe {
        let counts = [0, BLOCK];
        let starts = [BLOCK + BLOCK / 2, 0];
        gxclAllGatherv(blocks.at(2), blocks.at(1), counts.as_ptr(), starts.as_ptr(), U8, comm.raw, null_mut())
    });
}

#[test]
fn a_call_of_count_zero() {
    assert_untouched(&[0], |comm, blocks| unsafe {
        let inside_block = blocks.at(0).byte_add(100);
        ok(gxclAllReduce(inside_block, inside_block, 0, U8, SUM, comm.raw, null_mut()));
        comm.barrier()
    });
}

#[test]
fn the_buffers_that_only_the_root_uses() {
    const ROOT: i32 = 1;
    assert_untouched(&[0], |comm, blocks| unsafe {
        ok(gxclBroadcast(blocks.at(0), blocks.at(2), BLOCK, U8, ROOT, comm.raw, null_mut()));
        ok(gxclScatter(blocks.at(0), blocks.at(3), BLOCK, U8, ROOT, comm.raw, null_mut()));
        ok(gxclReduce(blocks.at(4), blocks.at(0), BLOCK, U8, SUM, ROOT, comm.raw, null_mut()));
        gxclGather(blocks.at(5), blocks.at(0), BLOCK, U8, ROOT, comm.raw, null_mut())
    });
}

#[test]
fn an_input_that_two_calls_read() {
    assert_not_written(0, |comm, blocks| unsafe {
        gxclAllReduce(blocks.at(0), blocks.at(1), BLOCK, U8, SUM, comm.raw, null_mut())
    });
}

#[test]
fn the_roots_buffer_of_an_in_place_broadcast() {
    assert_not_written(0, |comm, blocks| unsafe {
        // The barrier keeps the broadcast from finishing before rank 1 has come.
        ok(comm.barrier());
        gxclBcast(blocks.at(0), BLOCK, U8, 0, comm.raw, null_mut())
    });
}

#[test]
fn a_ranks_own_block_of_an_in_place_call_that_only_moves_data() {
    assert_not_written(0, |comm, blocks| unsafe {
        let own_block = blocks.at(comm.rank);
        ok(gxclAllGather(own_block, blocks.at(0), BLOCK, U8, comm.raw, null_mut()));
        ok(gxclGather(own_block, blocks.at(0), BLOCK, U8, 0, comm.raw, null_mut()));
        ok(gxclScatter(blocks.at(0), own_block, BLOCK, U8, 0, comm.raw, null_mut()));
        gxclAlltoAll(blocks.at(0), blocks.at(0), BLOCK, U8, comm.raw, null_mut())
    });
}

#[test]
fn the_other_blocks_of_an_in_place_reduce_scatter() {
    assert_not_written(1, |comm, blocks| unsafe {
        gxclReduceScatter(blocks.at(0), blocks.at(comm.rank), BLOCK, U8, SUM, comm.raw, null_mut())
    });
}

/// Rank 0's chain can start only after the calls that follow it in the group have finished.
#[test]
fn a_chain_that_waits_holds_up_no_call_that_shares_nothing_with_it() {
    on_each_transport(|_| {
        processes(2, |comm| {
            let second = comm.duplicate();
            for count in [1, LARGE_COUNT] {
                let mut chained = comm.own_values(count);
                let mut summed = comm.own_values(count);
                let mut sent = comm.own_values(count);
                let mut received = comm.own_values(count);
                if comm.rank == 0 {
                    ok(group(|| {
                        ok(comm.recv_values(&mut chained, 1, 0));
                        ok(comm.sum(&mut chained));
                        ok(comm.send_values(&chained, 1, 0));
                        ok(comm.send_values(&sent, 1, 1));
                        ok(comm.recv_values(&mut received, 1, 1));
                        ok(second.sum(&mut summed));
                    }));
                    assert_all(&received, 2.0);
                } else {
                    ok(second.sum(&mut summed));
                    ok(comm.send_values(&sent, 0, 1));
                    ok(comm.recv_values(&mut received, 0, 1));
                    assert_all(&received, 1.0);
                    ok(comm.send_values(&chained, 0, 0));
                    ok(comm.sum(&mut chained));
                    ok(comm.recv_values(&mut sent, 0, 0));
                    assert_all(&sent, 4.0);
                }
                assert_all(&summed, 3.0);
                assert_all(&chained, 4.0);
            }
        });
    });
}

/// The send depends on the first all-reduce only, and the peer joins the second only after it has received.
#[test]
fn a_send_waits_only_for_the_collective_that_it_depends_on() {
    on_each_transport(|_| {
        processes(2, |comm| {
            for count in [1, 100, LARGE_COUNT] {
                let mut first = comm.own_values(count);
                let mut second = comm.own_values(count);
                if comm.rank == 0 {
                    ok(group(|| {
                        ok(comm.sum(&mut first));
                        ok(comm.sum(&mut second));
                        ok(comm.send_values(&first, 1, 0));
                    }));
                } else {
                    let mut received = vec![0.0; count];
                    ok(comm.sum(&mut first));
                    ok(comm.recv_values(&mut received, 0, 0));
                    assert_all(&received, 3.0);
                    ok(comm.sum(&mut second));
                }
                assert_all(&second, 3.0);
            }
        });
    });
}

/// A waiting receive from rank 1 must not hold up a receive with the same tag from rank 2, and likewise for sends.
#[test]
fn a_transfer_that_waits_holds_up_none_with_another_peer() {
    on_each_transport(|_| {
        processes(3, |comm| {
            let mut chained = vec![0; MIB];
            let mut received = vec![0; MIB];
            let sent = message(comm.rank, MIB);
            match comm.rank {
                0 => {
                    ok(group(|| {
                        ok(comm.recv(&mut chained, 1, 0));
                        ok(comm.send(&chained, 1, 0));
                        ok(comm.recv(&mut chained, 1, 0));
                        ok(comm.send(&sent, 2, 0));
                        ok(comm.recv(&mut received, 2, 0));
                    }));
                    assert!(chained == message(3, MIB) && received == message(2, MIB));
                }
                1 => {
                    // Rank 2 sends this only when it is through with rank 0.
                    ok(comm.recv(&mut [0], 2, 0));
                    ok(comm.send(&sent, 0, 0));
                    ok(comm.recv(&mut received, 0, 0));
                    ok(comm.send(&message(3, MIB), 0, 0));
                    assert!(received == sent);
                }
                _ => {
                    ok(comm.recv(&mut received, 0, 0));
                    ok(comm.send(&sent, 0, 0));
                    ok(comm.send(&[0], 1, 0));
                    assert!(received == message(0, MIB));
                }
            }
        });
    });
}
