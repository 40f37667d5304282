//! The C interface, which is what is measured, behind safe calls.
#![allow(unsafe_code)]

use super::options::{Collective, Device, Memory};
use anyhow::{Result, bail, ensure};
use gxcl::capi::*;
use gxcl::device::{self, Gpu};
use gxcl::{ElementType, Operator};
use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

fn check(result: gxclResult_t) -> Result<()> {
    if result != gxclResult_t::gxclSuccess {
        // SAFETY: the library returns a string that lasts until this thread asks again.
        bail!("{}", unsafe { CStr::from_ptr(gxclGetLastError(null_mut())) }.to_string_lossy());
    }
    Ok(())
}

pub struct Buffer {
    memory: Memory,
    start: *mut c_void,
    len: usize,
    /// What the calls use, where `start` is only a copy on the host.
    on_gpu: Option<device::Memory>,
}

impl Buffer {
    pub fn new(rank: &Rank, memory: Memory, len: usize) -> Result<Self> {
        let mut start = null_mut();
        // SAFETY: both allocate zeroed memory, and `start` is a local.
        unsafe {
            match memory {
                Memory::Malloc | Memory::Device => start = libc::calloc(len.max(1), 1),
                Memory::HostAlloc => check(gxclHostAlloc(&mut start, len))?,
            }
        }
        ensure!(!start.is_null(), "cannot allocate {len} bytes; lower -e");
        Ok(Self { memory, start, len, on_gpu: rank.gpu.as_ref().map(|gpu| gpu.allocate(len)).transpose()? })
    }

    /// Makes the first bytes count, after they have been written.
    pub fn publish(&mut self, len: usize) -> Result<()> {
        // SAFETY: as in `bytes`.
        let bytes = &unsafe { std::slice::from_raw_parts(self.start.cast(), self.len) }[..len];
        Ok(self.on_gpu.as_mut().map_or(Ok(()), |it| it.upload(bytes))?)
    }

    /// The first bytes, as the calls have left them.
    pub fn fetch(&mut self, len: usize) -> Result<&[u8]> {
        // SAFETY: as in `bytes`.
        let bytes = &mut unsafe { std::slice::from_raw_parts_mut(self.start.cast(), self.len) }[..len];
        self.on_gpu.as_ref().map_or(Ok(()), |it| it.download(bytes))?;
        Ok(bytes)
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the memory is ours and initialised.
        unsafe { std::slice::from_raw_parts_mut(self.start.cast(), self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the memory came from the matching call.
        unsafe {
            match self.memory {
                Memory::Malloc | Memory::Device => libc::free(self.start),
                Memory::HostAlloc => _ = gxclHostFree(self.start),
            }
        }
    }
}

/// Which of two buffers, and an offset in it.
pub type Place = (usize, usize);

pub struct Call<'a> {
    pub collective: Collective,
    pub count: usize,
    pub element: ElementType,
    pub operator: Option<Operator>,
    /// For a pre-multiplied sum.
    pub scalar: &'a [u8],
    pub root: usize,
    pub send: Place,
    pub recv: Place,
}

pub struct Rank {
    comm: gxclComm_t,
    pub rank: usize,
    pub ranks: usize,
    gpu: Option<Gpu>,
}

impl Rank {
    pub fn join(device: Device) -> Result<Self> {
        let gpu = (device == Device::Cuda).then(Gpu::of_this_rank).transpose()?;
        let (mut comm, mut rank, mut ranks) = (null_mut(), 0, 0);
        // SAFETY: the pointers are to locals. Non-blocking mode is refused below, before they could be used later.
        let result = unsafe { gxclCommInitFromEnv(&mut comm) };
        ensure!(result != gxclResult_t::gxclInProgress, "gxcl perf times blocking calls; unset GXCL_COMM_BLOCKING");
        check(result)?;
        // SAFETY: the pointers are to locals.
        unsafe { check(gxclCommUserRank(comm, &mut rank)).and(check(gxclCommCount(comm, &mut ranks)))? };
        let (joined, mut ordinal) = (Self { comm, rank: rank as usize, ranks: ranks as usize, gpu }, 0);
        // SAFETY: the pointer is to a local.
        check(unsafe { gxclCommCuDevice(comm, &mut ordinal) })?;
        ensure!((ordinal >= 0) == joined.gpu.is_some(), "GXCL_DEVICE contradicts --device; unset it");
        Ok(joined)
    }

