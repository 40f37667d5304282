//! The safe Rust interface. Its communicators are host ones; its calls always block, and take no part in groups.
#![allow(unsafe_code)]

use super::calls::{self, When};
use super::lifecycle::{self, Blocking};
use super::recovery;
use super::registry::Handle;
use super::request::{Direction, Reduction, Request, TransferRequest};
use crate::bootstrap::UniqueId;
use crate::cuda::{Stream, Wish};
use crate::error::{Result, ensure};
use crate::sys::ViewMut;
use crate::types::{ElementType, Kind, Operator};
use std::time::Duration;

impl Handle {
    /// `make` must block, and must not be deferred.
    fn made_by(make: impl FnOnce(ViewMut<'static>) -> Result<super::Status>) -> Result<Self> {
        let mut handle = 0usize;
        // SAFETY: the view is dead when the call returns.
        make(unsafe { ViewMut::from_raw((&raw mut handle).cast(), size_of::<usize>()) })?;
        Ok(Self(handle))
    }
}

/// A Rust type that a communicator can carry.
///
/// # Safety
/// It must have the size of [`Self::TYPE`], no padding, and a value for every bit pattern.
pub unsafe trait Element: Copy {
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($type:ty => $element:ident),*) => {$(
        // SAFETY: a plain number of that size.
        unsafe impl Element for $type {
            const TYPE: ElementType = ElementType::$element;
        }
    )*};
}

elements!(u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32, u64 => U64, i64 => I64);
elements!(half::f16 => F16, half::bf16 => Bf16, f32 => F32, f64 => F64);

/// One rank of a communicator. Dropping it destroys the rank's part, without waiting for the others.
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
    pub(super) handle: Handle,
    rank: usize,
    ranks: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    SharedMemory,
    /// With the peer's address, once the two have connected.
    Tcp(Option<std::net::IpAddr>),
    /// Once the two have connected.
    Rdma,
}

/// Keeps sums of times from overflowing.
fn bounded(time: Duration) -> Duration {
    time.min(Duration::from_secs(u32::MAX.into()))
}

pub(super) fn saturate(rank: usize) -> i32 {
    rank.try_into().unwrap_or(i32::MAX)
}

impl Communicator {
    /// Joins the communicator that `id` names, and waits for its other ranks.
    pub fn init_rank(id: UniqueId, rank: usize, ranks: usize) -> Result<Self> {
        let (rank, ranks) = (saturate(rank).into(), saturate(ranks).into());
        Self::adopt(Handle::made_by(|output| {
            lifecycle::init_rank(id, rank, ranks, Blocking::Always, Wish::Host, output, When::Now)
        })?)
    }

    /// Joins the job that this process was launched in.
    pub fn init_from_env() -> Result<Self> {
        Self::adopt(Handle::made_by(|output| {
            lifecycle::init_from_environment(Blocking::Always, Wish::Host, output, When::Now)
        })?)
    }

    /// Every rank of a new communicator, for a thread each.
    pub fn init_all(ranks: usize) -> Result<Vec<Self>> {
        lifecycle::init_all(saturate(ranks).into(), Blocking::Always, |_| Wish::Host)?
            .into_iter()
            .map(Self::adopt)
            .collect()
    }

    /// A communicator of the ranks that give the same colour, in the order of their keys. All ranks must call it.
    pub fn split(&self, colour: Option<u16>, key: i32) -> Result<Option<Self>> {
        let colour = colour.map_or(-1, i32::from);
        let child = Handle::made_by(|output| lifecycle::split(self.handle, colour, key, None, output, When::Now))?;
        (child.0 != 0).then(|| Self::adopt(child)).transpose()
    }

