//! A rank's collectives in a relay session: turns a call into a request, and the reply into the call's output.
//!
//! A request holds the rank's whole input. The reply holds the blocks that the rank needs, in the order of their senders.
//! For a reduction that is a block from every rank, so an all-reduce of s bytes among n ranks sends s and receives n·s.

use super::connection::Frame;
use super::payload::concatenate;
use super::protocol::{COLLECTIVE_CONNECTION, COUNT_BYTES, OwnedFrame, check_fits_in_frame};
use super::session::{Reply, Session};
use crate::backend::collective::Collective;
use crate::backend::collectives::alltoallv_counts::BlockSize;
use crate::backend::operation::Call;
use crate::backend::queue::Queue;
use crate::error::{Blame, Result, ensure, error};
use crate::reduce::{DefaultFloatMode, Reducer};
use crate::sys::View;
use crate::types::{CollectiveKind, Descriptor, Operator};
use crate::wire::{ANY_RANK, Flags, Header, Opcode};

/// Runs the queue's collectives, one at a time.
pub struct Collectives {
    reducer: Reducer,
    /// The header of the current collective's request, until its reply comes.
    unanswered_request: Option<Header>,
    /// The sequence number of the next request.
    next_sequence: u64,
}

impl Collectives {
    pub fn new(ranks: usize) -> Self {
        Self { reducer: Reducer::new(ranks), unanswered_request: None, next_sequence: 0 }
    }

    pub fn awaits_reply(&self) -> bool {
        self.unanswered_request.is_some()
    }

    /// Starts the collective whose turn it is, if it can start and has not yet. Returns whether it did.
    pub fn start_next(&mut self, queue: &mut Queue, session: &mut Session) -> Result<bool> {
        if self.awaits_reply() || !session.has_joined() {
            return Ok(false);
        }
        let Some(id) = queue.start_collective() else { return Ok(false) };
        let mut request = match &queue.operation(id).call {
            Call::Collective(call) => request_for(&call.get(), session)?,
            Call::SetRelayTimeout(milliseconds) => {
                OwnedFrame::without_payload(Header { tag: *milliseconds, ..session.header(Opcode::SetTimeout) })
            }
            // An init waits only for the join. A finalize has nothing to check, since the coordinator checks each call.
            Call::Init | Call::Finalize => {
                queue.complete_collective(id, Ok(()));
                return Ok(true);
            }
            other => return Err(error!(Internal, "{other} should have been refused")),
        };
        request.header.sequence = self.next_sequence;
        self.next_sequence += 1;
        self.unanswered_request = Some(request.header);
        session.send(COLLECTIVE_CONNECTION, request);
        Ok(true)
    }

    /// Checks the reply, fills the current collective's output from it, and completes that.
    pub fn on_reply(&mut self, reply: &Reply, queue: &mut Queue) -> Result<()> {
        let request = self.unanswered_request.take().ok_or_else(|| reply.unexpected())?;
        let id = queue.current_collective().ok_or_else(|| reply.unexpected())?;
        let call = &queue.operation(id).call;
        check_reply(call, &request, &reply.frame)?;
        if let Call::Collective(call) = call {
            self.write_output(&call.get(), View::of(&reply.frame.payload), request.world as usize);
        }
        queue.complete_collective(id, Ok(()));
        Ok(())
    }

    fn write_output(&mut self, call: &Collective, payload: View, ranks: usize) {
        if let Some(kernel) = call.kernel {
            let block_bytes = call.recv.len();
            let _float_mode = DefaultFloatMode::enter_if(true);
            self.reducer.reduce(kernel, call.recv, |rank| payload.slice(rank * block_bytes, block_bytes));
        } else if call.descriptor.kind == CollectiveKind::AlltoAllv {
            let mut offset = ranks * COUNT_BYTES;
            for rank in 0..ranks {
                let block = call.recv_block(rank);
                block.copy_from(payload.slice(offset, block.len()));
                offset += block.len();
            }
        } else {
            call.recv.copy_from(payload);
        }
    }
}

/// Refuses a collective that the protocol cannot express.
pub fn check_collective(call: &Collective, ranks: usize) -> Result<()> {
    let Descriptor { kind, operator, .. } = call.descriptor;
    opcode_for(kind)?;
    if let Some(operator @ (Operator::Average | Operator::PreMulSum)) = operator {
        return Err(error!(
            InvalidUsage,
            "a relay session has no operator {operator}; use a sum, and scale the values yourself"
        ));
    }
    // This is the longest frame of any rank, so that all ranks refuse a call with fixed counts alike.
    let longest_payload = match kind {
        CollectiveKind::AlltoAllv => {
            let request_bytes = all_to_all_v_bytes(ranks, |rank| call.send_block(rank).len());
            let reply_bytes = all_to_all_v_bytes(ranks, |rank| call.recv_block(rank).len());
            request_bytes.max(reply_bytes)
        }
        CollectiveKind::Broadcast => call.descriptor.bytes(),
        _ => call.descriptor.bytes().saturating_mul(ranks),
    };
    check_fits_in_frame(longest_payload)
}

