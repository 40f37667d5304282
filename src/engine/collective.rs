use crate::plan::{Layout, Span};
use crate::reduce::Kernel;
use crate::sys::{View, ViewMut};
use crate::types::Descriptor;

/// One rank's part in a collective call, with checked arguments.
#[derive(Clone, Copy)]
pub struct Collective<'a> {
    pub descriptor: Descriptor,
    /// Empty where the call ignores the buffer.
    pub send: View<'a>,
    pub recv: ViewMut<'a>,
    pub kernel: Option<Kernel>,
    pub scalar: Option<Scalar<'a>>,
    /// For the variable-count collectives.
    pub layout: Option<&'a Layout>,
    /// The caller's call, where this is one step of it.
    pub whole: Option<&'a Descriptor>,
}

/// The factor of a pre-multiplied sum: one element.
#[derive(Clone, Copy)]
pub enum Scalar<'a> {
    Bits(u64),
    /// Read when the call runs.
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

impl<'a> Collective<'a> {
    /// What the ranks agree on, and what messages name.
    #[inline(always)]
    pub fn recorded(&self) -> &Descriptor {
        self.whole.unwrap_or(&self.descriptor)
    }

    /// Where the block for `rank` lies in a send buffer that has one for each.
    #[inline(always)]
    pub fn send_span(&self, rank: usize) -> Span {
        self.layout.map_or_else(|| self.even_span(rank), |layout| layout.send[rank])
    }

    #[inline(always)]
    pub fn send_block(&self, rank: usize) -> View<'a> {
        let span = self.send_span(rank);
        self.send.slice(span.offset, span.len)
    }

    /// The block from `rank`, in a receive buffer that has one for each.
    #[inline(always)]
    pub fn recv_block(&self, rank: usize) -> ViewMut<'a> {
        let span = self.layout.map_or_else(|| self.even_span(rank), |layout| layout.recv[rank]);
        self.recv.slice(span.offset, span.len)
    }

    #[inline(always)]
    fn even_span(&self, rank: usize) -> Span {
        let len = self.descriptor.bytes();
        Span { offset: rank * len, len }
    }
}
