//! A payload as C sees it, and its table of sizes.
//!
//! For each part the table has a word with its length and whether it is bulk, and for a bulk part the end of each chunk.
//! A receiver's buffer holds the parts' structs, the table, and then the data, each part on a new cache line.
#![allow(unsafe_code)]

use crate::error::{Result, ensure, error};
use crate::sys::{View, ViewMut, heap};

pub const ALIGNMENT: usize = 64;
pub const MOST_PARTS: usize = 1 << 20;
/// Of parts times stages. It bounds a table, and the empty segments that one poll may have to skip.
const MOST_SEGMENTS: usize = 1 << 22;
/// No machine addresses more.
const MOST_BYTES: usize = 1 << 56;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct RawPart {
    pub data: *const u8,
    pub bytes: usize,
    pub chunk_ends: *const usize,
    /// 0 for an early part.
    pub chunks: usize,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct RawPayload {
    /// NULL for nothing.
    pub parts: *const RawPart,
    pub count: usize,
}

impl RawPayload {
    pub const NOTHING: Self = Self { parts: std::ptr::null(), count: 0 };
}

/// A payload with checked sizes. Its vectors are reused from one exchange to the next.
#[derive(Default)]
pub struct Manifest {
    pub is_present: bool,
    pub table: Vec<u8>,
    /// The data of each part, and for a bulk one the index in the table of its first chunk's end.
    pub parts: Vec<(ViewMut<'static>, Option<usize>)>,
}

/// What a receiver must know to take a buffer.
#[derive(Clone, Copy)]
pub struct Outline {
    pub parts: usize,
    pub table_bytes: usize,
    /// With the padding.
    pub data_bytes: usize,
}

impl Outline {
    pub const BYTES: usize = 24;

    pub fn encode(outline: Option<Self>, target: ViewMut) {
        let words = outline.map_or([0; 3], |it| [it.parts + 1, it.table_bytes, it.data_bytes]);
        words.into_iter().enumerate().for_each(|(index, word)| target.set_word(index, word as u64));
    }

    pub fn decode(source: View, chunks: usize, sender: usize) -> Result<Option<Self>> {
        let [parts, table_bytes, data_bytes] = [0, 1, 2].map(|index| source.word(index) as usize);
        let Some(parts) = parts.checked_sub(1) else { return Ok(None) };
        let is_valid =
            parts <= most_parts(chunks) && table_bytes <= 8 * parts * (1 + chunks) && data_bytes <= MOST_BYTES;
        is_valid.then_some(Some(Self { parts, table_bytes, data_bytes })).ok_or_else(|| invalid(sender))
    }

    fn data_at(self) -> usize {
        (self.parts * size_of::<RawPart>() + self.table_bytes).next_multiple_of(ALIGNMENT)
    }

    pub fn buffer_bytes(self) -> usize {
        self.data_at() + self.data_bytes
    }

    pub fn table_in(self, buffer: ViewMut) -> ViewMut {
        buffer.slice(self.parts * size_of::<RawPart>(), self.table_bytes)
    }
}

fn most_parts(chunks: usize) -> usize {
    MOST_PARTS.min(MOST_SEGMENTS / (chunks + 1))
}

fn invalid(sender: usize) -> crate::error::Error {
    error!(Remote, "rank {sender} sent a payload whose sizes do not add up")
}

/// Whether the ends never fall, and the last is `bytes`.
fn divide(mut ends: impl Iterator<Item = usize>, bytes: usize) -> bool {
    ends.try_fold(0, |start, end| (start <= end).then_some(end)) == Some(bytes)
}

impl Manifest {
    pub fn clear(&mut self) {
        self.is_present = false;
        self.table.clear();
        self.parts.clear();
    }

    fn make_room(&mut self, parts: usize, chunks: usize) -> Result<()> {
        heap::make_room(&mut self.parts, parts.next_power_of_two().max(4))?;
        heap::make_room(&mut self.table, 8 * (parts * (chunks + 1)).next_power_of_two())
    }

    /// Takes in a caller's payload.
    ///
    /// # Safety
    /// The pointers must be NULL or valid; those to data until the exchange has ended.
    pub unsafe fn describe(&mut self, payload: RawPayload, chunks: usize) -> Result<()> {
        let RawPayload { parts, count } = payload;
        self.clear();
        ensure!(count == 0 || !parts.is_null(), InvalidArgument, "its {count} parts are NULL");
        let most = most_parts(chunks);
        ensure!(count <= most, InvalidArgument, "it has {count} parts, and with {chunks} chunks may have {most}");
        self.make_room(count, chunks)?;
        let mut total = 0usize;
        for index in 0..count {
            // SAFETY: the caller vouches for the array.
            let RawPart { data, bytes, chunk_ends, chunks: own_chunks } = unsafe { parts.add(index).read() };
            total = total.saturating_add(bytes).saturating_add(ALIGNMENT);
            ensure!(total <= MOST_BYTES, InvalidArgument, "with part {index} it is over the limit of 2^56 bytes");
            ensure!(bytes == 0 || !data.is_null(), InvalidArgument, "the data of part {index} is NULL");
            let is_bulk = own_chunks > 0;
            ensure!(
                !is_bulk || (own_chunks == chunks && !chunk_ends.is_null()),
                InvalidArgument,
                "part {index} has {own_chunks} chunks, and the map {chunks}; give an end for each of the map's, or none"
            );
            // SAFETY: the caller vouches for the array.
            let ends = (0..own_chunks).map(|chunk| unsafe { chunk_ends.add(chunk).read() });
            ensure!(
                !is_bulk || divide(ends.clone(), bytes),
                InvalidArgument,
                "the chunk ends of part {index} must never fall, and the last must be its {bytes} bytes"
            );
            // SAFETY: the caller vouches for the data, and this view is only read.
            let data = if bytes == 0 { ViewMut::EMPTY } else { unsafe { ViewMut::from_raw(data.cast_mut(), bytes) } };
            self.parts.push((data, is_bulk.then_some(self.table.len() / 8 + 1)));
            self.table.extend([bytes << 1 | usize::from(is_bulk)].into_iter().chain(ends).flat_map(usize::to_le_bytes));
        }
        self.is_present = !parts.is_null();
        Ok(())
    }

    pub fn outline(&self) -> Option<Outline> {
        let data_bytes = self.parts.iter().map(|part| part.0.len().next_multiple_of(ALIGNMENT)).sum();
        self.is_present.then_some(Outline { parts: self.parts.len(), table_bytes: self.table.len(), data_bytes })
    }

    /// Places the parts in a buffer whose table has arrived, and writes their structs there.
    pub fn lay_out(&mut self, buffer: ViewMut<'static>, outline: Outline, chunks: usize, sender: usize) -> Result<()> {
        let (table, mut word, mut free) =
            (outline.table_in(buffer), 0, buffer.slice(outline.data_at(), outline.data_bytes));
        let words = |range: std::ops::Range<usize>| {
            (range.end * 8 <= table.len()).then(|| range.map(|index| table.word(index) as usize))
        };
        self.clear();
        self.make_room(outline.parts, chunks)?;
        self.table.extend((0..table.len() / 8).flat_map(|index| table.word(index).to_le_bytes()));
        for index in 0..outline.parts {
            let head = words(word..word + 1).and_then(|mut it| it.next()).ok_or_else(|| invalid(sender))?;
            let (bytes, own_chunks, first_end) = (head >> 1, chunks * (head & 1), word + 1);
            word = first_end + own_chunks;
            if bytes > free.len() || !words(first_end..word).is_some_and(|ends| own_chunks == 0 || divide(ends, bytes))
            {
                return Err(invalid(sender));
            }
            let (data, ends) = (free.slice(0, bytes), (own_chunks > 0).then_some(first_end));
            let fields = [data.address(), bytes, ends.map_or(0, |at| table.address() + 8 * at), own_chunks];
            fields.into_iter().zip(4 * index..).for_each(|(field, at)| buffer.set_word(at, field as u64));
            self.parts.push((data, ends));
            free = free.clip(bytes.next_multiple_of(ALIGNMENT), usize::MAX);
        }
        self.is_present = true;
        Ok(())
    }

    /// What travels of a part in a stage. Stage 0 is the early parts, and stage k + 1 is chunk k.
    pub fn segment(&self, stage: usize, part: usize) -> ViewMut<'static> {
        let end = |at: usize| View::of(&self.table).word(at) as usize;
        match (self.parts[part], stage.checked_sub(1)) {
            ((data, None), None) => data,
            ((data, Some(first)), Some(chunk)) => {
                let start = if chunk == 0 { 0 } else { end(first + chunk - 1) };
                data.slice(start, end(first + chunk) - start)
            }
            _ => ViewMut::EMPTY,
        }
    }
}
