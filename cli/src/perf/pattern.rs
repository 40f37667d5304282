//! Inputs that repeat with a prime period, so that the slow oracle need only reduce one period.

use gxcl::{ElementType, Operator, oracle};

const PERIOD_ELEMENTS: usize = 251;
/// The int8 sum rounds blocks of this many elements together.
const INT8_BLOCK_ELEMENTS: usize = 32;

/// An endless sequence of elements, held as one period.
pub struct Pattern {
    period: Vec<u8>,
    element_bytes: usize,
}

impl Pattern {
    /// Makes values of both signs and mixed magnitude, so that a sum depends on its order.
    pub fn random(element: ElementType, seed: u64) -> Self {
        // A complex element has two parts, and any other has one.
        let part_bytes = element.bytes() / element.parts();
        let mut period = Vec::new();
        // This is a linear congruential generator with Knuth's constants, whose high bits are the most random.
        let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
        for _ in 0..PERIOD_ELEMENTS * element.parts() {
            state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
            let between_minus_one_and_one = state as i64 as f64 / i64::MAX as f64;
            let exponent = ((state >> 29) % 8) as i32 - 3;
            let scale = if element.is_integer() { 100.0 } else { 2f64.powi(exponent) };
            let bits = oracle::nearest(element, between_minus_one_and_one * scale);
            period.extend_from_slice(&bits.to_le_bytes()[..part_bytes]);
        }
        Self { period, element_bytes: element.bytes() }
    }

    /// Reduces the patterns of all ranks. The first element of each is also its factor in a pre-multiplied sum.
    pub fn reduce(element: ElementType, operator: Operator, inputs: &[Pattern]) -> Self {
        let periods: Vec<&[u8]> = inputs.iter().map(Self::period).collect();
        Self { period: oracle::reduce(element, operator, &periods, &periods), element_bytes: element.bytes() }
    }

    /// Counts the elements of `output` that are not the int8 sum of the patterns. That sum repeats only when the blocks
    /// and the period fall together again, and a short last block has a scale of its own.
    pub fn count_wrong_in_int8_sum(element: ElementType, inputs: &[Pattern], output: &[u8]) -> u64 {
        let long_period_bytes = INT8_BLOCK_ELEMENTS * PERIOD_ELEMENTS * element.bytes();
        let (whole_periods, rest) = output.split_at(output.len() - output.len() % long_period_bytes);
        let mut wrong = 0;
        for part in [whole_periods, rest].into_iter().filter(|part| !part.is_empty()) {
            let repeated = |input: &Pattern| {
                let mut period = vec![0; part.len().min(long_period_bytes)];
                input.fill(&mut period);
                Self { period, ..*input }
            };
            let long_inputs: Vec<_> = inputs.iter().map(repeated).collect();
            wrong += Self::reduce(element, Operator::Int8Sum, &long_inputs).count_wrong(part, 0);
        }
        wrong
    }

    pub fn period(&self) -> &[u8] {
        &self.period
    }

    pub fn fill(&self, buffer: &mut [u8]) {
        for chunk in buffer.chunks_mut(self.period.len()) {
            chunk.copy_from_slice(&self.period[..chunk.len()]);
        }
    }

    /// Counts the elements of `buffer` that differ from the pattern, taken from `offset` bytes in.
    pub fn count_wrong(&self, buffer: &[u8], offset: usize) -> u64 {
        let element_bytes = self.element_bytes;
        let mut expected = self.period.clone();
        expected.rotate_left(offset % self.period.len());
        let mut wrong = 0;
        for chunk in buffer.chunks(expected.len()) {
            if !expected.starts_with(chunk) {
                let pairs = chunk.chunks(element_bytes).zip(expected.chunks(element_bytes));
                wrong += pairs.filter(|(actual, expected)| actual != expected).count() as u64;
            }
        }
        wrong
    }
}

#[test]
fn wrong_elements_are_counted() {
    let pattern = Pattern::random(ElementType::F32, 1);
    let mut buffer = vec![0; 4000];
    pattern.fill(&mut buffer);
    assert_eq!(pattern.count_wrong(&buffer[40..], 40), 0);
    assert_eq!(pattern.count_wrong(&buffer[40..], 44), 990);
    buffer[3999] ^= 1;
    assert_eq!(pattern.count_wrong(&buffer, 0), 1);
}
