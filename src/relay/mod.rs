//! The protocol's host-staged session, for ranks that cannot reach each other, and for working beside ruCCL.
//!
//! Each rank has one connection to a coordinator for collectives, and one for each *rail* of sends and receives. The
//! coordinator checks agreement and routes whole messages. It never reduces: a rank gets all inputs, and folds them.

mod coordinator;
mod line;
mod rank;
mod requests;
mod session;

pub use coordinator::{Coordinator, CoordinatorOptions};
pub(crate) use rank::Relay;
pub(crate) use requests::{check_collective, check_transfer};

use crate::error::{Error, Result, error};
use crate::wire::{Header, Opcode};
use std::fmt;

const MOST_RAILS: u64 = 64;

/// Names a session. It is no secret: every frame carries it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionId(pub [u8; 16]);

impl SessionId {
    pub fn random() -> Result<Self> {
        crate::sys::random().map(Self)
    }
}

impl std::str::FromStr for SessionId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let digits = text.trim().replace('-', "");
        let digits = digits.strip_prefix("0x").unwrap_or(&digits);
        let is_valid = digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        let number = u128::from_str_radix(digits, 16).ok().filter(|_| is_valid);
        number
            .map(|it| Self(it.to_be_bytes()))
            .ok_or_else(|| error!(InvalidArgument, "a session's id is 32 hexadecimal digits, not {text:.80?}"))
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// Turns a header into that of an abort. The tag, which ruCCL leaves at 0, has the result code.
fn abort(header: Header, reason: &Error) -> (Header, Vec<u8>) {
    let text = reason.message().as_bytes().to_vec();
    (Header { opcode: Opcode::Abort, tag: reason.code(), ..header }.carrying(&text), text)
}

/// The reason in an abort frame.
fn reason(header: &Header, text: &[u8]) -> Error {
    Error::from_peer(header.tag, &text[..text.len().min(1024)])
}

#[test]
fn ids_are_read_as_people_write_them() {
    let id = SessionId(std::array::from_fn(|index| index as u8 * 17));
    for text in [&id.to_string(), " 00112233-4455-6677-8899-AABBCCDDEEFF\n", "0x00112233445566778899aabbccddeeff"] {
        assert_eq!(text.parse::<SessionId>().unwrap(), id);
    }
    assert!(["", "0011", "+0112233445566778899aabbccddeeff"].iter().all(|text| text.parse::<SessionId>().is_err()));
}
