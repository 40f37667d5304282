//! Reads the number in an `NCCL_` variable as NCCL does, so that a value that works there never fails an init here.

use super::environment::{Variable, has_nccl_spelling};
use crate::error::Result;

impl Variable {
    pub(super) fn has_nccl_spelling(&self) -> bool {
        has_nccl_spelling(&self.name)
    }

    /// Reads the value as C's `strtoll` does with base 0. `0x` makes it hexadecimal and a leading `0` octal. Whatever
    /// follows the digits is ignored.
    ///
    /// Returns `None` if there are no digits or the number does not fit in 64 bits, for which NCCL 2.32 keeps its default.
    pub(super) fn nccl_number(&self) -> Option<i64> {
        let text = self.value.trim_start();
        let sign = if text.starts_with('-') { -1 } else { 1 };
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        if !unsigned.starts_with(|character: char| character.is_ascii_digit()) {
            return None;
        }
        let (radix, digits) = match unsigned.as_bytes() {
            [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
            [b'0', ..] => (8, unsigned),
            _ => (10, unsigned),
        };
        let mut number: i64 = 0;
        for digit in digits.chars().map_while(|character| character.to_digit(radix)) {
            number = number.checked_mul(radix.into())?;
            number = number.checked_add(sign * i64::from(digit))?;
        }
        Some(number)
    }

    /// Reads 0 or 1. In the `NCCL_` spelling that is any number whose low 32 bits are one of those.
    pub(super) fn flag_in_either_spelling(&self) -> Result<bool> {
        if !self.has_nccl_spelling() {
            return self.flag();
        }
        match self.nccl_number().map(|number| number as i32) {
            Some(0) => Ok(false),
            Some(1) => Ok(true),
            _ => Err(self.invalid("0 or 1")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_strtoll_reads_them() {
        for (text, expected) in [
            ("106", Some(106)),
            ("0x6a", Some(106)),
            ("+0X6A", Some(106)),
            ("0152", Some(106)),
            ("-0x10", Some(-16)),
            ("22 # seconds", Some(22)),
            ("1.5", Some(1)),
            ("09", Some(0)),
            ("0x", Some(0)),
            ("--1", None),
            ("true", None),
            ("-9223372036854775808", Some(i64::MIN)),
            ("9223372036854775808", None),
        ] {
            let variable = Variable { name: "NCCL_IB_TC".into(), value: text.into() };
            assert_eq!(variable.nccl_number(), expected, "{text}");
        }
    }
}
