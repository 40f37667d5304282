//! Groups in safe Rust.

use super::buffers::{GroupBuffer, Output, RawBuffer};
use super::calls::{Calls, OpenGroup};
use super::communicator::Communicator;
use super::element::Element;
use crate::error::Result;
use crate::raw;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Calls on any communicators that run together. They are checked as they are added, and nothing runs before the end.
///
/// Sends and receives that depend on each other belong in one group. Where one call writes bytes that another reads or
/// writes, the earlier takes effect first. If any call is refused, so is the group.
///
/// [`Self::end`] waits for the calls. [`Scope::start`](crate::Scope::start) and
/// [`OwnedRequest::start`](crate::OwnedRequest::start) run them in the background.
///
/// ```
/// use gxcl::{Communicator, Group, Operator};
///
/// // One thread drives both ranks: they sum their values, and rank 0 then sends the sum to rank 1.
/// let comms = Communicator::init_all(2)?;
/// let (mut first, mut second, mut copy) = ([1], [2], [0]);
/// let mut group = Group::new();
/// let sum = group.share(&mut first);
/// group.on(&comms[0]).all_reduce_in_place(sum, Operator::Sum)?;
/// group.on(&comms[0]).send(sum, 1, 0)?;
/// group.on(&comms[1]).all_reduce_in_place(&mut second, Operator::Sum)?;
/// group.on(&comms[1]).recv(&mut copy, 0, 0)?;
/// group.end()?;
/// assert_eq!(copy, [3]);
/// # Ok::<(), gxcl::Error>(())
/// ```
///
/// A buffer cannot go before the group has ended:
///
/// ```compile_fail,E0597
/// # let comm = gxcl::Communicator::init_all(1).unwrap().remove(0);
/// let mut group = gxcl::Group::new();
/// {
///     let mut values = [1];
///     group.on(&comm).broadcast(&mut values, 0).unwrap();
/// }
/// group.end().unwrap();
/// ```
#[must_use = "a group runs only when it is ended or started"]
pub struct Group<'a> {
    pub(super) raw: raw::Group,
    /// Keeps its shared buffers out of other groups, whose calls gxcl would not order with this one's.
    id: u64,
    /// Invariant, so that the borrows of the buffers cannot be shortened.
    buffers: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl<'a> Group<'a> {
    pub fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { raw: raw::Group::default(), id: NEXT_ID.fetch_add(1, Relaxed), buffers: PhantomData }
    }

    /// Adds calls on this communicator to the group.
    pub fn on<'group>(&'group mut self, comm: &'group Communicator) -> Calls<'group, 'a> {
        Calls::new(comm, Some(OpenGroup { raw: &mut self.raw, id: self.id }))
    }

    /// Lends the group a buffer that several of its calls can then use, or that one call uses in place.
    pub fn share<T: Element>(&self, buffer: impl Into<Output<'a, T>>) -> GroupBuffer<'a, T> {
        let Output(buffer, _) = buffer.into();
        // A buffer of another group stays that group's, and is refused here.
        GroupBuffer(RawBuffer { group: buffer.group.or(Some(self.id)), ..buffer }, PhantomData)
    }

    /// Runs the calls, and returns the first error once all have ended. Calls on device communicators have then been put
    /// on their streams.
    pub fn end(mut self) -> Result<()> {
        self.raw.end()?;
        Ok(())
    }
}

impl Default for Group<'_> {
    fn default() -> Self {
        Self::new()
    }
}
