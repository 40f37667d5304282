//! Both ends of a connection prove that they know a secret, without sending it. No I/O happens here.
//!
//! The listener sends a challenge; the dialer answers with a hello and its proof; the listener replies with its own
//! proof, or with a refusal. Each proof is an HMAC over both nonces and the hello, so it cannot be replayed or moved.

use super::frame::{Header, Opcode};
use crate::error::Error;
use crate::types::MAX_RANKS;
use hmac::{Hmac, Mac};
use sha2::{Digest, Sha256};
use std::sync::Arc;

/// Random bytes that one end of a connection uses for one handshake.
pub type Nonce = [u8; 16];
/// No frame of the handshake has a longer payload.
pub const PAYLOAD_LIMIT: usize = 2048;
/// The sequence number that marks an abort as a denial.
const DENIAL_SEQUENCE: u64 = 1;

/// A frame that owns its payload.
pub struct Frame {
    pub header: Header,
    pub payload: Vec<u8>,
}

/// The header of a frame from a service thread, which belongs to no communicator and is no rank.
fn service_header(opcode: Opcode) -> Header {
    Header::new(opcode, [0; 16], 0, 1)
}

impl Frame {
    /// Completes `header` so that it describes `payload`.
    pub fn new(header: Header, payload: Vec<u8>) -> Self {
        Self { header: header.carrying(&payload), payload }
    }

    /// A frame from the listener, which is not a rank.
    pub fn from_service(opcode: Opcode, payload: Vec<u8>) -> Self {
        Self::new(service_header(opcode), payload)
    }

    /// A frame that ends a connection, and gives the reason.
    pub fn abort(error: &Error) -> Self {
        let reason = error.message().bytes().take(PAYLOAD_LIMIT).collect();
        Self::new(Header { tag: error.code(), ..service_header(Opcode::Abort) }, reason)
    }

    /// An abort for a dialer that has not proved the secret. It need not be fatal for the dialer, which may merely have
    /// tried the wrong one of several addresses.
    pub fn denial(error: &Error) -> Self {
        let mut frame = Self::abort(error);
        frame.header.sequence = DENIAL_SEQUENCE;
        frame
    }

    pub fn is_denial(&self) -> bool {
        self.header.opcode == Opcode::Abort && self.header.sequence == DENIAL_SEQUENCE
    }

    /// The frame as it appears on the wire. The bytes can be shared by several connections.
    pub fn encode(&self) -> Arc<[u8]> {
        [&self.header.encode()[..], &self.payload].concat().into()
    }

    /// The error that an abort or a denial carries. Other frames give `None`.
    pub fn reason(&self) -> Option<Error> {
        (self.header.opcode == Opcode::Abort).then(|| Error::from_peer(self.header.tag, &self.payload))
    }
}

/// What a rank must know to connect to the other ranks of a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credentials {
    /// The id is public, and frames carry it.
    pub id: [u8; 16],
    /// The secret is never sent.
    pub secret: [u8; 16],
}

/// The first 128 bits of the SHA-256 of the parts. Their lengths are hashed too, so their boundaries matter.
pub fn digest(parts: &[&[u8]]) -> [u8; 16] {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update(part.len().to_le_bytes());
        hasher.update(part);
    }
    let hash = hasher.finalize();
    std::array::from_fn(|index| hash[index])
}

/// What a dialer wants from a connection. The discriminants are the codes on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The dialer joins the rendezvous.
    Rendezvous,
    /// The dialer asks for the host's shared segment, which holds [`Hello::ranks`] ranks.
    Segment,
    /// The dialer opens a link for collectives.
    Collectives,
    /// The dialer opens a link for sends and receives.
    PointToPoint,
    /// The dialer is a peer's service thread, and opens a connection for heartbeats.
    Heartbeats,
    /// The dialer joins the rendezvous of a shrink, whose root is the first survivor.
    Shrink,
    /// The dialer is `gxcl status`.
    Status,
    /// The dialer opens a link for collectives, and sets up RDMA for it.
    RdmaCollectives,
    /// The dialer opens a link for sends and receives, and sets up RDMA for it.
    RdmaPointToPoint,
}

