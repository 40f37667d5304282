//! Cuts a payload into packets. Both ends of a link cut it alike, so packets need no header of their own.

use super::layout::PayloadLayout;
use crate::schedule::Span;
use crate::transport::{Envelope, PacketKind};

/// No packet is longer, so that each is still in cache when it is checksummed and copied.
const MAX_PACKET_BYTES: usize = 256 << 10;
/// One poll moves about this much of one payload, so that no peer starves the others, and a chunk that is complete is
/// soon announced.
const BYTES_PER_POLL: usize = 2 * MAX_PACKET_BYTES;
/// A shorter packet counts as this many bytes, because of its fixed costs.
const MIN_PACKET_COST: usize = 8 << 10;

/// Where in a payload the next packet starts.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Cursor {
    Table {
        offset: usize,
    },
    /// The offset counts from the start of the range that the part has in the stage.
    Data {
        stage: usize,
        part: usize,
        offset: usize,
    },
    #[default]
    Finished,
}

/// The bytes that a packet carries.
#[derive(Clone, Copy)]
pub(super) enum PacketSource {
    Table(Span),
    Part { part: usize, span: Span },
}

impl Cursor {
    pub const FIRST_DATA: Self = Self::Data { stage: 0, part: 0, offset: 0 };

    /// The start of a payload that has so many parts. Without parts there is nothing to send.
    pub fn start(parts: usize) -> Self {
        if parts == 0 { Self::Finished } else { Self::Table { offset: 0 } }
    }

    /// Whether all of a table of `table_bytes` has passed. The caller must then go on to [`Self::FIRST_DATA`].
    pub fn is_at_end_of_table(self, table_bytes: usize) -> bool {
        self == Self::Table { offset: table_bytes }
    }

    /// Moves past everything that is complete or empty, and returns the next packet. The layout is not used until the
    /// table has passed, so a receiver need not know it before.
    pub fn next_packet(&mut self, table_bytes: usize, layout: &PayloadLayout, chunks: usize) -> Option<PacketSource> {
        loop {
            match *self {
                Self::Table { offset } => {
                    return Some(PacketSource::Table(packet_of(Span { offset: 0, len: table_bytes }, offset)));
                }
                Self::Data { stage, part, .. } if part == layout.parts().len() => {
                    let is_last_stage = stage == chunks;
                    *self = if is_last_stage {
                        Self::Finished
                    } else {
                        Self::Data { stage: stage + 1, part: 0, offset: 0 }
                    };
                }
                Self::Data { stage, part, offset } => {
                    let range = layout.range_in_stage(part, stage);
                    if offset < range.len {
                        return Some(PacketSource::Part { part, span: packet_of(range, offset) });
                    }
                    *self = Self::Data { stage, part: part + 1, offset: 0 };
                }
                Self::Finished => return None,
            }
        }
    }

    /// Moves past a packet that has left or arrived.
    pub fn advance(&mut self, packet_bytes: usize) {
        if let Self::Table { offset } | Self::Data { offset, .. } = self {
            *offset += packet_bytes;
        }
    }
}

/// The packet that starts `offset` bytes into `range`.
fn packet_of(range: Span, offset: usize) -> Span {
    Span { offset: range.offset + offset, len: MAX_PACKET_BYTES.min(range.len - offset) }
}

/// Limits how much of one payload a poll moves.
#[derive(Default)]
pub(super) struct PollBudget {
    spent_bytes: usize,
}

impl PollBudget {
    pub fn spend(&mut self, packet_bytes: usize) {
        self.spent_bytes += packet_bytes.max(MIN_PACKET_COST);
    }

    pub fn is_used_up(&self) -> bool {
        self.spent_bytes >= BYTES_PER_POLL
    }
}

/// Every packet's tag is the hash of the calls up to and including the exchange.
pub(super) fn envelope(history_hash: u64, packet_bytes: usize) -> Envelope {
    Envelope { kind: PacketKind::Data, tag: history_hash, bytes: packet_bytes }
}
