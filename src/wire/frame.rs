//! A frame is an 80-byte little-endian header and a payload.

use crate::types::ElementType;

pub const HEADER_BYTES: usize = 80;
pub const MAX_PAYLOAD: u64 = 1 << 30;
pub const ANY_RANK: u32 = u32::MAX;
const MAGIC: [u8; 4] = *b"GXCL";
const VERSION: u16 = 3;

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
    #[rustfmt::skip]
    pub const ALL: [Self; 19] = {
        use Opcode::*;
        [
            Join, Ready, Broadcast, AllGather, Gather, Scatter, Reduce, AllReduce, ReduceScatter, AllToAll,
            AllToAllV, Barrier, Send, Receive, Abort, Heartbeat, Leave, SetTimeout, PeerEndpoint,
        ]
    };
}

/// The bits of [`Header::flags`].
pub struct Flags;

impl Flags {
    pub const PAYLOAD: u16 = 1;
    pub const COUNTS_PREFIX: u16 = 2;
    pub const P2P_CHANNEL: u16 = 4;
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub opcode: Opcode,
    pub element: Option<ElementType>,
    pub flags: u16,
    pub source: u32,
    pub destination: u32,
    pub root: u32,
    pub world: u32,
    pub sequence: u64,
    pub tag: u64,
    pub count: u64,
    pub payload_bytes: u64,
    pub id: [u8; 16],
    /// CRC-32 of the payload.
    pub checksum: u32,
}

fn field<const N: usize>(bytes: &[u8; HEADER_BYTES], at: usize) -> [u8; N] {
    std::array::from_fn(|i| bytes[at + i])
}

fn require(holds: bool, fault: FrameError) -> Result<(), FrameError> {
    if holds { Ok(()) } else { Err(fault) }
}

impl Header {
    /// An empty frame, for anyone.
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

    /// The header of this frame with `payload` as plain bytes.
    pub fn carrying(self, payload: &[u8]) -> Self {
        let (bytes, present) = (payload.len() as u64, !payload.is_empty());
        Self {
            element: present.then_some(ElementType::U8),
            flags: self.flags & !Flags::PAYLOAD | if present { Flags::PAYLOAD } else { 0 },
            count: bytes,
            payload_bytes: bytes,
            checksum: crc32fast::hash(payload),
            ..self
        }
    }

    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut put = |at: usize, field: &[u8]| bytes[at..at + field.len()].copy_from_slice(field);
        put(0, &MAGIC);
        put(4, &VERSION.to_le_bytes());
        put(6, &(HEADER_BYTES as u16).to_le_bytes());
        put(8, &[self.opcode as u8, self.element.map_or(0, |element| element as u8)]);
        put(10, &self.flags.to_le_bytes());
        put(12, &self.source.to_le_bytes());
        put(16, &self.destination.to_le_bytes());
        put(20, &self.root.to_le_bytes());
        put(24, &self.world.to_le_bytes());
        put(28, &self.sequence.to_le_bytes());
        put(36, &self.tag.to_le_bytes());
        put(44, &self.count.to_le_bytes());
        put(52, &self.payload_bytes.to_le_bytes());
        put(60, &self.id);
        put(76, &self.checksum.to_le_bytes());
        bytes
    }

    /// Reads and checks the header at the start of `bytes`.
    pub fn decode(bytes: &[u8]) -> Result<Self, FrameError> {
        use FrameError::*;
        let bytes = bytes.first_chunk().ok_or(TruncatedHeader)?;
        let u16_at = |at| u16::from_le_bytes(field(bytes, at));
        let u32_at = |at| u32::from_le_bytes(field(bytes, at));
        let u64_at = |at| u64::from_le_bytes(field(bytes, at));
        require(field(bytes, 0) == MAGIC, BadMagic)?;
        require(u16_at(4) == VERSION, UnsupportedVersion(u16_at(4)))?;
        require(usize::from(u16_at(6)) == HEADER_BYTES, UnsupportedHeaderLength(u16_at(6)))?;
        let header = Self {
            opcode: *Opcode::ALL.get(usize::from(bytes[8]).wrapping_sub(1)).ok_or(UnknownOpcode(bytes[8]))?,
            element: match bytes[9] {
                0 => None,
                code => Some(ElementType::from_code(code).ok_or(UnknownElementType(code))?),
            },
            flags: u16_at(10),
            source: u32_at(12),
            destination: u32_at(16),
            root: u32_at(20),
            world: u32_at(24),
            sequence: u64_at(28),
            tag: u64_at(36),
            count: u64_at(44),
            payload_bytes: u64_at(52),
            id: field(bytes, 60),
            checksum: u32_at(76),
        };
        header.validate().map(|()| header)
    }

    fn validate(&self) -> Result<(), FrameError> {
        use FrameError::*;
        let has = |flag| self.flags & flag != 0;
        require(!has(!(Flags::PAYLOAD | Flags::COUNTS_PREFIX | Flags::P2P_CHANNEL)), UnknownFlags(self.flags))?;
        require(!has(Flags::COUNTS_PREFIX) || self.opcode == Opcode::AllToAllV, UnexpectedCountsPrefix)?;
        let opens = matches!(self.opcode, Opcode::Join | Opcode::Ready);
        require(!has(Flags::P2P_CHANNEL) || opens, UnexpectedP2pChannelFlag)?;

        require(self.world > 0, EmptyWorld)?;
        require(self.source < self.world, RankOutOfRange(self.source))?;
        for rank in [self.destination, self.root] {
            require(rank < self.world || rank == ANY_RANK, RankOutOfRange(rank))?;
        }

        require(self.payload_bytes <= MAX_PAYLOAD, PayloadTooLarge(self.payload_bytes))?;
        require(has(Flags::PAYLOAD) == (self.payload_bytes > 0), PayloadFlagMismatch)?;
        let prefix = if has(Flags::COUNTS_PREFIX) { 8 * u128::from(self.world) } else { 0 };
        let consistent = match self.element {
            None => self.count == 0 && self.payload_bytes == 0,
            Some(_) if self.payload_bytes == 0 => true,
            Some(element) => u128::from(self.count) * element.bytes() as u128 + prefix == self.payload_bytes.into(),
        };
        require(consistent, ElementLengthMismatch)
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
