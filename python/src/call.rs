//! A call whose arguments have been checked against its arrays, together with those arrays.
#![allow(unsafe_code)]

use crate::array::Array;
use gxcl::raw::{self, BlockCounts, CollectiveArgs, CollectiveKind, CommHandle, ReceiveArgs, SendArgs, Stream};
use gxcl::{Blocks, ElementType, Operator, Reduction, Result};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

/// One rank of a communicator.
#[derive(Clone, Copy)]
pub struct Rank {
    pub handle: CommHandle,
    pub rank: usize,
    pub ranks: usize,
}

/// The arrays that a call reads and writes. If it has two, they have the same type.
pub enum Arrays {
    None,
    InPlace(Array),
    SendOnly(Array),
    ReceiveOnly(Array),
    Separate { send: Array, recv: Array },
}

/// Where each rank's block is in an array, in elements.
pub struct BlockLayout {
    pub counts: Vec<usize>,
    /// Without these, the blocks follow each other.
    pub displacements: Option<Vec<usize>>,
}

pub enum Action {
    Collective {
        kind: CollectiveKind,
        operator: Option<Operator>,
        root: i32,
    },
    AllGatherv(BlockLayout),
    ReduceScatterv(BlockLayout, Operator),
    AlltoAllv {
        send: BlockLayout,
        recv: BlockLayout,
    },
    Send {
        to: i32,
        tag: u64,
    },
    Receive {
        from: i32,
        tag: u64,
    },
    /// The box gets the sender's rank, and stays in its place when the call is moved.
    ReceiveFromAny {
        tag: u64,
        source: Box<AtomicI32>,
    },
}

pub struct Call {
    pub action: Action,
    pub arrays: Arrays,
}

impl Arrays {
    fn send(&self) -> Option<&Array> {
        match self {
            Self::InPlace(send) | Self::SendOnly(send) | Self::Separate { send, .. } => Some(send),
            Self::None | Self::ReceiveOnly(_) => None,
        }
    }

    fn recv(&self) -> Option<&Array> {
        match self {
            Self::InPlace(recv) | Self::ReceiveOnly(recv) | Self::Separate { recv, .. } => Some(recv),
            Self::None | Self::SendOnly(_) => None,
        }
    }
}

impl BlockLayout {
    fn blocks(&self) -> Blocks<'_> {
        match &self.displacements {
            Some(displacements) => Blocks::at(&self.counts, displacements),
            None => Blocks::packed(&self.counts),
        }
    }
}

impl Call {
    /// Makes the call, or adds it to `group`.
    ///
    /// # Safety
    /// With a group, `self` must live, and keep its arrays, until that group is complete or has been dropped.
    #[inline]
    pub unsafe fn issue(&self, comm: Rank, group: Option<&mut raw::Group>) -> Result<()> {
        let start_and_len = |array: Option<&Array>| array.map_or((null_mut(), 0), |array| (array.start, array.len));
        let (send, send_len) = start_and_len(self.arrays.send());
        let (recv, recv_len) = start_and_len(self.arrays.recv());
        let element = self.arrays.send().or(self.arrays.recv()).map_or(ElementType::U8, |array| array.element);
        let collective = |kind, operator: Option<Operator>| CollectiveArgs {
            reduction: operator.map(Reduction::BuiltIn),
            ..CollectiveArgs::new(kind, send, recv, 0, element)
        };
        let receive = |from, tag, source| ReceiveArgs { buffer: recv, count: recv_len, element, from, tag, source };
        let Rank { handle, rank, ranks } = comm;
        let stream = Stream(0);

        // SAFETY: each arm checks the arrays' lengths, and `self` keeps the arrays until the call is complete.
        unsafe {
            match &self.action {
                &Action::Collective { kind, operator, root } => {
                    let blocks = BlockCounts::of(kind, ranks, usize::try_from(root) == Ok(rank));
                    let count = blocks.count_for_lengths(kind, send_len, recv_len)?;
                    handle.collective(CollectiveArgs { count, root, ..collective(kind, operator) }, stream, group)
                }
                Action::AllGatherv(layout) => {
                    let counts = layout.blocks().check(ranks, recv_len)?;
                    layout.blocks().check_own_block(rank, send_len)?;
                    let args = collective(CollectiveKind::AllGatherv, None);
                    handle.variable_collective(args, counts, counts, stream, group)
                }
                Action::ReduceScatterv(layout, operator) => {
                    let counts = layout.blocks().check(ranks, send_len)?;
                    layout.blocks().check_own_block(rank, recv_len)?;
                    let args = collective(CollectiveKind::ReduceScatterv, Some(*operator));
                    handle.variable_collective(args, counts, counts, stream, group)
                }
                Action::AlltoAllv { send, recv } => {
                    let send_counts = send.blocks().check(ranks, send_len)?;
                    let recv_counts = recv.blocks().check(ranks, recv_len)?;
                    let args = collective(CollectiveKind::AlltoAllv, None);
                    handle.variable_collective(args, send_counts, recv_counts, stream, group)
                }
                &Action::Send { to, tag } => {
                    handle.send(SendArgs { buffer: send, count: send_len, element, to, tag }, stream, group)
                }
                &Action::Receive { from, tag } => handle.receive(receive(Some(from), tag, null_mut()), stream, group),
                Action::ReceiveFromAny { tag, source } => {
                    handle.receive(receive(None, *tag, source.as_ptr()), stream, group)
                }
            }
        }?;
        Ok(())
    }

    /// The sender, if this is a receive. The call must be complete.
    pub fn source(&self) -> Option<i32> {
        match &self.action {
            Action::Receive { from, .. } => Some(*from),
            Action::ReceiveFromAny { source, .. } => Some(source.load(Relaxed)),
            _ => None,
        }
    }
}
