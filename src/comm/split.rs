//! The operation behind a split and a grow, which make a communicator by collectives on a healthy one.
//!
//! A split gathers every rank's color and key, and then a fresh unique id from the first rank of each color. A grow
//! gathers the id that some rank has made. Both then join that id, as any init does.

use super::handle_output::HandleOutput;
use super::info::CommInfo;
use super::init::Blocking;
use super::registry::CommHandle;
use super::state::State;
use crate::backend::wait::WaitStyle;
use crate::backend::{Call, Collective, DeviceInit, Operation, Split};
use crate::bootstrap::{GrowId, InitArguments, Join, UniqueId};
use crate::config::Settings;
use crate::error::{Error, Result, error};
use crate::service::Membership;
use crate::sys::socket::PollSet;
use crate::sys::{View, ViewMut, heap, lock};
use crate::types::{CollectiveKind, Descriptor, ElementType, Progress};
use std::sync::{Arc, Mutex};

const NO_ID: UniqueId = UniqueId([0; 128]);

/// What a communicator that is made from another is to be like.
pub struct ChildConfig {
    pub is_blocking: bool,
    pub settings: Settings,
    pub device: DeviceInit,
}

impl ChildConfig {
    /// The child has at most `ranks` ranks; 0 says that this rank is not among them. Without `blocking`, the child has
    /// its parent's mode.
    pub fn new(parent: &CommInfo, ranks: usize, blocking: Option<Blocking>) -> Result<Self> {
        let settings = parent.child_settings()?;
        let is_blocking = blocking.map_or(parent.shared.is_blocking, |blocking| blocking.resolve(&settings));
        let device = match parent.device {
            Some(device) if ranks > 0 => {
                device.prepare_init(ranks, &settings, is_blocking && parent.shared.is_blocking)?
            }
            _ => DeviceInit::on_host(),
        };
        Ok(Self { is_blocking, settings, device })
    }
}

/// An all-gather of the library's own bytes.
struct AllGather {
    own: Vec<u8>,
    all: Vec<u8>,
}

impl AllGather {
    fn new(own: Vec<u8>, ranks: usize) -> Result<Self> {
        Ok(Self { all: heap::zeroed(own.len() * ranks)?, own })
    }

    fn descriptor(count: usize) -> Descriptor {
        Descriptor::new(CollectiveKind::Split, ElementType::U8, count)
    }

    fn collective(&mut self) -> Collective<'_> {
        let descriptor = Self::descriptor(self.own.len());
        Collective::without_reduction(descriptor, View::of(&self.own), ViewMut::of(&mut self.all))
    }

    fn color_and_key(&self, rank: usize) -> (i32, i32) {
        let (numbers, _) = self.all.as_chunks();
        (i32::from_le_bytes(numbers[2 * rank]), i32::from_le_bytes(numbers[2 * rank + 1]))
    }

    fn id(&self, rank: usize) -> UniqueId {
        let (ids, _) = self.all.as_chunks();
        UniqueId(ids[rank])
    }

    /// The one id that the ranks of a grow have given.
    fn common_id(&self, ranks: usize) -> Result<UniqueId> {
        let mut givers = (0..ranks).filter(|&rank| self.id(rank) != NO_ID);
        let Some(first) = givers.next() else {
            return Err(error!(
                InvalidUsage,
                "no rank gave a unique id; one must pass that of its gxclCommGetUniqueId"
            ));
        };
        if let Some(other) = givers.find(|&rank| self.id(rank) != self.id(first)) {
            return Err(error!(InvalidUsage, "rank {first} and rank {other} gave different unique ids; make only one"));
        }
        Ok(self.id(first))
    }
}

enum Stage {
    GatheringColors(AllGather),
    GatheringIds(AllGather),
    /// The child is in its init. It has no handle yet.
    Joining(Box<State>),
    Done,
}

/// The id of a grow, which its operation has taken from the communicator.
struct TakenGrowId {
    id: Option<GrowId>,
    /// Where the id goes back to if the operation is dropped before it has begun, as it is when its group is refused.
    return_to: Option<Arc<Mutex<Option<GrowId>>>>,
}

impl Drop for TakenGrowId {
    fn drop(&mut self) {
        if let Some(return_to) = &self.return_to
            && let Some(id) = self.id.take_if(|id| id.is_usable())
        {
            lock(return_to).get_or_insert(id);
        }
    }
}

pub struct SplitOperation {
    stage: Stage,
    /// The parent's ranks that are in the child, in their order there. It is empty on a rank without a color.
    members: Vec<usize>,
    /// How many of the child's ranks are not from the parent.
    newcomers: usize,
    config: ChildConfig,
    output: HandleOutput,
    /// Whether a failure may end only this call, and not the parent. That holds for a grow of a blocking communicator:
    /// a non-blocking one has no way to report such an error.
    may_leave_parent_usable: bool,
    /// On the rank that made the id of a grow, newcomers can join that id for as long as this is held.
    grow_id: TakenGrowId,
}

impl SplitOperation {
    /// A negative color joins no child.
    pub fn split(
        parent: &CommInfo,
        color: i32,
        key: i32,
        blocking: Option<Blocking>,
        output: HandleOutput,
    ) -> Result<Self> {
        let ranks = parent.shared.ranks;
        Ok(Self {
            config: ChildConfig::new(parent, if color < 0 { 0 } else { ranks }, blocking)?,
            stage: Stage::GatheringColors(AllGather::new([color, key].map(i32::to_le_bytes).concat(), ranks)?),
            members: Vec::new(),
            newcomers: 0,
            output,
            may_leave_parent_usable: false,
            grow_id: TakenGrowId { id: None, return_to: None },
        })
    }

