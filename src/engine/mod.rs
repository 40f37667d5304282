//! State machines that carry out calls. They do not block, except briefly to explain a failure, and keep no clocks.

pub mod board;
mod collective;
mod exchange;
mod links;
mod mailbox;
pub mod staging;

pub use collective::{Collective, Scalar};
pub use exchange::{Exchange, Pool, RawPart, RawPayload};
pub use mailbox::{Mailbox, Receive, Transfer, serve_self};

use crate::error::{Error, Result};
use crate::health::{self, Need, Reason, Wait};
use crate::plan::links::Deadline;
use crate::sys::socket::PollSet;
use crate::transport::shm::Awaited;
use crate::transport::{Fabric, Link, Standing, Traffic};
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
        self.advance_before(call, |_| None)
    }

    /// [`Self::advance`], which may also start the calls that are next: `queued(1)` and so on. They must stay queued.
    pub fn advance_before<'a>(
        &mut self,
        call: &'a Collective,
        queued: impl Fn(usize) -> Option<&'a Collective<'a>>,
    ) -> Result<Progress> {
        match self {
            Self::Links(engine) => engine.advance(&|index| if index == 0 { Some(call) } else { queued(index) }),
            Self::Board(engine, current) => {
                let run = current.get_or_insert_with(|| engine.begin(call));
                let progress = engine.advance(call, run)?;
                current.take_if(|_| progress == Progress::Done);
                Ok(progress)
            }
        }
    }

    /// Waits until the peers have made this rank's calls, and checks them. This is how a rank whose last calls only
    /// sent learns of a mismatch.
    pub fn settle(&mut self, fabric: &Fabric) -> Result<Progress> {
        let is_settled = match self {
            Self::Board(engine, _) => engine.is_settled(),
            Self::Links(_) => health::canvass(fabric).count() == 0,
        };
        health::audit(fabric).map(|()| if is_settled { Progress::Done } else { Progress::Idle })
    }

    /// Adds what the call waits for, or without one, the settling.
    pub fn describe_wait(&mut self, fabric: &Fabric, call: Option<&Collective>, wait: &mut Wait) {
        let budget_nanos = wait.budget_nanos;
        let is_reading = !matches!(self, Self::Board(_, Some(run)) if !run.awaits_posts());
        let need = |(peer, depth)| {
            let deadline = Deadline::new(depth, budget_nanos);
            Need { peer, reason: Reason::Task, standing: Standing::in_memory(is_reading), deadline }
        };
        match (self, call) {
            (Self::Board(engine, run), _) => wait.needs.extend(engine.blockers(run.as_ref()).map(need)),
            (Self::Links(engine), Some(call)) => engine.describe_wait(call, wait),
            (Self::Links(_), None) => wait.needs.extend(health::canvass(fabric).map(|peer| need((peer, 1)))),
        }
    }

    pub fn is_in_call(&self) -> bool {
        match self {
            Self::Board(_, run) => run.is_some(),
            Self::Links(engine) => engine.is_in_call(),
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
            engine.awaited().for_each(|link| link.watch(set, true));
        }
    }

    /// Why the call or the settling can never finish, unless the next poll makes progress.
    pub fn obstacle(&mut self) -> Option<Error> {
        match self {
            Self::Board(engine, run) => engine.obstacle(run.as_ref()),
            Self::Links(engine) => engine.obstacle(),
        }
    }

    /// The hash of this rank's calls so far.
    fn history(&self) -> u64 {
        match self {
            Self::Board(engine, _) => engine.history,
            Self::Links(engine) => engine.history,
        }
    }

    /// The link for collectives to a peer. On a board only exchanges use it.
    fn link(&mut self, fabric: &Fabric, peer: usize) -> Result<&mut dyn Link> {
        let links = match self {
            Self::Board(engine, _) => &mut engine.lanes,
            Self::Links(engine) => &mut engine.links,
        };
        Ok(match &mut links[peer] {
            Some(link) => &mut **link,
            none => &mut **none.insert(fabric.open(peer, Traffic::Collectives)?),
        })
    }

    fn open_link(&self, peer: usize) -> Option<&dyn Link> {
        match self {
            Self::Board(engine, _) => engine.lanes[peer].as_deref(),
            Self::Links(engine) => engine.links[peer].as_deref(),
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
