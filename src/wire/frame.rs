//! Encodes, decodes and validates frames. A frame is an 80-byte little-endian header followed by a payload.

use crate::types::ElementType;

/// The length of an encoded [`Header`].
pub const HEADER_BYTES: usize = 80;
/// The length of the longest payload, in bytes.
pub const MAX_PAYLOAD: u64 = 1 << 30;
/// Stands in a header's destination or root where no particular rank is meant.
pub const ANY_RANK: u32 = u32::MAX;
const MAGIC: [u8; 4] = *b"GXCL";
const VERSION: u16 = 3;

/// Where each field starts in an encoded header.
mod offset {
    pub const MAGIC: usize = 0;
    pub const VERSION: usize = 4;
    pub const HEADER_BYTES: usize = 6;
    pub const OPCODE: usize = 8;
    pub const ELEMENT: usize = 9;
    pub const FLAGS: usize = 10;
    pub const SOURCE: usize = 12;
    pub const DESTINATION: usize = 16;
    pub const ROOT: usize = 20;
    pub const WORLD: usize = 24;
    pub const SEQUENCE: usize = 28;
    pub const TAG: usize = 36;
    pub const COUNT: usize = 44;
    pub const PAYLOAD_BYTES: usize = 52;
    pub const ID: usize = 60;
    pub const CHECKSUM: usize = 76;
}

/// What a frame is for. The discriminants are the codes on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Join = 1,
    Ready,
    Broadcast,
    AllGather,
    Gather,
    Scatter,
    Reduce,
    AllReduce,
    ReduceScatter,
    AllToAll,
    AllToAllV,
    Barrier,
    Send,
    Receive,
    Abort,
    Heartbeat,
    Leave,
    SetTimeout,
    PeerEndpoint,
}

impl Opcode {
    /// All opcodes, in the order of their codes.
    #[rustfmt::skip]
    pub const ALL: [Self; 19] = {
        use Opcode::*;
        [
            Join, Ready, Broadcast, AllGather, Gather, Scatter, Reduce, AllReduce, ReduceScatter, AllToAll,
            AllToAllV, Barrier, Send, Receive, Abort, Heartbeat, Leave, SetTimeout, PeerEndpoint,
        ]
    };

    fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code).checked_sub(1)?).copied()
    }
}

/// The bits of [`Header::flags`].
pub struct Flags;

impl Flags {
    /// The payload is not empty.
    pub const PAYLOAD: u16 = 1;
    /// The payload of an AllToAllV starts with a 64-bit count for each rank.
    pub const COUNTS_PREFIX: u16 = 2;
    /// The connection that a Join or Ready opens is for sends and receives.
    pub const P2P_CHANNEL: u16 = 4;
    const KNOWN: u16 = Self::PAYLOAD | Self::COUNTS_PREFIX | Self::P2P_CHANNEL;
}

/// The ways in which a frame can be invalid, in the order they are checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FrameError {
    #[error("the header is cut short")]
    TruncatedHeader,
    #[error("it does not start with GXCL")]
    BadMagic,
    #[error("version {0} is not supported")]
    UnsupportedVersion(u16),
    #[error("a header of {0} bytes is not supported")]
    UnsupportedHeaderLength(u16),
    #[error("opcode {0} is unknown")]
    UnknownOpcode(u8),
    #[error("element type {0} is unknown")]
    UnknownElementType(u8),
    #[error("flags {0:#x} are unknown")]
    UnknownFlags(u16),
    #[error("only AllToAllV has a counts prefix")]
    UnexpectedCountsPrefix,
    #[error("only Join and Ready have the channel flag")]
    UnexpectedP2pChannelFlag,
    #[error("the world size is 0")]
    EmptyWorld,
    #[error("rank {0} is outside the world")]
    RankOutOfRange(u32),
    #[error("a payload of {0} bytes is over the limit")]
    PayloadTooLarge(u64),
    #[error("the payload flag contradicts the payload's length")]
    PayloadFlagMismatch,
    #[error("the element count contradicts the payload's length")]
    ElementLengthMismatch,
    #[error("the frame is not as long as its header says")]
    FrameLengthMismatch,
    #[error("the payload's checksum is wrong")]
    ChecksumMismatch,
}

