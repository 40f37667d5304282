//! Every call that communicates: it checks the lengths of the buffers, and makes the raw call.
#![allow(unsafe_code)]

use super::buffers::{Blocks, Input, Location, Output, RawBuffer};
use super::communicator::{Communicator, NewCommunicator, c_rank};
use super::element::Element;
use super::gpu::CudaStream;
use crate::error::{Result, ensure};
use crate::raw::{self, BlockCounts, CollectiveArgs, CollectiveKind, Counts, ReceiveArgs, Reduction, SendArgs, Status};
use std::marker::PhantomData;

/// Makes calls on one communicator. [`Group::on`](crate::Group::on) gives one that adds them to the group, and
/// [`Communicator::on_stream`] one that puts each on a CUDA stream. The buffers stay borrowed for `'a`.
///
/// A host communicator takes slices, and a device communicator takes device memory. A collective moves blocks of equal
/// length, and each buffer holds either one block or one for each rank. A buffer that only the root uses may be empty on
/// the other ranks.
pub struct Calls<'group, 'a> {
    comm: &'group Communicator,
    stream: CudaStream,
    group: Option<OpenGroup<'group>>,
    /// Invariant, so that a call cannot be given a buffer that lives for less than its group needs.
    buffers: PhantomData<fn(&'a ()) -> &'a ()>,
}

pub(super) struct OpenGroup<'group> {
    pub raw: &'group mut raw::Group,
    pub id: u64,
}

impl Communicator {
    /// The calls of a device communicator. Each returns as soon as it is on the stream.
    pub fn on_stream<'a>(&self, stream: CudaStream) -> Calls<'_, 'a> {
        Calls::new(self, None).on_stream(stream)
    }
}

impl<'group, 'a> Calls<'group, 'a> {
    /// The calls of `group` must complete, or be dropped, within `'a`.
    #[inline]
    pub(super) fn new(comm: &'group Communicator, group: Option<OpenGroup<'group>>) -> Self {
        Self { comm, stream: CudaStream::DEFAULT, group, buffers: PhantomData }
    }

    /// Puts the calls on this stream, and not on the default one.
    pub fn on_stream(self, stream: CudaStream) -> Self {
        Self { stream, ..self }
    }

    /// Completes once every rank has made the call.
    pub fn barrier(&mut self) -> Result<()> {
        let nothing = RawBuffer::<u8>::host(std::ptr::null_mut(), 0);
        self.collective(CollectiveKind::Barrier, nothing, nothing, None, 0)
    }

    /// Copies the root's values to every rank.
    pub fn broadcast<T: Element>(&mut self, values: impl Into<Output<'a, T>>, root: usize) -> Result<()> {
        let Output(values, _) = values.into();
        self.collective(CollectiveKind::Broadcast, values, values, None, root)
    }

    /// Copies the root's `send` to every rank's `recv`.
    pub fn broadcast_from<T: Element>(
        &mut self,
        send: impl Into<Input<'a, T>>,
        recv: impl Into<Output<'a, T>>,
        root: usize,
    ) -> Result<()> {
        self.collective(CollectiveKind::Broadcast, send.into().0, recv.into().0, None, root)
    }

    /// Reduces every rank's `send` into the root's `recv`.
    pub fn reduce<T: Element>(
        &mut self,
        send: impl Into<Input<'a, T>>,
        recv: impl Into<Output<'a, T>>,
        operator: impl Into<Reduction>,
        root: usize,
    ) -> Result<()> {
        self.collective(CollectiveKind::Reduce, send.into().0, recv.into().0, Some(operator.into()), root)
    }

    /// Reduces every rank's `send` into every rank's `recv`.
    pub fn all_reduce<T: Element>(
        &mut self,
        send: impl Into<Input<'a, T>>,
        recv: impl Into<Output<'a, T>>,
        operator: impl Into<Reduction>,
    ) -> Result<()> {
        self.collective(CollectiveKind::AllReduce, send.into().0, recv.into().0, Some(operator.into()), 0)
    }

    pub fn all_reduce_in_place<T: Element>(
        &mut self,
        values: impl Into<Output<'a, T>>,
        operator: impl Into<Reduction>,
    ) -> Result<()> {
        let Output(values, _) = values.into();
        self.collective(CollectiveKind::AllReduce, values, values, Some(operator.into()), 0)
    }

    /// Reduces every rank's `send`, and gives rank r block r of the result.
    pub fn reduce_scatter<T: Element>(
        &mut self,
        send: impl Into<Input<'a, T>>,
        recv: impl Into<Output<'a, T>>,
        operator: impl Into<Reduction>,
    ) -> Result<()> {
        self.collective(CollectiveKind::ReduceScatter, send.into().0, recv.into().0, Some(operator.into()), 0)
    }

