//! The cheap running hash with which ranks check that they have made the same calls. It is not cryptographic.

const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
/// The product of this and [`MULTIPLIER`] is 1, modulo 2^64.
const INVERSE_MULTIPLIER: u64 = 0xf1de_83e1_9937_733d;
const ROTATION: u32 = 29;

/// Adds `word` to a running hash. It is one-to-one in each argument, so a single differing word always shows.
#[inline(always)]
pub(crate) const fn mix(hash: u64, word: u64) -> u64 {
    (hash ^ word).wrapping_mul(MULTIPLIER).rotate_left(ROTATION).wrapping_add(1)
}

/// Returns the word for which `mix(hash, word)` gives `mixed`.
pub(crate) const fn unmix(hash: u64, mixed: u64) -> u64 {
    mixed.wrapping_sub(1).rotate_right(ROTATION).wrapping_mul(INVERSE_MULTIPLIER) ^ hash
}
