//! What a stalled call waits for, as the engines describe it.

use crate::plan::links::Deadline;
use crate::transport::report::{Report, Task};
use crate::transport::{Standing, Traffic};
use crate::types::Message;

#[derive(Clone, Copy)]
pub enum Reason {
    /// The rank's collective, or its finalize.
    Task,
    /// A message whose counterpart the peer has not called.
    Unmatched(Message),
    /// A packet that will leave without any call of the peer's.
    Leaving(Message),
    Matched(Message),
}

/// The call cannot finish until this peer acts, or data from it arrives.
#[derive(Clone, Copy)]
pub struct Need {
    pub peer: usize,
    pub reason: Reason,
    pub standing: Standing,
    pub deadline: Deadline,
}

impl Need {
    pub fn message(&self) -> Option<Message> {
        match self.reason {
            Reason::Task => None,
            Reason::Unmatched(message) | Reason::Leaving(message) | Reason::Matched(message) => Some(message),
        }
    }

    pub fn traffic(&self) -> Traffic {
        if let Reason::Task = self.reason { Traffic::Collectives } else { Traffic::Transfers }
    }

    /// Whether the network holds something that one of the two ranks waits for.
    pub fn is_in_flight(&self, peer: &Report) -> bool {
        let (ours, theirs) = (self.standing.flow, peer.flows[self.traffic() as usize]);
        self.standing.is_opening || ours.awaits_bytes_of(theirs) || theirs.awaits_bytes_of(ours)
    }

    /// Whether the peer has made its call, where this rank has begun `calls` collective ones.
    pub fn has_arrived(&self, peer: &Report, calls: u64) -> bool {
        match self.reason {
            Reason::Task => peer.calls() >= calls,
            Reason::Unmatched(_) | Reason::Leaving(_) => self.is_in_flight(peer),
            Reason::Matched(_) => true,
        }
    }
}

#[derive(Default)]
pub struct Wait {
    pub task: Task,
    /// See [`crate::transport::report::Stall::horizon`].
    pub horizon: u64,
    /// At most one for each peer and traffic.
    pub needs: Vec<Need>,
    pub any_source: Option<Message>,
    pub budget_nanos: u64,
}
