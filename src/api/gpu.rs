//! Streams and device memory, for calls on a device communicator.
#![allow(unsafe_code)]

use super::buffers::{Input, Location, Output, RawBuffer};
use super::communicator::Communicator;
use super::element::Element;
use crate::backend::Device;
use crate::error::{Result, ensure, error};
use crate::raw::{self, Stream};
use std::marker::PhantomData;
use std::ops::Range;

/// A CUDA stream that calls are ordered on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CudaStream(pub(super) Stream);

impl CudaStream {
    /// The legacy default stream.
    pub const DEFAULT: Self = Self(Stream(0));

    /// # Safety
    /// `stream` must be a `cudaStream_t` of the communicator's context for as long as the result is used. If it is being
    /// captured, the buffers of its calls must outlive the graph.
    pub unsafe fn from_raw(stream: *mut std::ffi::c_void) -> Self {
        Self(Stream(stream as usize))
    }
}

/// Memory on a communicator's GPU. Dropping it waits for the GPU, so no call on a stream outlives it.
///
/// ```no_run
/// use gxcl::{CudaStream, DevicePreference, Init, Operator};
///
/// let comm = Init::from_env().device(DevicePreference::AnyGpu).join()?;
/// let mut values = comm.upload(&[1.0f32, 2.0])?;
/// comm.on_stream(CudaStream::DEFAULT).all_reduce_in_place(&mut values, Operator::Sum)?;
/// comm.synchronize(CudaStream::DEFAULT)?;
/// println!("{:?}", values.download()?);
/// # Ok::<(), gxcl::Error>(())
/// ```
pub struct DeviceBuffer<T> {
    device: Device,
    address: usize,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Element> DeviceBuffer<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device pointer, for the program's own kernels.
    pub fn address(&self) -> usize {
        self.address
    }

    /// Copies `values` to the buffer on the default stream, and waits for that.
    pub fn upload(&mut self, values: &[T]) -> Result<()> {
        let given = values.len();
        let len = self.len;
        ensure!(given == len, InvalidArgument, "{given} values do not fill a buffer of {len}");
        // SAFETY: an element has no padding, and the buffer has room for exactly these bytes.
        unsafe {
            self.device.upload(self.address, std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)))
        }
    }

    /// Copies the buffer to the host on the default stream, and waits for that.
    pub fn download(&self) -> Result<Vec<T>> {
        // SAFETY: every bit pattern is an element.
        let mut values = vec![unsafe { std::mem::zeroed::<T>() }; self.len];
        // SAFETY: the bytes are the vector's, and every bit pattern is an element.
        let bytes = unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(&values[..])) };
        self.device.download(bytes, self.address)?;
        Ok(values)
    }

    /// # Panics
    /// If the range is not within the buffer.
    pub fn slice(&self, range: Range<usize>) -> Input<'_, T> {
        Input(on_device(self.address, self.len).slice(range), PhantomData)
    }

    /// # Panics
    /// If the range is not within the buffer.
    pub fn slice_mut(&mut self, range: Range<usize>) -> Output<'_, T> {
        Output(on_device(self.address, self.len).slice(range), PhantomData)
    }
}

fn on_device<T>(address: usize, len: usize) -> RawBuffer<T> {
    RawBuffer { start: address as *mut T, len, location: Location::Device, group: None }
}

impl<T> Drop for DeviceBuffer<T> {
    fn drop(&mut self) {
        // SAFETY: the memory is this value's, and freeing it waits for the calls that use it. It fails only if the CUDA
        // context has failed, which the communicator reports.
        let _ = unsafe { raw::device_or_host_free(self.address as *mut u8) };
    }
}

impl<'a, T: Element> From<&'a DeviceBuffer<T>> for Input<'a, T> {
    fn from(buffer: &'a DeviceBuffer<T>) -> Self {
        buffer.slice(0..buffer.len)
    }
}

impl<'a, T: Element> From<&'a mut DeviceBuffer<T>> for Output<'a, T> {
    fn from(buffer: &'a mut DeviceBuffer<T>) -> Self {
        buffer.slice_mut(0..buffer.len)
    }
}

impl<T: Element> Input<'_, T> {
    /// Memory that another library has allocated, for a call on a device communicator.
    ///
    /// # Safety
    /// It must hold `len` elements, and be left unchanged, until the stream has passed the call.
    pub unsafe fn from_device_pointer(address: usize, len: usize) -> Self {
        Self(on_device(address, len), PhantomData)
    }
}

impl<T: Element> Output<'_, T> {
    /// Memory that another library has allocated, for a call on a device communicator.
    ///
    /// # Safety
    /// It must hold `len` elements, and be left alone, until the stream has passed the call.
    pub unsafe fn from_device_pointer(address: usize, len: usize) -> Self {
        Self(on_device(address, len), PhantomData)
    }
}

impl Communicator {
    fn gpu(&self) -> Result<Device> {
        self.handle
            .device()?
            .ok_or_else(|| error!(InvalidUsage, "a host communicator has no GPU; make one with Init::device"))
    }

    /// Allocates memory on the rank's GPU, and copies `values` to it.
    pub fn upload<T: Element>(&self, values: &[T]) -> Result<DeviceBuffer<T>> {
        let device = self.gpu()?;
        let address = device.allocate(size_of_val(values))?;
        let mut buffer = DeviceBuffer { device, address, len: values.len(), element: PhantomData };
        buffer.upload(values)?;
        Ok(buffer)
    }

    /// Waits for all that is on the stream. Then it returns the communicator's error, if a call has failed.
    pub fn synchronize(&self, stream: CudaStream) -> Result<()> {
        self.gpu()?.synchronize(stream.0)?;
        self.check()
    }
}
