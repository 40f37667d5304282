//! From a caller's raw arguments to checked calls. A refusal here has no effect on the communicator.
#![allow(unsafe_code)]

use super::layout::{self, Blocks, byte_count};
use super::state::ArgumentContext;
use crate::backend::{BlockCounts, Buffer, Collective, CollectiveCall, ReceiveCall, SendCall};
use crate::error::{Result, ensure, error};
use crate::schedule::Layout;
use crate::sys::{View, ViewMut};
use crate::types::{CollectiveKind, Descriptor, ElementType, Operator};
use std::fmt::Display;

/// The operator of a collective that reduces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    BuiltIn(Operator),
    /// The id of a pre-multiplied sum that has been created on the communicator.
    Created(i32),
}

/// For each rank, a count of elements, and where in the buffer they start.
#[derive(Clone, Copy, Debug)]
pub struct Counts {
    pub counts: *const usize,
    /// If it is NULL, the blocks follow each other in the order of the ranks.
    pub displacements: *const usize,
}

/// The arguments of a collective, as C gives them. Those that its kind lacks are ignored.
#[derive(Clone, Copy, Debug)]
pub struct CollectiveArgs {
    pub kind: CollectiveKind,
    pub send: *const u8,
    pub recv: *mut u8,
    /// The count of elements in one block. A buffer holds one block, or one for each rank.
    pub count: usize,
    pub element: ElementType,
    pub reduction: Option<Reduction>,
    pub root: i32,
}

#[derive(Clone, Copy, Debug)]
pub struct SendArgs {
    pub buffer: *const u8,
    pub count: usize,
    pub element: ElementType,
    pub to: i32,
    pub tag: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct ReceiveArgs {
    pub buffer: *mut u8,
    pub count: usize,
    pub element: ElementType,
    /// `None` takes a message from any rank.
    pub from: Option<i32>,
    pub tag: u64,
    /// Gets the sender's rank, unless it is NULL.
    pub source: *mut i32,
}

/// Checks that a caller's number is that of one of the `ranks`. `what` names the argument in the error.
#[inline(always)]
pub(super) fn check_rank(
    what: &'static str,
    rank: impl TryInto<usize> + Copy + Display,
    ranks: usize,
) -> Result<usize> {
    match rank.try_into() {
        Ok(rank) if rank < ranks => Ok(rank),
        _ => Err(error!(InvalidArgument, "{what} {} is out of range: the ranks are 0 to {}", { rank }, ranks - 1)),
    }
}

/// # Safety
/// Unless it is NULL, `start` must be valid for `len` bytes for as long as the view is used.
#[inline(always)]
unsafe fn check_buffer<'a>(what: &'static str, start: *const u8, len: usize) -> Result<ViewMut<'a>> {
    if len == 0 {
        return Ok(ViewMut::EMPTY);
    }
    ensure!(!start.is_null(), InvalidArgument, "the {what} buffer is NULL");
    ensure!(
        (start as usize).checked_add(len).is_some(),
        InvalidArgument,
        "the {what} buffer runs past the end of memory"
    );
    // SAFETY: the caller keeps the memory valid. The view of a send buffer is only read.
    Ok(unsafe { ViewMut::from_raw(start.cast_mut(), len) })
}

impl CollectiveArgs {
    /// The arguments of a call without an operator or a root.
    #[inline(always)]
    pub fn new(kind: CollectiveKind, send: *const u8, recv: *mut u8, count: usize, element: ElementType) -> Self {
        Self { kind, send, recv, count, element, reduction: None, root: 0 }
    }

