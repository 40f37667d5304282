//! A communicator: its queries, its end, and making others from it.
#![allow(unsafe_code)]

use super::element::Element;
use super::range::TimelineRange;
use crate::bootstrap::UniqueId;
use crate::comm::Route;
use crate::counters::{Counters, PeerCounters};
use crate::error::Result;
use crate::raw::{CommHandle, HandleOutput, Reduction, ScalarResidence, Status};
use crate::trace::Tensor;
use crate::types::Operator;
use std::time::Duration;

/// One rank of a communicator. Dropping it destroys the rank's part, without waiting for the others.
///
/// Its calls block until they are complete. A [`Group`](crate::Group) runs several together, or in the background.
///
/// ```
/// use gxcl::{Communicator, Operator};
///
/// std::thread::scope(|scope| {
///     for comm in Communicator::init_all(3).unwrap() {
///         scope.spawn(move || {
///             let mut values = [comm.rank() as f32, 1.0];
///             comm.all_reduce_in_place(&mut values, Operator::Sum).unwrap();
///             assert_eq!(values, [3.0, 3.0]);
///         });
///     }
/// });
/// ```
#[derive(Debug)]
pub struct Communicator {
    pub(super) handle: CommHandle,
    rank: usize,
    ranks: usize,
    cuda_device: Option<i32>,
}

/// Turns a rank into C's type. One that is too large stays out of range.
pub(super) fn c_rank(rank: usize) -> i32 {
    rank.try_into().unwrap_or(i32::MAX)
}

/// The place for a communicator that a call in a group makes.
#[derive(Debug, Default)]
pub struct NewCommunicator {
    handle: usize,
}

impl NewCommunicator {
    /// The communicator, if the group has made one.
    pub fn take(&mut self) -> Option<Communicator> {
        let handle = CommHandle(std::mem::take(&mut self.handle));
        Communicator::adopt(handle).ok()
    }

    /// # Safety
    /// It must stay borrowed until the call that gets the result is complete.
    pub(super) unsafe fn output(&mut self) -> HandleOutput {
        drop(self.take());
        // SAFETY: the caller keeps the borrow.
        unsafe { HandleOutput::new(&raw mut self.handle) }
    }

    /// Runs a call that makes a communicator. It must be in no group, and on no non-blocking communicator.
    pub(super) fn made_by(make: impl FnOnce(HandleOutput) -> Result<Status>) -> Result<CommHandle> {
        let mut made = Self::default();
        // SAFETY: such a call is complete when it returns.
        make(unsafe { made.output() })?;
        Ok(CommHandle(std::mem::take(&mut made.handle)))
    }
}

impl Drop for NewCommunicator {
    fn drop(&mut self) {
        if self.handle != 0 {
            drop(self.take());
        }
    }
}

impl Communicator {
    /// Takes over a blocking communicator.
    pub(super) fn adopt(handle: CommHandle) -> Result<Self> {
        Ok(Self { handle, rank: handle.rank()?, ranks: handle.ranks()?, cuda_device: handle.cuda_device()? })
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// The ordinal of the rank's GPU, if it is a device communicator.
    pub fn cuda_device(&self) -> Option<i32> {
        self.cuda_device
    }

    /// The same communicator for [`crate::raw`] and, as a `gxclComm_t`, for C. It is valid until this one is dropped.
    pub fn handle(&self) -> CommHandle {
        self.handle
    }

    /// How this rank reaches a peer.
    pub fn route_to(&self, peer: usize) -> Result<Route> {
        self.handle.route_to(peer)
    }

    /// What this rank has done on the communicator so far.
    ///
    /// ```
    /// let comm = gxcl::Communicator::init_all(1)?.remove(0);
    /// comm.barrier()?;
    /// assert_eq!(comm.counters()?.calls, 1);
    /// # Ok::<(), gxcl::Error>(())
    /// ```
    pub fn counters(&self) -> Result<Counters> {
        self.handle.counters()
    }

    /// What this rank has done with one peer so far.
    pub fn peer_counters(&self, peer: usize) -> Result<PeerCounters> {
        self.handle.peer_counters(peer)
    }

    /// Starts a range of this thread in the rank's timeline. Without `GXCL_TIMELINE` it does nothing.
    pub fn range(&self, name: &str) -> TimelineRange<'_> {
        TimelineRange::start(&self.handle, name)
    }

    /// Returns the error that has ended the communicator, if there is one. It is `gxclCommGetAsyncError`.
    pub fn check(&self) -> Result<()> {
        self.handle.status()??;
        Ok(())
    }

    /// Waits until the peers have made this rank's calls, and reports any mismatch among them. No call may follow.
    pub fn finalize(&self) -> Result<()> {
        self.handle.finalize(None)?;
        Ok(())
    }

    /// Ends every call and request with an error, from any thread. Every later call fails.
    pub fn abort(&self) {
        // An error means that it has been aborted already.
        let _ = self.handle.abort();
    }

    /// Like [`Self::abort`], but the communicator can still be shrunk or split.
    pub fn revoke(&self) -> Result<()> {
        self.handle.revoke()
    }

