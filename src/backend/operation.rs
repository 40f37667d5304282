//! A call that has been checked, from its submission until it is complete.

use super::collective::{Collective, CollectiveCall};
use super::completion::Completion;
use super::dependencies::DependencyNode;
use super::exchange::Exchange;
use super::exchange_progress::ProgressReporter;
use super::stream::Stream;
use super::transfer::{LocalCopy, ReceiveCall, SendCall};
use super::wait::WaitStyle;
use crate::error::{Error, Result, error};
use crate::service::Membership;
use crate::sys::socket::PollSet;
use crate::types::{Descriptor, Message, Progress};
use std::fmt;
use std::sync::Arc;

pub struct Operation {
    pub call: Call,
    /// The calls that take no stream argument have `None`.
    pub stream: Option<Stream>,
    /// The request that the operation belongs to. Without one, it belongs to the communicator's current call.
    pub request: Option<Arc<Completion>>,
    /// Set if calls of the operation's group share memory, so that some must wait for others.
    pub dependencies: Option<DependencyNode>,
}

impl Operation {
    pub fn new(call: Call, stream: Option<Stream>) -> Self {
        Self { call, stream, request: None, dependencies: None }
    }
}

pub enum Call {
    /// Joining the other ranks. It is a communicator's first operation.
    Init,
    Collective(CollectiveCall),
    Exchange(ExchangeCall),
    Split(Box<dyn Split>),
    Finalize,
    /// Sets how many milliseconds the coordinator of a relay session lets a collective wait for a rank.
    SetRelayTimeout(u64),
    Send(SendCall),
    Receive(ReceiveCall),
    Copy(LocalCopy),
    /// Stands for the operations that the CUDA back end has put on a stream, until their caller may return.
    Launch,
}

impl Call {
    /// Whether it runs in the order of issue, as all ranks' collectives do. The other calls hold up nothing.
    pub fn runs_in_order(&self) -> bool {
        !matches!(self, Self::Send(_) | Self::Receive(_) | Self::Copy(_))
    }

    /// The most entries that it adds to the rank's sequence of collective calls.
    pub fn sequence_numbers(&self) -> u64 {
        match self {
            Self::Collective(_) | Self::Exchange(_) => 1,
            Self::Split(_) => 2,
            _ => 0,
        }
    }

    /// Describes a collective or an exchange of the program's.
    #[inline]
    pub fn descriptor(&self) -> Option<Descriptor> {
        match self {
            Self::Collective(call) => call.get().recorded().copied(),
            Self::Exchange(call) => Some(call.exchange.descriptor),
            _ => None,
        }
    }

    /// Describes a send or a receive.
    #[inline]
    pub fn message(&self) -> Option<Message> {
        match self {
            Self::Send(send) => Some(send.message()),
            Self::Receive(receive) => Some(receive.message()),
            _ => None,
        }
    }

    /// Roughly how much data it moves.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Collective(call) => {
                let call = call.get();
                call.send.len().max(call.recv.len())
            }
            Self::Exchange(call) => call.exchange.sent_parts().map(|(_, _, data)| data.len()).sum(),
            Self::Send(send) => send.buffer.len(),
            Self::Receive(receive) => receive.buffer.len(),
            Self::Copy(copy) => copy.from.len(),
            Self::Init | Self::Split(_) | Self::Finalize | Self::SetRelayTimeout(_) | Self::Launch => 0,
        }
    }
}

/// The refusal of [`Call::SetRelayTimeout`] by the other back ends.
pub fn no_relay_session() -> Error {
    error!(InvalidUsage, "the communicator is in no relay session; use gxclCommSetTimeout")
}

/// The refusal of [`Call::Exchange`] where any rank has a GPU.
pub fn exchange_needs_host_ranks() -> Error {
    error!(
        InvalidUsage,
        "an exchange takes a communicator of host ranks; make one with GXCL_DEVICE=host, or without a current context"
    )
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Init => f.write_str("CommInitRank"),
            Self::Collective(call) => call.get().descriptor.fmt(f),
            Self::Exchange(call) => call.exchange.descriptor.fmt(f),
            Self::Split(_) => f.write_str("CommSplit or CommGrow"),
            Self::Finalize => f.write_str("CommFinalize"),
            Self::SetRelayTimeout(_) => f.write_str("CommSetRelayTimeout"),
            Self::Send(send) => send.message().fmt(f),
            Self::Receive(receive) => receive.message().fmt(f),
            Self::Copy(copy) => write!(f, "a local copy of {} bytes", copy.from.len()),
            Self::Launch => f.write_str("a launch"),
        }
    }
}

/// A layer exchange, or a gather of parts.
pub struct ExchangeCall {
    pub exchange: Box<Exchange>,
    /// Set if the exchange overlaps with the caller's work. It is dropped last, which tells the waiting threads that
    /// nothing uses their buffers any more.
    pub reporter: Option<ProgressReporter>,
}

/// A split or a grow: some collectives on the library's own bytes, and then the init of the child.
///
/// It is a trait because making a communicator is the job of the layer above.
pub trait Split: Send {
    /// The collective that must complete before the next [`Self::advance`], if there is one.
    fn collective(&mut self) -> Option<Collective<'_>>;

    /// Before the split has begun, lists all the collectives that it will make.
    fn descriptors(&self) -> Vec<Descriptor>;

    fn advance(&mut self, parent: &Membership) -> Result<Progress>;

    /// Whether this error of [`Self::advance`] fails only the call, and leaves the parent's ranks in step.
    fn leaves_parent_usable(&self, error: &Error) -> bool;

    /// How to wait for the child's init, once that has begun.
    fn child_wait_style(&self) -> Option<WaitStyle>;

    /// Adds the descriptors that the child's init waits for.
    fn add_to_poll_set(&self, set: &mut PollSet);
}
