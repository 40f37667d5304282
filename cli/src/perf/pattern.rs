//! Inputs that repeat with a prime period, so that the slow oracle need only reduce one period.

use gxcl::{ElementType, oracle};

const PERIOD: usize = 251;

/// One period of elements.
pub struct Pattern {
    pub bytes: Vec<u8>,
}

impl Pattern {
    /// Values of both signs and mixed magnitude, so that a sum depends on its order.
    pub fn new(element: ElementType, seed: u64) -> Self {
        let complex = matches!(element, ElementType::Complex64 | ElementType::Complex128);
        let width = element.bytes() >> usize::from(complex);
        let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
        let parts = std::iter::repeat_with(|| {
            state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
            let scale = if element.is_integer() { 100.0 } else { 2f64.powi((state >> 29 & 7) as i32 - 3) };
            oracle::nearest(element, state as i64 as f64 / i64::MAX as f64 * scale)
        });
        Self {
            bytes: parts
                .flat_map(|bits| bits.to_le_bytes().into_iter().take(width))
                .take(PERIOD * element.bytes())
                .collect(),
        }
    }

    /// The period that starts `offset` bytes into the endless pattern.
    fn from(&self, offset: usize) -> Vec<u8> {
        let (head, tail) = self.bytes.split_at(offset % self.bytes.len());
        [tail, head].concat()
    }

    pub fn fill(&self, buffer: &mut [u8]) {
        buffer.chunks_mut(self.bytes.len()).for_each(|chunk| chunk.copy_from_slice(&self.bytes[..chunk.len()]));
    }

    /// The elements of `buffer` that differ from the pattern, taken from `offset` bytes in.
    pub fn count_wrong(&self, buffer: &[u8], offset: usize) -> u64 {
        let (expected, width) = (self.from(offset), self.bytes.len() / PERIOD);
        let differing = buffer.chunks(expected.len()).filter(|chunk| !expected.starts_with(chunk));
        differing
            .map(|chunk| chunk.chunks(width).zip(expected.chunks(width)).filter(|(a, b)| a != b).count() as u64)
            .sum()
    }
}

#[test]
fn wrong_elements_are_counted() {
    let (pattern, mut buffer) = (Pattern::new(ElementType::F32, 1), vec![0; 4000]);
    pattern.fill(&mut buffer);
    assert_eq!(pattern.count_wrong(&buffer[40..], 40), 0);
    assert_eq!(pattern.count_wrong(&buffer[40..], 44), 990);
    buffer[3999] ^= 1;
    assert_eq!(pattern.count_wrong(&buffer, 0), 1);
}
