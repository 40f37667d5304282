//! Sends and receives, with checked arguments.

use super::buffer::Buffer;
use crate::error::{Blame, Error, Result, error};
use crate::sys::View;
use crate::types::{ElementType, Message};

pub struct SendCall {
    pub to: usize,
    pub tag: u64,
    /// Only a relay session checks the type. Elsewhere the two ends agree on bytes.
    pub element: ElementType,
    pub buffer: Buffer,
}

pub struct ReceiveCall {
    /// `None` matches any source.
    pub from: Option<usize>,
    pub tag: u64,
    pub element: ElementType,
    pub buffer: Buffer,
    /// Gets the sender's rank as an `i32`, unless it is empty.
    pub source: Buffer,
}

/// A copy within one rank: a send to itself with its receive, or a snapshot of a call's input.
pub struct LocalCopy {
    pub from: Buffer,
    pub to: Buffer,
    /// As [`ReceiveCall::source`].
    pub source: Buffer,
}

impl SendCall {
    pub fn message(&self) -> Message {
        Message { is_send: true, peer: Some(self.to), bytes: self.buffer.len(), tag: self.tag }
    }
}

impl ReceiveCall {
    pub fn message(&self) -> Message {
        Message { is_send: false, peer: self.from, bytes: self.buffer.len(), tag: self.tag }
    }

    /// Fails unless the matched message, of `bytes` bytes, fits exactly.
    pub fn check_length(&self, sender: usize, receiver: usize, bytes: usize) -> Result<()> {
        let expected = self.buffer.len();
        if bytes == expected {
            return Ok(());
        }
        Err(lengths_differ(sender, bytes, receiver, expected, self.tag))
    }
}

/// The error for a send of `bytes` bytes that has matched a receive of `expected` bytes.
pub fn lengths_differ(sender: usize, bytes: usize, receiver: usize, expected: usize, tag: u64) -> Error {
    let mismatch = error!(
        InvalidUsage,
        "a send and its receive differ: rank {sender} called Send({bytes} bytes, tag {tag}), but rank {receiver} \
         called Recv({expected} bytes, tag {tag}); both must name the same number of bytes"
    );
    mismatch.blaming(Blame::MismatchedSend(sender))
}

/// Stores the rank that a message came from, if the caller has asked for it.
pub fn store_source(source: &Buffer, sender: usize) {
    if source.len() > 0 {
        source.view_mut().copy_from(View::of(&(sender as i32).to_ne_bytes()));
    }
}