    fn adopt(handle: Handle) -> Result<Self> {
        handle.control().map(|control| Self { handle, rank: control.rank, ranks: control.ranks })
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// How this rank reaches a peer.
    pub fn route_to(&self, peer: usize) -> Result<Route> {
        ensure!(
            peer < self.ranks,
            InvalidArgument,
            "peer {peer} is out of range: the ranks are 0 to {}",
            self.ranks - 1
        );
        let control = self.handle.control()?;
        let network = control.fabric().and_then(|fabric| fabric.route(peer).err());
        Ok(match network {
            None => Route::SharedMemory,
            Some(network) if network.has_rdma_to(peer) => Route::Rdma,
            Some(network) => Route::Tcp(network.address_of(peer).map(|address| address.ip())),
        })
    }

    /// Frees a call that another thread is blocked in. Every later call fails.
    pub fn abort(&self) {
        let _ = lifecycle::abort(self.handle);
    }

    /// Like [`Self::abort`], but the communicator can still be shrunk or split.
    pub fn revoke(&self) -> Result<()> {
        recovery::revoke(self.handle)
    }

    /// The ranks that are known to be gone or silent, in ascending order.
    pub fn failed_ranks(&self) -> Result<Vec<usize>> {
        recovery::failed_ranks(self.handle)
    }

    /// A communicator of the ranks that are not excluded, in their order. Those alone call it, with the same list.
    pub fn shrink(&self, excluded: &[usize]) -> Result<Self> {
        let excluded: Vec<_> = excluded.iter().copied().map(saturate).collect();
        Self::adopt(Handle::made_by(|output| recovery::shrink(self.handle, &excluded, false, None, output, When::Now))?)
    }

    /// An id for the next [`Self::grow`]. One rank makes it, and hands it to the newcomers.
    pub fn unique_id(&self) -> Result<UniqueId> {
        recovery::unique_id(self.handle)
    }

    /// A communicator of `ranks` ranks: all of this one's, which make this call, and newcomers, which give the id of
    /// [`Self::unique_id`] to [`Self::init_rank`].
    pub fn grow(&self, ranks: usize) -> Result<Self> {
        let ranks = saturate(ranks).into();
        Self::adopt(Handle::made_by(|output| recovery::grow(self.handle, ranks, None, None, output, When::Now))?)
    }

    /// How long a call waits for a live peer to make its own; `None` is for ever.
    pub fn set_timeout(&self, limit: Option<Duration>) -> Result<()> {
        self.handle.control().map(|control| control.change_limits(|limits| limits.arrival = limit.map(bounded)))
    }

    /// How long each hop of a call may take once the peers are in it; `None` is for ever.
    pub fn set_hop_budget(&self, budget: Option<Duration>) -> Result<()> {
        self.handle.control().map(|control| control.change_limits(|limits| limits.hop_budget = budget.map(bounded)))
    }

    /// Without `send`, the call is in place.
    fn run<T: Element>(
        &self,
        kind: Kind,
        send: Option<&[T]>,
        recv: &mut [T],
        operator: Option<Operator>,
        root: usize,
    ) -> Result<()> {
        ensure!(operator != Some(Operator::PreMulSum), InvalidArgument, "a pre-multiplied sum needs the C interface");
        let blocks = Request::blocks(kind, self.ranks, self.rank == root);
        let lens = (send.map_or(recv.len(), <[T]>::len), recv.len());
        let count = lens.0.checked_div(blocks.0).unwrap_or(lens.1);
        let fits = |len: usize, blocks: usize| blocks == 0 || count.checked_mul(blocks) == Some(len);
        ensure!(
            fits(lens.0, blocks.0) && fits(lens.1, blocks.1),
            InvalidArgument,
            "{kind:?} needs buffers in the ratio {} : {}, not of {} and {} elements",
            blocks.0,
            blocks.1,
            lens.0,
            lens.1
        );
        let recv = recv.as_mut_ptr();
        let request =
            Request::new(kind, send.map_or(recv.cast_const(), <[T]>::as_ptr).cast(), recv.cast(), count, T::TYPE);
        let request = Request { reduction: operator.map(Reduction::BuiltIn), root: saturate(root), ..request };
        // SAFETY: the lengths were checked, and the call is complete when it returns.
        unsafe { calls::collective(self.handle, request, Stream::default(), When::Now) }.map(drop)
    }

    pub fn barrier(&self) -> Result<()> {
        self.run::<u8>(Kind::Barrier, None, &mut [], None, 0)
    }

    pub fn broadcast<T: Element>(&self, values: &mut [T], root: usize) -> Result<()> {
        self.run(Kind::Broadcast, None, values, None, root)
    }

    /// `recv` is ignored off the root.
    pub fn reduce<T: Element>(&self, send: &[T], recv: &mut [T], operator: Operator, root: usize) -> Result<()> {
        self.run(Kind::Reduce, Some(send), recv, Some(operator), root)
    }

    pub fn all_reduce<T: Element>(&self, send: &[T], recv: &mut [T], operator: Operator) -> Result<()> {
        self.run(Kind::AllReduce, Some(send), recv, Some(operator), 0)
    }

    pub fn all_reduce_in_place<T: Element>(&self, values: &mut [T], operator: Operator) -> Result<()> {
        self.run(Kind::AllReduce, None, values, Some(operator), 0)
    }

    pub fn reduce_scatter<T: Element>(&self, send: &[T], recv: &mut [T], operator: Operator) -> Result<()> {
        self.run(Kind::ReduceScatter, Some(send), recv, Some(operator), 0)
    }

    pub fn all_gather<T: Element>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        self.run(Kind::AllGather, Some(send), recv, None, 0)
    }

    /// `recv` is ignored off the root.
    pub fn gather<T: Element>(&self, send: &[T], recv: &mut [T], root: usize) -> Result<()> {
        self.run(Kind::Gather, Some(send), recv, None, root)
    }

    /// `send` is ignored off the root.
    pub fn scatter<T: Element>(&self, send: &[T], recv: &mut [T], root: usize) -> Result<()> {
        self.run(Kind::Scatter, Some(send), recv, None, root)
    }

    pub fn all_to_all<T: Element>(&self, send: &[T], recv: &mut [T]) -> Result<()> {
        self.run(Kind::AlltoAll, Some(send), recv, None, 0)
    }

    pub fn send<T: Element>(&self, values: &[T], to: usize, tag: u64) -> Result<()> {
        let (direction, buffer) = (Direction::To(saturate(to)), values.as_ptr().cast());
        let request = TransferRequest { direction, buffer, count: values.len(), element: T::TYPE, tag };
        // SAFETY: the slice outlives the call, which is complete when it returns.
        unsafe { calls::transfer(self.handle, &request, Stream::default(), When::Now) }.map(drop)
    }

    /// Receives from one rank, or from any, and returns the sender.
    pub fn recv<T: Element>(&self, values: &mut [T], from: Option<usize>, tag: u64) -> Result<usize> {
        let mut source = 0;
        let (direction, buffer) = (Direction::From(from.map(saturate), &raw mut source), values.as_mut_ptr().cast());
        let request = TransferRequest { direction, buffer, count: values.len(), element: T::TYPE, tag };
        // SAFETY: the slice and `source` outlive the call, which is complete when it returns.
        unsafe { calls::transfer(self.handle, &request, Stream::default(), When::Now) }?;
        Ok(source as usize)
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        let _ = lifecycle::destroy(self.handle);
    }
}
