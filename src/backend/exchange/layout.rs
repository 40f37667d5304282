//! The sizes of a payload, as they travel and as they are checked. Nothing here refers to a payload's memory.
//!
//! A payload's *table* is a list of 64-bit words. For each part it has a [`PartHeader`], and for a bulk part then the
//! end of each chunk. A receiver's buffer holds an array of [`RawPart`], then the table, and then the data, with each
//! part starting on a cache line.

use super::raw::RawPart;
use crate::error::{Error, Result, error};
use crate::schedule::Span;
use crate::sys::{View, ViewMut, heap};
use crate::types::MAX_BUFFER_BYTES;

/// Receive buffers, and the parts in them, start at multiples of this.
pub(super) const ALIGNMENT: usize = 64;

const MAX_PARTS: usize = 1 << 20;
/// This limit on parts times stages bounds a table, and the number of empty ranges that one poll may have to skip.
const MAX_PART_STAGES: usize = 1 << 22;
const WORD_BYTES: usize = size_of::<u64>();

/// The most parts that a payload may have, if the chunk map has `chunks` chunks.
pub(super) fn max_parts(chunks: usize) -> usize {
    MAX_PARTS.min(MAX_PART_STAGES / (chunks + 1))
}

/// Whether the chunk ends never fall, and the last one is `bytes`.
pub(super) fn are_valid_chunk_ends(ends: impl Iterator<Item = usize>, bytes: usize) -> bool {
    let mut previous = 0;
    for end in ends {
        if end < previous {
            return false;
        }
        previous = end;
    }
    previous == bytes
}

fn invalid_sizes(sender: usize) -> Error {
    error!(Remote, "rank {sender} sent a payload whose sizes do not add up")
}

/// What a receiver must know about a payload to take a buffer for it.
#[derive(Clone, Copy)]
pub(super) struct PayloadSummary {
    pub parts: usize,
    pub table_bytes: usize,
    /// The size of all parts, each with its padding.
    pub data_bytes: usize,
}

impl PayloadSummary {
    pub const ENCODED_BYTES: usize = 3 * WORD_BYTES;

    /// Writes three words. The first is the number of parts plus one, so that zeros mean that there is no payload.
    pub fn encode(summary: Option<Self>, target: ViewMut) {
        let words = summary.map_or([0; 3], |summary| [summary.parts + 1, summary.table_bytes, summary.data_bytes]);
        for (index, word) in words.into_iter().enumerate() {
            target.set_word(index, word as u64);
        }
    }

    /// Reads what `sender` has encoded, and checks it against the limits.
    pub fn decode(source: View, chunks: usize, sender: usize) -> Result<Option<Self>> {
        let Some(parts) = (source.word(0) as usize).checked_sub(1) else { return Ok(None) };
        let table_bytes = source.word(1) as usize;
        let data_bytes = source.word(2) as usize;
        if parts > max_parts(chunks) || table_bytes > parts * (1 + chunks) * WORD_BYTES || data_bytes > MAX_BUFFER_BYTES
        {
            return Err(invalid_sizes(sender));
        }
        Ok(Some(Self { parts, table_bytes, data_bytes }))
    }

    /// Where the table starts in the receiver's buffer.
    pub fn table_offset(self) -> usize {
        self.parts * size_of::<RawPart>()
    }

    /// Where the data starts in the receiver's buffer.
    pub fn data_offset(self) -> usize {
        (self.table_offset() + self.table_bytes).next_multiple_of(ALIGNMENT)
    }

    pub fn buffer_bytes(self) -> usize {
        self.data_offset() + self.data_bytes
    }
}

/// The word with which a part starts in the table.
struct PartHeader {
    bytes: usize,
    is_bulk: bool,
}

impl PartHeader {
    fn encode(self) -> u64 {
        (self.bytes as u64) << 1 | u64::from(self.is_bulk)
    }

    fn decode(word: u64) -> Self {
        Self { bytes: (word >> 1) as usize, is_bulk: word & 1 == 1 }
    }
}

#[derive(Clone, Copy)]
pub(super) struct PartLayout {
    /// Where the part starts within the data of the receiver's buffer.
    pub offset: usize,
    pub bytes: usize,
    /// For a bulk part, where its chunk ends start in the table, in bytes.
    pub chunk_ends_offset: Option<usize>,
}

/// The checked sizes of one payload. Its vectors are reused from one exchange to the next.
#[derive(Default)]
pub(super) struct PayloadLayout {
    table: Vec<u8>,
    parts: Vec<PartLayout>,
    /// The size of all parts, each with its padding.
    data_bytes: usize,
}

impl PayloadLayout {
    pub fn clear(&mut self) {
        self.table.clear();
        self.parts.clear();
        self.data_bytes = 0;
    }

