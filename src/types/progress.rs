//! The result of polling a state machine.

/// What one `poll` of a state machine achieved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    /// Nothing can be done until a peer acts.
    Idle,
    /// Some work was done, so the next `poll` may find more.
    Moved,
    /// The machine has finished.
    Done,
}

impl Progress {
    pub fn moved_if(moved: bool) -> Self {
        if moved { Self::Moved } else { Self::Idle }
    }
}
