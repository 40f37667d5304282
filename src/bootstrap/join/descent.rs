//! Joining from within another communicator: a split, a grow or a shrink.
//!
//! The survivors of a shrink must all succeed or all fail, or they would go on as two jobs. So a shrink has one more
//! round, which commits it. A member that loses the root in that round asks the others. If all have been through the
//! round before, some may have committed, and it does too; otherwise none has.

use super::{Join, Membership, Stage};
use crate::bootstrap::roster::Roster;
use crate::bootstrap::service::Registration;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::health::Escort;
use crate::transport::Fabric;
use crate::wire::handshake::Purpose;
use std::sync::Arc;
use std::time::Instant;

pub(super) struct Descent {
    escort: Escort,
    /// In the parent, as is `root`.
    alias: usize,
    /// `None` in a grow, which keeps the ranks' numbers.
    pub root: Option<usize>,
    /// What the last round but one has brought.
    prepared: Option<(Arc<Fabric>, Vec<Vec<u8>>)>,
    /// The root has been lost since.
    root_loss: Option<Error>,
    /// Keeps the parent answering, should it be destroyed during a non-blocking shrink.
    _parent: Option<Arc<Registration>>,
}

impl Join {
    /// For a split or a grow, whose first ranks are these `members` of the parent.
    pub fn descending_from(self, parent: &Membership, members: &[usize]) -> Self {
        self.escorted(parent.fabric.clone(), &parent.roster, members, None)
    }

    /// Joins the `members` of a communicator, this rank among them, whatever has become of it and of the others.
    pub fn regroup(parent: Arc<Fabric>, roster: &Roster, members: &[usize], settings: Settings) -> Self {
        let ((rendezvous, name), rank) = (roster.regrouping(members), members.partition_point(|&it| it < parent.rank));
        let join = Self { purpose: Purpose::Regroup, ..Self::at(rendezvous, rank, members.len(), settings) };
        join.escorted(parent, roster, members, Some(name))
    }

    fn escorted(self, parent: Arc<Fabric>, roster: &Roster, members: &[usize], shrink: Option<u32>) -> Self {
        let (alias, root) = (parent.rank, (members.len() == self.ranks).then(|| members[0]));
        let (escort, _parent) =
            (Escort::new(parent, members, shrink, self.settings.limits.liveness), roster.registration.upgrade());
        Self { descent: Some(Descent { escort, alias, root, prepared: None, root_loss: None, _parent }), ..self }
    }

    /// This rank's number in the communicator that it comes from.
    pub fn alias(&self) -> Option<usize> {
        self.descent.as_ref().map(|descent| descent.alias)
    }

    fn descent(&mut self) -> &mut Descent {
        self.descent.as_mut().expect("only a rank that has a parent gets here")
    }

    pub(super) fn advance_under_escort(&mut self, now: Instant) -> Result<Option<Membership>> {
        let outcome = match self.descent().root_loss.clone() {
            Some(loss) => match self.descent().escort.are_all_prepared(now) {
                Ok(Some(true)) => self.commit(),
                Ok(Some(false)) => Err(loss),
                other => other.map(|_| None),
            },
            None => self.advance(now).and_then(|membership| {
                // Until all ranks have reached the root, none can finish.
                let awaits_arrivals = matches!(self.stage, Some(Stage::Dialing(_) | Stage::AwaitingCards));
                let escort = membership.is_none().then(|| &mut self.descent().escort);
                escort.and_then(|escort| escort.look(now, awaits_arrivals)).map_or(Ok(membership), Err)
            }),
        };
        let Descent { escort, root, prepared, root_loss, .. } = self.descent();
        match outcome.inspect_err(|failure| escort.note(failure)) {
            Err(loss) if prepared.is_some() && root_loss.is_none() && loss.lost_rank() == *root => {
                escort.turn_to_all_but(*root);
                *root_loss = Some(loss);
                self.root = None;
                Ok(None)
            }
            other => other,
        }
    }

    pub(super) fn prepare(&mut self, fabric: Arc<Fabric>, table: Vec<Vec<u8>>) -> Stage {
        self.descent().prepared = Some((fabric, table));
        self.descent().escort.publish_prepared();
        self.contribute(Vec::new());
        Stage::AwaitingCommit
    }

    pub(super) fn commit(&mut self) -> Result<Option<Membership>> {
        let (fabric, table) = self.descent().prepared.take().expect("a commit follows the preparation");
        self.finish(fabric, &table).map(Some)
    }
}
