//! Ranks that wait for each other.
//!
//! Each stalled rank publishes one [`Edge`]. The lowest rank of a cycle follows the edges back to itself, and then
//! probes all members again. If each is still in the same epoch and has polled in between, none can ever go on.

use super::survey::describe_call;
use crate::error::{Error, error};
use crate::transport::report::{Edge, Report, Stall};
use crate::transport::{Answer, Fabric, Ticket};
use std::sync::Arc;
use std::time::Duration;

/// Long enough for a sleeping rank to poll twice.
const BETWEEN_PROBES: Duration = Duration::from_millis(50);
/// For any one answer.
const PATIENCE: Duration = Duration::from_secs(5);
const SHOWN: usize = 6;

struct Member {
    rank: usize,
    report: Arc<Report>,
    stall: Stall,
    edge: Edge,
}

#[derive(Default)]
enum Stage {
    #[default]
    Resting,
    /// The last member's edge.
    Following(Ticket),
    Pausing,
    /// The members that have yet to answer again, by index.
    Confirming(Vec<(usize, Ticket)>),
}

#[derive(Default)]
pub struct Search {
    /// From this rank on.
    path: Vec<Member>,
    stage: Stage,
    /// When the stage ends at the latest.
    due: Duration,
}

impl Member {
    fn new(rank: usize, answer: Answer) -> Option<Self> {
        let Answer::Report(report) = answer else { return None };
        let stall = report.stall?;
        Some(Self { rank, edge: stall.edge?, stall, report })
    }

    fn own(fabric: &Fabric) -> Option<Self> {
        let report = Report::read(fabric.board.own_seat(), |_| Default::default());
        Self::new(fabric.rank, Answer::Report(Arc::new(report)))
    }

    fn continues(&self, edge: Edge) -> bool {
        self.stall.epoch == edge.epoch && (self.edge.holds_task || !edge.needs_task)
    }

    fn is_stuck_since(&self, first: &Self) -> bool {
        (self.stall.epoch, self.edge) == (first.stall.epoch, first.edge)
            && self.stall.looks >= first.stall.looks.saturating_add(2)
    }
}

impl Search {
    /// After this rank has published a stall with `edge`.
    pub fn poll(&mut self, fabric: &Fabric, edge: Option<Edge>, now: Duration) -> Option<Error> {
        if self.path.first().is_none_or(|own| Some(own.edge) == edge) {
            match self.advance(fabric, edge, now) {
                Some(is_confirmed) => return is_confirmed.then(|| self.error()),
                None => self.due = now + Duration::from_millis(10) * (self.path.len() as u32 + 1),
            }
        } else {
            self.due = now;
        }
        self.path.clear();
        self.stage = Stage::Resting;
        None
    }

    /// Whether a cycle is confirmed; `None` if this attempt has led nowhere.
    fn advance(&mut self, fabric: &Fabric, edge: Option<Edge>, now: Duration) -> Option<bool> {
        loop {
            match &mut self.stage {
                Stage::Resting if edge.is_none_or(|edge| edge.peer < fabric.rank) => return Some(false),
                Stage::Resting | Stage::Pausing if now < self.due => return Some(false),
                Stage::Resting => self.extend(fabric, Member::own(fabric)?, now)?,
                Stage::Following(ticket) => {
                    let edge = self.path.last()?.edge;
                    let Some(answer) = fabric.answer(edge.peer, *ticket) else {
                        return (now < self.due).then_some(false);
                    };
                    self.extend(fabric, Member::new(edge.peer, answer).filter(|next| next.continues(edge))?, now)?;
                }
                Stage::Pausing => {
                    let others = self.path.iter().enumerate().skip(1);
                    self.stage = Stage::Confirming(others.map(|(index, it)| (index, fabric.glance(it.rank))).collect());
                    self.due = now + PATIENCE;
                }
                Stage::Confirming(unheard) => {
                    while let Some(&(index, ticket)) = unheard.last() {
                        let first = &self.path[index];
                        let Some(answer) = fabric.answer(first.rank, ticket) else {
                            return (now < self.due).then_some(false);
                        };
                        Member::new(first.rank, answer).filter(|again| again.is_stuck_since(first))?;
                        unheard.pop();
                    }
                    return Member::own(fabric)?.is_stuck_since(&self.path[0]).then_some(true);
                }
            }
        }
    }

    fn extend(&mut self, fabric: &Fabric, member: Member, now: Duration) -> Option<()> {
        let edge = member.edge;
        self.path.push(member);
        if edge.peer == fabric.rank {
            // This rank too must poll after the rank that waits for it was seen.
            self.path[0] = Member::own(fabric).filter(|own| own.continues(edge) && own.edge == self.path[0].edge)?;
            (self.stage, self.due) = (Stage::Pausing, now + BETWEEN_PROBES);
            return Some(());
        }
        let is_new =
            (fabric.rank..fabric.ranks()).contains(&edge.peer) && self.path.iter().all(|it| it.rank != edge.peer);
        is_new.then(|| (self.stage, self.due) = (Stage::Following(fabric.glance(edge.peer)), now + PATIENCE))
    }

    fn error(&self) -> Error {
        let describe = |Member { rank, report, stall, edge }: &Member| {
            let call = match stall.message {
                Some(message) if !edge.holds_task => message.to_string(),
                _ => describe_call(stall.task, report.entries.last(), None),
            };
            format!("rank {rank} is in {call} and waits for rank {}", edge.peer)
        };
        let (members, count) =
            (self.path.iter().take(SHOWN).map(describe).collect::<Vec<_>>().join("; "), self.path.len());
        let more = if count > SHOWN { "; and so on" } else { "" };
        error!(
            InvalidUsage,
            "{count} ranks wait for each other in a cycle: {members}{more}; reorder the calls, or put those that \
             depend on each other in one group"
        )
    }
}
