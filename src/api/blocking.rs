//! The calls of a host communicator on slices, which are complete when they return.

use super::buffers::Blocks;
use super::calls::Calls;
use super::communicator::Communicator;
use super::element::Element;
use crate::error::Result;
use crate::raw::Reduction;

/// An `operator` is an [`Operator`](crate::Operator), or a reference to a [`PreMulSum`](crate::PreMulSum).
impl Communicator {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        Calls::new(self, None).barrier()
    }

    /// Copies the root's values to every rank.
    pub fn broadcast<T: Element>(&self, values: &mut [T], root: usize) -> Result<()> {
        Calls::new(self, None).broadcast(values, root)
    }

    /// Reduces every rank's `send` into the root's `recv`. The other ranks ignore `recv`.
    pub fn reduce<T: Element>(
        &self,
        send: &[T],
        recv: &mut [T],
        operator: impl Into<Reduction>,
        root: usize,
    ) -> Result<()> {
        Calls::new(self, None).reduce(send, recv, operator, root)
    }

    /// Reduces every rank's `send` into every rank's `recv`.
    pub fn all_reduce<T: Element>(&self, send: &[T], recv: &mut [T], operator: impl Into<Reduction>) -> Result<()> {
        Calls::new(self, None).all_reduce(send, recv, operator)
    }

    /// Replaces `values` by the reduction of every rank's.
    pub fn all_reduce_in_place<T: Element>(&self, values: &mut [T], operator: impl Into<Reduction>) -> Result<()> {
        Calls::new(self, None).all_reduce_in_place(values, operator)
    }

    /// Reduces every rank's `send`, and gives rank r block r of the result.
    pub fn reduce_scatter<T: Element>(&self, send: &[T], recv: &mut [T], operator: impl Into<Reduction>) -> Result<()> {
        Calls::new(self, None).reduce_scatter(send, recv, operator)
    }

    /// Puts rank r's `send` in block r of every rank's `recv`.
    pub fn all_gather<T: Element>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        Calls::new(self, None).all_gather(send, recv)
    }

    /// Puts rank r's `send` in block r of the root's `recv`. The other ranks ignore `recv`.
    pub fn gather<T: Element>(&self, send: &[T], recv: &mut [T], root: usize) -> Result<()> {
        Calls::new(self, None).gather(send, recv, root)
    }

    /// Gives rank r block r of the root's `send`. The other ranks ignore `send`.
    pub fn scatter<T: Element>(&self, send: &[T], recv: &mut [T], root: usize) -> Result<()> {
        Calls::new(self, None).scatter(send, recv, root)
    }

    /// Puts block j of rank i's `send` in block i of rank j's `recv`.
    pub fn all_to_all<T: Element>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        Calls::new(self, None).all_to_all(send, recv)
    }

    /// [`Self::all_to_all`] with blocks of any length. Each count must equal the one that the peer gives for this rank.
    pub fn all_to_all_v<T: Element>(
        &self,
        send: &[T],
        send_blocks: Blocks,
        recv: &mut [T],
        recv_blocks: Blocks,
    ) -> Result<()> {
        Calls::new(self, None).all_to_all_v(send, send_blocks, recv, recv_blocks)
    }

    /// [`Self::all_gather`] with blocks of any length. All ranks give the same counts.
    ///
    /// ```
    /// use gxcl::{Blocks, Communicator};
    ///
    /// std::thread::scope(|scope| {
    ///     for comm in Communicator::init_all(2).unwrap() {
    ///         scope.spawn(move || {
    ///             let own = vec![comm.rank() as u8; comm.rank() + 1];
    ///             let mut all = [9; 3];
    ///             comm.all_gather_v(&own, &mut all, Blocks::packed(&[1, 2])).unwrap();
    ///             assert_eq!(all, [0, 1, 1]);
    ///         });
    ///     }
    /// });
    /// ```
    pub fn all_gather_v<T: Element>(&self, send: &[T], recv: &mut [T], recv_blocks: Blocks) -> Result<()> {
        Calls::new(self, None).all_gather_v(send, recv, recv_blocks)
    }

    /// [`Self::reduce_scatter`] with blocks of any length, which follow each other. All ranks give the same counts.
    pub fn reduce_scatter_v<T: Element>(
        &self,
        send: &[T],
        recv: &mut [T],
        counts: &[usize],
        operator: impl Into<Reduction>,
    ) -> Result<()> {
        Calls::new(self, None).reduce_scatter_v(send, recv, counts, operator)
    }

    /// Messages with one tag, from one rank to another, keep their order. One of over 64 KiB waits for its receive.
    pub fn send<T: Element>(&self, values: &[T], to: usize, tag: u64) -> Result<()> {
        Calls::new(self, None).send(values, to, tag)
    }

    /// Receives from one rank, or from any, and returns the sender.
    pub fn recv<T: Element>(&self, values: &mut [T], from: Option<usize>, tag: u64) -> Result<usize> {
        if let Some(from) = from {
            Calls::new(self, None).recv(values, from, tag)?;
            return Ok(from);
        }
        let mut source = 0;
        Calls::new(self, None).recv_from_any(values, tag, Some(&mut source))?;
        Ok(source as usize)
    }
}
