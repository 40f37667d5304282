//! Making a communicator by collectives on a sound one. A split gathers every rank's colour and key, and then a fresh
//! unique id from the first rank of each colour. A grow gathers the id that some rank has. Both then join that id.

use super::control::Control;
use super::core::Core;
use super::device::Outfit;
use super::lifecycle::Blocking;
use super::registry::Handle;
use crate::bootstrap::{Invitation, Join, Membership, UniqueId};
use crate::config::Settings;
use crate::engine::{Collective, Collectives};
use crate::error::{Result, ensure, error};
use crate::sys::{View, ViewMut, clock, heap, lock};
use crate::types::{Descriptor, ElementType, Kind, Progress};
use std::sync::atomic::{Ordering, fence};

const NO_ID: UniqueId = UniqueId([0; 128]);

/// An all-gather of the library's own bytes.
struct Exchange {
    own: Vec<u8>,
    all: Vec<u8>,
}

impl Exchange {
    fn new(own: Vec<u8>, ranks: usize) -> Result<Self> {
        Ok(Self { all: heap::zeroed(own.len() * ranks)?, own })
    }

    fn call(&mut self) -> Collective<'_> {
        let (kind, element, count) = (Kind::Split, ElementType::U8, self.own.len());
        let descriptor = Descriptor { kind, element, operator: None, root: 0, count, layout: 0 };
        let (send, recv) = (View::of(&self.own), ViewMut::of(&mut self.all));
        Collective { descriptor, send, recv, kernel: None, scalar: None, layout: None, whole: None }
    }

    /// The id of a grow.
    fn common_id(&self) -> Result<UniqueId> {
        let mut given = self.all.as_chunks().0.iter().map(|&id| UniqueId(id)).enumerate().filter(|it| it.1 != NO_ID);
        let none = || error!(InvalidUsage, "no rank gave a unique id; one must pass that of its gxclCommGetUniqueId");
        let (first, id) = given.next().ok_or_else(none)?;
        let other = given.find(|it| it.1 != id).map_or(first, |it| it.0);
        ensure!(other == first, InvalidUsage, "rank {first} and rank {other} gave different unique ids; make only one");
        Ok(id)
    }
}

enum Stage {
    Colours(Exchange),
    Ids(Exchange),
    Joining(Box<Join>),
    /// The child, which may still have its GPU to test.
    Finishing(Option<Box<Core>>),
}

/// What a new communicator is to be like.
pub struct Offspring {
    pub blocking: bool,
    pub settings: Settings,
    pub outfit: Outfit,
    /// Gets its handle.
    pub output: ViewMut<'static>,
}

impl Offspring {
    /// `blocking` is the parent's if `None`. The child has at most `ranks` ranks; 0 if this rank is not among them.
    pub(super) fn of(
        parent: &Control,
        ranks: usize,
        blocking: Option<Blocking>,
        output: ViewMut<'static>,
    ) -> Result<Self> {
        let settings = parent.child_settings()?;
        let context = parent.gpu.map(|gpu| gpu.0.context).filter(|_| ranks > 0);
        Ok(Self {
            outfit: Outfit::on(context, ranks, &settings)?,
            blocking: blocking.map_or(parent.blocking, |blocking| blocking.resolve(&settings)),
            settings,
            output,
        })
    }
}

pub struct Split {
    stage: Stage,
    /// The parent's ranks in the child, in their order there. Empty for a rank without a colour.
    members: Vec<usize>,
    /// The ranks of the child that are new.
    newcomers: usize,
    child: Offspring,
    /// In a grow, on the rank that made the id.
    _invitation: Option<Invitation>,
}

impl Split {
    /// A negative colour joins no child.
    pub fn new(parent: &Control, colour: i32, key: i32, child: Offspring) -> Result<Self> {
        let stage = Stage::Colours(Exchange::new([colour, key].map(i32::to_le_bytes).concat(), parent.ranks)?);
        Ok(Self { stage, members: Vec::new(), newcomers: 0, child, _invitation: None })
    }

