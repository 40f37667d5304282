use super::{ElementType, Operator};
use std::fmt;

/// Which collective a call is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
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
    /// The all-gathers inside a split or a grow, kept apart so that they never match a user's.
    Split,
    /// These two are only recorded. What runs under their name is an AlltoAll or a Gather.
    Exchange,
    GatherParts,
}

use Kind::*;

impl Kind {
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
    pub kind: Kind,
    pub element: ElementType,
    pub operator: Option<Operator>,
    /// 0 where the collective has none.
    pub root: u32,
    /// The caller's count; the largest one for AllGatherv and ReduceScatterv; 0 for AlltoAllv.
    pub count: usize,
    /// A hash of the byte counts of AllGatherv and ReduceScatterv, or of an exchange's chunk map; else 0.
    pub layout: u64,
}

/// Folds `word` into a running hash. It is one-to-one in each argument, so one differing word always shows.
#[inline(always)]
pub(crate) const fn mix(hash: u64, word: u64) -> u64 {
    (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_add(1)
}

/// The word that [`mix`] folded into `hash` to give `mixed`.
pub(crate) const fn unmix(hash: u64, mixed: u64) -> u64 {
    mixed.wrapping_sub(1).rotate_right(29).wrapping_mul(0xf1de_83e1_9937_733d) ^ hash
}

impl Descriptor {
    /// The layout of an exchange.
    pub fn chunk_layout(map: &[usize]) -> u64 {
        map.iter().fold(0, |hash, &end| mix(hash, end as u64)) << 16 | map.len() as u64
    }

    #[inline(always)]
    pub fn bytes(&self) -> usize {
        // A checked call cannot overflow; one read from a peer may.
        self.count.wrapping_mul(self.element.bytes())
    }

    /// Whether the call returns at once, without meeting its peers.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.count == 0 && !matches!(self.kind, Barrier | AlltoAllv)
    }

    /// Whether no rank can finish the call before every rank has made the same one.
    pub fn meets_everyone(&self) -> bool {
        !self.is_empty()
            && matches!(self.kind, AllReduce | AllGather | ReduceScatter | AlltoAll | Barrier | Split | Exchange)
    }

    /// Everything but the count and the layout, in one word.
    #[inline(always)]
    pub fn packed(&self) -> u64 {
        let operator = self.operator.map_or(0, |operator| operator as u64 + 1);
        self.kind as u64 | (self.element as u64) << 8 | operator << 16 | u64::from(self.root) << 32
    }

    pub fn unpack(packed: u64, count: u64, layout: u64) -> Option<Self> {
        let [kind, element, operator, ..] = packed.to_le_bytes();
        Some(Self {
            kind: *Kind::ALL.get(usize::from(kind))?,
            element: ElementType::from_code(element)?,
            operator: Operator::ALL.get(usize::from(operator).wrapping_sub(1)).copied(),
            root: (packed >> 32) as u32,
            count: usize::try_from(count).ok()?,
            layout,
        })
    }

    /// The hash of a history of calls that ends with this one. Calls that only move data agree on bytes, not type.
    #[inline(always)]
    pub fn chain(&self, history: u64) -> u64 {
        let element_bits = if self.operator.is_some() { 0 } else { 0xff00 };
        mix(mix(history, self.packed() & !element_bits), self.bytes() as u64 ^ self.layout)
    }
}

impl fmt::Display for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, element, count, .. } = *self;
        match kind {
            Barrier => return f.write_str("Barrier"),
            Split => return f.write_str("CommSplit or CommGrow"),
            GatherParts => return write!(f, "GatherParts(root {})", self.root),
            Exchange => write!(f, "Exchange({} chunks, map with hash {:08x}", self.layout as u16, self.layout >> 32)?,
            AlltoAllv => write!(f, "{kind:?}({element}")?,
            AllGatherv | ReduceScatterv => {
                write!(f, "{kind:?}(counts up to {count} with hash {:08x}, {element}", self.layout as u32)?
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
