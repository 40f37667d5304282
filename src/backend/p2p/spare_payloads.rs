//! The memory of messages that come before their receives.

use super::protocol::DATA_PACKET_BYTES;
use crate::error::Result;
use crate::sys::heap;

const SIZE_CLASSES: usize = DATA_PACKET_BYTES.ilog2() as usize + 1;

/// Keeps buffers for reuse, with one list for each power of two. The sender's credit counts a message by its length, so
/// that bounds the memory only if a small message never gets a large buffer.
#[derive(Default)]
pub struct SparePayloads {
    by_size: [Vec<Vec<u8>>; SIZE_CLASSES],
}

fn size_class(bytes: usize) -> usize {
    bytes.next_power_of_two().ilog2() as usize
}

impl SparePayloads {
    /// Returns a buffer of this length, which must not exceed that of a packet.
    pub fn take(&mut self, bytes: usize) -> Result<Vec<u8>> {
        let mut payload = self.by_size[size_class(bytes)].pop().unwrap_or_default();
        heap::make_room(&mut payload, bytes.next_power_of_two())?;
        payload.resize(bytes, 0);
        Ok(payload)
    }

    pub fn give_back(&mut self, payload: Vec<u8>) {
        self.by_size[size_class(payload.len())].push(payload);
    }
}

#[test]
fn a_buffer_is_reused_only_for_messages_of_about_its_size() {
    let mut spares = SparePayloads::default();
    let large = spares.take(DATA_PACKET_BYTES).unwrap();
    let address = large.as_ptr();
    spares.give_back(large);
    for bytes in [0, 1, 64, 1000, DATA_PACKET_BYTES / 2] {
        assert!(spares.take(bytes).unwrap().capacity() <= 2 * bytes + 1);
    }
    let reused = spares.take(DATA_PACKET_BYTES - 1).unwrap();
    assert_eq!(reused.as_ptr(), address);
}
