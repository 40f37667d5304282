//! What all peers use during one poll.
#![allow(unsafe_code)]

use super::posted::PostedReceives;
use super::spare_payloads::SparePayloads;
use crate::backend::queue::{OperationId, Queue};
use crate::error::Result;
use crate::sys::{View, ViewMut};

pub struct Context<'a> {
    /// This rank.
    pub rank: usize,
    pub queue: &'a Queue,
    pub posted: &'a mut PostedReceives,
    pub spare_payloads: &'a mut SparePayloads,
    /// Set on a rank whose buffers the links must not touch.
    pub staging: Option<&'a mut dyn PacketStaging>,
    /// Gets the operations that have finished.
    pub finished: &'a mut Vec<OperationId>,
}

/// Carries packets through slots in host memory, for buffers that the CPU cannot touch.
///
/// # Safety
/// Its copies are asynchronous. So the unsafe methods keep the buffers that they are given, which must stay valid until
/// the staging has delivered everything, or is no longer polled.
pub trait PacketStaging {
    /// The first packet of `rest` in host memory, once it is there. It stays the same until [`Self::sent`].
    ///
    /// # Safety
    /// See the trait.
    unsafe fn outgoing(&mut self, peer: usize, rest: View) -> Option<View<'_>>;

    fn sent(&mut self, peer: usize, packet: View);

    /// Frees the slot of a small packet that a full link has held up, since the peer may not be reading.
    fn move_to_heap(&mut self, peer: usize, packet: View) -> Result<()>;

    /// Where to receive the packet that belongs in `to`, if there is room. It stays the same until [`Self::received`].
    fn incoming(&mut self, peer: usize, to: ViewMut) -> Option<ViewMut<'_>>;

    /// # Safety
    /// See the trait.
    unsafe fn received(&mut self, peer: usize, to: ViewMut);

    /// Copies a message that came before its receive.
    ///
    /// # Safety
    /// See the trait.
    unsafe fn deliver(&mut self, to: ViewMut, message: Vec<u8>);

    /// Copies within the rank.
    ///
    /// # Safety
    /// See the trait.
    unsafe fn copy(&mut self, to: ViewMut, from: View);
}
