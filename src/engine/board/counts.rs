//! The first step of AlltoAllv, in which the ranks agree on their counts.
//!
//! Each rank posts its largest block, which fixes the number of steps, and a balance: the hashes of what it sends
//! less the hashes of what it expects. The balances cancel when all pairs agree, so every rank can check all n^2 pairs
//! by reading n words. The counts themselves go in the tile, where they are read only to name a pair that differs.

use super::step::Step;
use crate::error::{Error, Result, counts_differ, error};
use crate::sys::ViewMut;
use crate::types::Kind;

const BALANCE: usize = 0;
const LARGEST: usize = 1;

#[inline(always)]
pub fn is_due(step: &Step) -> bool {
    step.index == 0 && step.call.descriptor.kind == Kind::AlltoAllv
}

/// For each peer, the bytes that `rank` sends and the bytes that it expects.
fn table<'a>(step: &Step<'a>, rank: usize) -> ViewMut<'a> {
    step.tile(rank, 16 * step.board.ranks())
}

/// Every bit must affect every other, or opposite errors would cancel in the sum. The constants are SplitMix64's.
fn hash(from: usize, to: usize, bytes: usize) -> u64 {
    let scramble = |word: u64| {
        let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ word >> 31
    };
    scramble(scramble((from << 32 | to) as u64 + 1) ^ bytes as u64)
}

pub fn publish(step: &Step) {
    let me = step.board.rank;
    let (mut balance, table) = (0u64, table(step, me));
    for peer in 0..step.board.ranks() {
        let (sent, expected) = (step.call.send_block(peer).len(), step.call.recv_block(peer).len());
        balance = balance.wrapping_add(hash(me, peer, sent)).wrapping_sub(hash(peer, me, expected));
        table.set_word(2 * peer, sent as u64);
        table.set_word(2 * peer + 1, expected as u64);
    }
    step.post_payload(me).set_word(BALANCE, balance);
    step.post_payload(me).set_word(LARGEST, own_largest(step) as u64);
}

fn own_largest(step: &Step) -> usize {
    (0..step.board.ranks()).map(|peer| step.call.send_block(peer).len()).max().unwrap_or(0)
}

/// Returns the largest block of any rank.
pub fn consume(step: &Step) -> Result<usize> {
    let words = |index| (0..step.board.ranks()).map(move |rank| step.post_payload(rank).word(index));
    match words(BALANCE).fold(0, u64::wrapping_add) {
        _ if step.board.ranks() == 1 => Ok(own_largest(step)),
        0 => Ok(words(LARGEST).max().unwrap_or(0) as usize),
        _ => Err(differing_pair(step)),
    }
}

#[cold]
fn differing_pair(step: &Step) -> Error {
    let ranks = 0..step.board.ranks();
    let differing = ranks.clone().flat_map(|from| ranks.clone().map(move |to| (from, to))).find_map(|(from, to)| {
        let (sent, expected) = (table(step, from).word(2 * to), table(step, to).word(2 * from + 1));
        let (from, to) = (step.board.board.member(from), step.board.board.member(to));
        (sent != expected).then(|| counts_differ(from, sent, to, expected))
    });
    differing.unwrap_or_else(|| error!(InvalidUsage, "the counts of AlltoAllv differ between ranks"))
}

#[test]
fn counts_that_two_ranks_have_both_transposed_do_not_balance() {
    for (a, b) in (0..600).flat_map(|a| (0..a).map(move |b| (4 * a, 4 * b))) {
        assert_ne!(hash(0, 1, a).wrapping_add(hash(1, 0, b)), hash(0, 1, b).wrapping_add(hash(1, 0, a)), "{a} {b}");
    }
}