    /// Checks all but the buffers, which it leaves empty.
    #[inline(always)]
    fn check_all_but_buffers(self, context: &ArgumentContext) -> Result<Collective<'_>> {
        let Self { kind, element, count, .. } = self;
        let reduces = matches!(
            kind,
            CollectiveKind::Reduce
                | CollectiveKind::AllReduce
                | CollectiveKind::ReduceScatter
                | CollectiveKind::ReduceScatterv
        );
        let root = if kind.has_root() { check_rank("root", self.root, context.ranks)? } else { 0 };
        let (operator, scalar) = match self.reduction {
            _ if !reduces => (None, None),
            None => return Err(error!(InvalidArgument, "a reduction needs an operator")),
            Some(Reduction::BuiltIn(Operator::PreMulSum)) => {
                return Err(error!(InvalidArgument, "a pre-multiplied sum must be created first, with its scalar"));
            }
            Some(Reduction::BuiltIn(operator)) => (Some(operator), None),
            Some(Reduction::Created(id)) => {
                let (operator, scalar) = context.operators.resolve(id, element)?;
                (Some(operator), scalar)
            }
        };
        ensure!(
            kind == CollectiveKind::AllReduce || !operator.is_some_and(Operator::is_compressed),
            InvalidArgument,
            "a compressed sum serves only AllReduce, not {:?}",
            { kind }
        );
        let kernel = match operator {
            None => None,
            Some(operator) => {
                let has_no_meaning =
                    move || error!(InvalidArgument, "the operator {operator} has no meaning for {element}");
                Some(context.kernels.get(element, operator).ok_or_else(has_no_meaning)?)
            }
        };
        let descriptor = Descriptor { kind, element, operator, root: root as u32, count, layout_hash: 0 };
        Ok(Collective { kernel, scalar, ..Collective::without_reduction(descriptor, View::EMPTY, ViewMut::EMPTY) })
    }

    /// Checks a call with fixed counts.
    ///
    /// # Safety
    /// The buffers that this rank uses must be NULL, which is refused, or valid for as long as the result is used.
    #[inline(always)]
    pub(super) unsafe fn check(self, context: &ArgumentContext) -> Result<Collective<'_>> {
        use CollectiveKind::*;
        let Self { kind, element, count, .. } = self;
        let ArgumentContext { rank, ranks, .. } = *context;
        ensure!(
            !matches!(kind, AlltoAllv | AllGatherv | ReduceScatterv | Split | Exchange | GatherParts),
            InvalidArgument,
            "{:?} is no collective with fixed counts",
            { kind }
        );
        let mut call = self.check_all_but_buffers(context)?;
        // The root's buffers are the largest. Measuring those makes every rank refuse alike.
        let at_root = BlockCounts::of(kind, ranks, true);
        let bytes = byte_count(count, element, at_root.send.max(at_root.recv))?;
        let blocks = BlockCounts::of(kind, ranks, rank == call.descriptor.root as usize);
        // SAFETY: the caller keeps the buffers valid.
        unsafe {
            call.send = *check_buffer("send", self.send, blocks.send * bytes)?;
            call.recv = check_buffer("receive", self.recv, blocks.recv * bytes)?;
        }
        // Buffers may overlap only in a call in place, where the rank's own block is at the same address in both.
        let own_block = |buffer: View, blocks| buffer.address() + if blocks > 1 { rank * bytes } else { 0 };
        if call.send.overlaps(*call.recv) && own_block(call.send, blocks.send) != own_block(*call.recv, blocks.recv) {
            return Err(layout::partial_overlap());
        }
        Ok(call)
    }

    /// Checks a call with variable counts. `layout` is memory to reuse.
    ///
    /// # Safety
    /// The buffers and the scalar must be NULL, or valid for as long as the result lives. The arrays must be NULL, or hold
    /// a value for each rank.
    pub(super) unsafe fn check_variable(
        self,
        send_counts: Counts,
        recv_counts: Counts,
        context: &ArgumentContext,
        mut layout: Box<Layout>,
    ) -> Result<CollectiveCall> {
        use CollectiveKind::*;
        let kind = self.kind;
        ensure!(
            matches!(kind, AlltoAllv | AllGatherv | ReduceScatterv),
            InvalidArgument,
            "{kind:?} is no collective with variable counts"
        );
        let mut call = self.check_all_but_buffers(context)?;
        // SAFETY: the caller keeps the arrays, the buffers and the scalar valid.
        unsafe {
            let send = send_counts.check(context.ranks)?;
            let recv = recv_counts.check(context.ranks)?;
            let lengths = layout::measure(&mut layout, &mut call.descriptor, context.rank, send, recv)?;
            call.send = *check_buffer("send", self.send, lengths.send)?;
            call.recv = check_buffer("receive", self.recv, lengths.recv)?;
            layout::check_overlap(&mut layout, call.send.address(), call.recv.address())?;
            Ok(CollectiveCall::new(call, Some(layout)))
        }
    }
}

impl Counts {
    /// # Safety
    /// Each array must be NULL, or hold `ranks` values for as long as the result is used.
    unsafe fn check<'a>(self, ranks: usize) -> Result<Blocks<'a>> {
        ensure!(!self.counts.is_null(), InvalidArgument, "an array of counts is NULL");
        // SAFETY: the caller keeps the arrays valid, and NULL is ruled out.
        let view = |start: *const usize| unsafe { View::from_raw(start.cast(), ranks * size_of::<usize>()) };
        let displacements = if self.displacements.is_null() { None } else { Some(view(self.displacements)) };
        Ok(Blocks { counts: view(self.counts), displacements })
    }
}

impl SendArgs {
    /// # Safety
    /// The buffer must be NULL, or valid for as long as the result lives.
    pub(super) unsafe fn check(self, ranks: usize) -> Result<SendCall> {
        let bytes = byte_count(self.count, self.element, 1)?;
        let to = check_rank("peer", self.to, ranks)?;
        // SAFETY: the caller keeps the buffer valid.
        let buffer = unsafe { Buffer::new(*check_buffer("send", self.buffer, bytes)?) };
        Ok(SendCall { to, tag: self.tag, element: self.element, buffer })
    }
}

impl ReceiveArgs {
    /// # Safety
    /// The buffer and `source` must be NULL, or valid for as long as the result lives.
    pub(super) unsafe fn check(self, ranks: usize) -> Result<ReceiveCall> {
        let bytes = byte_count(self.count, self.element, 1)?;
        let from = self.from.map(|from| check_rank("peer", from, ranks)).transpose()?;
        let source_bytes = if self.source.is_null() { 0 } else { size_of::<i32>() };
        // SAFETY: the caller keeps both valid.
        unsafe {
            let buffer = Buffer::new(*check_buffer("receive", self.buffer, bytes)?);
            let source = Buffer::new(*check_buffer("source", self.source.cast(), source_bytes)?);
            Ok(ReceiveCall { from, tag: self.tag, element: self.element, buffer, source })
        }
    }
}
