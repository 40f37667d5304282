//! Which memory and streams a communicator of each kind takes.

use crate::comm::core::Core;
use crate::comm::task::{Task, Work};
use crate::cuda::{Driver, Stream};
use crate::engine::{Scalar, Transfer};
use crate::error::{Result, ensure};
use crate::sys::View;

/// Refuses what only a device communicator takes, and device memory where the CPU must write.
#[inline]
pub fn check_call(core: &Core, work: &Work, stream: Option<Stream>) -> Result<()> {
    match (core.control.gpu, work) {
        (None, _) => check_host_call(core.driver, work, stream),
        (Some((gpu, _)), Work::Transfer(Transfer::Receive(receive))) => {
            ensure!(
                !gpu.context.driver.owns(*receive.source),
                InvalidArgument,
                "`source` is in device memory; give host memory"
            );
            Ok(())
        }
        (Some(_), _) => Ok(()),
    }
}

const REMEDY: &str = "make a CUDA context current before init, or set GXCL_DEVICE=cuda";

/// Refuses device memory, if the process uses CUDA.
pub fn check_on_host<'a>(driver: Option<&Driver>, buffers: impl IntoIterator<Item = View<'a>>) -> Result<()> {
    ensure!(
        driver.is_none_or(|driver| !buffers.into_iter().any(|buffer| driver.owns(buffer))),
        InvalidArgument,
        "a host communicator takes no device memory; {REMEDY}"
    );
    Ok(())
}

#[inline]
fn check_host_call(driver: Option<&Driver>, work: &Work, stream: Option<Stream>) -> Result<()> {
    ensure!(
        stream.is_none_or(Stream::is_default),
        InvalidArgument,
        "a host communicator takes no CUDA stream; pass NULL, or {REMEDY}"
    );
    let buffers = match work {
        _ if driver.is_none() => return Ok(()),
        Work::Task(Task::Collective(call, _)) => {
            [call.send, *call.recv, if let Some(Scalar::At(scalar)) = call.scalar { scalar } else { View::EMPTY }]
        }
        Work::Task(_) => return Ok(()),
        Work::Transfer(Transfer::Send { buffer, .. }) => [*buffer, View::EMPTY, View::EMPTY],
        Work::Transfer(Transfer::Receive(receive)) => [*receive.buffer, *receive.source, View::EMPTY],
    };
    check_on_host(driver, buffers)
}