    /// The ranks that are known to be gone or silent, in ascending order.
    pub fn failed_ranks(&self) -> Result<Vec<usize>> {
        self.handle.failed_ranks()
    }

    /// A communicator of the ranks that give the same color, in the order of their keys. All ranks must call it.
    pub fn split(&self, color: Option<u16>, key: i32) -> Result<Option<Self>> {
        let color = color.map_or(-1, i32::from);
        match NewCommunicator::made_by(|output| self.handle.split(color, key, None, output, None))? {
            CommHandle::NULL => Ok(None),
            child => Ok(Some(Self::adopt(child)?)),
        }
    }

    /// A communicator of the ranks that are not excluded, in their order. Those alone call it, with the same list.
    pub fn shrink(&self, excluded: &[usize]) -> Result<Self> {
        let excluded: Vec<_> = excluded.iter().copied().map(c_rank).collect();
        let revokes_parent = false;
        Self::adopt(NewCommunicator::made_by(|output| {
            self.handle.shrink(&excluded, revokes_parent, None, output, None)
        })?)
    }

    /// Revokes this communicator, agrees with the other ranks on which have failed, and returns a communicator of the rest.
    /// Every rank that can calls it. Ranks that are lost meanwhile are left out too.
    pub fn shrink_to_survivors(&self) -> Result<Self> {
        Self::adopt(NewCommunicator::made_by(|output| self.handle.shrink_to_survivors(None, output).map(Into::into))?)
    }

    /// An id for the next [`Self::grow`]. One rank makes it, and hands it to the newcomers.
    pub fn unique_id(&self) -> Result<UniqueId> {
        self.handle.unique_id()
    }

    /// A communicator of `ranks` ranks: all of this one's, which make this call, and newcomers, which give the id of
    /// [`Self::unique_id`] to [`Self::init_rank`].
    pub fn grow(&self, ranks: usize) -> Result<Self> {
        Self::adopt(NewCommunicator::made_by(|output| {
            self.handle.grow(c_rank(ranks).into(), None, None, output, None)
        })?)
    }

    /// Sets how long a call waits for a live peer to make its own. `None` is for ever.
    pub fn set_timeout(&self, limit: Option<Duration>) -> Result<()> {
        self.handle.set_timeout(limit)
    }

    /// Sets how long each hop of a call may take once the peers are in it. `None` is for ever.
    pub fn set_hop_budget(&self, budget: Option<Duration>) -> Result<()> {
        self.handle.set_hop_budget(budget)
    }

    /// Sets how long the coordinator of a relay session lets a collective wait for a rank. All ranks must call it.
    pub fn set_relay_timeout(&self, limit: Duration) -> Result<()> {
        self.handle.set_relay_timeout(limit.as_millis().try_into().unwrap_or(u64::MAX), None)?;
        Ok(())
    }

    /// Makes this rank refuse the calls that communicate, until [`Self::resume`].
    pub fn suspend(&self) -> Result<()> {
        self.handle.set_suspended(true)
    }

    pub fn resume(&self) -> Result<()> {
        self.handle.set_suspended(false)
    }

    /// Adds a tensor to this rank's trace, and returns the id of its record. Without `GXCL_TRACE` it returns `None`.
    pub fn trace_tensor(&self, tensor: &Tensor) -> Result<Option<u64>> {
        self.handle.trace_tensor(tensor)
    }

    /// A sum in which this rank's input is first multiplied by `scalar`. Each rank gives its own.
    ///
    /// ```
    /// let comm = gxcl::Communicator::init_all(1)?.remove(0);
    /// let halved = comm.pre_mul_sum(0.5f32)?;
    /// let mut values = [3.0f32];
    /// comm.all_reduce_in_place(&mut values, &halved)?;
    /// assert_eq!(values, [1.5]);
    /// # Ok::<(), gxcl::Error>(())
    /// ```
    pub fn pre_mul_sum<T: Element>(&self, scalar: T) -> Result<PreMulSum<'_>> {
        let start = (&raw const scalar).cast();
        // SAFETY: the scalar is one element, and is read before this returns.
        let id = unsafe { self.handle.create_pre_mul_sum(T::TYPE, start, ScalarResidence::ReadAtOnce) }?;
        Ok(PreMulSum { comm: self, id })
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // A destroy is refused while another thread's group is in a call, and the rank must not live on for its peers.
        if self.handle.destroy().is_err() {
            // This fails only if the communicator has been freed already.
            let _ = self.handle.abort();
        }
    }
}

/// An operator from [`Communicator::pre_mul_sum`]. A reference to it goes wherever an [`Operator`] does.
#[derive(Debug)]
pub struct PreMulSum<'comm> {
    comm: &'comm Communicator,
    id: i32,
}

impl Drop for PreMulSum<'_> {
    fn drop(&mut self) {
        // If another thread is in a call, the operator lasts until the communicator ends.
        let _ = self.comm.handle.destroy_operator(self.id);
    }
}

impl From<&PreMulSum<'_>> for Reduction {
    fn from(operator: &PreMulSum) -> Self {
        Self::Created(operator.id)
    }
}

impl From<Operator> for Reduction {
    fn from(operator: Operator) -> Self {
        Self::BuiltIn(operator)
    }
}
