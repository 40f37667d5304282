//! Refusing what only a device communicator takes: CUDA streams and device memory.

use super::collective::Scalar;
use super::operation::{Call, Operation};
use crate::error::{Result, ensure};
use crate::sys::View;

const REMEDY: &str = "make a CUDA context current before init, or set GXCL_DEVICE=cuda";

/// Tells device pointers from host pointers. Only the CUDA driver can.
pub trait DevicePointers: Sync {
    /// Whether the CPU cannot touch the buffer.
    fn is_device_memory(&self, buffer: View) -> bool;
}

/// The default, for a process that has not loaded CUDA, takes every buffer for host memory.
#[derive(Clone, Copy, Default)]
pub struct HostMemoryCheck(pub Option<&'static dyn DevicePointers>);

impl HostMemoryCheck {
    #[inline(always)]
    pub fn is_device_memory(self, buffer: View) -> bool {
        self.0.is_some_and(|driver| driver.is_device_memory(buffer))
    }

    #[inline]
    pub fn check(self, operation: &Operation) -> Result<()> {
        ensure!(
            operation.stream.is_none_or(|stream| stream.is_default()),
            InvalidArgument,
            "a host communicator takes no CUDA stream; pass NULL, or {REMEDY}"
        );
        ensure!(
            self.0.is_none() || !self.has_device_memory(&operation.call),
            InvalidArgument,
            "a host communicator takes no device memory; {REMEDY}"
        );
        Ok(())
    }

    fn has_device_memory(self, call: &Call) -> bool {
        let on_device = |buffer| self.is_device_memory(buffer);
        match call {
            Call::Collective(call) => {
                let call = call.get();
                on_device(call.send)
                    || on_device(*call.recv)
                    || matches!(call.scalar, Some(Scalar::At(scalar)) if on_device(scalar))
            }
            Call::Exchange(call) => call.exchange.sent_parts().any(|(_, _, data)| on_device(data)),
            Call::Send(send) => on_device(send.buffer.view()),
            Call::Receive(receive) => on_device(receive.buffer.view()) || on_device(receive.source.view()),
            _ => false,
        }
    }
}
