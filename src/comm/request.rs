//! From a caller's raw arguments to checked calls. A refusal here has no effect on the communicator.
#![allow(unsafe_code)]

use super::core::Core;
use super::layout::{self, Blocks};
use super::task::Task;
use crate::engine::{Collective, Receive, Transfer};
use crate::error::{Result, ensure, error};
use crate::sys::{View, ViewMut};
use crate::types::{Descriptor, ElementType, Kind, Operator};

/// No machine addresses more, so a larger buffer is a caller's mistake, such as a negative count.
const MAX_BYTES: usize = 1 << 56;

#[derive(Clone, Copy)]
pub enum Reduction {
    BuiltIn(Operator),
    /// From `gxclRedOpCreatePreMulSum`.
    Created(i32),
}

/// For each rank, a count of elements, and optionally where in the buffer they start.
#[derive(Clone, Copy)]
pub struct Counts {
    pub counts: *const usize,
    pub displacements: *const usize,
}

/// A collective call as C makes it. Fields that its kind lacks are ignored.
#[derive(Clone, Copy)]
pub struct Request {
    pub kind: Kind,
    pub send: *const u8,
    pub recv: *mut u8,
    pub count: usize,
    pub element: ElementType,
    pub reduction: Option<Reduction>,
    pub root: i32,
}

#[inline(always)]
pub(super) fn byte_count(count: usize, element: ElementType, blocks: usize) -> Result<usize> {
    let bytes = count
        .checked_mul(element.bytes())
        .filter(|&bytes| bytes.checked_mul(blocks).is_some_and(|all| all <= MAX_BYTES));
    bytes.ok_or_else(move || {
        error!(InvalidArgument, "{count} elements of {element} overflow the limit of 2^56 bytes for a buffer")
    })
}

#[inline(always)]
pub(super) fn rank_in(core: &Core, what: &'static str, rank: i32) -> Result<usize> {
    let ranks = core.control.ranks;
    let checked = usize::try_from(rank).ok().filter(|&rank| rank < ranks);
    checked
        .ok_or_else(move || error!(InvalidArgument, "{what} {rank} is out of range: the ranks are 0 to {}", ranks - 1))
}

