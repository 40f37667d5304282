//! How much error a right run has, for each float type.

use gxcl::ElementType;
use gxcl::trace::Record;

/// The value of `--precision`. The types come from the finest to the coarsest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Precision {
    Auto,
    #[value(alias = "f64", alias = "double")]
    Float64,
    #[value(alias = "f32", alias = "float")]
    Float32,
    #[value(alias = "f16", alias = "half")]
    Float16,
    #[value(alias = "bf16")]
    Bfloat16,
    F8e4m3,
    F8e5m2,
}

/// Both figures are relative to the size of the tensor's elements.
#[derive(Clone, Copy)]
pub struct Limits {
    /// A whole tensor's error up to this one is rounding, however small the errors before it were.
    pub rounding_error: f64,
    /// An element's error after many layers stays within this.
    pub tolerance: f64,
}

impl Precision {
    /// Returns `None` for a type whose values must be equal.
    pub fn of(element: ElementType) -> Option<Self> {
        use ElementType::*;
        match element {
            F64 | Complex128 => Some(Self::Float64),
            F32 | Complex64 => Some(Self::Float32),
            F16 => Some(Self::Float16),
            Bf16 => Some(Self::Bfloat16),
            F8E4M3Fn | F8E4M3Fnuz => Some(Self::F8e4m3),
            F8E5M2 | F8E5M2Fnuz => Some(Self::F8e5m2),
            _ => None,
        }
    }

    /// The coarsest of this precision and the two records' types counts.
    pub fn limits(self, expected: &Record, actual: &Record) -> Limits {
        let types = Self::of(expected.element()).zip(Self::of(actual.element()));
        // A narrow type's error is that of its own rounding. That of a wide one comes from the order of long sums.
        let (rounding_error, tolerance) = match types.map(|(expected, actual)| self.max(expected).max(actual)) {
            None | Some(Self::Auto) => (0.0, 0.0),
            Some(Self::Float64) => (1e-14, 1e-12),
            Some(Self::Float32) => (4e-6, 1e-4),
            Some(Self::Float16) => (1.0 / 2048.0, 1.0 / 128.0),
            Some(Self::Bfloat16) => (1.0 / 256.0, 1.0 / 16.0),
            Some(Self::F8e4m3) => (1.0 / 16.0, 1.0 / 4.0),
            Some(Self::F8e5m2) => (1.0 / 8.0, 1.0 / 2.0),
        };
        Limits { rounding_error, tolerance }
    }
}