    pub fn grow(parent: &Control, newcomers: usize, id: Option<UniqueId>, child: Offspring) -> Result<Self> {
        let invitation = &mut *lock(&parent.invitation);
        let id = id.or(invitation.as_ref().map(|invitation| invitation.0));
        let stage = Stage::Ids(Exchange::new(id.unwrap_or(NO_ID).0.to_vec(), parent.ranks)?);
        Ok(Self { stage, members: (0..parent.ranks).collect(), newcomers, child, _invitation: invitation.take() })
    }

    /// The collective that it is in, if any.
    pub fn exchange(&mut self) -> Option<Collective<'_>> {
        match &mut self.stage {
            Stage::Colours(exchange) | Stage::Ids(exchange) => Some(exchange.call()),
            Stage::Joining(_) | Stage::Finishing(_) => None,
        }
    }

    pub fn advance(&mut self, engine: &mut Collectives, parent: &Membership, crowded: bool) -> Result<Progress> {
        match self.exchange().map(|call| engine.advance(&call)).transpose()? {
            None | Some(Progress::Done) => {}
            Some(progress) => return Ok(progress),
        }
        let (fabric, settings, ranks) = (&parent.fabric, &self.child.settings, self.members.len() + self.newcomers);
        self.stage = match (&mut self.stage, self.members.iter().position(|&member| member == fabric.rank)) {
            (Stage::Colours(exchange), _) => {
                let field = |rank: usize, index| i32::from_le_bytes(exchange.all.as_chunks().0[2 * rank + index]);
                let colour = field(fabric.rank, 0);
                self.members = (0..fabric.ranks()).filter(|&rank| colour >= 0 && field(rank, 0) == colour).collect();
                self.members.sort_by_key(|&rank| field(rank, 1));
                let is_root = self.members.first() == Some(&fabric.rank);
                let id = if is_root { UniqueId::fresh(Some(settings).filter(|_| parent.spans_hosts))? } else { NO_ID };
                Stage::Ids(Exchange::new(id.0.to_vec(), fabric.ranks())?)
            }
            (_, None) => return Ok(Progress::Done),
            (Stage::Ids(exchange), Some(rank)) => {
                let of_root = || Ok(UniqueId(exchange.all.as_chunks().0[self.members[0]]));
                let id = if self.newcomers > 0 { exchange.common_id() } else { of_root() }?;
                let mut join = Join::new(&id, rank, ranks, settings.clone())?;
                self.child.outfit.announce(&mut join);
                Stage::Joining(Box::new(join.descending_from(parent, &self.members)))
            }
            (Stage::Joining(join), Some(rank)) => {
                let Some(membership) = join.poll(clock::now())? else { return Ok(Progress::Idle) };
                let control = Control::new(rank, ranks, self.child.blocking, settings.limits);
                let mut child = Core::new(control, std::mem::take(&mut self.child.outfit));
                // The child's ranks share their CPUs with the rest of the parent's.
                child.crowded = crowded;
                child.seat(membership)?;
                Stage::Finishing(Some(Box::new(child)))
            }
            (Stage::Finishing(child), _) => {
                let progress = child.as_mut().map_or(Ok(Progress::Done), |child| child.poll())?;
                let Some(child) = child.take_if(|_| progress == Progress::Done) else {
                    child.iter_mut().filter(|_| progress == Progress::Idle).for_each(|child| child.look());
                    return Ok(progress);
                };
                let handle = Handle::register(*child)?;
                // Callers of a non-blocking split watch the output.
                fence(Ordering::Release);
                self.child.output.set_word(0, handle.0 as u64);
                return Ok(Progress::Done);
            }
        };
        Ok(Progress::Moved)
    }

    pub fn awaits_newcomers(&self) -> bool {
        self.newcomers > 0 && self.joining().is_some()
    }

    pub fn joining(&self) -> Option<&Join> {
        match &self.stage {
            Stage::Joining(join) => Some(join),
            _ => None,
        }
    }
}
