//! Compares two records element by element, within a tolerance.

use super::file::MAX_DIMENSIONS_SHOWN;
use super::value::{Value, values};
use gxcl::trace::Record;

/// A float may differ from the expected one by `absolute + relative * |expected|`.
pub struct Tolerance {
    pub absolute: f64,
    pub relative: f64,
}

/// An element that is out of tolerance.
struct Outlier<'a> {
    index: usize,
    severity: f64,
    expected: Value<'a>,
    actual: Value<'a>,
}

impl Tolerance {
    /// Says how two records differ, if they do.
    pub fn difference(&self, expected: &Record, actual: &Record) -> Option<String> {
        if expected.operation != actual.operation
            || expected.element() != actual.element()
            || !expected.shape().eq(actual.shape())
        {
            return Some("its operation, type or shape is not the expected one".into());
        }
        if expected.data == actual.data {
            return None;
        }

        let mut outliers = 0usize;
        let mut worst: Option<Outlier> = None;
        for (index, (expected, actual)) in values(expected).zip(values(actual)).enumerate() {
            let Some(severity) = self.severity(expected, actual) else { continue };
            outliers += 1;
            if worst.as_ref().is_none_or(|worst| severity > worst.severity) {
                worst = Some(Outlier { index, severity, expected, actual });
            }
        }
        let worst = worst?;
        Some(format!(
            "{outliers} of {} elements are out of tolerance; the worst is {:?}: expected {}, got {}",
            values(actual).len(),
            coordinates(actual, worst.index),
            worst.expected,
            worst.actual
        ))
    }

    /// Says how far out of tolerance an element is, if it is. A larger figure is worse.
    fn severity(&self, expected: Value, actual: Value) -> Option<f64> {
        if expected.bytes == actual.bytes {
            return None;
        }
        let is_integer = expected.element.is_integer();
        let expected = expected.to_f64();
        let actual = actual.to_f64();
        let error = (actual - expected).abs();
        if is_integer {
            return Some(error);
        }
        if expected == actual || (expected.is_nan() && actual.is_nan()) {
            return None;
        }
        if !expected.is_finite() || !actual.is_finite() {
            return Some(f64::INFINITY);
        }
        let allowed = self.absolute + self.relative * expected.abs();
        // The floor on the divisor keeps errors in order where the tolerance is zero.
        if error > allowed { Some(error / allowed.max(1e-200)) } else { None }
    }
}

/// Turns the index of an element into one coordinate for each dimension, outermost first.
fn coordinates(record: &Record, mut index: usize) -> Vec<usize> {
    let mut coordinates = Vec::new();
    for extent in record.shape().rev().take(MAX_DIMENSIONS_SHOWN) {
        coordinates.push(index % extent);
        index /= extent;
    }
    coordinates.reverse();
    coordinates
}