    /// The child has `ranks` ranks in all.
    pub fn grow(
        parent: &CommInfo,
        ranks: usize,
        id: Option<UniqueId>,
        blocking: Option<Blocking>,
        output: HandleOutput,
    ) -> Result<Self> {
        let parent_ranks = parent.shared.ranks;
        let config = ChildConfig::new(parent, ranks, blocking)?;
        let mut grow_id = lock(&parent.grow_id);
        let id = id.or(grow_id.as_ref().map(|grow_id| grow_id.id)).unwrap_or(NO_ID);
        Ok(Self {
            stage: Stage::GatheringIds(AllGather::new(id.0.to_vec(), parent_ranks)?),
            members: (0..parent_ranks).collect(),
            newcomers: ranks - parent_ranks,
            config,
            output,
            may_leave_parent_usable: parent.shared.is_blocking,
            grow_id: TakenGrowId { id: grow_id.take(), return_to: Some(parent.grow_id.clone()) },
        })
    }

    pub fn child_settings(&self) -> &Settings {
        &self.config.settings
    }

    fn choose_members(&mut self, colors: &AllGather, parent: &Membership) -> Result<Stage> {
        let own_rank = parent.fabric.rank;
        let (own_color, _) = colors.color_and_key(own_rank);
        let has_own_color = |&rank: &usize| own_color >= 0 && colors.color_and_key(rank).0 == own_color;
        self.members = (0..parent.fabric.ranks()).filter(has_own_color).collect();
        self.members.sort_by_key(|&rank| colors.color_and_key(rank).1);
        let id = if self.members.first() != Some(&own_rank) {
            NO_ID
        } else if parent.spans_hosts {
            UniqueId::for_any_host(&self.config.settings, None)?
        } else {
            UniqueId::for_this_host(&self.config.settings)?
        };
        Ok(Stage::GatheringIds(AllGather::new(id.0.to_vec(), parent.fabric.ranks())?))
    }

    fn start_child(&mut self, ids: &AllGather, parent: &Membership) -> Result<Stage> {
        let Some(rank) = self.members.iter().position(|&member| member == parent.fabric.rank) else {
            return Ok(Stage::Done);
        };
        let id = if self.newcomers > 0 { ids.common_id(parent.fabric.ranks())? } else { ids.id(self.members[0]) };
        let join = Join::new(
            InitArguments::new(&id, rank, self.members.len() + self.newcomers)?,
            self.config.settings.clone(),
        )?;
        let join = join.with_parent(parent, &self.members);
        let device = std::mem::take(&mut self.config.device);
        let mut child = State::joining(join, self.config.is_blocking, device, parent.is_oversubscribed);
        child.queue.push(Operation::new(Call::Init, None));
        // A newcomer of a grow counts its init as an ordered call. Equal counts match calls in a group, so this rank
        // does too.
        child.ordered_calls_issued = 1;
        Ok(Stage::Joining(Box::new(child)))
    }
}

impl Split for SplitOperation {
    fn collective(&mut self) -> Option<Collective<'_>> {
        // The back end asks for the collective when the operation begins, and from then on the id is used up.
        self.grow_id.return_to = None;
        match &mut self.stage {
            Stage::GatheringColors(gather) | Stage::GatheringIds(gather) => Some(gather.collective()),
            Stage::Joining(_) | Stage::Done => None,
        }
    }

    fn descriptors(&self) -> Vec<Descriptor> {
        let of_ids = AllGather::descriptor(size_of::<UniqueId>());
        match &self.stage {
            Stage::GatheringColors(colors) => vec![AllGather::descriptor(colors.own.len()), of_ids],
            _ => vec![of_ids],
        }
    }

    fn advance(&mut self, parent: &Membership) -> Result<Progress> {
        if let Stage::Joining(child) = &mut self.stage {
            let moved = child.poll();
            if child.queue.has_current_call() {
                if !moved {
                    child.check_stall();
                }
                return Ok(Progress::moved_if(moved));
            }
            child.queue.take_call_result()?;
        }
        self.stage = match std::mem::replace(&mut self.stage, Stage::Done) {
            Stage::GatheringColors(colors) => self.choose_members(&colors, parent)?,
            Stage::GatheringIds(ids) => self.start_child(&ids, parent)?,
            Stage::Joining(child) => {
                self.output.set(CommHandle::register(*child)?);
                Stage::Done
            }
            Stage::Done => Stage::Done,
        };
        Ok(if matches!(self.stage, Stage::Done) { Progress::Done } else { Progress::Moved })
    }

    /// A grow whose rendezvous fails because of its newcomers leaves the parent's ranks in step.
    fn leaves_parent_usable(&self, error: &Error) -> bool {
        let is_in_rendezvous = matches!(&self.stage, Stage::Joining(child) if child.shared.fabric().is_none());
        let has_lost_parent_rank = error.lost_rank().is_some_and(|lost| lost < self.members.len());
        self.may_leave_parent_usable && is_in_rendezvous && !has_lost_parent_rank
    }

    fn child_wait_style(&self) -> Option<WaitStyle> {
        if let Stage::Joining(child) = &self.stage { Some(child.wait_style()) } else { None }
    }

    fn add_to_poll_set(&self, set: &mut PollSet) {
        if let Stage::Joining(child) = &self.stage {
            child.add_to_poll_set(set);
        }
    }
}
