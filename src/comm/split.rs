//! Splitting a communicator: gather every rank's colour and key, then gather a fresh unique id from the first rank of
//! each colour, and join that as any other.

use super::control::Control;
use super::core::Core;
use super::registry::Handle;
use crate::bootstrap::{Join, Membership, UniqueId};
use crate::config::Settings;
use crate::engine::{Collective, Collectives};
use crate::error::{Error, Result};
use crate::sys::{View, ViewMut};
use crate::transport::Fabric;
use crate::types::{Descriptor, ElementType, Kind, Progress};
use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

/// An all-gather of the library's own bytes.
struct Exchange {
    own: Vec<u8>,
    all: Vec<u8>,
}

impl Exchange {
    fn new(own: Vec<u8>, ranks: usize) -> Self {
        Self { all: vec![0; own.len() * ranks], own }
    }

    fn advance(&mut self, engine: &mut Collectives) -> Result<Progress> {
        let descriptor = Descriptor {
            kind: Kind::Split,
            element: ElementType::U8,
            operator: None,
            root: 0,
            count: self.own.len(),
            layout: 0,
        };
        let (send, recv) = (View::of(&self.own), ViewMut::of(&mut self.all));
        let call = Collective { descriptor, send, recv, kernel: None, scalar: None, layout: None };
        engine.advance(&call)
    }
}

enum Stage {
    Colours(Exchange),
    Ids(Exchange),
    Joining(Box<Join>),
}

pub struct Split {
    stage: Stage,
    /// In the parent.
    rank: usize,
    ranks: usize,
    /// The child's ranks, by their rank in the parent. Empty for a rank without a colour.
    members: Vec<usize>,
    blocking: bool,
    settings: Settings,
    /// Gets the child's handle.
    output: ViewMut<'static>,
    /// Calls of [`Self::loss`].
    looks: usize,
}

impl Split {
    /// A negative colour joins no child.
    pub fn new(
        parent: &Control,
        colour: i32,
        key: i32,
        blocking: bool,
        settings: Settings,
        output: ViewMut<'static>,
    ) -> Self {
        let stage = Stage::Colours(Exchange::new([colour, key].map(i32::to_le_bytes).concat(), parent.ranks));
        Self {
            stage,
            rank: parent.rank,
            ranks: parent.ranks,
            members: Vec::new(),
            blocking,
            settings,
            output,
            looks: 0,
        }
    }

    fn child_rank(&self) -> Option<usize> {
        self.members.iter().position(|&member| member == self.rank)
    }

    pub fn advance(&mut self, engine: &mut Collectives, parent: &Membership, crowded: bool) -> Result<Progress> {
        if let Stage::Colours(exchange) | Stage::Ids(exchange) = &mut self.stage {
            let progress = exchange.advance(engine)?;
            if progress != Progress::Done {
                return Ok(progress);
            }
        }
        let child_rank = self.child_rank();
        self.stage = match (&mut self.stage, child_rank) {
            (Stage::Colours(exchange), _) => {
                let field = |rank: usize, index| i32::from_le_bytes(exchange.all.as_chunks().0[2 * rank + index]);
                let colour = field(self.rank, 0);
                self.members = (0..self.ranks).filter(|&rank| colour >= 0 && field(rank, 0) == colour).collect();
                self.members.sort_by_key(|&rank| field(rank, 1));
                let id = if self.child_rank() == Some(0) {
                    Join::fresh_id(Some(&self.settings).filter(|_| parent.spans_hosts))?
                } else {
                    UniqueId([0; 128])
                };
                Stage::Ids(Exchange::new(id.0.to_vec(), self.ranks))
            }
            (_, None) => return Ok(Progress::Done),
            (Stage::Ids(exchange), Some(rank)) => {
                let id = UniqueId(exchange.all.as_chunks().0[self.members[0]]);
                Stage::Joining(Box::new(Join::new(&id, rank, self.members.len(), self.settings.clone())?))
            }
            (Stage::Joining(join), Some(rank)) => {
                let Some(membership) =
                    join.poll(Instant::now()).map_err(|cause| cause.within("in the new communicator"))?
                else {
                    return Ok(Progress::Idle);
                };
                let mut child = Core::new(Control::new(rank, self.members.len(), self.blocking), None);
                // The child's ranks share their CPUs with the rest of the parent's.
                child.crowded = crowded;
                child.seat(membership);
                let handle = Handle::register(child)?;
                // Callers of a non-blocking split watch the output.
                fence(Ordering::Release);
                self.output.set_word(0, handle.0 as u64);
                return Ok(Progress::Done);
            }
        };
        Ok(Progress::Moved)
    }

    pub fn joining(&self) -> Option<&Join> {
        match &self.stage {
            Stage::Joining(join) => Some(join),
            _ => None,
        }
    }

    /// The new root cannot miss a rank that dies before it dials, but the parent can.
    pub fn loss(&mut self, parent: &Fabric) -> Option<Error> {
        const LOOKS_TO_AN_INQUIRY: usize = 32;
        self.joining().filter(|join| join.awaits_arrivals())?;
        self.looks += 1;
        // Members on other hosts are asked by the root alone, in turn.
        let asks = self.child_rank() == Some(0) && self.looks.is_multiple_of(LOOKS_TO_AN_INQUIRY);
        let asked = self.members[self.looks / LOOKS_TO_AN_INQUIRY % self.members.len()];
        self.members.iter().filter(|&&member| member != self.rank).find_map(|&member| match parent.route(member) {
            Ok(seat) => parent.board.loss_of(seat),
            Err(network) if asks && member == asked => network.inquire(member)?.err(),
            Err(_) => None,
        })
    }
}
