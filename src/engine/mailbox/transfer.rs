//! Sends and receives with checked arguments, and those that stay within a rank.

use crate::error::{Result, Subject, error};
use crate::sys::{View, ViewMut};
use crate::types::{ElementType, Message};

#[derive(Clone, Copy)]
pub enum Transfer {
    Send { to: usize, tag: u64, buffer: View<'static>, element: ElementType },
    Receive(Receive),
}

#[derive(Clone, Copy)]
pub struct Receive {
    pub from: Option<usize>,
    pub tag: u64,
    pub buffer: ViewMut<'static>,
    /// Only a relay session agrees on this.
    pub element: ElementType,
    /// Gets the sender's rank as an `i32`, unless it is empty.
    pub source: ViewMut<'static>,
}

impl Transfer {
    pub fn message(&self) -> Message {
        match *self {
            Self::Send { to, tag, buffer, .. } => Message { is_send: true, peer: Some(to), bytes: buffer.len(), tag },
            Self::Receive(Receive { from, tag, buffer, .. }) => {
                Message { is_send: false, peer: from, bytes: buffer.len(), tag }
            }
        }
    }
}

impl Receive {
    pub(super) fn matches(&self, sender: usize, tag: u64) -> bool {
        self.tag == tag && self.from.is_none_or(|from| from == sender)
    }

    /// Checks the matched message's length, and reports its sender.
    pub fn take(self, sender: usize, receiver: usize, bytes: usize) -> Result<ViewMut<'static>> {
        let (expected, tag) = (self.buffer.len(), self.tag);
        if bytes != expected {
            let misfit = error!(
                InvalidUsage,
                "a send and its receive differ: rank {sender} called Send({bytes} bytes, tag {tag}), but rank {receiver} \
                 called Recv({expected} bytes, tag {tag}); both must name the same number of bytes"
            );
            return Err(misfit.about(Subject::Sender(sender)));
        }
        if !self.source.is_empty() {
            self.source.copy_from(View::of(&(sender as i32).to_ne_bytes()));
        }
        Ok(self.buffer)
    }
}

/// Hands the sends of a rank to itself to `copy`, with their receives, which must be among the same transfers, and
/// removes both. If any is unmatched, nothing is copied.
pub fn serve_self(
    rank: usize,
    transfers: &mut Vec<Transfer>,
    mut copy: impl FnMut(ViewMut<'static>, View<'static>),
) -> Result<()> {
    let alone =
        |call| error!(InvalidUsage, "a {call} between rank {rank} and itself needs its counterpart in the same group");
    // Matched pairs gather at the end.
    let mut open = transfers.len();
    while let Some(send) =
        transfers[..open].iter().position(|it| matches!(it, Transfer::Send { to, .. } if *to == rank))
    {
        let Transfer::Send { tag, buffer, .. } = transfers[send] else { unreachable!() };
        transfers[send..].rotate_left(1);
        let matching = transfers[..open - 1].iter().enumerate().find_map(|(index, it)| match it {
            Transfer::Receive(receive) if receive.matches(rank, tag) => Some((index, *receive)),
            _ => None,
        });
        let (index, receive) = matching.ok_or_else(|| alone("send"))?;
        Receive { source: ViewMut::EMPTY, ..receive }.take(rank, rank, buffer.len())?;
        transfers[index..].rotate_left(1);
        open -= 2;
    }
    if transfers[..open].iter().any(|it| matches!(it, Transfer::Receive(receive) if receive.from == Some(rank))) {
        return Err(alone("receive"));
    }
    for pair in transfers[open..].chunks(2) {
        if let [Transfer::Send { buffer, .. }, Transfer::Receive(receive)] = *pair {
            copy(receive.take(rank, rank, buffer.len())?, buffer);
        }
    }
    transfers.truncate(open);
    Ok(())
}
