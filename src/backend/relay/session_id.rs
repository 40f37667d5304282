//! The id of a relay session, and its spelling as text.

use crate::error::{Error, Result, error};
use std::fmt;

/// Names a session. It is no secret: every frame carries it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionId(pub [u8; 16]);

impl SessionId {
    /// Makes an id from the operating system's random numbers.
    pub fn random() -> Result<Self> {
        crate::sys::random().map(Self)
    }
}

impl std::str::FromStr for SessionId {
    type Err = Error;

    /// Reads 32 hexadecimal digits. They may follow `0x`, and may have dashes among them, as a UUID has.
    fn from_str(text: &str) -> Result<Self> {
        let without_dashes = text.trim().replace('-', "");
        let digits = without_dashes.strip_prefix("0x").unwrap_or(&without_dashes);
        // The parser of numbers alone would also accept a sign, and fewer digits.
        let is_valid = digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        match u128::from_str_radix(digits, 16) {
            Ok(number) if is_valid => Ok(Self(number.to_be_bytes())),
            _ => Err(error!(InvalidArgument, "a session's id is 32 hexadecimal digits, not {text:.80?}")),
        }
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_read_as_people_write_them() {
        let id = SessionId(std::array::from_fn(|index| index as u8 * 17));
        for text in [&id.to_string(), " 00112233-4455-6677-8899-AABBCCDDEEFF\n", "0x00112233445566778899aabbccddeeff"] {
            assert_eq!(text.parse::<SessionId>().unwrap(), id);
        }
        for text in ["", "0011", "+0112233445566778899aabbccddeeff"] {
            assert!(text.parse::<SessionId>().is_err(), "{text:?}");
        }
    }
}
