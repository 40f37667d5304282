//! Checks the offsets and the piece sizes of calls in shared memory.

use crate::schedule::cost_model::choose_shm_schedule;
use crate::schedule::shm::{BUFFERS_PER_RANK, Geometry, ShmAlgorithm, ShmSchedule};
use crate::sys::cache::LINE_BYTES;
use crate::types::{CollectiveKind, Descriptor, ElementType, MAX_RANKS};

fn schedule(kind: CollectiveKind, bytes: usize, ranks: usize) -> ShmSchedule {
    let call = Descriptor { kind, element: ElementType::U8, operator: None, root: 0, count: bytes, layout_hash: 0 };
    choose_shm_schedule(&call, &Geometry::new(ranks))
}

/// Checks that ranges of `len` bytes at these offsets neither overlap nor leave the data buffers.
fn assert_disjoint(mut offsets: Vec<usize>, len: usize, geometry: &Geometry) {
    offsets.push(geometry.reply_buffer_offset());
    offsets.sort_unstable();
    assert!(offsets.windows(2).all(|pair| pair[0] + len <= pair[1]), "{geometry:?}");
}

#[test]
fn the_buffers_and_sections_of_one_rotation_are_disjoint_and_inside_the_segment() {
    for geometry in [2, 3, 5, 8, 65].map(Geometry::new) {
        for rotation in [0..BUFFERS_PER_RANK, BUFFERS_PER_RANK..2 * BUFFERS_PER_RANK] {
            let mut buffers = Vec::new();
            let mut sections = Vec::new();
            for step in rotation {
                for writer in 0..geometry.ranks {
                    buffers.push(geometry.buffer_offset(step, writer));
                    let readers = (0..geometry.ranks).filter(|&reader| reader != writer);
                    sections.extend(readers.map(|reader| geometry.section_offset(step, writer, reader)));
                }
            }
            assert_disjoint(buffers, geometry.buffer_bytes(), &geometry);
            assert_disjoint(sections, geometry.section_bytes(), &geometry);
        }
    }
}

#[test]
fn pieces_fit_their_buffer_and_cover_the_block() {
    use CollectiveKind::*;
    for ranks in [1, 2, 3, 7, 64, 1000, MAX_RANKS] {
        let geometry = Geometry::new(ranks);
        for bytes in (0..36).flat_map(|power| [1 << power, (3 << power) + 16, (1 << power) + 1]) {
            for kind in [AllReduce, Broadcast, AllGather, Scatter, AlltoAll] {
                let ShmSchedule { algorithm, steps, piece_bytes, is_inline, .. } = schedule(kind, bytes, ranks);
                let (room, covered) = match algorithm {
                    ShmAlgorithm::OneShot => (geometry.buffer_bytes(), steps as usize * piece_bytes),
                    ShmAlgorithm::Scatter => (geometry.section_bytes(), steps as usize * piece_bytes),
                    ShmAlgorithm::TwoShot => (geometry.section_bytes(), steps as usize / 2 * piece_bytes * ranks),
                };
                assert!((is_inline || piece_bytes <= room) && covered >= bytes, "{kind:?} of {bytes} at {ranks}");
                assert!(steps == 1 || piece_bytes % LINE_BYTES == 0, "a piece would split an element");
            }
        }
    }
}

/// A machine with few cores cannot show how a call scales, so this counts the bytes that a rank reads from its peers.
#[test]
fn a_large_all_reduce_reads_under_twice_its_size_at_any_rank_count() {
    for ranks in [8, 64] {
        for bytes in [64 << 10, 1 << 20, 100_000_000] {
            let schedule = schedule(CollectiveKind::AllReduce, bytes, ranks);
            assert!(schedule.steps as usize * schedule.piece_bytes * (ranks - 1) < 2 * bytes, "{bytes} at {ranks}");
        }
    }
}
