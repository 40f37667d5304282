//! What a process tells others about its stalled operations.

use crate::health::Fabric;
use crate::types::{Descriptor, Message};
use std::fmt;

/// The ranks of one process that are stalled, or whose thread is.
#[derive(Default)]
pub struct ProcessSnapshot {
    pub host_name: String,
    pub ranks: Vec<RankSnapshot>,
    pub request_waits: Vec<WaitingThread>,
}

/// A thread that sleeps until a request is done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct WaitingThread {
    pub thread: u64,
    pub request: u64,
}

/// Names a rank among those of all communicators.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RankId {
    /// The first eight bytes of the communicator's id, which is random.
    pub communicator: u64,
    pub rank: usize,
}

impl RankId {
    pub fn of(fabric: &Fabric) -> Self {
        Self { communicator: u64::from_le_bytes(std::array::from_fn(|index| fabric.id[index])), rank: fabric.rank }
    }

    /// Names another rank of the same communicator.
    pub fn peer(self, rank: usize) -> Self {
        Self { rank, ..self }
    }
}

/// Changes with any progress of a rank. It counts collectives too, because the fast path skips the progress count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ProgressMark {
    pub progress_count: u64,
    pub collectives_begun: u64,
}

impl ProgressMark {
    pub fn of(fabric: &Fabric) -> Self {
        let status = fabric.own_status();
        Self {
            progress_count: status.activity.progress_count(),
            collectives_begun: status.flight_recorder.collectives_begun(),
        }
    }
}

pub struct RankSnapshot {
    pub id: RankId,
    pub mark: ProgressMark,
    /// The number of collectives whose data the rank may have sent. Fusion can put it ahead of those begun.
    pub collectives_sent: u64,
    /// The thread that made the rank's latest call.
    pub calling_thread: u64,
    /// An idle rank's queue is empty, and does not list its links.
    pub queue: QueueSnapshot,
    /// What the first of the queue's collectives waits for, if that has begun.
    pub running_collective: Option<RunningCollective>,
}

impl RankSnapshot {
    pub fn is_idle(&self) -> bool {
        self.queue.operations.is_empty()
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct RunningCollective {
    /// The call cannot finish on any rank before every rank has started it.
    pub waits_for_all_ranks: bool,
    /// Nothing but the awaited peers can make the call move. That is not so if a GPU takes part, for example.
    pub awaits_only_peers: bool,
    pub awaited_peers: Vec<AwaitedPeerSnapshot>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct AwaitedPeerSnapshot {
    pub rank: usize,
    /// The collective waits for the peer's part in the same call. Otherwise it waits for room to write.
    pub is_reading: bool,
    /// The peer was seen at this mark with nothing in flight, and a later poll here made no progress. So the wait lasts
    /// at least until the peer gets further.
    pub quiet_at: Option<ProgressMark>,
}

/// The outstanding operations of one rank, as its back end describes them.
#[derive(Default)]
pub struct QueueSnapshot {
    /// The collectives come first, in the order of their issue.
    pub operations: Vec<OperationSnapshot>,
    /// For each collective, an upper bound on the number of collective calls that the rank will have begun after it.
    pub collective_ends: Vec<u64>,
    /// The point-to-point links that are open, sorted by peer.
    pub links: Vec<LinkSnapshot>,
    /// Where kernels carry the sends and receives, the directions in which this rank's kernel has nothing to do.
    pub idle_directions: Vec<IdleDirection>,
    pub has_any_source_receive: bool,
    /// The thread that made the current call does nothing else until that is complete.
    pub call_blocks_thread: bool,
}

pub struct OperationSnapshot {
    pub call: CallName,
    /// Names the operation's request within its process. Without one, it belongs to the rank's current call.
    pub request: Option<u64>,
    /// Set if calls of the operation's group share memory.
    pub group_node: Option<GroupNode>,
    /// The operation is blocked until all operations of these nodes are complete.
    pub predecessors: Vec<GroupNode>,
    /// Set for a send or a receive that is under way with a known peer.
    pub transfer: Option<TransferSnapshot>,
}

/// Names a node of a group's dependency graph within its process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GroupNode {
    pub graph: u64,
    /// A CUDA graph runs the same group many times.
    pub run: u64,
    pub node: usize,
}

/// Names a call in a message. The common kinds are not put into words until they are needed.
pub enum CallName {
    Collective(Descriptor),
    Transfer(Message),
    Other(String),
}

impl fmt::Display for CallName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Collective(descriptor) => descriptor.fmt(f),
            Self::Transfer(message) => message.fmt(f),
            Self::Other(name) => f.write_str(name),
        }
    }
}

#[derive(Clone, Copy)]
pub struct TransferSnapshot {
    pub peer: usize,
    /// The number of the message's request to send, while its payload is with the sender. Between kernels it is the
    /// number of the tile that the peer must send or receive.
    pub announcement: Option<u64>,
    pub awaits: TransferWait,
}

/// What a send or a receive needs from its peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TransferWait {
    /// A receive has matched no message.
    Message,
    /// A receive has matched a message, and is blocked. It needs nothing from the peer until it is released.
    ReceiveRelease,
    /// A receive has cleared its message, and waits for the payload.
    Payload,
    /// A send that is too large to go eagerly waits for a receive to clear it.
    ClearToSend,
    /// A small send waits for a receive to clear it, or for credit.
    Credit,
    /// A send is blocked, and may need nothing from the peer once it is released.
    SendRelease,
    /// A kernel's receive waits for a tile.
    Tile,
    /// A kernel's send waits until the peer has received an earlier tile, and so has freed its slot.
    Slot,
}

/// The sends to one peer, or the receives from it. Kernels carry those in order.
#[derive(Clone, Copy)]
pub struct IdleDirection {
    pub peer: usize,
    pub is_send: bool,
    /// How many tiles the rank has sent or received.
    pub tiles: u64,
    /// The index of the operation whose turn it is, but which is blocked.
    pub blocked_operation: Option<usize>,
}

/// One end of a point-to-point link. Comparing the counts of both ends shows whether anything is in flight.
#[derive(Clone, Copy, Default)]
pub struct LinkSnapshot {
    pub peer: usize,
    /// The packets for the peer so far, whether or not they have left.
    pub packets_queued: u64,
    pub packets_read: u64,
    /// Some receive would take a message or a payload from the peer.
    pub is_expecting: bool,
    /// A message from the peer has come before its receive.
    pub has_unexpected_messages: bool,
}
