//! Calls of gxcl on a stream.

use crate::gpu::*;
use crate::support::*;

impl Comm {
    /// An all-reduce that sums floats.
    pub fn sum_on(self, send: Buffer, recv: Buffer, stream: Stream) -> gxclResult_t {
        unsafe { gxclAllReduce(send.start, recv.start, send.len / 4, F32, SUM, self.raw, stream) }
    }

    pub fn send_on(self, buffer: Buffer, to: usize, stream: Stream) -> gxclResult_t {
        unsafe { gxclSend(buffer.start, buffer.len, U8, to as i32, self.raw, stream) }
    }

    pub fn recv_on(self, buffer: Buffer, from: usize, stream: Stream) -> gxclResult_t {
        unsafe { gxclRecv(buffer.start, buffer.len, U8, from as i32, self.raw, stream) }
    }

    /// Returns the ordinal of the communicator's GPU, or -1 for a host communicator.
    pub fn cuda_device(self) -> i32 {
        let mut device = -2;
        ok(unsafe { gxclCommCuDevice(self.raw, &mut device) });
        device
    }

    /// Asserts that an all-reduce of `count` floats in device memory gives the right sums.
    #[track_caller]
    pub fn assert_sums_on(self, gpu: Gpu, count: usize) {
        let buffer = gpu.floats(count, self.own_value());
        let stream = gpu.stream();
        ok(self.sum_on(buffer, buffer, stream));
        sync(stream);
        buffer.assert_all(self.sum_of_values());
    }
}

pub fn one_rank_comm() -> Comm {
    Comm::init(unique_id(), 0, 1)
}
