use std::fmt;

/// A send or a receive, as a person would name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Message {
    pub is_send: bool,
    /// `None` for a receive from any source.
    pub peer: Option<usize>,
    pub bytes: usize,
    pub tag: u64,
}

impl Message {
    /// The first word is never 0.
    #[inline]
    pub fn words(&self) -> [u64; 3] {
        let peer = self.peer.map_or(0, |peer| peer as u64 + 1);
        [1 | u64::from(self.is_send) << 1 | peer << 2, self.bytes as u64, self.tag]
    }

    pub fn from_words([head, bytes, tag]: [u64; 3]) -> Option<Self> {
        let peer = ((head >> 2) as usize).checked_sub(1);
        (head != 0).then_some(Self { is_send: head & 2 != 0, peer, bytes: bytes as usize, tag })
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { bytes, tag, .. }, (call, way)) =
            (self, if self.is_send { ("Send", "to") } else { ("Recv", "from") });
        match self.peer {
            Some(peer) => write!(f, "{call}({bytes} bytes {way} rank {peer}, tag {tag})"),
            None => write!(f, "{call}({bytes} bytes {way} any rank, tag {tag})"),
        }
    }
}