fn opcode_for(kind: CollectiveKind) -> Result<Opcode> {
    match kind {
        CollectiveKind::Broadcast => Ok(Opcode::Broadcast),
        CollectiveKind::Reduce => Ok(Opcode::Reduce),
        CollectiveKind::AllReduce => Ok(Opcode::AllReduce),
        CollectiveKind::AllGather => Ok(Opcode::AllGather),
        CollectiveKind::ReduceScatter => Ok(Opcode::ReduceScatter),
        CollectiveKind::Gather => Ok(Opcode::Gather),
        CollectiveKind::Scatter => Ok(Opcode::Scatter),
        CollectiveKind::AlltoAll => Ok(Opcode::AllToAll),
        CollectiveKind::AlltoAllv => Ok(Opcode::AllToAllV),
        CollectiveKind::Barrier => Ok(Opcode::Barrier),
        CollectiveKind::AllGatherv
        | CollectiveKind::ReduceScatterv
        | CollectiveKind::Split
        | CollectiveKind::Exchange
        | CollectiveKind::GatherParts => Err(error!(InvalidUsage, "a relay session has no {kind:?}; use AlltoAllv")),
    }
}

/// The length of an AllToAllV's payload, which has a count for each rank and then the blocks.
fn all_to_all_v_bytes(ranks: usize, block_bytes: impl Fn(usize) -> usize) -> usize {
    (0..ranks).map(block_bytes).fold(ranks * COUNT_BYTES, usize::saturating_add)
}

/// Builds the request for a call, except for its sequence number.
fn request_for(call: &Collective, session: &Session) -> Result<OwnedFrame> {
    let Descriptor { kind, element, operator, root, count, .. } = call.descriptor;
    // The protocol has no compressed sums. But each rank reduces by itself, from a reply with all inputs, and an
    // all-gather brings that reply too. Its tag keeps the operators apart.
    let is_compressed = operator.is_some_and(Operator::is_compressed);
    let mut header = session.header(if is_compressed { Opcode::AllGather } else { opcode_for(kind)? });
    let ranks = header.world as usize;
    header.element = if kind == CollectiveKind::Barrier { None } else { Some(element) };
    header.root = if kind.has_root() { root } else { ANY_RANK };
    header.tag = Operator::encode(operator);
    // A call counts the elements of one block, and the protocol those of the whole input.
    header.count = match kind {
        CollectiveKind::Scatter | CollectiveKind::ReduceScatter | CollectiveKind::AlltoAll => (count * ranks) as u64,
        _ => count as u64,
    };
    if kind != CollectiveKind::AlltoAllv {
        return Ok(OwnedFrame { header, payload: concatenate([call.send].into_iter())? });
    }

    let blocks = (0..ranks).map(|rank| call.send_block(rank));
    let counts = blocks.clone().map(|block| (block.len() / element.bytes()) as u64);
    let encoded_counts: Vec<u8> = counts.clone().flat_map(u64::to_le_bytes).collect();
    header.flags = Flags::COUNTS_PREFIX;
    header.count = counts.sum();
    let payload = concatenate([View::of(&encoded_counts)].into_iter().chain(blocks))?;
    Ok(OwnedFrame { header, payload })
}

/// Fails unless the reply answers `request`, and has exactly the bytes that the call expects.
fn check_reply(call: &Call, request: &Header, reply: &Frame) -> Result<()> {
    let ranks = request.world as usize;
    let mut expected_bytes = 0;
    if let Call::Collective(call) = call {
        let call = call.get();
        expected_bytes = if call.descriptor.kind == CollectiveKind::AlltoAllv {
            check_received_counts(&call, request, reply)?;
            all_to_all_v_bytes(ranks, |rank| call.recv_block(rank).len())
        } else if call.kernel.is_some() {
            call.recv.len() * ranks
        } else {
            call.recv.len()
        };
    }
    let fits = reply.header.opcode == request.opcode
        && reply.header.sequence == request.sequence
        && reply.payload.len() == expected_bytes;
    ensure!(fits, Remote, "the coordinator's reply does not fit {call}; see that it speaks GXCL v3");
    Ok(())
}

/// Fails if the reply to an AllToAllV says that a peer sent another count than this rank expects from it.
fn check_received_counts(call: &Collective, request: &Header, reply: &Frame) -> Result<()> {
    let ranks = request.world as usize;
    // A reply that is too short to hold the counts is refused for its length.
    if reply.payload.len() < ranks * COUNT_BYTES {
        return Ok(());
    }
    let element_bytes = call.descriptor.element.bytes() as u64;
    for (peer, count) in reply.counts().enumerate() {
        let block = BlockSize {
            sender: peer,
            sent_bytes: count.saturating_mul(element_bytes) as usize,
            receiver: request.source as usize,
            expected_bytes: call.recv_block(peer).len(),
        };
        block.check().map_err(|mismatch| mismatch.blaming(Blame::MismatchedSend(peer)))?;
    }
    Ok(())
}
