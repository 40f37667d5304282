//! Receives a payload from a link, straight into a buffer of the pool.

use super::cursor::{Cursor, PacketSource, PollBudget, envelope};
use super::layout::{PartLayout, PayloadLayout, PayloadSummary};
use super::outgoing::OutgoingPayload;
use super::pool::{Pool, PooledBuffer};
use super::raw::{RawPart, RawPayload};
use crate::error::{Blame, Result, error};
use crate::sys::{View, ViewMut};
use crate::transport::Link;
use std::sync::Arc;

/// The buffer that one payload arrives in. It keeps the memory alive, and every view of that is a borrow of it.
struct Destination {
    buffer: Arc<PooledBuffer>,
    summary: PayloadSummary,
}

impl Destination {
    fn table(&self) -> ViewMut<'_> {
        self.buffer.view().slice(self.summary.table_offset(), self.summary.table_bytes)
    }

    fn part_data(&self, part: &PartLayout) -> ViewMut<'_> {
        let data = self.buffer.view().slice(self.summary.data_offset(), self.summary.data_bytes);
        data.clip(part.offset, part.bytes)
    }

    /// Reads the table that has arrived into `layout`, and writes the array of parts that the caller will see.
    fn lay_out_parts(&self, layout: &mut PayloadLayout, chunks: usize, sender: usize) -> Result<()> {
        let table = *self.table();
        layout.read_table(table, self.summary, chunks, sender)?;
        for (index, part) in layout.parts().iter().enumerate() {
            let data = self.part_data(part).as_ptr();
            let mut raw = RawPart { data, bytes: part.bytes, chunk_ends: std::ptr::null(), chunks: 0 };
            if let Some(offset) = part.chunk_ends_offset {
                raw.chunk_ends = table.as_ptr().wrapping_add(offset).cast();
                raw.chunks = chunks;
            }
            raw.write_to(self.buffer.view(), index);
        }
        Ok(())
    }
}

/// What this rank receives from one peer. It is reused from one exchange to the next.
#[derive(Default)]
pub(super) struct IncomingPayload {
    /// There is none if the peer sends no payload.
    destination: Option<Destination>,
    /// It is empty until the table has arrived.
    layout: PayloadLayout,
    cursor: Cursor,
}

impl IncomingPayload {
    /// Forgets the payload, and lets go of its buffer.
    pub fn clear(&mut self) {
        self.destination = None;
        self.layout.clear();
        self.cursor = Cursor::Finished;
    }

    /// Takes a buffer for a payload, and gets ready to receive it. This must be clear.
    pub fn start(&mut self, summary: PayloadSummary, pool: &Pool) -> Result<()> {
        self.destination = Some(Destination { buffer: pool.take(summary.buffer_bytes())?, summary });
        self.cursor = Cursor::start(summary.parts);
        Ok(())
    }

    /// Receives all of the payload that the root of a gather gives to itself.
    pub fn copy_own_payload(&mut self, own: &OutgoingPayload, rank: usize) -> Result<()> {
        self.cursor = Cursor::Finished;
        let Some(destination) = &self.destination else { return Ok(()) };
        destination.table().copy_from(own.table());
        // A gather has no chunk map.
        let chunks = 0;
        destination.lay_out_parts(&mut self.layout, chunks, rank)?;
        for (part, data) in self.layout.parts().iter().zip(own.parts()) {
            destination.part_data(part).copy_from(data);
        }
        Ok(())
    }

    /// Marks the buffer as the caller's, and returns the payload as the caller sees it. Returns `None` if there is
    /// none.
    pub fn give_to_caller(&self, pool: &Pool) -> Option<RawPayload> {
        let Destination { buffer, summary } = self.destination.as_ref()?;
        pool.mark_held_by_caller(buffer);
        Some(RawPayload { parts: buffer.view().as_ptr().cast(), count: summary.parts })
    }

    pub fn parts(&self) -> impl Iterator<Item = View<'_>> {
        let parts = self.layout.parts().iter();
        parts.filter_map(|part| Some(*self.destination.as_ref()?.part_data(part)))
    }

    pub fn is_finished(&self) -> bool {
        self.cursor == Cursor::Finished
    }

    /// How many stages have arrived. The early parts are the first stage, and each chunk is one more.
    pub fn complete_stages(&self, chunks: usize) -> usize {
        match self.cursor {
            Cursor::Table { .. } => 0,
            Cursor::Data { stage, .. } => stage,
            Cursor::Finished => chunks + 1,
        }
    }

    /// Receives what has arrived, up to the budget of one poll.
    pub fn advance(&mut self, link: &mut dyn Link, history_hash: u64, chunks: usize, sender: usize) -> Result<()> {
        let Some(destination) = &self.destination else { return Ok(()) };
        let table_bytes = destination.summary.table_bytes;
        let mut budget = PollBudget::default();
        loop {
            if self.cursor.is_at_end_of_table(table_bytes) {
                destination.lay_out_parts(&mut self.layout, chunks, sender)?;
                self.cursor = Cursor::FIRST_DATA;
            }
            let packet = match self.cursor.next_packet(table_bytes, &self.layout, chunks) {
                Some(PacketSource::Table(span)) => destination.table().slice(span.offset, span.len),
                Some(PacketSource::Part { part, span }) => {
                    destination.part_data(&self.layout.parts()[part]).slice(span.offset, span.len)
                }
                None => return Ok(()),
            };
            if budget.is_used_up() {
                return Ok(());
            }
            let Some(arrived) = link.peek_envelope()? else { return Ok(()) };
            // The two ranks have agreed on this call and its sizes, so a different packet is no mistake of the
            // caller's.
            if arrived != envelope(history_hash, packet.len()) {
                let failure = error!(Remote, "rank {sender} sent {arrived:?}, which has no place in this exchange");
                return Err(failure.blaming(Blame::MismatchedSend(sender)));
            }
            if !link.receive(packet)? {
                return Ok(());
            }
            self.cursor.advance(packet.len());
            budget.spend(packet.len());
        }
    }
}
