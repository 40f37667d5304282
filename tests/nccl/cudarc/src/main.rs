//! Runs cudarc's bindings for NCCL on gxcl, with host arrays and a thread for each rank. Start it with `gxcl run --nccl`.

use cudarc::nccl::sys::ncclDataType_t::ncclInt64;
use cudarc::nccl::sys::ncclRedOp_t::ncclSum;
use cudarc::nccl::sys::{ncclAllGather, ncclAllReduce, ncclCommDestroy, ncclCommInitRank, ncclUniqueId};
use std::ptr::null_mut;

const RANKS: i32 = 3;
/// The number of elements in a rank's input.
const COUNT: usize = 2;

fn run_rank(id: ncclUniqueId, rank: i32) {
    let input: [i64; COUNT] = [i64::from(rank), 100 * i64::from(rank)];
    let mut sums = [0i64; COUNT];
    let mut gathered = [0i64; COUNT * RANKS as usize];
    let mut comm = null_mut();
    let stream = null_mut();
    // SAFETY: the arrays have the stated counts, and a call on host memory is complete when it returns.
    unsafe {
        ncclCommInitRank(&mut comm, RANKS, id, rank).result().unwrap();
        let input = input.as_ptr().cast();
        ncclAllReduce(input, sums.as_mut_ptr().cast(), COUNT, ncclInt64, ncclSum, comm, stream).result().unwrap();
        ncclAllGather(input, gathered.as_mut_ptr().cast(), COUNT, ncclInt64, comm, stream).result().unwrap();
        ncclCommDestroy(comm).result().unwrap();
    }
    assert_eq!(sums, [3, 300]);
    assert_eq!(gathered, [0, 0, 1, 100, 2, 200]);
}

fn main() {
    let id = cudarc::nccl::result::get_uniqueid().unwrap();
    std::thread::scope(|scope| {
        for rank in 0..RANKS {
            scope.spawn(move || run_rank(id, rank));
        }
    });
    println!("cudarc: passed");
}
