//! Any pattern of partners, parts and sizes arrives intact.

use super::layer::{NO_PAYLOAD, early_part, first_part, new_pool, wait_for_chunk};
use crate::support::*;

const PART_SIZES: [usize; 6] = [0, 1, 100, 5000, 70_000, 600_000];

/// Returns a pseudo-random number that every rank can compute from the same words.
fn hash(words: [usize; 4]) -> usize {
    let mut hash = 7usize;
    for word in words {
        hash = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(31);
    }
    hash
}

struct Part<'a> {
    data: &'a [u8],
    /// This is empty for an early part.
    chunk_ends: Vec<usize>,
}

impl Part<'_> {
    fn to_c(&self) -> gxclPart_t {
        gxclPart_t { chunkEnds: self.chunk_ends.as_ptr(), nChunks: self.chunk_ends.len(), ..early_part(self.data) }
    }

    /// Returns how many bytes must be there once the first `chunks` chunks have been waited for.
    fn bytes_due_after(&self, chunks: usize) -> usize {
        if self.chunk_ends.is_empty() {
            self.data.len()
        } else if chunks == 0 {
            0
        } else {
            self.chunk_ends[chunks - 1]
        }
    }
}

/// One pseudo-random exchange. Every rank can compute what any rank sends in it.
struct Round<'a> {
    number: usize,
    /// Every part is a slice of these bytes.
    source: &'a [u8],
}

impl Round<'_> {
    fn chunks(&self) -> usize {
        self.number % 6
    }

    fn part(&self, from: usize, to: usize, index: usize) -> Part<'_> {
        let len = PART_SIZES[hash([self.number, from, to, index]) % PART_SIZES.len()];
        let data = &self.source[index + from..][..len];
        let is_early = self.chunks() == 0 || (index + to).is_multiple_of(3);
        if is_early {
            return Part { data, chunk_ends: Vec::new() };
        }
        let mut chunk_ends: Vec<_> =
            (1..self.chunks()).map(|chunk| hash([chunk, from, to, index]) % (len + 1)).collect();
        chunk_ends.push(len);
        chunk_ends.sort_unstable();
        Part { data, chunk_ends }
    }

    /// Returns the parts that one rank gives another, or `None` if it gives no payload at all.
    fn payload(&self, from: usize, to: usize) -> Option<Vec<Part<'_>>> {
        let parts = hash([self.number, from, to, 99]) % 5;
        if from == to || parts == 4 {
            return None;
        }
        Some((0..parts).map(|index| self.part(from, to, index)).collect())
    }

    /// Asserts that the early parts and the first `chunks` chunks of the bulk parts have arrived on rank `to`.
    fn assert_arrived(&self, received: &[gxclPayload_t], to: usize, chunks: usize) {
        for (from, payload) in received.iter().enumerate() {
            let Some(expected_parts) = self.payload(from, to) else {
                assert!(payload.parts.is_null());
                continue;
            };
            assert!(!payload.parts.is_null());
            assert_eq!(payload.nParts, expected_parts.len());
            for (index, expected) in expected_parts.iter().enumerate() {
                let part = unsafe { *payload.parts.add(index) };
                assert_eq!(part.bytes, expected.data.len());
                let due = expected.bytes_due_after(chunks);
                let arrived = unsafe { std::slice::from_raw_parts(part.data.cast::<u8>(), due) };
                assert!(arrived == &expected.data[..due]);
            }
        }
    }

    fn run(&self, comm: Comm, pool: gxclSparePool_t) {
        let payloads: Vec<_> = (0..comm.ranks).map(|to| self.payload(comm.rank, to)).collect();
        let mut c_parts = vec![Vec::new(); comm.ranks];
        let mut sends = vec![NO_PAYLOAD; comm.ranks];
        for (to, payload) in payloads.iter().enumerate() {
            if let Some(parts) = payload {
                c_parts[to] = parts.iter().map(Part::to_c).collect();
                sends[to] = gxclPayload_t { parts: c_parts[to].as_ptr(), nParts: parts.len() };
            }
        }
        let map: Vec<_> = (0..self.chunks()).collect();
        let mut received = vec![NO_PAYLOAD; comm.ranks];
        ok(unsafe {
            gxclExchangeBegin(sends.as_ptr(), received.as_mut_ptr(), map.as_ptr(), map.len(), pool, comm.raw)
        });
        self.assert_arrived(&received, comm.rank, 0);
        for chunk in 0..self.chunks() {
            ok(wait_for_chunk(comm, chunk));
            self.assert_arrived(&received, comm.rank, chunk + 1);
        }
        ok(gxclExchangeEnd(comm.raw));
        ok(unsafe { gxclSparePoolRecycle(pool, received.as_mut_ptr(), received.len()) });
    }
}

/// Checks so many pseudo-random exchanges, with an all-reduce after every third, and then destroys the communicator.
pub fn check_random_exchanges(comm: Comm, rounds: usize) {
    run_random_exchanges(comm, rounds);
    comm.destroy();
}

pub fn run_random_exchanges(comm: Comm, rounds: usize) {
    let pool = new_pool();
    let source = message(1, 700_000);
    for number in 0..rounds {
        Round { number, source: &source }.run(comm, pool);
        if number % 3 == 0 {
            comm.assert_sums(1 + 500 * number);
        }
    }
}

#[test]
fn any_pattern_arrives() {
    on_each_transport(|_| {
        for ranks in [1, 2, 5] {
            processes(ranks, |comm| check_random_exchanges(comm, 90));
        }
    });
}

#[test]
fn one_thread_can_drive_exchange_and_gather_parts_in_a_group() {
    on_each_transport(|_| {
        let comms = Comm::all(3);
        let pool = new_pool();
        let data = message(2, 3 * MIB);
        let part = early_part(&data);
        let mut exchanged = [[NO_PAYLOAD; 3]; 3];
        let mut gathered = [NO_PAYLOAD; 3];
        ok(group(|| {
            for comm in &comms {
                let mut sends = [NO_PAYLOAD; 3];
                sends[comm.next()] = gxclPayload_t { parts: &part, nParts: 1 };
                ok(unsafe { gxclExchange(sends.as_ptr(), exchanged[comm.rank].as_mut_ptr(), pool, comm.raw) });
                ok(unsafe { gxclGatherParts(&part, 1, gathered.as_mut_ptr(), 1, pool, comm.raw) });
            }
        }));
        for comm in comms {
            assert!(first_part(&exchanged[comm.rank][comm.previous()]) == data);
            assert!(first_part(&gathered[comm.rank]) == data);
        }
    });
}
