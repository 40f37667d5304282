//! The conventions of a session that both ends follow: how connections are numbered, and what frames hold.

use crate::error::{Error, Result, ensure};
use crate::wire::{Flags, Header, MAX_PAYLOAD, Opcode};

/// The most rails that a session can have.
pub const MAX_RAILS: usize = 64;
/// The payload of an AllToAllV starts with a count of this many bytes for each rank.
pub const COUNT_BYTES: usize = size_of::<u64>();
/// The reason in an abort frame is cut off after this many bytes.
const MAX_REASON_BYTES: usize = 1024;

/// Numbers the connections of one rank, in the order in which it opens them: first the one for collectives, and then
/// the rails.
pub type ConnectionIndex = usize;

pub const COLLECTIVE_CONNECTION: ConnectionIndex = 0;
/// The first rail also carries the heartbeats.
pub const FIRST_RAIL: ConnectionIndex = 1;

/// Completes the header of a Join or a Ready, so that it says which connection it opens.
pub fn opening_header(header: Header, connection: ConnectionIndex) -> Header {
    if connection == COLLECTIVE_CONNECTION {
        return header;
    }
    Header { flags: Flags::P2P_CHANNEL, tag: (connection - FIRST_RAIL) as u64, ..header }
}

/// The connection that a Join asks to open, or `None` if no session has that many rails.
pub fn connection_opened_by(join: &Header) -> Option<ConnectionIndex> {
    if join.flags & Flags::P2P_CHANNEL == 0 {
        Some(COLLECTIVE_CONNECTION)
    } else if join.tag < MAX_RAILS as u64 {
        Some(FIRST_RAIL + join.tag as usize)
    } else {
        None
    }
}

/// Refuses a call that needs a longer payload than a frame can hold.
pub fn check_fits_in_frame(bytes: usize) -> Result<()> {
    ensure!(
        bytes as u64 <= MAX_PAYLOAD,
        InvalidArgument,
        "this call needs a frame of {bytes} bytes, and a relay session's hold 2^30; cut it into smaller calls"
    );
    Ok(())
}

/// A frame to send, with a payload of its own. Sending it fills in the header's payload flag, length and checksum.
#[derive(Clone)]
pub struct OwnedFrame {
    pub header: Header,
    pub payload: Vec<u8>,
}

impl OwnedFrame {
    pub fn without_payload(header: Header) -> Self {
        Self { header, payload: Vec::new() }
    }

    /// An abort with the addressing of `header`. Its payload is the message of `reason`, and its tag is the error code.
    pub fn abort(header: Header, reason: &Error) -> Self {
        let payload = reason.message().as_bytes().to_vec();
        let header = Header { opcode: Opcode::Abort, tag: reason.code(), ..header };
        Self { header: header.carrying(&payload), payload }
    }
}

/// The error that an abort frame reports. ruCCL leaves the error code at 0, which gives a remote error.
pub fn abort_reason(header: &Header, payload: &[u8]) -> Error {
    Error::from_peer(header.tag, &payload[..payload.len().min(MAX_REASON_BYTES)])
}