/// The fixed part of a frame, without the fields that are the same in every frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub opcode: Opcode,
    /// The type of the elements that `count` counts.
    pub element: Option<ElementType>,
    /// The bits are named in [`Flags`].
    pub flags: u16,
    /// The rank that sends the frame.
    pub source: u32,
    /// The rank that the frame is for, or [`ANY_RANK`].
    pub destination: u32,
    /// The root of the collective, or [`ANY_RANK`].
    pub root: u32,
    /// The number of ranks.
    pub world: u32,
    /// Numbers the calls of a relay session, or the frames of a link.
    pub sequence: u64,
    /// Its meaning depends on the opcode. It is the tag of a send, for example, and the error code of an abort.
    pub tag: u64,
    /// The number of elements.
    pub count: u64,
    pub payload_bytes: u64,
    /// The public id of the communicator or session.
    pub id: [u8; 16],
    /// The CRC-32 of the payload. It does not cover the header.
    pub checksum: u32,
}

/// The `N` bytes at offset `at`.
fn field<const N: usize>(bytes: &[u8; HEADER_BYTES], at: usize) -> [u8; N] {
    std::array::from_fn(|i| bytes[at + i])
}

fn require(holds: bool, fault: FrameError) -> Result<(), FrameError> {
    if holds { Ok(()) } else { Err(fault) }
}

impl Header {
    /// The header of a frame that has no payload, and no particular destination or root.
    pub fn new(opcode: Opcode, id: [u8; 16], source: u32, world: u32) -> Self {
        Self {
            opcode,
            element: None,
            flags: 0,
            source,
            destination: ANY_RANK,
            root: ANY_RANK,
            world,
            sequence: 0,
            tag: 0,
            count: 0,
            payload_bytes: 0,
            id,
            checksum: 0,
        }
    }

    /// This header, changed to describe `payload` as a sequence of bytes.
    pub fn carrying(self, payload: &[u8]) -> Self {
        let bytes = payload.len() as u64;
        let has_payload = !payload.is_empty();
        Self {
            element: has_payload.then_some(ElementType::U8),
            flags: if has_payload { self.flags | Flags::PAYLOAD } else { self.flags & !Flags::PAYLOAD },
            count: bytes,
            payload_bytes: bytes,
            checksum: crc32fast::hash(payload),
            ..self
        }
    }

