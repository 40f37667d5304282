//! State machines that carry out calls. They never block and never read a clock.

pub mod board;
mod collective;
mod links;
mod mailbox;

pub use collective::{Collective, Scalar};
pub use mailbox::{Mailbox, Receive, Transfer, serve_self};

use crate::error::{Error, Result};
use crate::health;
use crate::sys::socket::PollSet;
use crate::transport::shm::Awaited;
use crate::transport::{Fabric, Link};
use crate::types::Progress;
use board::{BoardEngine, Run};
use links::LinkEngine;
use std::sync::Arc;

/// Runs a rank's collectives, one at a time.
#[expect(clippy::large_enum_variant, reason = "a box would be one more load in every small call")]
pub enum Collectives {
    /// All ranks share a board. With the call that is under way.
    Board(BoardEngine, Option<Run>),
    Links(Box<LinkEngine>),
}

impl Collectives {
    pub fn new(fabric: &Arc<Fabric>) -> Self {
        match fabric.network {
            None => Self::Board(BoardEngine::new(fabric.board.clone()), None),
            Some(_) => Self::Links(Box::new(LinkEngine::new(fabric.clone()))),
        }
    }

    /// Begins the call if none is under way. After any progress the caller must wake the board's watchers.
    pub fn advance(&mut self, call: &Collective) -> Result<Progress> {
        match self {
            Self::Links(engine) => engine.advance(call),
            Self::Board(engine, current) => {
                let run = current.get_or_insert_with(|| engine.begin(call));
                let progress = engine.advance(call, run)?;
                current.take_if(|_| progress == Progress::Done);
                Ok(progress)
            }
        }
    }

    /// Checks this rank's calls against those of the peers on its board.
    pub fn settle(&mut self, fabric: &Fabric) -> Result<Progress> {
        match self {
            Self::Board(engine, _) => engine.settle(),
            Self::Links(_) => health::audit(&fabric.board).map(|()| Progress::Done),
        }
    }

    pub fn awaited(&self) -> Awaited {
        match self {
            Self::Board(engine, _) => engine.awaited(),
            Self::Links(_) => Awaited::Anyone,
        }
    }

    pub fn watch(&self, set: &mut PollSet) {
        if let Self::Links(engine) = self {
            engine.awaited().for_each(|(_, link)| link.watch(set, true));
        }
    }

    /// Why the call or the settling can never finish, unless the next poll makes progress.
    pub fn obstacle(&mut self) -> Option<Error> {
        match self {
            Self::Board(engine, run) => engine.obstacle(run.as_ref()),
            Self::Links(engine) => engine.obstacle(),
        }
    }

    /// Gives up the links, for closing.
    pub fn take_links(&mut self) -> Vec<Box<dyn Link>> {
        match self {
            Self::Board(..) => Vec::new(),
            Self::Links(engine) => engine.links.iter_mut().filter_map(Option::take).collect(),
        }
    }
}
