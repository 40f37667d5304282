//! Checks the sizes of buffers, and the counts and displacements of the collectives with variable counts.

use crate::error::{Error, Result, ensure, error};
use crate::schedule::{Layout, Span};
use crate::sys::View;
use crate::types::{CollectiveKind, Descriptor, ElementType, MAX_BUFFER_BYTES, mix};

/// Returns the size of one block of `count` elements. It fails if a buffer of `blocks` such blocks would be too large.
#[inline(always)]
pub fn byte_count(count: usize, element: ElementType, blocks: usize) -> Result<usize> {
    let bytes = count.checked_mul(element.bytes());
    let fits = |bytes: &usize| bytes.checked_mul(blocks).is_some_and(|total| total <= MAX_BUFFER_BYTES);
    bytes.filter(fits).ok_or_else(move || {
        error!(InvalidArgument, "{count} elements of {element} overflow the limit of 2^56 bytes for a buffer")
    })
}

/// A caller's arrays for one buffer, in elements. Without displacements the blocks follow each other.
pub struct Blocks<'a> {
    pub counts: View<'a>,
    pub displacements: Option<View<'a>>,
}

/// The sizes of a call's two buffers in bytes.
pub struct BufferLengths {
    pub send: usize,
    pub recv: usize,
}

impl Blocks<'_> {
    /// Fills in where each block is, and returns the length of the buffer.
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

/// Fills in the layout, and what the descriptor says about it.
pub fn measure(
    layout: &mut Layout,
    call: &mut Descriptor,
    rank: usize,
    send: Blocks,
    recv: Blocks,
) -> Result<BufferLengths> {
    let mut lengths = BufferLengths {
        send: send.measure(call.element, &mut layout.send)?,
        recv: recv.measure(call.element, &mut layout.recv)?,
    };
    let sent = layout.send[rank].len;
    let expected = layout.recv[rank].len;
    ensure!(sent == expected, InvalidArgument, "this rank sends itself {sent} bytes but expects {expected}");
    if call.kind == CollectiveKind::AlltoAllv {
        return Ok(lengths);
    }
    // In AllGatherv and ReduceScatterv all ranks give the same counts, so the ranks can agree on their hash.
    call.layout_hash = layout.recv.iter().fold(0, |hash, span| mix(hash, span.len as u64));
    call.count = layout.recv.iter().map(|span| span.len).max().unwrap_or(0) / call.element.bytes();
    // One of their buffers holds this rank's block alone.
    let (spans, length) = match call.kind {
        CollectiveKind::AllGatherv => (&mut layout.send, &mut lengths.send),
        _ => (&mut layout.recv, &mut lengths.recv),
    };
    spans.fill(Span::default());
    spans[rank].len = sent;
    *length = sent;
    Ok(lengths)
}

/// A block that is written may overlap no other block, except the block for the same peer at the same address.
pub fn check_overlap(layout: &mut Layout, send_address: usize, recv_address: usize) -> Result<()> {
    let Layout { send, recv, by_address } = layout;
    by_address.clear();
    by_address.extend((0..recv.len()).filter(|&rank| recv[rank].len > 0));
    by_address.sort_unstable_by_key(|&rank| recv[rank].offset);
    let recv_start = |rank: usize| recv_address + recv[rank].offset;
    let recv_end = |rank: usize| recv_start(rank) + recv[rank].len;
    if let Some(&[one, other]) = by_address.windows(2).find(|pair| recv_end(pair[0]) > recv_start(pair[1])) {
        return Err(error!(
            InvalidArgument,
            "the receive blocks for rank {one} and rank {other} overlap; check the displacements"
        ));
    }
    for (peer, span) in send.iter().enumerate().filter(|(_, span)| span.len > 0) {
        let send_start = send_address + span.offset;
        let first_candidate = by_address.partition_point(|&rank| recv_end(rank) <= send_start);
        for &rank in by_address[first_candidate..].iter().take_while(|&&rank| recv_start(rank) < send_start + span.len)
        {
            if rank != peer || recv_start(rank) != send_start {
                return Err(partial_overlap());
            }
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
