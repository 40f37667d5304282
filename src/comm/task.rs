//! What a communicator has queued.

use super::split::Split;
use crate::engine::{Collective, Exchange, Transfer};
use crate::plan::Layout;

/// A call that has been checked and has yet to run.
pub enum Work {
    Task(Task),
    Transfer(Transfer),
}

/// Calls that all ranks make, and that run in order.
pub enum Task {
    Collective(Collective<'static>, Option<Box<Layout>>),
    Split(Box<Split>),
    Exchange(Box<Exchange>),
    Finalize,
}

impl Task {
    pub fn collective(&self) -> Option<Collective<'_>> {
        let Self::Collective(call, layout) = self else { return None };
        Some(Collective { layout: layout.as_deref(), ..*call })
    }

    /// The most collective calls that it makes.
    pub fn calls(&self) -> u64 {
        match self {
            Self::Collective(..) | Self::Exchange(_) => 1,
            Self::Split(_) => 2,
            Self::Finalize => 0,
        }
    }
}
