//! Checks that in an AlltoAllv every rank expects what its peers send.
//!
//! Each rank has counts of its own, so they are not part of the call's descriptor and its hash. Every path instead
//! carries them in something that it sends anyway, and hands what arrives to this module:
//!
//! - Over links, each packet's tag includes the size of its block: [`packet_tag`] and [`block_bytes_in_tag`].
//! - In shared memory, each rank publishes one word that sums up its counts: [`balance`] and [`check_balances`].
//! - A path that has been told each peer's count calls [`check_incoming_blocks`].
//!
//! All three end in [`BlockSize::check`], which compares one block and makes the error.

use crate::backend::Collective;
use crate::error::{Blame, Error, Result, error};
use crate::types::{mix, unmix};

/// No machine addresses more than this many bytes.
const MAX_BLOCK_BYTES: u64 = 1 << 56;

/// The size of the block that goes from one rank to another, as each of the two has given it.
pub struct BlockSize {
    pub sender: usize,
    pub sent_bytes: usize,
    pub receiver: usize,
    pub expected_bytes: usize,
}

impl BlockSize {
    pub fn check(self) -> Result<()> {
        let Self { sender, sent_bytes, receiver, expected_bytes } = self;
        if sent_bytes == expected_bytes {
            return Ok(());
        }
        Err(error!(
            InvalidUsage,
            "the counts of AlltoAllv differ: rank {sender} sends {sent_bytes} bytes to rank {receiver}, which expects \
             {expected_bytes}; each receive count must equal the peer's send count"
        ))
    }
}

/// Checks the blocks that `rank` receives in `call`. `sent_bytes_of` gives what each of the `ranks` ranks sends to it.
/// The error blames the sender, because only this rank has seen the difference.
pub fn check_incoming_blocks(
    call: &Collective,
    rank: usize,
    ranks: usize,
    sent_bytes_of: impl Fn(usize) -> usize,
) -> Result<()> {
    for sender in 0..ranks {
        let expected_bytes = call.recv_block(sender).len();
        let block = BlockSize { sender, sent_bytes: sent_bytes_of(sender), receiver: rank, expected_bytes };
        block.check().map_err(|mismatch| mismatch.blaming(Blame::MismatchedSend(sender)))?;
    }
    Ok(())
}

/// The tag of the packets of a block. Its two ends get the same tag only if they agree on the calls and on its size.
#[inline]
pub fn packet_tag(history_hash: u64, block_bytes: usize) -> u64 {
    mix(history_hash, block_bytes as u64)
}

/// Recovers the size from a [`packet_tag`]. Returns `None` for the tag of another call, which decodes to noise.
pub fn block_bytes_in_tag(history_hash: u64, tag: u64) -> Option<usize> {
    let block_bytes = unmix(history_hash, tag);
    (block_bytes < MAX_BLOCK_BYTES).then_some(block_bytes as usize)
}

/// The hashes of the blocks that `rank` sends in `call`, less the hashes of the blocks that it expects.
///
/// The balances of all ranks cancel if all pairs agree, so a rank can check all n^2 pairs by reading n words.
pub fn balance(call: &Collective, rank: usize, ranks: usize) -> u64 {
    let mut balance = 0u64;
    for peer in 0..ranks {
        balance = balance.wrapping_add(block_hash(rank, peer, call.send_block(peer).len()));
        balance = balance.wrapping_sub(block_hash(peer, rank, call.recv_block(peer).len()));
    }
    balance
}

/// Checks that the [`balance`]s of all ranks cancel. Only if they do not is `block_size` asked about each sender and
/// receiver, to name a pair that differs.
pub fn check_balances(
    ranks: usize,
    balance_of: impl Fn(usize) -> u64,
    block_size: impl Fn(usize, usize) -> BlockSize,
) -> Result<()> {
    let total = (0..ranks).map(balance_of).fold(0, u64::wrapping_add);
    if total == 0 { Ok(()) } else { Err(first_difference(ranks, block_size)) }
}

#[cold]
fn first_difference(ranks: usize, block_size: impl Fn(usize, usize) -> BlockSize) -> Error {
    for sender in 0..ranks {
        for receiver in 0..ranks {
            if let Err(mismatch) = block_size(sender, receiver).check() {
                return mismatch;
            }
        }
    }
    error!(InvalidUsage, "the counts of AlltoAllv differ between ranks")
}

fn block_hash(sender: usize, receiver: usize, bytes: usize) -> u64 {
    let pair = (sender << 32 | receiver) as u64;
    scramble(scramble(pair + 1) ^ bytes as u64)
}

/// Lets every bit affect every other, so that opposite errors do not cancel in a sum. The constants are SplitMix64's.
fn scramble(word: u64) -> u64 {
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_that_two_ranks_have_both_transposed_do_not_balance() {
        let both_ways = |there, back| block_hash(0, 1, there).wrapping_add(block_hash(1, 0, back));
        for larger in (0..2400).step_by(4) {
            for smaller in (0..larger).step_by(4) {
                assert_ne!(both_ways(larger, smaller), both_ways(smaller, larger), "{larger} {smaller}");
            }
        }
    }

    #[test]
    fn a_tag_gives_its_size_back_only_under_the_same_calls() {
        let history_hash = mix(0, 1);
        let tag = packet_tag(history_hash, 4096);
        assert_eq!(block_bytes_in_tag(history_hash, tag), Some(4096));
        assert_eq!(block_bytes_in_tag(mix(0, 2), tag), None);
    }
}
