//! Every call of gxcl, with raw pointers and untyped handles, as C has them.
//!
//! The C interface and the safe [`Communicator`](crate::Communicator) are both built on this. Use it to write bindings for
//! another language. Start at [`CommHandle`].

pub use crate::backend::relay::SessionId;
pub use crate::backend::{BlockCounts, DevicePreference, Pool, RawPart, RawPayload, Stream};
pub use crate::comm::{
    Blocking, CollectiveArgs, CommHandle, Counts, ExchangeArgs, Group, HandleOutput, InitOptions, ReceiveArgs,
    Reduction, Registration, Request, ScalarResidence, SendArgs, Status, device_or_host_alloc, device_or_host_free,
    host_alloc, host_free,
};
pub use crate::sys::interrupt::set_interrupt_check;
pub use crate::types::CollectiveKind;