impl Purpose {
    fn from_code(code: u64) -> Option<Self> {
        use Purpose::*;
        let all = [
            Rendezvous,
            Segment,
            Collectives,
            PointToPoint,
            Heartbeats,
            Shrink,
            Status,
            RdmaCollectives,
            RdmaPointToPoint,
        ];
        all.into_iter().find(|&purpose| purpose as u64 == code)
    }
}

/// Says who is dialing, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub id: [u8; 16],
    pub purpose: Purpose,
    pub rank: usize,
    pub ranks: usize,
    /// In a split, a grow or a shrink, the rank's number in the parent communicator. Errors name it by that.
    pub parent_rank: Option<u16>,
}

impl Hello {
    /// A hello travels as a Join header. The tag is the purpose, and the sequence number is the parent rank plus one, or 0.
    fn header(&self) -> Header {
        let header = Header::new(Opcode::Join, self.id, self.rank as u32, self.ranks as u32);
        Header {
            tag: self.purpose as u64,
            sequence: self.parent_rank.map_or(0, |parent_rank| u64::from(parent_rank) + 1),
            ..header
        }
    }

    fn from_header(header: &Header) -> Option<Self> {
        let ranks = header.world as usize;
        if header.opcode != Opcode::Join || ranks > MAX_RANKS {
            return None;
        }
        let parent_rank = match header.sequence {
            0 => None,
            sequence => Some(u16::try_from(sequence - 1).ok()?),
        };
        let purpose = Purpose::from_code(header.tag)?;
        Some(Self { id: header.id, purpose, rank: header.source as usize, ranks, parent_rank })
    }
}

/// The listener's first frame.
pub fn challenge(nonce: Nonce) -> Frame {
    Frame::from_service(Opcode::Join, nonce.to_vec())
}

/// Everything that the two proofs of one connection are computed from.
pub struct Transcript {
    pub hello: Hello,
    secret: [u8; 16],
    listener_nonce: Nonce,
    dialer_nonce: Nonce,
}

impl Transcript {
    /// The proof of one end. `prover` names that end, so that neither can pass the other's proof off as its own.
    fn proof(&self, prover: &str) -> Hmac<Sha256> {
        let mut mac = Hmac::<Sha256>::new_from_slice(&self.secret).expect("HMAC takes a key of any length");
        mac.update(prover.as_bytes());
        mac.update(&self.listener_nonce);
        mac.update(&self.dialer_nonce);
        mac.update(&self.hello.header().encode());
        mac
    }

    /// Makes the dialer's answer to a challenge. Returns `None` if the frame is no challenge.
    pub fn answer(challenge: &Frame, hello: Hello, secret: [u8; 16], nonce: Nonce) -> Option<(Self, Frame)> {
        if challenge.header.opcode != Opcode::Join {
            return None;
        }
        let listener_nonce = Nonce::try_from(&challenge.payload[..]).ok()?;
        let transcript = Self { hello, secret, listener_nonce, dialer_nonce: nonce };
        let proof = transcript.proof("dialer").finalize().into_bytes();
        Some((transcript, Frame::new(hello.header(), [&nonce[..], &proof].concat())))
    }

    /// Checks the answer to the challenge that had `nonce`. Returns `None` unless the dialer has proved the secret that
    /// `secret_for` gives for its hello.
    pub fn verify(answer: &Frame, nonce: Nonce, secret_for: impl FnOnce(&Hello) -> Option<[u8; 16]>) -> Option<Self> {
        let hello = Hello::from_header(&answer.header)?;
        let (&dialer_nonce, proof) = answer.payload.split_first_chunk()?;
        let transcript = Self { hello, secret: secret_for(&hello)?, listener_nonce: nonce, dialer_nonce };
        transcript.proof("dialer").verify_slice(proof).ok()?;
        Some(transcript)
    }

    /// The listener's reply to a valid answer, which holds its own proof.
    pub fn welcome(&self) -> Frame {
        Frame::from_service(Opcode::Ready, self.proof("listener").finalize().into_bytes().to_vec())
    }

    /// Whether `frame` proves to the dialer that the listener knows the secret.
    pub fn is_welcome(&self, frame: &Frame) -> bool {
        frame.header.opcode == Opcode::Ready && self.proof("listener").verify_slice(&frame.payload).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELLO: Hello = Hello { id: [9; 16], purpose: Purpose::Rendezvous, rank: 2, ranks: 5, parent_rank: Some(7) };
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
