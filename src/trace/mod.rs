//! Reads and writes traces in MTRC version 1, the Marian engine's format. `docs/reference/traces.md` describes it.
//!
//! A trace is a file of tensors in the order in which they were computed. Each is one [`Record`], and names the earlier
//! records that were its inputs. Everything here runs on the caller's thread.
//!
//! Read `record.rs` first. [`Records`] reads a trace from start to end, an [`Index`] finds records by number, and a
//! [`Writer`] writes them. A [`Label`] is the name of a record that a communicator writes for one of its collectives.

mod fault;
mod file;
mod format;
mod index;
mod label;
mod reader;
mod record;
mod writer;

pub use fault::Fault;
pub use file::TraceFile;
pub use format::ValueType;
pub use index::Index;
pub use label::{Label, Side};
pub use reader::Records;
pub use record::Record;
pub use writer::{Tensor, Writer};
