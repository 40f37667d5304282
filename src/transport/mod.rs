//! How bytes get from one rank to another.

mod fabric;
pub mod gpu;
pub mod rdma;
pub mod report;
pub mod shm;
pub mod tcp;

pub use fabric::{Answer, Fabric, Ticket};

use crate::error::{Error, Result};
use crate::sys::socket::PollSet;
use crate::sys::{View, ViewMut};
use report::Flow;
use shm::Departure;

/// A pair of ranks has a link for each, so that an unreceived send never blocks a collective behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Traffic {
    Collectives,
    Transfers,
}

/// What a packet on a link is for. Collectives use only `Data`; `engine::mailbox` describes the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packet {
    Eager,
    Offer,
    Accept,
    Data,
    Credit,
    Late,
}

impl Packet {
    pub const ALL: [Self; 6] = [Self::Eager, Self::Offer, Self::Accept, Self::Data, Self::Credit, Self::Late];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub packet: Packet,
    pub tag: u64,
    /// The length of the payload, for the packets that have one.
    pub bytes: usize,
}

/// Where a link stands while a call waits for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub flow: Flow,
    /// The connection has yet to be made.
    pub is_opening: bool,
    /// A packet does not fit, behind this many bytes that the network has yet to deliver.
    pub backlog: Option<usize>,
}

impl Standing {
    /// Shared memory has nothing in flight.
    pub fn in_memory(is_reading: bool) -> Self {
        Self { flow: Flow { is_reading, ..Flow::default() }, ..Self::default() }
    }
}

/// An ordered, reliable, bounded channel to one peer, which never blocks. When the peer goes, the link merely stops
/// making progress: whether that is an error is for its user to say.
pub trait Link: Send {
    /// Sends as much of a packet as fits. Until it returns true, it must be called with the same packet.
    fn send(&mut self, envelope: &Envelope, payload: View) -> Result<bool>;

    /// Sends some of `count` packets, in order, and returns how many have left whole. The next call must start after those.
    fn send_many<'a>(&mut self, count: usize, packet: &dyn Fn(usize) -> (Envelope, View<'a>)) -> Result<usize> {
        for index in 0..count {
            let (envelope, payload) = packet(index);
            if !self.send(&envelope, payload)? {
                return Ok(index);
            }
        }
        Ok(count)
    }

    /// The envelope of the next packet, which stays the next until [`Self::receive`] returns true.
    fn peek(&mut self) -> Result<Option<Envelope>>;

    /// Receives what has arrived of the next packet. `payload` must have the packet's length, on every call.
    fn receive(&mut self, payload: ViewMut) -> Result<bool>;

    /// A number that grows whenever anything is sent or received.
    fn activity(&self) -> u64;

    /// Why the peer will do no more, if that is known. What it sent before may still be there to receive.
    fn loss(&self) -> Option<Error>;

    /// Also lets the peer know whether this end waits for input.
    fn standing(&self, is_reading: bool) -> Standing {
        Standing::in_memory(is_reading)
    }

    /// Adds what would let the blocked operations go on, if the board's doorbell is not enough.
    fn watch(&self, _: &mut PollSet, _wants_input: bool) {}

    /// Stops reading the payload of a packet that will never be completed.
    fn let_go(&mut self) {}

    /// Tells the peer that this rank has gone, if the board does not. The link is dropped next.
    fn close(&mut self, _: &Departure) {}

    /// Whether what was sent no longer depends on this end staying open.
    fn is_delivered(&mut self) -> bool {
        true
    }
}
