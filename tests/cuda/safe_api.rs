//! Device buffers and streams in the safe Rust API.

use crate::gpu::Gpu;
use crate::jobs::*;
use gxcl::{Communicator, CudaStream, ErrorKind, Group, Operator};

fn on_two_gpus(body: impl Fn(&Communicator, CudaStream) -> gxcl::Result<()>) {
    processes_before_init(2, |rank| {
        let gpu = Gpu::open(rank);
        let comm = gxcl::Init::from_env().device(gxcl::DevicePreference::Current).join().unwrap();
        let stream = unsafe { CudaStream::from_raw(gpu.stream()) };
        body(&comm, stream).unwrap();
    });
}

#[test]
fn calls_on_a_stream_reach_device_buffers() {
    on_two_gpus(|comm, stream| {
        let own_value = comm.rank() as f32 + 1.0;
        let mut values = comm.upload(&[own_value, 10.0])?;
        let mut gathered = comm.upload(&[0.0f32; 2])?;
        comm.on_stream(stream).all_gather(values.slice(0..1), &mut gathered)?;
        comm.on_stream(stream).all_reduce_in_place(&mut values, Operator::Sum)?;
        comm.synchronize(stream)?;
        assert_eq!(gathered.download()?, [1.0, 2.0]);
        assert_eq!(values.download()?, [3.0, 20.0]);
        Ok(())
    });
}

#[test]
fn a_group_swaps_device_buffers() {
    on_two_gpus(|comm, stream| {
        let peer = 1 - comm.rank();
        let mut values = comm.upload(&[comm.rank() as u32; 100])?;
        let mut group = Group::new();
        let shared = group.share(&mut values);
        group.on(comm).on_stream(stream).send(shared, peer, 0)?;
        group.on(comm).on_stream(stream).recv(shared, peer, 0)?;
        group.end()?;
        comm.synchronize(stream)?;
        assert_eq!(values.download()?, [peer as u32; 100]);
        Ok(())
    });
}

/// The call would outlive the borrow of the slice.
#[test]
fn a_host_slice_is_refused_on_a_stream() {
    on_two_gpus(|comm, stream| {
        let refusal = comm.on_stream(stream).all_reduce_in_place(&mut [1.0f32], Operator::Sum).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::InvalidArgument);
        Ok(())
    });
}