    /// Puts rank r's `send` in block r of every rank's `recv`.
    pub fn all_gather<T: Element>(
        &mut self,
        send: impl Into<Input<'a, T>>,
        recv: impl Into<Output<'a, T>>,
    ) -> Result<()> {
        self.collective(CollectiveKind::AllGather, send.into().0, recv.into().0, None, 0)
    }

    /// Puts rank r's `send` in block r of the root's `recv`.
    pub fn gather<T: Element>(
        &mut self,
        send: impl Into<Input<'a, T>>,
        recv: impl Into<Output<'a, T>>,
        root: usize,
    ) -> Result<()> {
        self.collective(CollectiveKind::Gather, send.into().0, recv.into().0, None, root)
    }

    /// Gives rank r block r of the root's `send`.
    pub fn scatter<T: Element>(
        &mut self,
        send: impl Into<Input<'a, T>>,
        recv: impl Into<Output<'a, T>>,
        root: usize,
    ) -> Result<()> {
        self.collective(CollectiveKind::Scatter, send.into().0, recv.into().0, None, root)
    }

    /// Puts block j of rank i's `send` in block i of rank j's `recv`.
    pub fn all_to_all<T: Element>(
        &mut self,
        send: impl Into<Input<'a, T>>,
        recv: impl Into<Output<'a, T>>,
    ) -> Result<()> {
        self.collective(CollectiveKind::AlltoAll, send.into().0, recv.into().0, None, 0)
    }

    /// [`Self::all_to_all`] with blocks of any length. Each count must equal the one that the peer gives for this rank.
    pub fn all_to_all_v<T: Element>(
        &mut self,
        send: impl Into<Input<'a, T>>,
        send_blocks: Blocks,
        recv: impl Into<Output<'a, T>>,
        recv_blocks: Blocks,
    ) -> Result<()> {
        let Input(send, _) = send.into();
        let Output(recv, _) = recv.into();
        let ranks = self.comm.ranks();
        let check = || Ok((send_blocks.check(ranks, send.len)?, recv_blocks.check(ranks, recv.len)?));
        self.variable_collective(CollectiveKind::AlltoAllv, send, recv, None, check())
    }

    /// [`Self::all_gather`] with blocks of any length. All ranks give the same counts.
    pub fn all_gather_v<T: Element>(
        &mut self,
        send: impl Into<Input<'a, T>>,
        recv: impl Into<Output<'a, T>>,
        recv_blocks: Blocks,
    ) -> Result<()> {
        let Input(send, _) = send.into();
        let Output(recv, _) = recv.into();
        let counts = self.check_shared_counts(recv_blocks, recv.len, send.len);
        self.variable_collective(CollectiveKind::AllGatherv, send, recv, None, counts)
    }

    /// [`Self::reduce_scatter`] with blocks of any length, which follow each other. All ranks give the same counts.
    pub fn reduce_scatter_v<T: Element>(
        &mut self,
        send: impl Into<Input<'a, T>>,
        recv: impl Into<Output<'a, T>>,
        counts: &[usize],
        operator: impl Into<Reduction>,
    ) -> Result<()> {
        let Input(send, _) = send.into();
        let Output(recv, _) = recv.into();
        let counts = self.check_shared_counts(Blocks::packed(counts), send.len, recv.len);
        self.variable_collective(CollectiveKind::ReduceScatterv, send, recv, Some(operator.into()), counts)
    }

    /// Messages with one tag, from one rank to another, keep their order.
    pub fn send<T: Element>(&mut self, values: impl Into<Input<'a, T>>, to: usize, tag: u64) -> Result<()> {
        let Input(values, _) = values.into();
        self.issue(|calls| {
            calls.check_buffer(values)?;
            let args =
                SendArgs { buffer: values.start.cast(), count: values.len, element: T::TYPE, to: c_rank(to), tag };
            // SAFETY: the buffer is borrowed until the call is complete.
            unsafe { calls.comm.handle.send(args, calls.stream.0, calls.raw_group()) }
        })
    }

    /// Receives the next message with this tag from a rank. It must have exactly as many bytes as `values`.
    pub fn recv<T: Element>(&mut self, values: impl Into<Output<'a, T>>, from: usize, tag: u64) -> Result<()> {
        self.receive(values.into().0, Some(from), tag, None)
    }

    /// Receives the next message with this tag from any rank, and stores that rank in `source`. On a device communicator
    /// `source` must be `None`, since the call outlasts the borrow.
    pub fn recv_from_any<T: Element>(
        &mut self,
        values: impl Into<Output<'a, T>>,
        tag: u64,
        source: Option<&'a mut i32>,
    ) -> Result<()> {
        self.receive(values.into().0, None, tag, source)
    }

