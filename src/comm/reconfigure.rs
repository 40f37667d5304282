//! Making a communicator from another: split, shrink and grow.

use super::arguments::check_rank;
use super::group::Group;
use super::handle_output::HandleOutput;
use super::info::CommInfo;
use super::init::{Blocking, in_group};
use super::progress::Status;
use super::registry::CommHandle;
use super::shutdown::init_is_incomplete;
use super::split::{ChildConfig, SplitOperation};
use super::state::State;
use crate::backend::{Call, DeviceInit};
use crate::bootstrap::{GrowId, Join, UniqueId};
use crate::config::Settings;
use crate::error::{Result, ensure, error};
use crate::health::{self, ChosenBy};
use crate::sys::lock;
use crate::types::check_rank_count;
use std::sync::Arc;

/// These store the child's handle in `output`. Without `blocking`, the child has its parent's mode.
impl CommHandle {
    /// Makes a communicator of the ranks that give the same color, in the order of their keys. It is a collective. A rank
    /// whose color is -1 joins none.
    pub fn split(
        self,
        color: i32,
        key: i32,
        blocking: Option<Blocking>,
        output: HandleOutput,
        group: Option<&mut Group>,
    ) -> Result<Status> {
        let parent = self.info()?;
        if color < -1 {
            let refusal = error!(InvalidArgument, "color {color} is negative; only GXCL_SPLIT_NOCOLOR (-1) may be");
            return Err(parent.shared.with_rank_context(refusal));
        }
        self.make_child(group, |parent| SplitOperation::split(parent, color, key, blocking, output))
    }

    /// Runs a split or a grow, also on a communicator that has been revoked.
    fn make_child(
        self,
        group: Option<&mut Group>,
        new_operation: impl FnOnce(&CommInfo) -> Result<SplitOperation>,
    ) -> Result<Status> {
        let parent = self.info()?;
        if !parent.shared.is_revoked() {
            return self.issue(None, group, |_| Ok(Call::Split(Box::new(new_operation(&parent)?))));
        }
        // A revoked communicator has no collectives. So all its ranks first meet in a temporary one, and use that.
        let add_temporary = |group: &mut Group| {
            let operation = new_operation(&parent)?;
            let everyone: Vec<_> = (0..parent.shared.ranks).collect();
            let settings = Settings { trace: None, timeline: None, ..operation.child_settings().clone() };
            let join = join_of_members(&parent, &everyone, ChosenBy::Program, settings)?;
            let temporary = State::joining(join, true, DeviceInit::default(), false);
            group.add_init(temporary, true, None, Some(Call::Split(Box::new(operation))))
        };
        in_group(group, |group| add_temporary(group).map_err(|refusal| parent.shared.with_rank_context(refusal)))
    }

    /// Makes a communicator of the ranks that are not excluded. Those alone call it, all with the same list.
    ///
    /// It makes no call on the parent, which may therefore have failed, or be in a call on another thread.
    pub fn shrink(
        self,
        excluded: &[i32],
        revokes_parent: bool,
        blocking: Option<Blocking>,
        output: HandleOutput,
        group: Option<&mut Group>,
    ) -> Result<Status> {
        let parent = self.info()?;
        let with_rank_context = |refusal| parent.shared.with_rank_context(refusal);
        let members = survivors(&parent, excluded).map_err(with_rank_context)?;
        // This comes before the child's memory is allocated, which may wait for the parent's kernels.
        if revokes_parent {
            self.revoke()?;
        }
        let ChildConfig { is_blocking, settings, device } =
            ChildConfig::new(&parent, members.len(), blocking).map_err(with_rank_context)?;
        let join = join_of_members(&parent, &members, ChosenBy::Program, settings).map_err(with_rank_context)?;
        let child = State::joining(join, is_blocking, device, false);
        let child_info = Arc::downgrade(&child.info);
        let status = in_group(group, |group| group.add_init(child, is_blocking, Some(output), None))?;
        // NCCL's callers wait for a non-blocking shrink by polling the parent.
        if !is_blocking {
            *lock(&parent.shrink_child) = child_info;
        }
        Ok(status)
    }