/// # Safety
/// Unless it is NULL, `start` must be valid for `len` bytes until the call is complete.
#[inline(always)]
unsafe fn buffer(what: &'static str, start: *const u8, len: usize) -> Result<ViewMut<'static>> {
    if len == 0 {
        return Ok(ViewMut::EMPTY);
    }
    ensure!(!start.is_null(), InvalidArgument, "the {what} buffer is NULL");
    ensure!(
        (start as usize).checked_add(len).is_some(),
        InvalidArgument,
        "the {what} buffer runs past the end of memory"
    );
    // SAFETY: the caller vouches for the memory. A send buffer's view is only read.
    Ok(unsafe { ViewMut::from_raw(start.cast_mut(), len) })
}

impl Request {
    #[inline(always)]
    pub fn new(kind: Kind, send: *const u8, recv: *mut u8, count: usize, element: ElementType) -> Self {
        Self { kind, send, recv, count, element, reduction: None, root: 0 }
    }

    /// How many blocks of `count` elements the send and receive buffers hold on a rank.
    #[inline(always)]
    pub fn blocks(kind: Kind, ranks: usize, is_root: bool) -> (usize, usize) {
        let at_root = |blocks| if is_root { blocks } else { 0 };
        match kind {
            Kind::Broadcast => (at_root(1), 1),
            Kind::Reduce => (1, at_root(1)),
            Kind::Gather => (1, at_root(ranks)),
            Kind::Scatter => (at_root(ranks), 1),
            Kind::AllGather => (1, ranks),
            Kind::ReduceScatter => (ranks, 1),
            Kind::AlltoAll => (ranks, ranks),
            _ => (1, 1),
        }
    }

    /// The call without its buffers.
    #[inline(always)]
    fn describe(self, core: &Core) -> Result<Collective<'static>> {
        let Self { kind, element, count, .. } = self;
        let root = if kind.has_root() { rank_in(core, "root", self.root)? } else { 0 };
        let (operator, scalar) = match self.reduction {
            None => (None, None),
            Some(Reduction::BuiltIn(operator)) => (Some(operator), None),
            Some(Reduction::Created(id)) => (Some(Operator::PreMulSum), Some(core.operators.scalar(id, element)?)),
        };
        let kernel = operator.map(|operator| {
            let kernel = core.kernels.get(element, operator);
            kernel.ok_or_else(move || error!(InvalidArgument, "the operator {operator} has no meaning for {element}"))
        });
        let descriptor = Descriptor { kind, element, operator, root: root as u32, count, layout: 0 };
        let (send, recv) = (View::EMPTY, ViewMut::EMPTY);
        Ok(Collective { descriptor, send, recv, kernel: kernel.transpose()?, scalar, layout: None, whole: None })
    }

    /// # Safety
    /// The buffers that this rank uses must be NULL, which is refused, or valid until the call is complete.
    #[inline(always)]
    pub(super) unsafe fn check(self, core: &Core) -> Result<Collective<'static>> {
        let mut call = self.describe(core)?;
        let (rank, ranks, Self { kind, element, count, .. }) = (core.control.rank, core.control.ranks, self);
        // The root's buffers are the largest; measuring those makes every rank refuse alike.
        let largest = Self::blocks(kind, ranks, true);
        let bytes = byte_count(count, element, largest.0.max(largest.1))?;
        let (send_blocks, recv_blocks) = Self::blocks(kind, ranks, rank == call.descriptor.root as usize);
        // SAFETY: the caller vouches for the buffers.
        (call.send, call.recv) = unsafe {
            (*buffer("send", self.send, send_blocks * bytes)?, buffer("receive", self.recv, recv_blocks * bytes)?)
        };
        let own_block = |buffer: View, blocks| buffer.address() + if blocks > 1 { rank * bytes } else { 0 };
        if call.send.overlaps(*call.recv) && own_block(call.send, send_blocks) != own_block(*call.recv, recv_blocks) {
            return Err(layout::partial_overlap());
        }
        Ok(call)
    }

    /// For the variable-count kinds, with the counts of the send buffer and of the receive buffer.
    ///
    /// # Safety
    /// As for [`Self::check`]; and the arrays must be NULL or hold a value for each rank.
    pub(super) unsafe fn check_variable(self, counts: [Counts; 2], core: &mut Core) -> Result<Task> {
        let mut call = self.describe(core)?;
        let (rank, ranks) = (core.control.rank, core.control.ranks);
        let array = |start: *const usize| {
            // SAFETY: the caller vouches for the arrays.
            (!start.is_null()).then(|| unsafe { View::from_raw(start.cast(), ranks * size_of::<usize>()) })
        };
        let [send, recv] =
            counts.map(|it| Some(Blocks { counts: array(it.counts)?, displacements: array(it.displacements) }));
        let (send, recv) = send.zip(recv).ok_or_else(|| error!(InvalidArgument, "an array of counts is NULL"))?;
        let mut layout = core.spare_layouts.pop().unwrap_or_default();
        let (send_len, recv_len) = layout::measure(&mut layout, &mut call.descriptor, rank, send, recv)?;
        // SAFETY: the caller vouches for the buffers.
        (call.send, call.recv) =
            unsafe { (*buffer("send", self.send, send_len)?, buffer("receive", self.recv, recv_len)?) };
        layout::check_overlap(&mut layout, call.send.address(), call.recv.address())?;
        Ok(Task::Collective(call, Some(layout)))
    }
}

/// A send or a receive as C makes it.
#[derive(Clone, Copy)]
pub struct TransferRequest {
    pub direction: Direction,
    pub buffer: *const u8,
    pub count: usize,
    pub element: ElementType,
    pub tag: u64,
}

#[derive(Clone, Copy)]
pub enum Direction {
    To(i32),
    /// `None` is any source. The sender's rank is stored at the pointer, unless that is NULL.
    From(Option<i32>, *mut i32),
}

impl TransferRequest {
    /// # Safety
    /// The pointers must be NULL, or valid until the call is complete.
    pub(super) unsafe fn check(&self, core: &Core) -> Result<Transfer> {
        let (bytes, Self { tag, element, .. }) = (byte_count(self.count, self.element, 1)?, *self);
        // SAFETY: the caller vouches for the pointers.
        Ok(unsafe {
            match self.direction {
                Direction::To(to) => Transfer::Send {
                    to: rank_in(core, "peer", to)?,
                    tag,
                    element,
                    buffer: *buffer("send", self.buffer, bytes)?,
                },
                Direction::From(from, source) => Transfer::Receive(Receive {
                    from: from.map(|from| rank_in(core, "peer", from)).transpose()?,
                    tag,
                    element,
                    buffer: buffer("receive", self.buffer, bytes)?,
                    source: buffer("source", source.cast(), if source.is_null() { 0 } else { size_of::<i32>() })?,
                }),
            }
        })
    }
}
