//! Sends and receives whole frames over one TCP connection, without ever blocking.

use super::payload::{CountedBuffer, MemoryQuota, SharedBytes};
use super::protocol::{COUNT_BYTES, OwnedFrame};
use crate::sys::socket::{PollSet, Socket};
use crate::sys::{View, ViewMut};
use crate::wire::framer::{FramePart, FrameReader, WriteQueue};
use crate::wire::{HEADER_BYTES, Header};
use std::io;

/// A frame that has arrived whole, and is valid.
pub struct Frame {
    pub header: Header,
    pub payload: SharedBytes,
}

impl Frame {
    /// The count for `rank`, among those that the payload of an AllToAllV starts with. Panics if it is too short.
    pub fn count_for(&self, rank: usize) -> u64 {
        let (encoded_counts, _) = self.payload.as_chunks::<COUNT_BYTES>();
        u64::from_le_bytes(encoded_counts[rank])
    }

    /// Gives [`Self::count_for`] each rank.
    pub fn counts(&self) -> impl Iterator<Item = u64> {
        (0..self.header.world as usize).map(|rank| self.count_for(rank))
    }
}

/// Counters whose growth restarts the timeouts.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    /// Counts the reads that got bytes, and the writes of more than a header. Both stop if the peer is frozen, whereas
    /// heartbeats would still fit in the socket's buffer.
    pub signs_of_life: u64,
    /// Counts the payload bytes read, and the bytes of those writes. A heartbeat is only a header, so it does not count.
    pub data_bytes: u64,
}

pub struct Connection {
    socket: Socket,
    quota: MemoryQuota,
    reader: FrameReader<CountedBuffer>,
    unwritten: WriteQueue<SharedBytes>,
    activity: Activity,
}

impl Connection {
    /// The frames that it holds, in either direction, count against `quota`.
    pub fn new(socket: Socket, quota: MemoryQuota) -> Self {
        // Only one of a rank's connections has heartbeats, and a NAT forgets a connection that is silent.
        socket.keep_alive();
        Self {
            socket,
            quota,
            reader: FrameReader::default(),
            unwritten: WriteQueue::default(),
            activity: Activity::default(),
        }
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    pub fn activity(&self) -> Activity {
        self.activity
    }

    /// Queues a frame whose payload consists of `parts`, and writes what fits. It fills in the header's payload flag,
    /// length and checksum.
    pub fn send_parts(&mut self, header: Header, parts: &[SharedBytes]) {
        let header = header.with_payload(parts.iter().map(|part| View::of(part)));
        self.unwritten.push(self.quota.count(header.encode().to_vec()).into());
        for part in parts {
            self.unwritten.push(part.clone());
        }
        self.flush();
    }

    /// Queues the frame, and writes what fits.
    pub fn send(&mut self, frame: OwnedFrame) {
        let payload = self.quota.count(frame.payload).into();
        self.send_parts(frame.header, &[payload]);
    }

    /// Writes as much of the queued frames as fits.
    pub fn flush(&mut self) {
        // A broken connection is reported by `receive`, after the frames that arrived before it broke.
        let _ = self.unwritten.flush(|buffers| {
            let written = self.socket.write(buffers)?;
            if let Some(bytes) = written
                && bytes > HEADER_BYTES
            {
                self.activity.signs_of_life += 1;
                self.activity.data_bytes += bytes as u64;
            }
            Ok(written)
        });
    }

    pub fn is_flushed(&self) -> bool {
        self.unwritten.is_empty()
    }

    /// Returns the next frame if all of it has arrived. It takes memory as bytes arrive, not as a header promises them.
    ///
    /// A frame that is invalid, or whose payload is longer than `payload_limit`, gives [`io::ErrorKind::InvalidData`].
    /// One that exceeds the quota gives [`io::ErrorKind::OutOfMemory`]. Any other error is the end of the connection.
    pub fn receive(&mut self, payload_limit: u64) -> io::Result<Option<Frame>> {
        let new_buffer = || self.quota.count(Vec::new());
        let read = |target: &mut [u8], part| {
            let received = self.socket.read(ViewMut::of(target))?;
            if let Some(bytes @ 1..) = received {
                self.activity.signs_of_life += 1;
                if part == FramePart::Payload {
                    self.activity.data_bytes += bytes as u64;
                }
            }
            Ok(received)
        };
        let frame = self.reader.read_frame(payload_limit, new_buffer, read)?;
        Ok(frame.map(|(header, payload)| Frame { header, payload: payload.into() }))
    }

    /// Watches for input, and for room to write if any frame is queued.
    pub fn add_to_poll_set(&self, set: &mut PollSet) {
        let has_output = !self.is_flushed();
        set.add(&self.socket, has_output);
    }
}
