//! The vocabulary that every layer shares.

mod descriptor;
mod element;
mod message;
mod operator;

pub(crate) use descriptor::{Descriptor, Kind, mix, unmix};
pub use element::ElementType;
pub(crate) use message::Message;
pub use operator::Operator;

/// The largest communicator.
pub const MAX_RANKS: usize = 4096;

/// What one `poll` of a state machine achieved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    /// Nothing can be done until a peer acts.
    Idle,
    Moved,
    Done,
}

impl Progress {
    /// The progress of two machines that run side by side.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Done, Self::Done) => Self::Done,
            (Self::Moved, _) | (_, Self::Moved) => Self::Moved,
            _ => Self::Idle,
        }
    }

    pub fn moved_if(moved: bool) -> Self {
        if moved { Self::Moved } else { Self::Idle }
    }
}
