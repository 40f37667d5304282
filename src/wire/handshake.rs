//! Both ends of a connection prove that they know a secret, without sending it. No I/O happens here.
//!
//! The listener sends a challenge; the dialer answers with a hello and its proof; the listener replies with its own
//! proof, or with a refusal. Each proof is an HMAC over both nonces and the hello, so it cannot be replayed or moved.

use crate::error::Error;
use crate::types::MAX_RANKS;
use crate::wire::{Header, Opcode};
use hmac::{Hmac, Mac};
use sha2::{Digest, Sha256};
use std::sync::Arc;

pub type Nonce = [u8; 16];
/// No frame of the handshake has a longer payload.
pub const PAYLOAD_LIMIT: usize = 2048;

pub struct Frame {
    pub header: Header,
    pub payload: Vec<u8>,
}

impl Frame {
    pub fn new(header: Header, payload: Vec<u8>) -> Self {
        Self { header: header.carrying(&payload), payload }
    }

    /// A frame from the listener, which is not a rank.
    pub fn from_service(opcode: Opcode, payload: Vec<u8>) -> Self {
        Self::new(Header::new(opcode, [0; 16], 0, 1), payload)
    }

    /// Ends a connection with a reason.
    pub fn abort(error: &Error) -> Self {
        let reason = error.message().bytes().take(PAYLOAD_LIMIT).collect();
        Self::new(Header { tag: error.code(), ..Header::new(Opcode::Abort, [0; 16], 0, 1) }, reason)
    }

    /// Turns away a caller that has not proved itself. It may merely have dialed the wrong one of several addresses.
    pub fn denial(error: &Error) -> Self {
        let abort = Self::abort(error);
        Self { header: Header { sequence: 1, ..abort.header }, ..abort }
    }

    pub fn is_denial(&self) -> bool {
        self.header.opcode == Opcode::Abort && self.header.sequence == 1
    }

    pub fn encode(&self) -> Arc<[u8]> {
        [&self.header.encode()[..], &self.payload].concat().into()
    }

    /// The reason, if this is an abort.
    pub fn reason(&self) -> Option<Error> {
        (self.header.opcode == Opcode::Abort).then(|| Error::from_peer(self.header.tag, &self.payload))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credentials {
    /// Public: frames carry it.
    pub id: [u8; 16],
    pub secret: [u8; 16],
}

/// 128 bits of a hash of the parts.
pub fn digest(parts: &[&[u8]]) -> [u8; 16] {
    let hash =
        parts.iter().fold(Sha256::new(), |hash, part| hash.chain_update(part.len().to_le_bytes()).chain_update(part));
    let hash = hash.finalize();
    std::array::from_fn(|i| hash[i])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// To join the rendezvous.
    Rendezvous,
    /// To get the host's board, for `ranks` ranks.
    Board,
    /// To open a link.
    Collectives,
    Transfers,
    /// To ask how a rank is doing.
    Inquiry,
    /// To join a rendezvous of some ranks of a communicator, at the first of them.
    Regroup,
    /// For `gxcl status`.
    Status,
    /// To open a link, and set up RDMA beside it.
    RdmaCollectives,
    RdmaTransfers,
}

/// Who is calling, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub id: [u8; 16],
    pub purpose: Purpose,
    pub rank: usize,
    pub ranks: usize,
    /// The rank's number in the communicator that it comes from, if any. Errors name it by that.
    pub alias: Option<u16>,
}

impl Hello {
    fn header(&self) -> Header {
        let header = Header::new(Opcode::Join, self.id, self.rank as u32, self.ranks as u32);
        Header { tag: self.purpose as u64, sequence: self.alias.map_or(0, |alias| u64::from(alias) + 1), ..header }
    }

