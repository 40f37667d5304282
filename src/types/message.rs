//! The description of a send or a receive, for status reports and error messages.

use std::fmt;

/// The arguments by which a person would recognise a send or a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Message {
    pub is_send: bool,
    /// The other rank, or `None` for a receive from any source.
    pub peer: Option<usize>,
    pub bytes: usize,
    pub tag: u64,
}

/// The layout of the first word of an encoded message. Its first flag tells it from zeroed memory.
const IS_PRESENT: u64 = 1;
const IS_SEND: u64 = 2;
const PEER_SHIFT: u32 = 2;

impl Message {
    /// Encodes the message for shared memory or the wire. The first word is never 0.
    #[inline]
    pub fn words(&self) -> [u64; 3] {
        let direction = if self.is_send { IS_SEND } else { 0 };
        // The peers are numbered from 1 here, so that 0 can mean any source.
        let peer = self.peer.map_or(0, |peer| peer as u64 + 1);
        [IS_PRESENT | direction | (peer << PEER_SHIFT), self.bytes as u64, self.tag]
    }

    /// Reverses [`Self::words`]. It returns `None` if the first word is 0.
    pub fn from_words([head, bytes, tag]: [u64; 3]) -> Option<Self> {
        if head == 0 {
            return None;
        }
        let peer = ((head >> PEER_SHIFT) as usize).checked_sub(1);
        Some(Self { is_send: head & IS_SEND != 0, peer, bytes: bytes as usize, tag })
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { bytes, tag, .. } = self;
        let call = if self.is_send { "Send" } else { "Recv" };
        let direction = if self.is_send { "to" } else { "from" };
        match self.peer {
            Some(peer) => write!(f, "{call}({bytes} bytes {direction} rank {peer}, tag {tag})"),
            None => write!(f, "{call}({bytes} bytes {direction} any rank, tag {tag})"),
        }
    }
}
