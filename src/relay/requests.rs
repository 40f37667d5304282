//! From a collective call to a request, and from the reply to its output.

use super::line::Frame;
use crate::engine::{Collective, Transfer};
use crate::error::{Result, Subject, counts_differ, ensure, error};
use crate::reduce::{DefaultFloatMode, Folder};
use crate::sys::{View, ViewMut, heap};
use crate::types::{Descriptor, Kind, Operator};
use crate::wire::{ANY_RANK, Flags, Header, MAX_PAYLOAD, Opcode};

/// A barrier whose layout is not 0 sets the session's timeout to that many milliseconds.
fn opcode(call: &Descriptor) -> Option<Opcode> {
    Some(match call.kind {
        Kind::Broadcast => Opcode::Broadcast,
        Kind::Reduce => Opcode::Reduce,
        Kind::AllReduce => Opcode::AllReduce,
        Kind::AllGather => Opcode::AllGather,
        Kind::ReduceScatter => Opcode::ReduceScatter,
        Kind::Gather => Opcode::Gather,
        Kind::Scatter => Opcode::Scatter,
        Kind::AlltoAll => Opcode::AllToAll,
        Kind::AlltoAllv => Opcode::AllToAllV,
        Kind::Barrier if call.layout != 0 => Opcode::SetTimeout,
        Kind::Barrier => Opcode::Barrier,
        Kind::AllGatherv | Kind::ReduceScatterv | Kind::Split | Kind::Exchange | Kind::GatherParts => return None,
    })
}

fn check_fits(bytes: usize) -> Result<()> {
    ensure!(
        bytes as u64 <= MAX_PAYLOAD,
        InvalidArgument,
        "this call needs a frame of {bytes} bytes, and a relay session's hold 2^30; cut it into smaller calls"
    );
    Ok(())
}

/// Refuses what a session cannot express.
pub fn check_collective(call: &Collective, ranks: usize) -> Result<()> {
    let Descriptor { kind, operator, .. } = call.descriptor;
    ensure!(opcode(&call.descriptor).is_some(), InvalidUsage, "a relay session has no {kind:?}; use AlltoAllv");
    let lacking = operator.filter(|operator| matches!(operator, Operator::Average | Operator::PreMulSum));
    lacking.map_or(Ok(()), |it| {
        Err(error!(InvalidUsage, "a relay session has no operator {it}; use a sum, and scale the values yourself"))
    })?;
    let total =
        |len_of: &dyn Fn(usize) -> usize| (0..ranks).fold(8 * ranks, |total, rank| total.saturating_add(len_of(rank)));
    check_fits(match kind {
        Kind::AlltoAllv => total(&|rank| call.send_block(rank).len()).max(total(&|rank| call.recv_block(rank).len())),
        Kind::Broadcast => call.descriptor.bytes(),
        _ => call.descriptor.bytes().saturating_mul(ranks),
    })
}

pub fn check_transfer(transfer: &Transfer) -> Result<()> {
    check_fits(transfer.message().bytes)
}

pub fn copy_of<'a>(parts: impl Iterator<Item = View<'a>> + Clone) -> Result<Vec<u8>> {
    let mut bytes = heap::zeroed(parts.clone().map(View::len).sum())?;
    parts.fold(ViewMut::of(&mut bytes), |rest, part| (rest.copy_from(part), rest.clip(part.len(), usize::MAX)).1);
    Ok(bytes)
}

/// `blank` has the fields that all of this rank's requests share.
pub fn request(call: &Collective, blank: Header) -> Result<(Header, Vec<u8>)> {
    let (Descriptor { kind, element, operator, root, count, layout }, ranks) = (call.descriptor, blank.world as usize);
    let header = Header {
        opcode: opcode(&call.descriptor).ok_or_else(|| error!(Internal, "{kind:?} should have been refused"))?,
        element: (kind != Kind::Barrier).then_some(element),
        root: if kind.has_root() { root } else { ANY_RANK },
        count: (count * if matches!(kind, Kind::Scatter | Kind::ReduceScatter | Kind::AlltoAll) { ranks } else { 1 })
            as u64,
        tag: operator.map_or(layout, |operator| operator as u64 + 1),
        ..blank
    };
    if kind != Kind::AlltoAllv {
        return Ok((header, copy_of(std::iter::once(call.send))?));
    }
    let blocks = (0..ranks).map(|rank| call.send_block(rank));
    let counts = blocks.clone().map(|block| (block.len() / element.bytes()) as u64);
    let prefix: Vec<_> = counts.clone().flat_map(u64::to_le_bytes).collect();
    let payload = copy_of(std::iter::once(View::of(&prefix)).chain(blocks))?;
    Ok((Header { flags: Flags::COUNTS_PREFIX, count: counts.sum(), ..header }, payload))
}

/// Checks the reply to the request `asked`, and fills the call's output from it.
pub fn conclude(call: &Collective, asked: &Header, reply: &Frame, folder: &mut Folder) -> Result<()> {
    let (Descriptor { kind, element, .. }, ranks, mut data) =
        (call.descriptor, asked.world as usize, View::of(&reply.payload));
    let expected = match kind {
        Kind::AlltoAllv => (0..ranks).map(|rank| 8 + call.recv_block(rank).len()).sum(),
        _ => call.recv.len() * if call.kernel.is_some() { ranks } else { 1 },
    };
    if kind == Kind::AlltoAllv && data.len() >= 8 * ranks {
        let lens = |peer| (data.word(peer).saturating_mul(element.bytes() as u64), call.recv_block(peer).len() as u64);
        if let Some((peer, (sent, expected))) = (0..ranks).map(|peer| (peer, lens(peer))).find(|(_, it)| it.0 != it.1) {
            return Err(counts_differ(peer, sent, asked.source as usize, expected).about(Subject::Sender(peer)));
        }
    }
    let fits = (reply.header.opcode, reply.header.sequence, data.len()) == (asked.opcode, asked.sequence, expected);
    ensure!(fits, Remote, "the coordinator's reply does not fit {}; see that it speaks GXCL v3", call.descriptor);
    match call.kernel {
        Some(kernel) => {
            let _mode = DefaultFloatMode::enter_if(true);
            folder.fold(kernel, call.recv, |rank| data.slice(rank * call.recv.len(), call.recv.len()));
        }
        None if kind == Kind::AlltoAllv => {
            data = data.clip(8 * ranks, usize::MAX);
            for block in (0..ranks).map(|rank| call.recv_block(rank)) {
                block.copy_from(data.slice(0, block.len()));
                data = data.clip(block.len(), usize::MAX);
            }
        }
        None => call.recv.copy_from(data),
    }
    Ok(())
}