    /// Revokes the communicator, agrees with the other ranks on which have failed, and makes a communicator of the rest.
    /// All ranks that can call it do. It always blocks, and cannot be part of a group.
    pub fn shrink_to_survivors(self, blocking: Option<Blocking>, output: HandleOutput) -> Result<()> {
        let parent = self.info()?;
        let with_rank_context = |refusal| parent.shared.with_rank_context(refusal);
        self.revoke()?;
        let fabric = parent.shared.fabric().expect("a communicator without a fabric cannot be revoked");
        let mut failed = health::publish_failed_ranks(fabric);
        // Every further attempt excludes more ranks, so the loop ends.
        loop {
            if failed.contains(&fabric.rank) {
                return Err(with_rank_context(error!(
                    Remote,
                    "the other ranks have found this rank silent, and go on without it; it must end"
                )));
            }
            let members: Vec<_> = (0..fabric.ranks()).filter(|rank| !failed.contains(rank)).collect();
            let ChildConfig { is_blocking, settings, device } =
                ChildConfig::new(&parent, members.len(), blocking).map_err(with_rank_context)?;
            let join = join_of_members(&parent, &members, ChosenBy::Library, settings).map_err(with_rank_context)?;
            let failure = match Group::run_init(State::joining(join, is_blocking, device, false)) {
                Ok(child) => {
                    output.set(child);
                    return Ok(());
                }
                Err(failure) => failure,
            };
            let failed_before = std::mem::replace(&mut failed, health::publish_failed_ranks(fabric));
            if failed.len() == failed_before.len() {
                return Err(failure);
            }
        }
    }

    /// Makes the id for the next [`Self::grow`]. One rank calls it, and hands the id to the newcomers.
    pub fn unique_id(self) -> Result<UniqueId> {
        let info = self.info()?;
        let make_id = || {
            let mut unused_id = lock(&info.grow_id);
            ensure!(
                unused_id.is_none(),
                InvalidUsage,
                "the last unique id has not been used; pass it to gxclCommGrow first"
            );
            let settings = info.child_settings()?;
            let parent = info.shared.fabric().ok_or_else(init_is_incomplete)?.clone();
            let id = UniqueId::for_any_host(&settings, Some(parent.rank))?;
            *unused_id = Some(GrowId { id, parent });
            Ok(id)
        };
        make_id().map_err(|refusal| info.shared.with_rank_context(refusal))
    }

    /// Makes a communicator of `ranks` ranks: those of this one, which all call it, and newcomers, which join the id as in
    /// any init.
    pub fn grow(
        self,
        ranks: i64,
        id: Option<UniqueId>,
        blocking: Option<Blocking>,
        output: HandleOutput,
        group: Option<&mut Group>,
    ) -> Result<Status> {
        self.make_child(group, |parent| {
            let ranks = check_rank_count(ranks)?;
            let present = parent.shared.ranks;
            ensure!(
                ranks > present,
                InvalidArgument,
                "{ranks} ranks are no more than the {present} there are; give the new total"
            );
            if let Some(id) = id {
                id.check()?;
            }
            SplitOperation::grow(parent, ranks, id, blocking, output)
        })
    }
}

fn survivors(parent: &CommInfo, excluded: &[i32]) -> Result<Vec<usize>> {
    ensure!(!excluded.is_empty(), InvalidArgument, "the list of ranks to exclude is empty; name at least one");
    let ranks = parent.shared.ranks;
    let mut survives = vec![true; ranks];
    for &rank in excluded {
        let index = check_rank("rank", rank, ranks)?;
        ensure!(survives[index], InvalidArgument, "rank {rank} is excluded twice; list it once");
        survives[index] = false;
    }
    ensure!(
        survives[parent.shared.rank],
        InvalidArgument,
        "this rank is among the excluded ones, which do not make the call; if the others found it silent, it must end"
    );
    Ok((0..ranks).filter(|&rank| survives[rank]).collect())
}

/// A rendezvous of some of the parent's ranks, which needs no collective on the parent.
fn join_of_members(parent: &CommInfo, members: &[usize], chosen_by: ChosenBy, settings: Settings) -> Result<Join> {
    let (Some(fabric), Some(addresses)) = (parent.shared.fabric(), parent.shared.address_table()) else {
        return Err(init_is_incomplete());
    };
    Ok(Join::for_shrink(fabric.clone(), addresses, members, chosen_by, settings))
}
