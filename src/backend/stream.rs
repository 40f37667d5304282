//! The stream argument of a call.

/// A `cudaStream_t`. The values 0, 1 and 2 are CUDA's default streams, which a host communicator also accepts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stream(pub usize);

impl Stream {
    /// Whether this is one of CUDA's default streams.
    #[inline(always)]
    pub fn is_default(self) -> bool {
        self.0 <= 2
    }
}
