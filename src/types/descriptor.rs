//! The description of a collective call that ranks compare, to detect calls that do not match.

use super::element::ElementType;
use super::hash::mix;
use super::operator::Operator;
use std::fmt;

/// Which collective a call is. Peers exchange these by number, so the order must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CollectiveKind {
    Broadcast,
    Reduce,
    AllReduce,
    AllGather,
    ReduceScatter,
    Gather,
    Scatter,
    AlltoAll,
    Barrier,
    AlltoAllv,
    AllGatherv,
    ReduceScatterv,
    /// The all-gathers inside a split or a grow have their own kind, so that they never match a program's call.
    Split,
    /// This kind appears only in records of calls. The collective that runs under its name is an AlltoAll.
    Exchange,
    /// This kind appears only in records of calls. The collective that runs under its name is a Gather.
    GatherParts,
}

use CollectiveKind::*;

impl CollectiveKind {
    #[rustfmt::skip]
    const ALL: [Self; 15] = [
        Broadcast, Reduce, AllReduce, AllGather, ReduceScatter, Gather, Scatter, AlltoAll, Barrier,
        AlltoAllv, AllGatherv, ReduceScatterv, Split, Exchange, GatherParts,
    ];

    pub const fn has_root(self) -> bool {
        matches!(self, Broadcast | Reduce | Gather | Scatter | GatherParts)
    }
}

/// What all ranks must agree on in a collective call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Descriptor {
    pub kind: CollectiveKind,
    pub element: ElementType,
    pub operator: Option<Operator>,
    /// The root rank, or 0 if the collective has none.
    pub root: u32,
    /// The caller's count of elements. It is the largest count in AllGatherv and ReduceScatterv, and 0 in AlltoAllv.
    pub count: usize,
    /// A hash of the byte counts of AllGatherv and ReduceScatterv, or of an exchange's chunk map. It is 0 in other calls.
    pub layout_hash: u64,
}

/// The positions of the fields in [`Descriptor::packed`]. The kind is the lowest byte.
const ELEMENT_SHIFT: u32 = 8;
const OPERATOR_SHIFT: u32 = 16;
const ROOT_SHIFT: u32 = 32;

/// An exchange's layout hash has its number of chunks in this many low bits, and the hash of its chunk map above them.
const CHUNK_COUNT_BITS: u32 = u16::BITS;

impl Descriptor {
    /// Describes a call that has no operator, no root and no layout.
    pub fn new(kind: CollectiveKind, element: ElementType, count: usize) -> Self {
        Self { kind, element, operator: None, root: 0, count, layout_hash: 0 }
    }

    /// Returns the `layout_hash` of an exchange whose chunks end at these offsets.
    pub fn hash_of_chunk_map(chunk_ends: &[usize]) -> u64 {
        let mut hash = 0;
        for &end in chunk_ends {
            hash = mix(hash, end as u64);
        }
        (hash << CHUNK_COUNT_BITS) | chunk_ends.len() as u64
    }

    /// Returns the size of `count` elements.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        // This rank's own calls have been checked and cannot overflow, but a descriptor from a peer can.
        self.count.wrapping_mul(self.element.bytes())
    }

    /// Whether the call has no elements, and so returns without communicating. A barrier and an AlltoAllv never do.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.count == 0 && !matches!(self.kind, Barrier | AlltoAllv)
    }

    /// Whether no rank can finish the call before every rank has made the same one.
    pub fn waits_for_all_ranks(&self) -> bool {
        !self.is_empty()
            && matches!(self.kind, AllReduce | AllGather | ReduceScatter | AlltoAll | Barrier | Split | Exchange)
    }

    /// Encodes everything but the count and the layout hash in one word.
    #[inline(always)]
    pub fn packed(&self) -> u64 {
        let operator = Operator::encode(self.operator);
        self.kind as u64
            | (self.element as u64) << ELEMENT_SHIFT
            | operator << OPERATOR_SHIFT
            | u64::from(self.root) << ROOT_SHIFT
    }

    /// Reverses [`Self::packed`]. It returns `None` for an unknown kind or element type.
    pub fn unpack(packed: u64, count: u64, layout_hash: u64) -> Option<Self> {
        let kind = packed as u8;
        let element = (packed >> ELEMENT_SHIFT) as u8;
        let operator = (packed >> OPERATOR_SHIFT) as u8;
        Some(Self {
            kind: *CollectiveKind::ALL.get(usize::from(kind))?,
            element: ElementType::from_code(element)?,
            operator: Operator::decode(operator.into()),
            root: (packed >> ROOT_SHIFT) as u32,
            count: usize::try_from(count).ok()?,
            layout_hash,
        })
    }

    /// Returns the words that this call adds to the history hash.
    ///
    /// Calls that only move data need to agree on their bytes and not on their element type, so that is left out.
    #[inline(always)]
    pub fn hash_inputs(&self) -> [u64; 2] {
        let ignored_bits = if self.operator.is_some() { 0 } else { 0xff << ELEMENT_SHIFT };
        [self.packed() & !ignored_bits, self.bytes() as u64 ^ self.layout_hash]
    }

    /// Returns the history hash after this call.
    #[inline(always)]
    pub fn extend_history_hash(&self, hash_of_earlier_calls: u64) -> u64 {
        let [first, second] = self.hash_inputs();
        mix(mix(hash_of_earlier_calls, first), second)
    }
}

impl fmt::Display for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, element, count, .. } = *self;
        match kind {
            Barrier => return f.write_str("Barrier"),
            Split => return f.write_str("CommSplit or CommGrow"),
            GatherParts => return write!(f, "GatherParts(root {})", self.root),
            Exchange => {
                let chunks = self.layout_hash as u16;
                let short_hash = self.layout_hash >> 32;
                write!(f, "Exchange({chunks} chunks, map with hash {short_hash:08x}")?
            }
            AlltoAllv => write!(f, "{kind:?}({element}")?,
            AllGatherv | ReduceScatterv => {
                write!(f, "{kind:?}(counts up to {count} with hash {:08x}, {element}", self.layout_hash as u32)?
            }
            _ => write!(f, "{kind:?}(count {count}, {element}")?,
        }
        if let Some(operator) = self.operator {
            write!(f, ", {operator}")?;
        }
        if kind.has_root() {
            write!(f, ", root {}", self.root)?;
        }
        f.write_str(")")
    }
}