    /// [`Communicator::split`] in a group. `child` has the new communicator when the group is complete.
    pub fn split(&mut self, color: Option<u16>, key: i32, child: &'a mut NewCommunicator) -> Result<()> {
        // SAFETY: `child` is borrowed until the call is complete, and a split is complete before its stream is.
        let output = unsafe { child.output() };
        self.issue(|calls| calls.comm.handle.split(color.map_or(-1, i32::from), key, None, output, calls.raw_group()))
    }

    /// [`Communicator::finalize`] in a group.
    pub fn finalize(&mut self) -> Result<()> {
        self.issue(|calls| calls.comm.handle.finalize(calls.raw_group()))
    }

    fn raw_group(&mut self) -> Option<&mut raw::Group> {
        self.group.as_mut().map(|group| &mut *group.raw)
    }

    /// Makes one raw call. As in C, a call that is refused makes its whole group fail.
    #[inline]
    fn issue(&mut self, call: impl FnOnce(&mut Self) -> Result<Status>) -> Result<()> {
        let Err(refusal) = call(self) else { return Ok(()) };
        if let Some(group) = self.raw_group() {
            group.refuse(refusal.clone());
        }
        Err(refusal)
    }

    #[inline]
    fn check_buffer<T>(&self, buffer: RawBuffer<T>) -> Result<()> {
        // A slice could be pinned memory, which a call on a stream would go on using after the borrow has ended.
        let usable = if self.comm.cuda_device().is_some() { Location::Device } else { Location::Host };
        ensure!(
            buffer.len == 0 || buffer.location == usable,
            InvalidArgument,
            "a host communicator takes slices, and a device communicator takes device memory"
        );
        ensure!(
            buffer.group.is_none() || buffer.group == self.group.as_ref().map(|group| group.id),
            InvalidArgument,
            "a shared buffer serves only the group that has made it"
        );
        Ok(())
    }

    /// For a collective whose ranks all give the same counts, and one of whose buffers is this rank's block alone.
    fn check_shared_counts(&self, blocks: Blocks, whole_len: usize, own_len: usize) -> Result<(Counts, Counts)> {
        let counts = blocks.check(self.comm.ranks(), whole_len)?;
        blocks.check_own_block(self.comm.rank(), own_len)?;
        Ok((counts, counts))
    }

    #[inline]
    fn collective<T: Element>(
        &mut self,
        kind: CollectiveKind,
        send: RawBuffer<T>,
        recv: RawBuffer<T>,
        reduction: Option<Reduction>,
        root: usize,
    ) -> Result<()> {
        self.issue(|calls| {
            calls.check_buffer(send)?;
            calls.check_buffer(recv)?;
            let blocks = BlockCounts::of(kind, calls.comm.ranks(), calls.comm.rank() == root);
            let count = blocks.count_for_lengths(kind, send.len, recv.len)?;
            let args = CollectiveArgs::new(kind, send.start.cast(), recv.start.cast(), count, T::TYPE);
            let args = CollectiveArgs { reduction, root: c_rank(root), ..args };
            // SAFETY: the lengths have been checked, and the buffers are borrowed until the call is complete.
            unsafe { calls.comm.handle.collective(args, calls.stream.0, calls.raw_group()) }
        })
    }

    /// `counts` are those of the send and the receive buffer, which must have been checked against their lengths.
    fn variable_collective<T: Element>(
        &mut self,
        kind: CollectiveKind,
        send: RawBuffer<T>,
        recv: RawBuffer<T>,
        reduction: Option<Reduction>,
        counts: Result<(Counts, Counts)>,
    ) -> Result<()> {
        self.issue(|calls| {
            calls.check_buffer(send)?;
            calls.check_buffer(recv)?;
            let (send_counts, recv_counts) = counts?;
            let args = CollectiveArgs {
                reduction,
                ..CollectiveArgs::new(kind, send.start.cast(), recv.start.cast(), 0, T::TYPE)
            };
            let handle = calls.comm.handle;
            // SAFETY: the blocks lie within the buffers, which are borrowed until the call is complete.
            unsafe { handle.variable_collective(args, send_counts, recv_counts, calls.stream.0, calls.raw_group()) }
        })
    }

    fn receive<T: Element>(
        &mut self,
        values: RawBuffer<T>,
        from: Option<usize>,
        tag: u64,
        source: Option<&'a mut i32>,
    ) -> Result<()> {
        self.issue(|calls| {
            calls.check_buffer(values)?;
            let source = source.map_or(std::ptr::null_mut(), std::ptr::from_mut);
            calls.check_buffer(RawBuffer::host(source, usize::from(!source.is_null())))?;
            let from = from.map(c_rank);
            let args =
                ReceiveArgs { buffer: values.start.cast(), count: values.len, element: T::TYPE, from, tag, source };
            // SAFETY: the buffer and `source` are borrowed until the call is complete.
            unsafe { calls.comm.handle.receive(args, calls.stream.0, calls.raw_group()) }
        })
    }
}
