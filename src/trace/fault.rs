//! The errors of reading a trace.

use crate::error::{Error, error};
use crate::types::ElementType;

/// What is wrong with a trace, or with a question about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    #[error("it is no trace: it does not start with MTRC")]
    Magic,
    #[error("it is MTRC version {0}, and only version 1 is known")]
    Version(u32),
    #[error("it is cut short in record {0}")]
    Cut(usize),
    #[error("record {0} has the unknown type code {1:#x}")]
    TypeCode(usize, u64),
    #[error("the operation or name of record {0} is not UTF-8")]
    Text(usize),
    #[error("the shape of record {0} contradicts the length of its data")]
    Shape(usize),
    #[error("record {0} has the input {1}, which is the id of no earlier record")]
    MissingChild(usize, u64),
    #[error("index {index} is out of range: there are {count}")]
    OutOfRange { index: usize, count: usize },
    #[error("the record holds {found}, not {asked}")]
    OtherType { asked: ElementType, found: ElementType },
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        error!(InvalidArgument, "{fault}")
    }
}
