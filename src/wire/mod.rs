//! The GXCL version 3 wire format.

mod frame;

pub use frame::{ANY_RANK, Flags, FrameError, HEADER_BYTES, Header, MAX_PAYLOAD, Opcode, decode};
