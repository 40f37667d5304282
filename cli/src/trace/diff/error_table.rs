//! Measures each record's error as a whole, and finds where that jumps.
//!
//! Rounding errors grow slowly from layer to layer. A bug makes a step, which shows even if it is within the tolerance, or
//! if the rounding before it is not.

use super::findings::RecordSummary;
use super::tolerance::{are_comparable, are_identical};
use crate::trace::value::values;
use gxcl::trace::Record;
use serde::Serialize;

/// An error jumps if it is so many times the largest recent one.
const JUMP_FACTOR: f64 = 4.0;
/// Only so many records count as recent, or one token's last layers would hide a bug in the next token's first.
const RECENT_RECORDS: usize = 4;

/// JSON has no infinity, so there an error is null both if it is infinite and if it is unknown.
#[derive(Serialize)]
pub struct Row {
    pub expected: RecordSummary,
    pub actual: RecordSummary,
    /// The norm of the difference over the norm of the expected tensor. It is `None` if the two cannot be compared.
    pub relative_error: Option<f64>,
    pub largest_error: Option<f64>,
    pub within_tolerance: bool,
    pub jumps: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Errors {
    pub relative: f64,
    /// The largest absolute error of an element.
    pub largest: f64,
}

impl Errors {
    /// Both are infinite if an infinity or a NaN is on one side only.
    pub fn measure(expected: &Record, actual: &Record) -> Option<Self> {
        if !are_comparable(expected, actual) {
            return None;
        }
        if are_identical(expected, actual) {
            return Some(Self::default());
        }
        let mut expected_norm = 0f64;
        let mut error_norm = 0f64;
        let mut largest = 0f64;
        for (expected, actual) in values(expected).zip(values(actual)) {
            let expected = expected.to_f64();
            let actual = actual.to_f64();
            if expected.is_finite() && actual.is_finite() {
                // Unlike a sum of squares, hypot neither overflows nor underflows.
                expected_norm = expected_norm.hypot(expected);
                error_norm = error_norm.hypot(actual - expected);
                largest = largest.max((actual - expected).abs());
            } else if expected != actual && !(expected.is_nan() && actual.is_nan()) {
                return Some(Self { relative: f64::INFINITY, largest: f64::INFINITY });
            }
        }
        let relative = if error_norm == 0.0 { 0.0 } else { error_norm / expected_norm };
        Some(Self { relative, largest })
    }
}

/// Follows the relative errors of records in the order of their making.
#[derive(Default)]
pub struct JumpFinder {
    /// The latest comes first.
    recent_errors: [f64; RECENT_RECORDS],
}

impl JumpFinder {
    pub fn is_jump(&mut self, error: f64, rounding_error: f64) -> bool {
        let usual_error = self.recent_errors.into_iter().fold(rounding_error, f64::max);
        self.recent_errors.rotate_right(1);
        self.recent_errors[0] = error;
        error > JUMP_FACTOR * usual_error
    }
}
