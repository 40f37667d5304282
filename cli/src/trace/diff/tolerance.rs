//! Compares two records element by element, within a tolerance.

use super::precision::Precision;
use crate::trace::file::MAX_DIMENSIONS_SHOWN;
use crate::trace::value::{Value, values};
use gxcl::trace::Record;

const DEFAULT_ABSOLUTE: f64 = 1e-5;
const DEFAULT_RELATIVE: f64 = 1e-3;
const OTHER_KIND: &str = "its operation, type or shape is not the expected one";

/// What the user has asked for. `absolute` and `relative` go before `precision`.
pub struct Tolerance {
    pub absolute: Option<f64>,
    pub relative: Option<f64>,
    pub precision: Option<Precision>,
    /// Whether a float may be compared with one of another type.
    pub allows_other_float: bool,
}

/// A float may differ from the expected one by `absolute + relative * |expected|`.
struct Bounds {
    absolute: f64,
    relative: f64,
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
        if expected.operation != actual.operation {
            return Some(OTHER_KIND.into());
        }
        self.difference_in_values(expected, actual)
    }

    /// Says how the values of two records differ, whatever operations have computed them.
    pub fn difference_in_values(&self, expected: &Record, actual: &Record) -> Option<String> {
        let has_other_type = expected.element() != actual.element();
        if !are_comparable(expected, actual) || (has_other_type && !self.allows_other_float) {
            return Some(OTHER_KIND.into());
        }
        if are_identical(expected, actual) {
            return None;
        }

        let bounds = self.bounds(expected, actual);
        let mut outliers = 0usize;
        let mut worst: Option<Outlier> = None;
        for (index, (expected, actual)) in values(expected).zip(values(actual)).enumerate() {
            let Some(severity) = bounds.severity(expected, actual) else { continue };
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

    fn bounds(&self, expected: &Record, actual: &Record) -> Bounds {
        let Some(precision) = self.precision else {
            let absolute = self.absolute.unwrap_or(DEFAULT_ABSOLUTE);
            return Bounds { absolute, relative: self.relative.unwrap_or(DEFAULT_RELATIVE) };
        };
        let tolerance = precision.limits(expected, actual).tolerance;
        // An element near zero is mostly a sum of terms of the usual size, and has their rounding errors.
        let absolute = self.absolute.unwrap_or_else(|| tolerance * root_mean_square(expected));
        Bounds { absolute, relative: self.relative.unwrap_or(tolerance) }
    }
}

impl Bounds {
    /// Says how far out of tolerance an element is, if it is. A larger figure is worse.
    fn severity(&self, expected: Value, actual: Value) -> Option<f64> {
        if expected.element == actual.element && expected.bytes == actual.bytes {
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

/// True if the records have one shape, and either one type or two float types.
pub fn are_comparable(expected: &Record, actual: &Record) -> bool {
    let types = [expected.element(), actual.element()];
    let are_floats = types.iter().all(|&element| Precision::of(element).is_some());
    let have_like_types = types[0] == types[1] || (are_floats && types[0].parts() == types[1].parts());
    have_like_types && expected.shape().eq(actual.shape())
}

pub fn are_identical(expected: &Record, actual: &Record) -> bool {
    expected.element() == actual.element() && expected.data == actual.data
}

/// Infinities and NaNs, such as those of an attention mask, are left out.
fn root_mean_square(record: &Record) -> f64 {
    let mut norm = 0f64;
    let mut count = 0usize;
    for value in values(record).map(Value::to_f64).filter(|value| value.is_finite()) {
        norm = norm.hypot(value);
        count += 1;
    }
    norm / (count.max(1) as f64).sqrt()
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
