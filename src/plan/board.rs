//! How a collective runs on the board of one host: which algorithm, in how many steps, through which bytes.
//!
//! In a step, each writer fills its part of a *slot* and stamps a *post*; each reader waits for the stamps and takes
//! what it needs. A slot has a *tile* for each rank, and a tile has a *cell* for each peer.

use crate::sys::cache::LINE;
use crate::types::{Descriptor, Kind};

/// Steps whose posts can be outstanding.
pub const POSTS: u64 = 16;
/// Steps whose tiles can be outstanding.
pub const SLOTS: u64 = 4;
/// How far a rank's writing runs ahead of its reading. With twice as many slots, a peer's post proves that the next
/// slot is free.
pub const WINDOW: u64 = SLOTS / 2;
/// Payloads up to this size travel in the post itself.
pub const INLINE_BYTES: usize = 104;

/// What a rank writes in a step: long enough to hide the cost of a stamp, short enough to stay in L2.
const TILE_BYTES: usize = 256 << 10;
const LARGEST_PIECE: usize = 64 << 10;
/// Below this, copying into lines that the rank already owns costs no more than taking its buffer's lines back from
/// the peers that read them in place.
const LEND_BYTES: usize = 384 << 10;

/// The sizes of a board's tiles and cells.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub ranks: usize,
    cell: usize,
    cell_stride: usize,
    tile: usize,
}

impl Geometry {
    #[inline(always)]
    pub fn new(ranks: usize) -> Self {
        let peers = ranks.max(2) - 1;
        let cell = (TILE_BYTES / peers / LINE * LINE).clamp(LINE, LARGEST_PIECE);
        // An odd number of lines, so that the cells that one fold reads fall into different cache sets.
        let cell_stride = if cell < 4096 { cell } else { (cell + 4 * LINE) | LINE };
        Self { ranks, cell, cell_stride, tile: peers * cell_stride }
    }

    /// The bytes of one rank's tiles.
    pub fn share(&self) -> usize {
        SLOTS as usize * self.tile
    }

    /// Where `writer` puts what everyone reads.
    ///
    /// Writing lines that a peer has just read costs a round of invalidations; writing lines that one has just read
    /// oneself costs none. So on every other lap of the slots, neighbours trade tiles.
    #[inline(always)]
    pub fn tile_at(&self, step: u64, writer: usize) -> usize {
        let neighbour = writer ^ (step / SLOTS % 2) as usize;
        self.fixed_tile_at(step, if neighbour < self.ranks { neighbour } else { writer })
    }

    #[inline(always)]
    pub fn fixed_tile_at(&self, step: u64, owner: usize) -> usize {
        (owner * SLOTS as usize + (step % SLOTS) as usize) * self.tile
    }

    /// Where `writer` puts what only `reader` reads. The two trade cells on every other lap.
    #[inline(always)]
    pub fn cell_at(&self, step: u64, writer: usize, reader: usize) -> usize {
        let (owner, other) = if (step / SLOTS).is_multiple_of(2) { (writer, reader) } else { (reader, writer) };
        self.fixed_tile_at(step, owner) + peer_index(owner, other) * self.cell_stride
    }
}