    /// Empties the layout, and makes sure that adding `parts` parts allocates nothing. It rounds up generously, so that
    /// it seldom has to allocate again.
    pub fn clear_and_reserve(&mut self, parts: usize, chunks: usize) -> Result<()> {
        self.clear();
        heap::make_room(&mut self.parts, parts.next_power_of_two().max(4))?;
        heap::make_room(&mut self.table, (parts * (chunks + 1)).next_power_of_two() * WORD_BYTES)
    }

    /// Adds a part whose sizes have been checked. An early part has no chunk ends.
    pub fn push_part(&mut self, bytes: usize, chunk_ends: impl ExactSizeIterator<Item = usize>) {
        let is_bulk = chunk_ends.len() > 0;
        self.table.extend(PartHeader { bytes, is_bulk }.encode().to_le_bytes());
        let chunk_ends_offset = is_bulk.then_some(self.table.len());
        self.table.extend(chunk_ends.flat_map(usize::to_le_bytes));
        self.parts.push(PartLayout { offset: self.data_bytes, bytes, chunk_ends_offset });
        self.data_bytes += bytes.next_multiple_of(ALIGNMENT);
    }

    /// Replaces the layout with that of a table from `sender`, and checks that it fits the summary.
    pub fn read_table(&mut self, table: View, summary: PayloadSummary, chunks: usize, sender: usize) -> Result<()> {
        self.clear_and_reserve(summary.parts, chunks)?;
        let table_words = table.len() / WORD_BYTES;
        let mut next_word = 0;
        for _ in 0..summary.parts {
            if next_word == table_words {
                return Err(invalid_sizes(sender));
            }
            let PartHeader { bytes, is_bulk } = PartHeader::decode(table.word(next_word));
            let first_end = next_word + 1;
            next_word = first_end + if is_bulk { chunks } else { 0 };
            let chunk_ends = (first_end..next_word).map(|index| table.word(index) as usize);
            let is_valid = next_word <= table_words
                && bytes <= summary.data_bytes.saturating_sub(self.data_bytes)
                && (!is_bulk || (chunks > 0 && are_valid_chunk_ends(chunk_ends.clone(), bytes)));
            if !is_valid {
                return Err(invalid_sizes(sender));
            }
            self.push_part(bytes, chunk_ends);
        }
        Ok(())
    }

    pub fn table(&self) -> View<'_> {
        View::of(&self.table)
    }

    pub fn parts(&self) -> &[PartLayout] {
        &self.parts
    }

    pub fn summary(&self) -> PayloadSummary {
        PayloadSummary { parts: self.parts.len(), table_bytes: self.table.len(), data_bytes: self.data_bytes }
    }

    /// The range of a part that travels in a stage. Stage 0 carries the early parts, and stage k + 1 chunk k of the
    /// bulk parts.
    pub fn range_in_stage(&self, part: usize, stage: usize) -> Span {
        let part = &self.parts[part];
        match (part.chunk_ends_offset, stage.checked_sub(1)) {
            (None, None) => Span { offset: 0, len: part.bytes },
            (Some(chunk_ends_offset), Some(chunk)) => {
                let end_of = |chunk: usize| self.table().word(chunk_ends_offset / WORD_BYTES + chunk) as usize;
                let offset = if chunk == 0 { 0 } else { end_of(chunk - 1) };
                Span { offset, len: end_of(chunk) - offset }
            }
            _ => Span::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHUNKS: usize = 2;

    /// An early part of 10 bytes, and a bulk part of 100.
    fn layout() -> PayloadLayout {
        let mut layout = PayloadLayout::default();
        layout.push_part(10, [].into_iter());
        layout.push_part(100, [30, 100].into_iter());
        layout
    }

    #[test]
    fn a_receiver_gets_the_senders_ranges() {
        let sent = layout();
        let mut received = PayloadLayout::default();
        received.read_table(sent.table(), sent.summary(), CHUNKS, 1).unwrap();
        assert_eq!(received.parts()[1].offset, ALIGNMENT);
        let ranges = |part| [0, 1, 2].map(|stage| received.range_in_stage(part, stage)).map(|it| (it.offset, it.len));
        assert_eq!(ranges(0), [(0, 10), (0, 0), (0, 0)]);
        assert_eq!(ranges(1), [(0, 0), (0, 30), (30, 70)]);
    }

    #[test]
    fn a_table_that_contradicts_its_summary_is_refused() {
        let sent = layout();
        let summary = sent.summary();
        let is_refused = |table, summary| PayloadLayout::default().read_table(table, summary, CHUNKS, 1).is_err();
        assert!(is_refused(sent.table(), PayloadSummary { parts: 3, ..summary }));
        assert!(is_refused(sent.table(), PayloadSummary { data_bytes: ALIGNMENT + 99, ..summary }));
        assert!(is_refused(sent.table().clip(0, summary.table_bytes - 1), summary));

        let mut falling = PayloadLayout::default();
        falling.push_part(100, [200, 100].into_iter());
        assert!(is_refused(falling.table(), falling.summary()));
    }
}
