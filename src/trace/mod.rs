//! MTRC version 1, the Marian engine's record of tensors in the order of their making. `docs/traces.md` has the format.

mod label;
mod reader;
mod record;
mod writer;

pub use label::{Label, Side};
pub use reader::{Fault, Index, Records, TraceFile};
pub use record::{Record, ValueType};
pub use writer::{Tensor, Writer};

const MAGIC: [u8; 4] = *b"MTRC";
const VERSION: u32 = 1;
