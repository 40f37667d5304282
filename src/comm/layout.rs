//! Checking the counts and displacements of the variable-count collectives.

use super::request::byte_count;
use crate::error::{Error, Result, ensure, error};
use crate::plan::{Layout, Span};
use crate::sys::View;
use crate::types::{Descriptor, ElementType, Kind, mix};

/// A caller's arrays, in elements. Without displacements the blocks follow each other.
pub struct Blocks<'a> {
    pub counts: View<'a>,
    pub displacements: Option<View<'a>>,
}

impl Blocks<'_> {
    /// Returns the length of the buffer.
    fn measure(&self, element: ElementType, spans: &mut Vec<Span>) -> Result<usize> {
        spans.clear();
        let mut end = 0;
        for rank in 0..self.counts.len() / size_of::<u64>() {
            let len = byte_count(self.counts.word(rank) as usize, element, 1)?;
            let offset = match self.displacements {
                // An empty block's displacement means nothing.
                _ if len == 0 => 0,
                Some(displacements) => byte_count(displacements.word(rank) as usize, element, 1)?,
                None => end,
            };
            end = end.max(byte_count(offset + len, ElementType::U8, 1)?);
            spans.push(Span { offset, len });
        }
        Ok(end)
    }
}

/// Fills in the layout and what the descriptor says about it, and returns the lengths of the two buffers.
pub fn measure(
    layout: &mut Layout,
    call: &mut Descriptor,
    rank: usize,
    send: Blocks,
    recv: Blocks,
) -> Result<(usize, usize)> {
    let lens = (send.measure(call.element, &mut layout.send)?, recv.measure(call.element, &mut layout.recv)?);
    let (sent, expected) = (layout.send[rank].len, layout.recv[rank].len);
    ensure!(sent == expected, InvalidArgument, "this rank sends itself {sent} bytes but expects {expected}");
    if call.kind == Kind::AlltoAllv {
        return Ok(lens);
    }
    // In the other two, all ranks give the same counts, and one buffer holds this rank's block alone.
    call.layout = layout.recv.iter().fold(0, |hash, span| mix(hash, span.len as u64));
    call.count = layout.recv.iter().map(|span| span.len).max().unwrap_or(0) / call.element.bytes();
    let gathers = call.kind == Kind::AllGatherv;
    let single = if gathers { &mut layout.send } else { &mut layout.recv };
    single.fill(Span::default());
    single[rank].len = sent;
    Ok(if gathers { (sent, lens.1) } else { (lens.0, sent) })
}

/// A block that is written may overlap no other block, except the block for the same peer at the same address.
pub fn check_overlap(layout: &mut Layout, send_address: usize, recv_address: usize) -> Result<()> {
    let Layout { send, recv, by_address } = layout;
    by_address.clear();
    by_address.extend((0..recv.len()).filter(|&rank| recv[rank].len > 0));
    by_address.sort_unstable_by_key(|&rank| recv[rank].offset);
    let (start, end) = (
        |rank: usize| recv_address + recv[rank].offset,
        |rank: usize| recv_address + recv[rank].offset + recv[rank].len,
    );
    if let Some(&[one, other]) = by_address.windows(2).find(|pair| end(pair[0]) > start(pair[1])) {
        return Err(error!(
            InvalidArgument,
            "the receive blocks for rank {one} and rank {other} overlap; check the displacements"
        ));
    }
    for (peer, span) in send.iter().enumerate().filter(|(_, span)| span.len > 0) {
        let first = send_address + span.offset;
        let later = &by_address[by_address.partition_point(|&rank| end(rank) <= first)..];
        let mut overlapped = later.iter().take_while(|&&rank| start(rank) < first + span.len);
        if overlapped.any(|&rank| rank != peer || start(rank) != first) {
            return Err(partial_overlap());
        }
    }
    Ok(())
}

#[cold]
pub fn partial_overlap() -> Error {
    error!(
        InvalidArgument,
        "the send and receive buffers overlap partly; keep them apart, or use the call's in-place form"
    )
}