/// The place of `peer` among all ranks but `rank`.
#[inline(always)]
pub fn peer_index(rank: usize, peer: usize) -> usize {
    peer - usize::from(peer > rank)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// Each writer publishes one block, the same for all readers.
    Spread,
    /// Each writer publishes a block for each reader.
    Deal,
    /// A deal that reduces, interleaved with a spread of the results.
    TwoShot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ranks {
    All,
    Only(u32),
    AllBut(u32),
}

impl Ranks {
    #[inline(always)]
    pub fn contains(self, rank: usize) -> bool {
        match self {
            Self::All => true,
            Self::Only(root) => rank == root as usize,
            Self::AllBut(root) => rank != root as usize,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub algorithm: Algorithm,
    pub writers: Ranks,
    pub readers: Ranks,
    pub steps: u64,
    /// The bytes of a block that one step moves.
    pub piece: usize,
    /// The data fits in the post.
    pub inline: bool,
    /// The first post says which buffers peers may read in place.
    pub lendable: bool,
}

impl Schedule {
    #[inline(always)]
    pub fn choose(call: &Descriptor, geometry: &Geometry) -> Self {
        use {Algorithm::*, Ranks::*};
        let (bytes, ranks, root) = (call.bytes(), geometry.ranks, call.root);
        let (algorithm, writers, readers) = match call.kind {
            Kind::AllReduce | Kind::Reduce if two_shot_pays(call.kind, bytes, ranks) => (TwoShot, All, All),
            Kind::AllReduce | Kind::AllGather | Kind::AllGatherv | Kind::Barrier | Kind::Split => (Spread, All, All),
            Kind::Broadcast => (Spread, Only(root), AllBut(root)),
            Kind::Reduce | Kind::Gather | Kind::GatherParts => (Spread, AllBut(root), Only(root)),
            Kind::ReduceScatter | Kind::ReduceScatterv | Kind::AlltoAll | Kind::AlltoAllv | Kind::Exchange => {
                (Deal, All, All)
            }
            Kind::Scatter => (Deal, Only(root), AllBut(root)),
        };
        let written = if algorithm == Deal { bytes * (ranks - 1) } else { bytes };
        let inline = written <= INLINE_BYTES && call.kind != Kind::AlltoAllv;
        let lendable = bytes >= LEND_BYTES && ranks > 1;
        let (steps, piece) = match algorithm {
            _ if inline => (1, bytes),
            // Its length is known only after a step of counts; see `extend`.
            _ if call.kind == Kind::AlltoAllv => (1, 0),
            TwoShot => cut_in_pairs(two_shot_share(bytes, ranks), geometry.cell),
            Deal => cut(bytes, geometry.cell, writers != All),
            Spread => cut(bytes, geometry.tile.min(LARGEST_PIECE), writers != All),
        };
        Self { algorithm, writers, readers, steps, piece, inline, lendable }
    }

    /// How many steps ago the memory that a rank now writes was last used.
    #[inline(always)]
    pub fn reuse_distance(&self, writes_data: bool) -> u64 {
        if writes_data && !self.inline { SLOTS } else { POSTS }
    }

    /// For a two-shot call in which all ranks read each other in place, so that no cell limits a piece.
    pub fn enlarge_pieces(&mut self, bytes: usize, ranks: usize) {
        (self.steps, self.piece) = cut_in_pairs(two_shot_share(bytes, ranks), TILE_BYTES);
    }

    /// Adds the data steps of an AlltoAllv whose largest block has `bytes`.
    pub fn extend(&mut self, bytes: usize, geometry: &Geometry) {
        if bytes > 0 {
            let (steps, piece) = cut(bytes, geometry.cell, false);
            (self.steps, self.piece) = (self.steps + steps, piece);
        }
    }
}

/// One shot reads `(n - 1) x bytes` from peers, and two shots `2 (n - 1) / n x bytes` at the price of a second wait.
/// Two ranks read the same either way, but two shots halve the arithmetic and let peers read in place.
#[inline(always)]
fn two_shot_pays(kind: Kind, bytes: usize, ranks: usize) -> bool {
    match ranks {
        1 => false,
        2 => kind == Kind::AllReduce && bytes >= 128 << 10,
        _ => bytes >= 1 << 10 && bytes * (ranks - 2) >= 64 << 10,
    }
}

/// The part of a two-shot reduction that each rank folds; the last ranks get what is left.
#[inline(always)]
pub fn two_shot_share(bytes: usize, ranks: usize) -> usize {
    bytes.div_ceil(ranks).next_multiple_of(LINE)
}

/// Cuts a two-shot share into an even number of pieces, which take two steps each.
#[inline(always)]
fn cut_in_pairs(share: usize, largest: usize) -> (u64, usize) {
    let pairs = share.div_ceil(2 * largest);
    (4 * pairs as u64, share.div_ceil(2 * pairs).next_multiple_of(LINE))
}

/// Cuts a block into equal pieces. Where data flows one way, readers idle until the first piece is there, so it is cut
/// finer.
#[inline(always)]
fn cut(bytes: usize, largest: usize, one_way: bool) -> (u64, usize) {
    let largest = if one_way { largest.min((bytes / 4).max(16 << 10).next_multiple_of(LINE)) } else { largest };
    if bytes <= largest {
        return (1, bytes);
    }
    let steps = bytes.div_ceil(largest);
    (steps as u64, bytes.div_ceil(steps).next_multiple_of(LINE))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::{ElementType, MAX_RANKS};

    fn schedule(kind: Kind, bytes: usize, ranks: usize) -> Schedule {
        let call = Descriptor { kind, element: ElementType::U8, operator: None, root: 0, count: bytes, layout: 0 };
        Schedule::choose(&call, &Geometry::new(ranks))
    }

    #[test]
    fn the_areas_of_a_lap_are_disjoint_and_inside_the_board() {
        for geometry in [2, 3, 5, 8, 65].map(Geometry::new) {
            let ranks = 0..geometry.ranks;
            for lap in [0..SLOTS, SLOTS..2 * SLOTS] {
                let steps_and_writers = || lap.clone().flat_map(|step| ranks.clone().map(move |writer| (step, writer)));
                let tiles = steps_and_writers().map(|(step, writer)| geometry.tile_at(step, writer)).collect();
                let cells = steps_and_writers().flat_map(|(step, writer)| {
                    let readers = ranks.clone().filter(move |&reader| reader != writer);
                    readers.map(move |reader| geometry.cell_at(step, writer, reader))
                });
                for (mut starts, len) in [(tiles, geometry.tile), (cells.collect::<Vec<_>>(), geometry.cell)] {
                    starts.push(geometry.ranks * geometry.share());
                    starts.sort_unstable();
                    assert!(starts.windows(2).all(|pair| pair[0] + len <= pair[1]), "{geometry:?}");
                }
            }
        }
    }

    #[test]
    fn pieces_fit_their_area_and_cover_the_block() {
        for ranks in [1, 2, 3, 7, 64, 1000, MAX_RANKS] {
            let geometry = Geometry::new(ranks);
            for bytes in (0..36).flat_map(|power| [1 << power, (3 << power) + 16, (1 << power) + 1]) {
                for kind in [Kind::AllReduce, Kind::Broadcast, Kind::AllGather, Kind::Scatter, Kind::AlltoAll] {
                    let Schedule { algorithm, steps, piece, inline, .. } = schedule(kind, bytes, ranks);
                    let (room, moved) = match algorithm {
                        Algorithm::Spread => (geometry.tile, steps as usize * piece),
                        Algorithm::Deal => (geometry.cell, steps as usize * piece),
                        Algorithm::TwoShot => (geometry.cell, steps as usize / 2 * piece * ranks),
                    };
                    assert!((inline || piece <= room) && moved >= bytes, "{kind:?} of {bytes} at {ranks}");
                    assert!(steps == 1 || piece % LINE == 0, "a piece would split an element");
                }
            }
        }
    }

    /// Two cores cannot show how a board scales, so this counts the bytes that a rank reads from its peers.
    #[test]
    fn a_large_all_reduce_reads_under_twice_its_size_at_any_rank_count() {
        for ranks in [8, 64] {
            for bytes in [64 << 10, 1 << 20, 100_000_000] {
                let plan = schedule(Kind::AllReduce, bytes, ranks);
                assert!(plan.steps as usize * plan.piece * (ranks - 1) < 2 * bytes, "{bytes} at {ranks}");
            }
        }
    }
}
