//! How bytes get from one rank to another.

pub mod shm;

use crate::error::Result;
use crate::sys::{View, ViewMut};

/// What a packet on a link is for; `engine::mailbox` describes the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet {
    Eager,
    Offer,
    Accept,
    Data,
    Credit,
}

impl Packet {
    pub const ALL: [Self; 5] = [Self::Eager, Self::Offer, Self::Accept, Self::Data, Self::Credit];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub packet: Packet,
    pub tag: u64,
    /// The length of the payload, for the packets that have one.
    pub bytes: usize,
}

/// An ordered, reliable, bounded channel to one peer, which never blocks.
pub trait Link: Send {
    /// Sends as much of a packet as fits. Until it returns true, it must be called with the same packet.
    fn send(&mut self, envelope: &Envelope, payload: View) -> Result<bool>;

    /// The envelope of the next packet, which stays the next until [`Self::receive`] returns true.
    fn peek(&mut self) -> Result<Option<Envelope>>;

    /// Receives what has arrived of the next packet. `payload` must have the packet's length, on every call.
    fn receive(&mut self, payload: ViewMut) -> Result<bool>;

    /// A number that grows whenever anything is sent or received.
    fn activity(&self) -> u64;
}
