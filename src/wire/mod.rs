//! The GXCL version 3 wire format, its agreement rule, and the handshake that opens gxcl's connections.

mod agreement;
mod frame;
// Public for the fuzz target alone.
#[doc(hidden)]
pub mod handshake;

pub use agreement::{Agreement, AgreementError, CallDescriptor};
pub use frame::{ANY_RANK, Flags, FrameError, HEADER_BYTES, Header, MAX_PAYLOAD, Opcode, decode};
