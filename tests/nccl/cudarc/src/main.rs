//! cudarc's bindings for NCCL, on host arrays. Run it with `gxcl run --nccl`.

use cudarc::nccl::sys::{ncclDataType_t::ncclInt64, ncclRedOp_t::ncclSum, *};
use std::ptr::null_mut;

const RANKS: i32 = 3;

fn be_rank(id: ncclUniqueId, rank: i32) {
    let (mut comm, mut sums, mut gathered) = (null_mut(), [0i64; 2], [0i64; 6]);
    let own = [i64::from(rank), 100 * i64::from(rank)];
    // SAFETY: the arrays have the stated counts, and a call on host memory is complete when it returns.
    unsafe {
        ncclCommInitRank(&mut comm, RANKS, id, rank).result().unwrap();
        let input = own.as_ptr().cast();
        ncclAllReduce(input, sums.as_mut_ptr().cast(), 2, ncclInt64, ncclSum, comm, null_mut()).result().unwrap();
        ncclAllGather(input, gathered.as_mut_ptr().cast(), 2, ncclInt64, comm, null_mut()).result().unwrap();
        ncclCommDestroy(comm).result().unwrap();
    }
    assert_eq!((sums, gathered), ([3, 300], [0, 0, 1, 100, 2, 200]));
}

fn main() {
    let id = cudarc::nccl::result::get_uniqueid().unwrap();
    std::thread::scope(|scope| (0..RANKS).for_each(|rank| _ = scope.spawn(move || be_rank(id, rank))));
    println!("cudarc: passed");
}
