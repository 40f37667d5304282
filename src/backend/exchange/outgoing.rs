//! Checks a caller's payload, and sends it down a link straight from the caller's memory.
#![allow(unsafe_code)]

use super::cursor::{Cursor, PacketSource, PollBudget, envelope};
use super::layout::{ALIGNMENT, PayloadLayout, PayloadSummary, are_valid_chunk_ends, max_parts};
use super::raw::{RawPart, RawPayload};
use crate::error::{Result, ensure};
use crate::sys::{View, heap};
use crate::transport::Link;
use crate::types::MAX_BUFFER_BYTES;

/// What this rank sends to one peer. It is reused from one exchange to the next.
#[derive(Default)]
pub(super) struct OutgoingPayload {
    is_present: bool,
    layout: PayloadLayout,
    /// The caller's memory for each part. Only the unsafe [`Self::start`] adds to it, and the views leave this struct
    /// only as borrows of it.
    part_data: Vec<View<'static>>,
    cursor: Cursor,
}

impl OutgoingPayload {
    /// Checks a caller's payload, and gets ready to send it.
    ///
    /// # Safety
    /// Each pointer in the payload must be NULL or valid. Those to the parts' data must stay valid until this is
    /// cleared, started again or dropped.
    pub unsafe fn start(&mut self, payload: RawPayload, chunks: usize) -> Result<()> {
        let RawPayload { parts, count } = payload;
        self.clear();
        ensure!(count == 0 || !parts.is_null(), InvalidArgument, "its {count} parts are NULL");
        let limit = max_parts(chunks);
        ensure!(count <= limit, InvalidArgument, "it has {count} parts, and with {chunks} chunks may have {limit}");
        self.layout.clear_and_reserve(count, chunks)?;
        heap::make_room(&mut self.part_data, count.next_power_of_two().max(4))?;

        let mut padded_bytes = 0usize;
        for index in 0..count {
            // SAFETY: `parts` is not NULL, so by this function's conditions it points to `count` parts.
            let part = unsafe { parts.add(index).read() };
            padded_bytes = padded_bytes.saturating_add(part.bytes).saturating_add(ALIGNMENT);
            let fits = padded_bytes <= MAX_BUFFER_BYTES;
            ensure!(fits, InvalidArgument, "with part {index} it is over the limit of 2^56 bytes");
            // SAFETY: this function's conditions cover the pointers in each part.
            unsafe { self.add_part(index, part, chunks) }?;
        }
        self.is_present = !parts.is_null();
        self.cursor = Cursor::start(count);
        Ok(())
    }

    /// # Safety
    /// The part's pointers must meet the conditions of [`Self::start`].
    unsafe fn add_part(&mut self, index: usize, part: RawPart, map_chunks: usize) -> Result<()> {
        let RawPart { data, bytes, chunk_ends, chunks } = part;
        ensure!(bytes == 0 || !data.is_null(), InvalidArgument, "the data of part {index} is NULL");
        let is_bulk = chunks > 0;
        ensure!(
            !is_bulk || (chunks == map_chunks && !chunk_ends.is_null()),
            InvalidArgument,
            "part {index} has {chunks} chunks, and the map {map_chunks}; give an end for each of the map's, or none"
        );
        // SAFETY: if there are chunks, `chunk_ends` is not NULL, and so points to an end for each.
        let ends = (0..chunks).map(|chunk| unsafe { chunk_ends.add(chunk).read() });
        ensure!(
            !is_bulk || are_valid_chunk_ends(ends.clone(), bytes),
            InvalidArgument,
            "the chunk ends of part {index} must never fall, and the last must be its {bytes} bytes"
        );
        self.layout.push_part(bytes, ends);
        // SAFETY: `data` is not NULL, so it has `bytes` bytes that stay valid for as long as the view is kept.
        self.part_data.push(if bytes == 0 { View::EMPTY } else { unsafe { View::from_raw(data, bytes) } });
        Ok(())
    }

    /// Forgets the payload, and with it the caller's memory.
    pub fn clear(&mut self) {
        self.is_present = false;
        self.layout.clear();
        self.part_data.clear();
        self.cursor = Cursor::Finished;
    }

    /// Returns `None` if the caller has given no payload for the peer.
    pub fn summary(&self) -> Option<PayloadSummary> {
        self.is_present.then(|| self.layout.summary())
    }

    pub fn table(&self) -> View<'_> {
        self.layout.table()
    }

    pub fn parts(&self) -> impl Iterator<Item = View<'_>> {
        self.part_data.iter().copied()
    }

    pub fn is_finished(&self) -> bool {
        self.cursor == Cursor::Finished
    }

    /// Sends as much as the link takes, up to the budget of one poll.
    pub fn advance(&mut self, link: &mut dyn Link, history_hash: u64, chunks: usize) -> Result<()> {
        let table = self.layout.table();
        let mut budget = PollBudget::default();
        loop {
            if self.cursor.is_at_end_of_table(table.len()) {
                self.cursor = Cursor::FIRST_DATA;
            }
            let packet = match self.cursor.next_packet(table.len(), &self.layout, chunks) {
                Some(PacketSource::Table(span)) => table.slice(span.offset, span.len),
                Some(PacketSource::Part { part, span }) => self.part_data[part].slice(span.offset, span.len),
                None => return Ok(()),
            };
            if budget.is_used_up() || !link.send(&envelope(history_hash, packet.len()), packet)? {
                return Ok(());
            }
            self.cursor.advance(packet.len());
            budget.spend(packet.len());
        }
    }
}
