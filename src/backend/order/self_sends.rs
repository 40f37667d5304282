//! A send from a rank to itself, and its receive. The two must be in one group, and become one local copy.

use super::group::{GroupCall, GroupMember};
use crate::backend::buffer::Buffer;
use crate::backend::keyed_queues::KeyedQueues;
use crate::backend::operation::Call;
use crate::backend::shared_state::SharedState;
use crate::backend::transfer::LocalCopy;
use crate::error::{Result, error};

/// The receives that a send to self could match, by member and tag.
pub type Candidates = KeyedQueues<(usize, u64), usize>;

/// Gives each send to self the first receive that matches it, and that receive the send.
pub fn match_self_sends(calls: &mut [GroupCall], members: &[GroupMember], candidates: &mut Candidates) -> Result<()> {
    let involves_self = |call: &GroupCall| names_own_rank(&call.operation.call, members[call.member].shared.rank);
    if !calls.iter().any(involves_self) {
        return Ok(());
    }
    candidates.clear();
    for (index, call) in calls.iter().enumerate() {
        if let Call::Receive(receive) = &call.operation.call
            && (receive.from.is_none() || involves_self(call))
        {
            candidates.push((call.member, receive.tag), index);
        }
    }
    for index in 0..calls.len() {
        let member = calls[index].member;
        let shared = &members[member].shared;
        let Call::Send(send) = &calls[index].operation.call else { continue };
        if send.to != shared.rank {
            continue;
        }
        let Some(receive_index) = candidates.pop((member, send.tag)) else {
            return refuse_unmatched_self_send(&calls[index].operation.call, shared);
        };
        if let Call::Receive(receive) = &calls[receive_index].operation.call {
            receive
                .check_length(shared.rank, shared.rank, send.buffer.len())
                .map_err(|it| shared.with_rank_context(it))?;
        }
        calls[index].counterpart = Some(receive_index);
        calls[receive_index].counterpart = Some(index);
    }
    match calls.iter().find(|call| call.counterpart.is_none() && involves_self(call)) {
        Some(call) => refuse_unmatched_self_send(&call.operation.call, &members[call.member].shared),
        None => Ok(()),
    }
}

#[inline]
fn names_own_rank(call: &Call, rank: usize) -> bool {
    match call {
        Call::Send(send) => send.to == rank,
        Call::Receive(receive) => receive.from == Some(rank),
        _ => false,
    }
}

/// For a call that nothing in its group matches: fails if it sends to its own rank, or receives from it.
#[inline]
pub fn refuse_unmatched_self_send(call: &Call, shared: &SharedState) -> Result<()> {
    let rank = shared.rank;
    if !names_own_rank(call, rank) {
        return Ok(());
    }
    let call = if matches!(call, Call::Send(_)) { "send" } else { "receive" };
    let refusal =
        error!(InvalidUsage, "a {call} between rank {rank} and itself needs its counterpart in the same group");
    Err(shared.with_rank_context(refusal))
}

/// Turns the receive of each matched pair into a copy. The send is left with an empty buffer, for the caller to drop.
pub fn turn_into_copies(calls: &mut [GroupCall]) {
    for index in 0..calls.len() {
        let Some(counterpart) = calls[index].counterpart else { continue };
        let Ok([send, receive]) = calls.get_disjoint_mut([index, counterpart]) else { continue };
        let (Call::Send(sent), Call::Receive(received)) = (&mut send.operation.call, &mut receive.operation.call)
        else {
            continue;
        };
        let take = |buffer: &mut Buffer| std::mem::replace(buffer, Buffer::EMPTY);
        let copy = LocalCopy {
            from: take(&mut sent.buffer),
            to: take(&mut received.buffer),
            source: take(&mut received.source),
        };
        receive.operation.call = Call::Copy(copy);
        receive.counterpart = None;
    }
}