    fn from_header(header: &Header) -> Option<Self> {
        use Purpose::*;
        let purpose =
            *[Rendezvous, Board, Collectives, Transfers, Inquiry, Regroup, Status, RdmaCollectives, RdmaTransfers]
                .get(usize::try_from(header.tag).ok()?)?;
        let (rank, ranks, alias) = (
            header.source as usize,
            header.world as usize,
            header.sequence.checked_sub(1).map(u16::try_from).transpose().ok()?,
        );
        (header.opcode == Opcode::Join && ranks <= MAX_RANKS).then_some(Self {
            id: header.id,
            purpose,
            rank,
            ranks,
            alias,
        })
    }
}

pub fn challenge(nonce: Nonce) -> Frame {
    Frame::from_service(Opcode::Join, nonce.to_vec())
}

/// What the two proofs of one connection are made of.
pub struct Transcript {
    pub hello: Hello,
    secret: [u8; 16],
    nonces: [Nonce; 2],
}

impl Transcript {
    fn mac(&self, speaker: &str) -> Hmac<Sha256> {
        let mac = Hmac::<Sha256>::new_from_slice(&self.secret).expect("HMAC takes a key of any length");
        mac.chain_update(speaker).chain_update(self.nonces.as_flattened()).chain_update(self.hello.header().encode())
    }

    /// The dialer's answer to a challenge.
    pub fn answer(challenge: &Frame, hello: Hello, secret: [u8; 16], nonce: Nonce) -> Option<(Self, Frame)> {
        let theirs =
            challenge.payload.as_slice().try_into().ok().filter(|_| challenge.header.opcode == Opcode::Join)?;
        let transcript = Self { hello, secret, nonces: [theirs, nonce] };
        let payload = [&nonce[..], &transcript.mac("dialer").finalize().into_bytes()].concat();
        Some((transcript, Frame::new(hello.header(), payload)))
    }

    /// The listener's check of an answer to its challenge.
    pub fn verify(answer: &Frame, nonce: Nonce, secret_for: impl FnOnce(&Hello) -> Option<[u8; 16]>) -> Option<Self> {
        let hello = Hello::from_header(&answer.header)?;
        let (theirs, proof) = answer.payload.split_first_chunk()?;
        let transcript = Self { hello, secret: secret_for(&hello)?, nonces: [nonce, *theirs] };
        transcript.mac("dialer").verify_slice(proof).is_ok().then_some(transcript)
    }

    pub fn welcome(&self) -> Frame {
        Frame::from_service(Opcode::Ready, self.mac("listener").finalize().into_bytes().to_vec())
    }

    pub fn is_welcome(&self, frame: &Frame) -> bool {
        frame.header.opcode == Opcode::Ready && self.mac("listener").verify_slice(&frame.payload).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELLO: Hello = Hello { id: [9; 16], purpose: Purpose::Rendezvous, rank: 2, ranks: 5, alias: Some(7) };
    const SECRET: [u8; 16] = *b"sixteen  letters";

    fn dial() -> (Transcript, Frame) {
        Transcript::answer(&challenge([1; 16]), HELLO, SECRET, [2; 16]).unwrap()
    }

    #[test]
    fn both_ends_accept_the_right_secret_and_never_send_it() {
        let (dialer, answer) = dial();
        let listener = Transcript::verify(&answer, [1; 16], |_| Some(SECRET)).unwrap();
        assert_eq!(listener.hello, HELLO);
        assert!(dialer.is_welcome(&listener.welcome()));
        assert!(!answer.payload.windows(16).any(|window| window == SECRET));
    }

    #[test]
    fn a_wrong_secret_a_replay_a_changed_hello_and_an_echo_are_refused() {
        let (dialer, mut answer) = dial();
        assert!(Transcript::verify(&answer, [1; 16], |_| Some([0; 16])).is_none());
        assert!(Transcript::verify(&answer, [3; 16], |_| Some(SECRET)).is_none());
        assert!(!dialer.is_welcome(&Frame::from_service(Opcode::Ready, answer.payload[16..].to_vec())));
        answer.header.source = 1;
        assert!(Transcript::verify(&answer, [1; 16], |_| Some(SECRET)).is_none());
    }
}
