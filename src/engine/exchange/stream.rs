//! One payload on its way down a link. Both ends cut it into the same packets, so those need no header of their own.

use super::payload::{Manifest, Outline, RawPayload};
use super::pool::{Buffer, Pool};
use crate::engine::mailbox::DATA_PACKET;
use crate::error::{Result, Subject, error};
use crate::sys::{View, ViewMut};
use crate::transport::{Envelope, Link, Packet};
use std::sync::Arc;

/// In one poll, so that one partner cannot starve the others, and a complete chunk is soon announced.
const BYTES_AT_A_TIME: usize = 2 * DATA_PACKET;
/// What a packet counts as, at least.
const PACKET_COST: usize = 8 << 10;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Cursor {
    Table {
        offset: usize,
    },
    Data {
        stage: usize,
        part: usize,
        offset: usize,
    },
    #[default]
    Over,
}

impl Cursor {
    const FIRST_DATA: Self = Self::Data { stage: 0, part: 0, offset: 0 };

    /// Moves past all that is finished or empty, and returns the next packet of data.
    fn next_data(&mut self, manifest: &Manifest, chunks: usize) -> Option<ViewMut<'static>> {
        while let Self::Data { stage, part, offset } = *self {
            if part == manifest.parts.len() {
                *self = if stage == chunks { Self::Over } else { Self::Data { stage: stage + 1, part: 0, offset: 0 } };
            } else if offset == manifest.segment(stage, part).len() {
                *self = Self::Data { stage, part: part + 1, offset: 0 };
            } else {
                return Some(manifest.segment(stage, part).clip(offset, DATA_PACKET));
            }
        }
        None
    }

    fn pass(&mut self, packet: View, allowance: &mut usize) {
        if let Self::Table { offset } | Self::Data { offset, .. } = self {
            *offset += packet.len();
        }
        *allowance = allowance.saturating_sub(packet.len().max(PACKET_COST));
    }
}

fn envelope(tag: u64, packet: View) -> Envelope {
    Envelope { packet: Packet::Data, tag, bytes: packet.len() }
}

#[derive(Default)]
pub struct Outflow {
    pub manifest: Manifest,
    cursor: Cursor,
}

impl Outflow {
    /// # Safety
    /// As for [`Manifest::describe`].
    #[allow(unsafe_code)]
    pub unsafe fn restart(&mut self, payload: RawPayload, chunks: usize) -> Result<()> {
        // SAFETY: the conditions are ours.
        unsafe { self.manifest.describe(payload, chunks) }?;
        self.cursor = if self.manifest.parts.is_empty() { Cursor::Over } else { Cursor::Table { offset: 0 } };
        Ok(())
    }

    pub fn is_over(&self) -> bool {
        self.cursor == Cursor::Over
    }

    pub fn advance(&mut self, link: &mut dyn Link, tag: u64, chunks: usize) -> Result<()> {
        let mut allowance = BYTES_AT_A_TIME;
        loop {
            if self.cursor == (Cursor::Table { offset: self.manifest.table.len() }) {
                self.cursor = Cursor::FIRST_DATA;
            }
            let packet = match self.cursor {
                Cursor::Table { offset } => Some(View::of(&self.manifest.table).clip(offset, DATA_PACKET)),
                _ => self.cursor.next_data(&self.manifest, chunks).map(|packet| *packet),
            };
            match packet {
                Some(packet) if allowance > 0 && link.send(&envelope(tag, packet), packet)? => {
                    self.cursor.pass(packet, &mut allowance)
                }
                _ => return Ok(()),
            }
        }
    }
}

#[derive(Default)]
pub struct Inflow {
    pub manifest: Manifest,
    /// `None` if the peer gives nothing.
    pub place: Option<(Arc<Buffer>, Outline)>,
    cursor: Cursor,
}

impl Inflow {
    pub fn restart(&mut self, outline: Option<Outline>, pool: Option<&Pool>) -> Result<()> {
        self.manifest.clear();
        let take =
            |(outline, pool): (Outline, &Pool)| pool.take(outline.buffer_bytes()).map(|buffer| (buffer, outline));
        self.place = outline.zip(pool).map(take).transpose()?;
        let has_parts = self.place.as_ref().is_some_and(|place| place.1.parts > 0);
        self.cursor = if has_parts { Cursor::Table { offset: 0 } } else { Cursor::Over };
        Ok(())
    }

    /// Copies what a root gives to itself.
    pub fn take_own(&mut self, own: &mut Outflow, rank: usize) -> Result<()> {
        (self.cursor, own.cursor) = (Cursor::Over, Cursor::Over);
        let Some((buffer, outline)) = &self.place else { return Ok(()) };
        outline.table_in(buffer.view()).copy_from(View::of(&own.manifest.table));
        self.manifest.lay_out(buffer.view(), *outline, 0, rank)?;
        self.manifest.parts.iter().zip(&own.manifest.parts).for_each(|(to, from)| to.0.copy_from(*from.0));
        Ok(())
    }

    pub fn is_over(&self) -> bool {
        self.cursor == Cursor::Over
    }

    /// How many are complete.
    pub fn stages(&self) -> usize {
        match self.cursor {
            Cursor::Table { .. } => 0,
            Cursor::Data { stage, .. } => stage,
            Cursor::Over => usize::MAX,
        }
    }

    pub fn advance(&mut self, link: &mut dyn Link, tag: u64, chunks: usize, sender: usize) -> Result<()> {
        let (Some((buffer, outline)), mut allowance) = (&self.place, BYTES_AT_A_TIME) else { return Ok(()) };
        loop {
            if self.cursor == (Cursor::Table { offset: outline.table_bytes }) {
                self.manifest.lay_out(buffer.view(), *outline, chunks, sender)?;
                self.cursor = Cursor::FIRST_DATA;
            }
            let packet = match self.cursor {
                Cursor::Table { offset } => Some(outline.table_in(buffer.view()).clip(offset, DATA_PACKET)),
                _ => self.cursor.next_data(&self.manifest, chunks),
            };
            let Some(packet) = packet.filter(|_| allowance > 0) else { return Ok(()) };
            match link.peek()? {
                // The two have agreed on this call and on its sizes.
                Some(arrived) if arrived != envelope(tag, *packet) => {
                    let stray = error!(Remote, "rank {sender} sent {arrived:?}, which has no place in this exchange");
                    return Err(stray.about(Subject::Sender(sender)));
                }
                Some(_) if link.receive(packet)? => self.cursor.pass(*packet, &mut allowance),
                _ => return Ok(()),
            }
        }
    }
}
