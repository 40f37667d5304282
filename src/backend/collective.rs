//! One rank's part in a collective call, with checked arguments.
#![allow(unsafe_code)]

use crate::error::{Result, ensure};
use crate::reduce::Kernel;
use crate::schedule::{Layout, Span};
use crate::sys::{View, ViewMut};
use crate::types::{CollectiveKind, Descriptor};

/// The arguments of a collective, as the algorithms see them.
#[derive(Clone, Copy)]
pub struct Collective<'a> {
    pub descriptor: Descriptor,
    /// A buffer that this rank's part ignores is empty.
    pub send: View<'a>,
    pub recv: ViewMut<'a>,
    /// The reduction kernel, for a collective that reduces.
    pub kernel: Option<Kernel>,
    pub scalar: Option<Scalar<'a>>,
    /// Where the blocks are, for a collective with variable counts.
    pub layout: Option<&'a Layout>,
    pub origin: Origin<'a>,
}

/// What a collective is run for, which decides how it counts among the rank's calls.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// It is a call in its own right.
    Call,
    /// It carries the summaries of this exchange, and counts as the exchange.
    Exchange(&'a Descriptor),
    /// It is a chunk of a staged call, which has been recorded already, or a vote during init.
    Step,
    /// It is a chunk of a staged call in which only the ranks of this rank's rail take part, which
    /// `links/participants.rs` explains. It is an all-reduce whose send buffer holds a partial result.
    RailStep,
}

/// The factor of a pre-multiplied sum, which is one element.
#[derive(Clone, Copy)]
pub enum Scalar<'a> {
    Bits(u64),
    /// The factor is read from this memory when the call runs.
    At(View<'a>),
}

impl Scalar<'_> {
    pub fn bits(self) -> u64 {
        match self {
            Self::Bits(bits) => bits,
            Self::At(element) => {
                let mut bytes = [0; 8];
                ViewMut::of(&mut bytes).copy_from(element);
                u64::from_le_bytes(bytes)
            }
        }
    }
}

/// How many blocks of `count` elements each buffer of a collective holds on one rank.
#[derive(Clone, Copy)]
pub struct BlockCounts {
    pub send: usize,
    pub recv: usize,
}

impl BlockCounts {
    #[inline(always)]
    pub fn of(kind: CollectiveKind, ranks: usize, is_root: bool) -> Self {
        let at_root = |blocks| if is_root { blocks } else { 0 };
        match kind {
            CollectiveKind::Broadcast => Self { send: at_root(1), recv: 1 },
            CollectiveKind::Reduce => Self { send: 1, recv: at_root(1) },
            CollectiveKind::Gather => Self { send: 1, recv: at_root(ranks) },
            CollectiveKind::Scatter => Self { send: at_root(ranks), recv: 1 },
            CollectiveKind::AllGather | CollectiveKind::AllGatherv => Self { send: 1, recv: ranks },
            CollectiveKind::ReduceScatter | CollectiveKind::ReduceScatterv => Self { send: ranks, recv: 1 },
            CollectiveKind::AlltoAll | CollectiveKind::AlltoAllv => Self { send: ranks, recv: ranks },
            _ => Self { send: 1, recv: 1 },
        }
    }

    /// The count of a call whose buffers have these lengths in elements. It fails unless they fit each other.
    #[inline]
    pub fn count_for_lengths(self, kind: CollectiveKind, send_len: usize, recv_len: usize) -> Result<usize> {
        let count = send_len.checked_div(self.send).unwrap_or(recv_len);
        let fits = |len: usize, blocks: usize| blocks == 0 || count.checked_mul(blocks) == Some(len);
        ensure!(
            fits(send_len, self.send) && fits(recv_len, self.recv),
            InvalidArgument,
            "{kind:?} needs buffers in the ratio {} : {}, not of {send_len} and {recv_len} elements",
            self.send,
            self.recv
        );
        Ok(count)
    }
}

impl<'a> Collective<'a> {
    /// A collective with fixed counts that only moves data.
    pub fn without_reduction(descriptor: Descriptor, send: View<'a>, recv: ViewMut<'a>) -> Self {
        Self { descriptor, send, recv, kernel: None, scalar: None, layout: None, origin: Origin::Call }
    }

    /// The descriptor that goes into the history hash and the flight recorder, and so into error messages. A step has none.
    #[inline(always)]
    pub fn recorded(&self) -> Option<&Descriptor> {
        match self.origin {
            Origin::Call => Some(&self.descriptor),
            Origin::Exchange(exchange) => Some(exchange),
            Origin::Step | Origin::RailStep => None,
        }
    }

    /// Where the block for `rank` lies, in a send buffer that has a block for each rank.
    #[inline(always)]
    pub fn send_span(&self, rank: usize) -> Span {
        match self.layout {
            Some(layout) => layout.send[rank],
            None => self.even_span(rank),
        }
    }

    /// The block for `rank`, in a send buffer that has a block for each rank.
    #[inline(always)]
    pub fn send_block(&self, rank: usize) -> View<'a> {
        let span = self.send_span(rank);
        self.send.slice(span.offset, span.len)
    }

    /// The block from `rank`, in a receive buffer that has a block for each rank.
    #[inline(always)]
    pub fn recv_block(&self, rank: usize) -> ViewMut<'a> {
        let span = match self.layout {
            Some(layout) => layout.recv[rank],
            None => self.even_span(rank),
        };
        self.recv.slice(span.offset, span.len)
    }

    #[inline(always)]
    fn even_span(&self, rank: usize) -> Span {
        let len = self.descriptor.bytes();
        Span { offset: rank * len, len }
    }
}

/// A [`Collective`] in a queue. Like a [`Buffer`](super::Buffer), it lends its views only for as long as it lives.
pub struct CollectiveCall {
    /// Its `layout` is always `None`, since it cannot refer to the field below. Its `origin` is never
    /// [`Origin::Exchange`], which would borrow too.
    collective: Collective<'static>,
    layout: Option<Box<Layout>>,
}

impl CollectiveCall {
    /// # Safety
    /// The buffers and the scalar of `collective` must stay valid for as long as the result lives.
    #[inline(always)]
    pub unsafe fn new(collective: Collective, layout: Option<Box<Layout>>) -> Self {
        let origin = if collective.recorded().is_some() { Origin::Call } else { Origin::Step };
        let collective = Collective { layout: None, origin, ..collective };
        // SAFETY: only the lifetime changes. The caller keeps the memory valid, and no other reference is left.
        let collective = unsafe { std::mem::transmute::<Collective<'_>, Collective<'static>>(collective) };
        Self { collective, layout }
    }

    pub fn get(&self) -> Collective<'_> {
        Collective { layout: self.layout.as_deref(), ..self.collective }
    }

    /// The collective, if it has fixed counts. Unlike [`Self::get`], this copies nothing.
    #[inline(always)]
    pub fn with_fixed_counts(&self) -> Option<&Collective<'_>> {
        self.layout.is_none().then_some(&self.collective)
    }

    /// Gives up the layout, so that a later call can reuse its memory.
    pub fn into_layout(self) -> Option<Box<Layout>> {
        self.layout
    }

    /// A second call with the same arguments, whose buffers are the given ones.
    ///
    /// # Safety
    /// As for [`Self::new`].
    pub unsafe fn with_buffers(&self, send: View, recv: ViewMut) -> Self {
        // SAFETY: the caller keeps the memory valid.
        unsafe { Self::new(Collective { send, recv, ..self.collective }, self.layout.clone()) }
    }
}
