//! Turns a network link's envelopes into frame headers, and checks the headers that arrive.

use crate::error::{Error, Result, error};
use crate::sys::View;
use crate::transport::link::{Envelope, PacketKind};
use crate::types::{ElementType, mix};
use crate::wire::{Header, Opcode};
use std::fmt::Display;

/// The opcode of each kind of packet, in the order of [`PacketKind::ALL`]. The wire format has no opcodes for packets, so
/// links borrow these numbers, and their names mean nothing here.
const OPCODES: [Opcode; PacketKind::ALL.len()] = [
    Opcode::Send,
    Opcode::Ready,
    Opcode::Receive,
    Opcode::AllToAll,
    Opcode::Heartbeat,
    Opcode::Scatter,
    Opcode::Barrier,
    Opcode::Broadcast,
    Opcode::Gather,
];

/// Returns a header's sequence field. The checksum does not cover the header, so the upper half of this field is a hash
/// of the envelope. The lower half is the frame's number on its link.
fn sequence_field(frame_number: u64, header: &Header) -> u64 {
    let hash = mix(mix(mix(0, header.opcode as u64), header.tag), header.count);
    let short_hash = (hash ^ (hash >> 32)) as u32;
    (u64::from(short_hash) << 32) | u64::from(frame_number as u32)
}

/// The fields that all headers on one link have in common.
pub struct LinkHeaders {
    pub communicator_id: [u8; 16],
    pub rank: u32,
    pub peer: u32,
    pub ranks: u32,
}

impl LinkHeaders {
    /// Returns the header of an outgoing frame. It reads the whole payload, for the checksum.
    #[inline]
    pub fn make(&self, frame_number: u64, envelope: &Envelope, payload: View) -> Header {
        let mut header = Header::new(OPCODES[envelope.kind as usize], self.communicator_id, self.rank, self.ranks);
        header.element = Some(ElementType::U8);
        header.destination = self.peer;
        header.tag = envelope.tag;
        header.count = envelope.bytes as u64;
        header.sequence = sequence_field(frame_number, &header);
        header.with_payload([payload])
    }

    /// Checks that an incoming header is the one that the peer has sent as its frame `frame_number` on this link.
    #[inline]
    pub fn check(&self, frame_number: u64, header: &Header) -> Result<()> {
        let is_expected = header.id == self.communicator_id
            && header.source == self.peer
            && header.destination == self.rank
            && header.world == self.ranks
            && header.sequence == sequence_field(frame_number, header);
        if !is_expected {
            return Err(self.invalid_frame("its header is not the one that was sent next on this link"));
        }
        Ok(())
    }

    #[inline]
    pub fn envelope_of(&self, header: &Header) -> Result<Envelope> {
        let Some(index) = OPCODES.iter().position(|&opcode| opcode == header.opcode) else {
            return Err(self.invalid_frame(format_args!("{:?} has no place here", header.opcode)));
        };
        Ok(Envelope { kind: PacketKind::ALL[index], tag: header.tag, bytes: header.count as usize })
    }

    #[cold]
    pub fn invalid_frame(&self, fault: impl Display) -> Error {
        let peer = self.peer;
        error!(Remote, "an invalid frame came from rank {peer}: {fault}; check the network between the two hosts")
    }
}
