//! Sends and receives whole frames over a socket, without blocking.

use crate::sys::socket::{PollSet, Socket};
use crate::types::MAX_RANKS;
use crate::wire::framer::{FrameReader, WriteQueue};
use crate::wire::handshake::{Frame, PAYLOAD_LIMIT};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

/// Returns the longest payload of a rendezvous table, which holds a length and a contribution for each rank.
pub const fn table_limit(ranks: usize) -> usize {
    ranks * (size_of::<u32>() + PAYLOAD_LIMIT)
}

pub struct FrameSocket {
    pub socket: Socket,
    /// A descriptor that the other end has passed along with a frame.
    pub received_descriptor: Option<OwnedFd>,
    reader: FrameReader,
    /// The frames are shared, because a root sends the same table to every rank.
    write_queue: WriteQueue<Arc<[u8]>>,
}

impl FrameSocket {
    pub fn new(socket: Socket) -> Self {
        Self { socket, received_descriptor: None, reader: FrameReader::default(), write_queue: WriteQueue::default() }
    }

    /// Sends what fits of an encoded frame, and queues the rest. A failure shows at the next [`Self::receive`].
    pub fn send(&mut self, frame: Arc<[u8]>) {
        self.write_queue.push(frame);
        self.flush();
    }

    /// Passes a descriptor over a local socket. The socket must be idle and the frame small, so that it fits at once.
    pub fn send_with_descriptor(&mut self, frame: &Frame, descriptor: BorrowedFd) -> io::Result<()> {
        self.socket.send(&frame.encode(), Some(descriptor))?;
        Ok(())
    }

    /// Sends what fits of the queued frames. A failure shows at the next [`Self::receive`].
    #[allow(unsafe_code)]
    pub fn flush(&mut self) {
        // This uses `Socket::send`, because the tests' simulation treats every `Socket::write` as a link's data.
        let _ = self.write_queue.flush(|[frame, _]| {
            // SAFETY: the view covers part of a queued `Arc<[u8]>`, which nothing changes or frees during this call.
            let bytes = unsafe { std::slice::from_raw_parts(frame.as_ptr(), frame.len()) };
            self.socket.send(bytes, None)
        });
    }

    /// Flushes, and returns the next frame if all of it has arrived. Nothing beyond that frame is read, and a payload
    /// over `payload_limit` is refused before anything is allocated for it.
    pub fn receive(&mut self, payload_limit: usize) -> io::Result<Option<Frame>> {
        self.flush();
        let read = |buffer: &mut [u8], _| self.socket.receive(buffer, &mut self.received_descriptor);
        let frame = self.reader.read_frame(payload_limit as u64, Vec::new, read)?;
        Ok(frame.map(|(header, payload)| Frame { header, payload }))
    }

    /// Discards the next frame, and returns whether the other end has closed the connection or aborted.
    pub fn poll_closed(&mut self) -> bool {
        match self.receive(table_limit(MAX_RANKS)) {
            Ok(Some(frame)) => frame.reason().is_some(),
            Ok(None) => false,
            Err(_) => true,
        }
    }

    /// Adds the socket to what a thread sleeps on: for input, and for room if frames are queued.
    pub fn add_to_poll_set(&self, set: &mut PollSet) {
        set.add(&self.socket, !self.write_queue.is_empty());
    }
}