    /// Waits for the calls so far.
    pub fn complete(&self) -> Result<()> {
        let Some(gpu) = &self.gpu else { return Ok(()) };
        gpu.synchronize()?;
        let mut status = gxclResult_t::gxclSuccess;
        // SAFETY: the pointer is to a local.
        check(unsafe { gxclCommGetAsyncError(self.comm, &mut status) }).and_then(|()| check(status))
    }

    pub fn barrier(&self) -> Result<()> {
        // SAFETY: it takes no memory.
        check(unsafe { gxclBarrier(self.comm, null_mut()) }).and_then(|()| self.complete())
    }

    pub fn total(&self, mut value: f64) -> Result<f64> {
        let (place, float) = ((&raw mut value).cast::<c_void>(), ElementType::F64.c_value());
        // SAFETY: one f64 is there.
        check(unsafe { gxclAllReduce(place, place, 1, float, gxclRedOp_t::gxclSum as c_int, self.comm, null_mut()) })?;
        Ok(value)
    }

    /// Gives `body` a function that makes the call, and the buffers between calls.
    pub fn with_call<T>(
        &self,
        call: &Call,
        body: impl FnOnce(&dyn Fn(&mut [Buffer; 2]) -> Result<()>) -> Result<T>,
    ) -> Result<T> {
        let (comm, count, datatype, root) = (self.comm, call.count, call.element.c_value(), call.root as c_int);
        let mut op = call.operator.and_then(Operator::c_value).unwrap_or_default();
        let creates = call.operator == Some(Operator::PreMulSum);
        if creates {
            let (scalar, now) = (&call.scalar[..call.element.bytes()], gxclScalarResidence_t::gxclScalarHostImmediate);
            // SAFETY: the scalar is one element, and is only read.
            check(unsafe {
                gxclRedOpCreatePreMulSum(&mut op, scalar.as_ptr().cast_mut().cast(), datatype, now as c_int, comm)
            })?;
        }
        let (blocks, bytes) = (call.collective.blocks(self.ranks), count * call.element.bytes());
        let [next, previous] = [self.rank + 1, self.rank + self.ranks - 1].map(|peer| (peer % self.ranks) as c_int);
        let result = body(&|buffers| {
            let at = |(buffer, offset): Place, blocks: usize| {
                assert!(offset + blocks * bytes <= buffers[buffer].len);
                let Buffer { start, on_gpu, .. } = &buffers[buffer];
                on_gpu.as_ref().map_or(*start, |it| it.address() as _).wrapping_byte_add(offset)
            };
            let (send, recv, stream) = (at(call.send, blocks.0), at(call.recv, blocks.1), null_mut());
            // SAFETY: both ranges were checked, and the buffers outlast the call.
            check(unsafe {
                match call.collective {
                    Collective::AllReduce => gxclAllReduce(send, recv, count, datatype, op, comm, stream),
                    Collective::AllGather => gxclAllGather(send, recv, count, datatype, comm, stream),
                    Collective::ReduceScatter => gxclReduceScatter(send, recv, count, datatype, op, comm, stream),
                    Collective::Alltoall => gxclAlltoAll(send, recv, count, datatype, comm, stream),
                    Collective::Broadcast => gxclBroadcast(send, recv, count, datatype, root, comm, stream),
                    Collective::Reduce => gxclReduce(send, recv, count, datatype, op, root, comm, stream),
                    Collective::Gather => gxclGather(send, recv, count, datatype, root, comm, stream),
                    Collective::Scatter => gxclScatter(send, recv, count, datatype, root, comm, stream),
                    Collective::Sendrecv => {
                        // A failure inside the group is returned by its end.
                        let _ = gxclGroupStart();
                        let _ = gxclSend(send, count, datatype, next, comm, stream);
                        let _ = gxclRecv(recv, count, datatype, previous, comm, stream);
                        gxclGroupEnd()
                    }
                }
            })
        });
        if creates {
            check(gxclRedOpDestroy(op, comm))?;
        }
        result
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        let _ = gxclCommDestroy(self.comm);
    }
}
