//! The bytes in which snapshots travel. Every number is a LEB128 varint, since most are small and there can be many.

use super::snapshot::{
    AwaitedPeerSnapshot, CallName, GroupNode, IdleDirection, LinkSnapshot, OperationSnapshot, ProcessSnapshot,
    ProgressMark, QueueSnapshot, RankId, RankSnapshot, RunningCollective, TransferSnapshot, TransferWait,
    WaitingThread,
};
use crate::types::{Descriptor, Message};

pub trait Encoding: Sized {
    fn encode(&self, output: &mut Vec<u8>);

    /// Takes one value from the front of `input`. Returns `None` if the bytes are not one.
    fn decode(input: &mut &[u8]) -> Option<Self>;
}

const VALUE_BITS: u8 = 0x7f;
const HAS_MORE: u8 = 0x80;

impl Encoding for u64 {
    fn encode(&self, output: &mut Vec<u8>) {
        let mut rest = *self;
        while rest > u64::from(VALUE_BITS) {
            output.push(rest as u8 | HAS_MORE);
            rest >>= 7;
        }
        output.push(rest as u8);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = *input.split_off_first()?;
            value |= u64::from(byte & VALUE_BITS) << shift;
            if byte & HAS_MORE == 0 {
                return Some(value);
            }
        }
        None
    }
}

impl Encoding for usize {
    fn encode(&self, output: &mut Vec<u8>) {
        (*self as u64).encode(output);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        u64::decode(input)?.try_into().ok()
    }
}

impl Encoding for bool {
    fn encode(&self, output: &mut Vec<u8>) {
        u64::from(*self).encode(output);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        Some(u64::decode(input)? != 0)
    }
}

pub fn encode_bytes(bytes: &[u8], output: &mut Vec<u8>) {
    bytes.len().encode(output);
    output.extend_from_slice(bytes);
}

pub fn decode_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = usize::decode(input)?;
    input.split_off(..len)
}

impl Encoding for String {
    fn encode(&self, output: &mut Vec<u8>) {
        encode_bytes(self.as_bytes(), output);
    }

    /// Control characters become spaces, since the text may reach a terminal.
    fn decode(input: &mut &[u8]) -> Option<Self> {
        Some(String::from_utf8_lossy(decode_bytes(input)?).replace(char::is_control, " "))
    }
}

impl<T: Encoding> Encoding for Option<T> {
    fn encode(&self, output: &mut Vec<u8>) {
        self.is_some().encode(output);
        if let Some(value) = self {
            value.encode(output);
        }
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        let is_some = bool::decode(input)?;
        Some(if is_some { Some(T::decode(input)?) } else { None })
    }
}

impl<T: Encoding> Encoding for Vec<T> {
    fn encode(&self, output: &mut Vec<u8>) {
        self.len().encode(output);
        for item in self {
            item.encode(output);
        }
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        // No room is reserved, so that memory grows only with the input, whatever length it claims.
        let mut items = Vec::new();
        for _ in 0..usize::decode(input)? {
            items.try_reserve(1).ok()?;
            items.push(T::decode(input)?);
        }
        Some(items)
    }
}

/// Encodes a struct as its fields, in the order given.
macro_rules! encode_fields {
    ($name:ident: $($field:ident),+) => {
        impl Encoding for $name {
            fn encode(&self, output: &mut Vec<u8>) {
                $(self.$field.encode(output);)+
            }

            fn decode(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: Encoding::decode(input)?),+ })
            }
        }
    };
}

encode_fields!(ProcessSnapshot: host_name, ranks, request_waits);
encode_fields!(WaitingThread: thread, request);
encode_fields!(RankId: communicator, rank);
encode_fields!(ProgressMark: progress_count, collectives_begun);
encode_fields!(RankSnapshot: id, mark, collectives_sent, calling_thread, queue, running_collective);
encode_fields!(RunningCollective: waits_for_all_ranks, awaits_only_peers, awaited_peers);
encode_fields!(AwaitedPeerSnapshot: rank, is_reading, quiet_at);
encode_fields!(QueueSnapshot: operations, collective_ends, links, idle_directions, has_any_source_receive, call_blocks_thread);
encode_fields!(OperationSnapshot: call, request, group_node, predecessors, transfer);
encode_fields!(GroupNode: graph, run, node);
encode_fields!(TransferSnapshot: peer, announcement, awaits);
encode_fields!(IdleDirection: peer, is_send, tiles, blocked_operation);
encode_fields!(LinkSnapshot: peer, packets_queued, packets_read, is_expecting, has_unexpected_messages);
encode_fields!(Message: is_send, peer, bytes, tag);

impl Encoding for TransferWait {
    fn encode(&self, output: &mut Vec<u8>) {
        (*self as u64).encode(output);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        let code = u64::decode(input)?;
        let all = [
            Self::Message,
            Self::ReceiveRelease,
            Self::Payload,
            Self::ClearToSend,
            Self::Credit,
            Self::SendRelease,
            Self::Tile,
            Self::Slot,
        ];
        all.into_iter().find(|&wait| wait as u64 == code)
    }
}

const COLLECTIVE: u64 = 0;
const TRANSFER: u64 = 1;
const OTHER: u64 = 2;

impl Encoding for CallName {
    fn encode(&self, output: &mut Vec<u8>) {
        match self {
            Self::Collective(descriptor) => {
                COLLECTIVE.encode(output);
                descriptor.packed().encode(output);
                descriptor.count.encode(output);
                descriptor.layout_hash.encode(output);
            }
            Self::Transfer(message) => {
                TRANSFER.encode(output);
                message.encode(output);
            }
            Self::Other(name) => {
                OTHER.encode(output);
                name.encode(output);
            }
        }
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        match u64::decode(input)? {
            COLLECTIVE => {
                let packed = u64::decode(input)?;
                let count = u64::decode(input)?;
                let layout_hash = u64::decode(input)?;
                Descriptor::unpack(packed, count, layout_hash).map(Self::Collective)
            }
            TRANSFER => Message::decode(input).map(Self::Transfer),
            OTHER => String::decode(input).map(Self::Other),
            _ => None,
        }
    }
}
