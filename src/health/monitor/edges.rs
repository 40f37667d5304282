//! Which of its needs a rank offers to the search for cycles.

use super::{Look, Monitor};
use crate::health::{Need, Reason};
use crate::transport::report::{Edge, Task};
use crate::types::{Message, mix};
use std::time::Duration;

/// A write that is blocked counts as stuck once its backlog has been still for this long.
const STILL_BACKLOG: Duration = Duration::from_millis(300);
/// Turn n begins at n squared times this, so that in the end one outlasts any search.
const FIRST_TURN: Duration = Duration::from_millis(400);

impl Monitor {
    /// The edge for a need that only a stalled peer can meet, and whether that peer has an edge too.
    fn edge_for(&self, look: &Look, need: &Need) -> Option<(Edge, bool)> {
        let report = self.probes[&need.peer].report()?;
        let (stall, holds_task) = (report.stall?, matches!(need.reason, Reason::Task));
        let (backlog, since) = self.tracks[&(need.peer, need.traffic())].backlog;
        let is_draining = backlog.is_some() && look.pace.now < since + STILL_BACKLOG;
        let is_still = !need.is_in_flight(report) && !is_draining && !matches!(need.reason, Reason::Leaving(_));
        // A rank that waits for room to write may need no more than the earlier call that the peer is in.
        let makes_room = !need.standing.flow.is_reading && stall.task == Task::Collective;
        let needs_task = holds_task && (stall.horizon >= look.calls || makes_room);
        is_still.then_some((Edge { peer: need.peer, epoch: stall.epoch, holds_task, needs_task }, stall.edge.is_some()))
    }

    /// One of the task comes first, since a peer in the same collective depends on that alone. Where several lead on,
    /// they take turns, since some may lead to a dead end.
    pub(super) fn edge(&self, look: &Look) -> Option<(Option<Message>, Edge)> {
        let of_needs = look.needs.iter().filter_map(|need| Some((need.message(), self.edge_for(look, need)?)));
        // Where the call needs every rank, a peer that cannot get to it holds it up, awaited at present or not.
        let of_bystanders = self.probes.iter().filter(|_| look.needs_everyone()).filter_map(|(&peer, probe)| {
            let stall = probe.report()?.stall.filter(|stall| stall.horizon < look.calls)?;
            let is_awaited = look.needs.iter().any(|need| need.peer == peer && need.message().is_none());
            let edge = Edge { peer, epoch: stall.epoch, holds_task: true, needs_task: false };
            (!is_awaited).then_some((None, (edge, stall.edge.is_some())))
        });
        let mut edges: Vec<_> = of_needs.chain(of_bystanders).collect();
        edges.sort_by_key(|(_, (edge, leads_on))| (!leads_on, !edge.holds_task, edge.needs_task));
        let leading_on = edges.iter().filter(|(_, (_, leads_on))| *leads_on).count().max(1);
        let turn = ((look.pace.now - self.stalled_at).as_millis() / FIRST_TURN.as_millis()).isqrt() as u64;
        // Ranks that stalled together must not change in step.
        let choice = if turn < 2 { turn } else { mix(mix(0, look.fabric.rank as u64), turn) >> 8 };
        edges.get(choice as usize % leading_on).map(|&(message, (edge, _))| (message, edge))
    }
}