    /// The header as it appears on the wire. It is not validated.
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut put = |at: usize, field: &[u8]| bytes[at..at + field.len()].copy_from_slice(field);
        put(offset::MAGIC, &MAGIC);
        put(offset::VERSION, &VERSION.to_le_bytes());
        put(offset::HEADER_BYTES, &(HEADER_BYTES as u16).to_le_bytes());
        put(offset::OPCODE, &[self.opcode as u8]);
        put(offset::ELEMENT, &[self.element.map_or(0, |element| element as u8)]);
        put(offset::FLAGS, &self.flags.to_le_bytes());
        put(offset::SOURCE, &self.source.to_le_bytes());
        put(offset::DESTINATION, &self.destination.to_le_bytes());
        put(offset::ROOT, &self.root.to_le_bytes());
        put(offset::WORLD, &self.world.to_le_bytes());
        put(offset::SEQUENCE, &self.sequence.to_le_bytes());
        put(offset::TAG, &self.tag.to_le_bytes());
        put(offset::COUNT, &self.count.to_le_bytes());
        put(offset::PAYLOAD_BYTES, &self.payload_bytes.to_le_bytes());
        put(offset::ID, &self.id);
        put(offset::CHECKSUM, &self.checksum.to_le_bytes());
        bytes
    }

    /// Reads and checks the header at the start of `bytes`.
    pub fn decode(bytes: &[u8]) -> Result<Self, FrameError> {
        use FrameError::*;
        let bytes = bytes.first_chunk().ok_or(TruncatedHeader)?;
        let u16_at = |at| u16::from_le_bytes(field(bytes, at));
        let u32_at = |at| u32::from_le_bytes(field(bytes, at));
        let u64_at = |at| u64::from_le_bytes(field(bytes, at));
        require(field(bytes, offset::MAGIC) == MAGIC, BadMagic)?;
        let version = u16_at(offset::VERSION);
        require(version == VERSION, UnsupportedVersion(version))?;
        let header_bytes = u16_at(offset::HEADER_BYTES);
        require(usize::from(header_bytes) == HEADER_BYTES, UnsupportedHeaderLength(header_bytes))?;
        let opcode = bytes[offset::OPCODE];
        let header = Self {
            opcode: Opcode::from_code(opcode).ok_or(UnknownOpcode(opcode))?,
            element: match bytes[offset::ELEMENT] {
                0 => None,
                code => Some(ElementType::from_code(code).ok_or(UnknownElementType(code))?),
            },
            flags: u16_at(offset::FLAGS),
            source: u32_at(offset::SOURCE),
            destination: u32_at(offset::DESTINATION),
            root: u32_at(offset::ROOT),
            world: u32_at(offset::WORLD),
            sequence: u64_at(offset::SEQUENCE),
            tag: u64_at(offset::TAG),
            count: u64_at(offset::COUNT),
            payload_bytes: u64_at(offset::PAYLOAD_BYTES),
            id: field(bytes, offset::ID),
            checksum: u32_at(offset::CHECKSUM),
        };
        header.validate()?;
        Ok(header)
    }

    fn validate(&self) -> Result<(), FrameError> {
        use FrameError::*;
        let has = |flag| self.flags & flag != 0;
        require(self.flags & !Flags::KNOWN == 0, UnknownFlags(self.flags))?;
        require(!has(Flags::COUNTS_PREFIX) || self.opcode == Opcode::AllToAllV, UnexpectedCountsPrefix)?;
        let opens_connection = matches!(self.opcode, Opcode::Join | Opcode::Ready);
        require(!has(Flags::P2P_CHANNEL) || opens_connection, UnexpectedP2pChannelFlag)?;

        require(self.world > 0, EmptyWorld)?;
        require(self.source < self.world, RankOutOfRange(self.source))?;
        for rank in [self.destination, self.root] {
            require(rank < self.world || rank == ANY_RANK, RankOutOfRange(rank))?;
        }

        require(self.payload_bytes <= MAX_PAYLOAD, PayloadTooLarge(self.payload_bytes))?;
        require(has(Flags::PAYLOAD) == (self.payload_bytes > 0), PayloadFlagMismatch)?;
        let prefix_bytes = if has(Flags::COUNTS_PREFIX) { 8 * u128::from(self.world) } else { 0 };
        let is_consistent = match self.element {
            None => self.count == 0 && self.payload_bytes == 0,
            // A rank may state a call's count without sending data, as the receivers of a broadcast do.
            Some(_) if self.payload_bytes == 0 => true,
            Some(element) => {
                u128::from(self.count) * element.bytes() as u128 + prefix_bytes == self.payload_bytes.into()
            }
        };
        require(is_consistent, ElementLengthMismatch)
    }
}

/// Checks one whole frame and returns its header and payload.
pub fn decode(frame: &[u8]) -> Result<(Header, &[u8]), FrameError> {
    let header = Header::decode(frame)?;
    let payload = &frame[HEADER_BYTES..];
    require(payload.len() as u64 == header.payload_bytes, FrameError::FrameLengthMismatch)?;
    require(crc32fast::hash(payload) == header.checksum, FrameError::ChecksumMismatch)?;
    Ok((header, payload))
}
