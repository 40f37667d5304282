//! Finds a cycle among ranks of one communicator that are each in one blocking call.
//!
//! Each stalled rank publishes one [`WaitEdge`]. A rank follows the edges from peer to peer, and gives up when it meets
//! a lower rank, so only the lowest rank of a cycle gets all the way round. It then asks all members again. If each
//! still has the same edge, and has polled in between without progress, none of them can ever go on. A cycle of n ranks
//! costs 2n queries, and is found within a fraction of a second. All other cycles are left to
//! [`crate::health::deadlock`].

use crate::error::Error;
use crate::health::cycle_message::{cycle_of_calls, describe_cycle};
use crate::health::status::{Report, Stall, WaitEdge, describe_call};
use crate::health::{Fabric, PeerAnswer, QueryId};
use std::sync::Arc;
use std::time::Duration;

/// This is long enough for a sleeping rank to poll twice.
const PAUSE_BEFORE_CONFIRMING: Duration = Duration::from_millis(50);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// After an attempt that has led nowhere, a rank pauses this long for each rank that it asked.
const PAUSE_PER_RANK_ASKED: Duration = Duration::from_millis(10);
/// An idle server may wait for hours. So the pause is at least a quarter of the time since the first dead end, up to
/// this limit.
const LONGEST_PAUSE_FOR_STALL: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct CycleSearch {
    /// The ranks that the edges have led through, starting with this one.
    path: Vec<PathMember>,
    stage: Stage,
    /// When the present pause ends, or the present queries time out.
    stage_ends_at: Duration,
    first_dead_end_at: Option<Duration>,
}

#[derive(Default)]
enum Stage {
    /// No attempt is under way.
    #[default]
    Idle,
    /// The rank that the path's last edge leads to has been sent this query.
    Following(QueryId),
    /// The path has come back to this rank, and its members are given time to poll.
    Pausing,
    /// The members have been asked again, and these have yet to answer.
    Confirming(Vec<ConfirmingQuery>),
}

#[derive(Clone, Copy)]
struct ConfirmingQuery {
    path_index: usize,
    query_id: QueryId,
}

enum Step {
    /// The search has reached another stage, and can go on at once.
    Advanced,
    /// The search waits for an answer, or for a pause to end.
    Waiting,
    /// This attempt has led nowhere.
    DeadEnd,
    CycleConfirmed,
}

/// A stalled rank that has an edge, as it was when it answered.
struct PathMember {
    rank: usize,
    report: Arc<Report>,
    stall: Stall,
    edge: WaitEdge,
}

impl PathMember {
    fn from_answer(rank: usize, answer: PeerAnswer) -> Option<Self> {
        let PeerAnswer::Report(report) = answer else { return None };
        let stall = report.stall?;
        Some(Self { rank, edge: stall.edge?, stall, report })
    }

    fn own(fabric: &Fabric) -> Option<Self> {
        Self::from_answer(fabric.rank, PeerAnswer::Report(Arc::new(fabric.own_report())))
    }

    /// Whether an edge that leads to this rank still holds, and is held up by this rank's own edge.
    fn continues(&self, incoming: WaitEdge) -> bool {
        self.stall.progress_count == incoming.peer_progress_count
            && (self.edge.is_from_collective || !incoming.is_to_collective)
    }

    /// Whether the rank has polled since it was `earlier`, with no progress. Two checks have a whole poll between them.
    fn is_stuck_since(&self, earlier: &Self) -> bool {
        self.stall.progress_count == earlier.stall.progress_count
            && self.edge == earlier.edge
            && self.stall.check_count >= earlier.stall.check_count.saturating_add(2)
    }

    fn describe(&self) -> String {
        let call = match self.stall.message {
            Some(message) if !self.edge.is_from_collective => message.to_string(),
            _ => describe_call(self.stall.collective_state, self.report.recent_collectives.last()),
        };
        format!("rank {} is in {call} and waits for rank {}", self.rank, self.edge.peer)
    }
}

impl CycleSearch {
    /// Returns the error once a cycle is confirmed. The rank must just have published a stall with `own_edge`.
    pub fn poll(&mut self, fabric: &Fabric, own_edge: Option<WaitEdge>, now: Duration) -> Option<Error> {
        if self.path.first().is_some_and(|own| Some(own.edge) != own_edge) {
            self.end_attempt(now);
            return None;
        }
        loop {
            match self.step(fabric, own_edge, now) {
                Step::Advanced => {}
                Step::Waiting => return None,
                Step::DeadEnd => {
                    self.pause_after_dead_end(now);
                    return None;
                }
                Step::CycleConfirmed => {
                    let waits = self.path.iter().map(PathMember::describe);
                    return Some(cycle_of_calls(&describe_cycle(self.path.len(), waits)));
                }
            }
        }
    }

    fn pause_after_dead_end(&mut self, now: Duration) {
        let stalled_for = now - *self.first_dead_end_at.get_or_insert(now);
        let pause_for_stall = (stalled_for / 4).min(LONGEST_PAUSE_FOR_STALL);
        let pause_for_queries = PAUSE_PER_RANK_ASKED * (self.path.len() as u32 + 1);
        self.end_attempt(now + pause_for_stall.max(pause_for_queries));
    }

    fn end_attempt(&mut self, next_attempt_at: Duration) {
        self.path.clear();
        self.enter(Stage::Idle, next_attempt_at);
    }

    fn enter(&mut self, stage: Stage, ends_at: Duration) {
        self.stage = stage;
        self.stage_ends_at = ends_at;
    }

    fn step(&mut self, fabric: &Fabric, own_edge: Option<WaitEdge>, now: Duration) -> Step {
        match self.stage {
            Stage::Idle if own_edge.is_none_or(|edge| edge.peer < fabric.rank) => Step::Waiting,
            Stage::Idle | Stage::Pausing if now < self.stage_ends_at => Step::Waiting,
            Stage::Idle => match PathMember::own(fabric) {
                Some(own) => self.extend_path(fabric, own, now),
                None => Step::DeadEnd,
            },
            Stage::Following(query_id) => self.follow_last_edge(fabric, query_id, now),
            Stage::Pausing => self.ask_members_again(fabric, now),
            Stage::Confirming(_) => self.confirm_next_member(fabric, now),
        }
    }

    fn wait_for_answer(&self, now: Duration) -> Step {
        if now < self.stage_ends_at { Step::Waiting } else { Step::DeadEnd }
    }

    fn follow_last_edge(&mut self, fabric: &Fabric, query_id: QueryId, now: Duration) -> Step {
        let Some(edge) = self.path.last().map(|last| last.edge) else { return Step::DeadEnd };
        let Some(answer) = fabric.answer(edge.peer, query_id) else { return self.wait_for_answer(now) };
        match PathMember::from_answer(edge.peer, answer) {
            Some(next) if next.continues(edge) => self.extend_path(fabric, next, now),
            _ => Step::DeadEnd,
        }
    }

    fn extend_path(&mut self, fabric: &Fabric, member: PathMember, now: Duration) -> Step {
        let edge = member.edge;
        self.path.push(member);
        if edge.peer == fabric.rank {
            return self.close_path(fabric, edge, now);
        }
        let is_higher_rank = (fabric.rank..fabric.ranks()).contains(&edge.peer);
        let is_on_path = self.path.iter().any(|member| member.rank == edge.peer);
        if !is_higher_rank || is_on_path {
            return Step::DeadEnd;
        }
        self.enter(Stage::Following(fabric.ask_without_ping(edge.peer)), now + ANSWER_TIMEOUT);
        Step::Advanced
    }

    fn close_path(&mut self, fabric: &Fabric, last_edge: WaitEdge, now: Duration) -> Step {
        match PathMember::own(fabric) {
            Some(own) if own.continues(last_edge) && own.edge == self.path[0].edge => {
                // This rank too must poll after the rank that waits for it was seen, so its check count is taken
                // afresh.
                self.path[0] = own;
                self.enter(Stage::Pausing, now + PAUSE_BEFORE_CONFIRMING);
                Step::Advanced
            }
            _ => Step::DeadEnd,
        }
    }

    fn ask_members_again(&mut self, fabric: &Fabric, now: Duration) -> Step {
        let mut queries = Vec::new();
        for (path_index, member) in self.path.iter().enumerate().skip(1) {
            queries.push(ConfirmingQuery { path_index, query_id: fabric.ask_without_ping(member.rank) });
        }
        self.enter(Stage::Confirming(queries), now + ANSWER_TIMEOUT);
        Step::Advanced
    }

    fn confirm_next_member(&mut self, fabric: &Fabric, now: Duration) -> Step {
        let Stage::Confirming(queries) = &mut self.stage else { return Step::DeadEnd };
        let Some(&query) = queries.last() else {
            let is_stuck = PathMember::own(fabric).is_some_and(|own| own.is_stuck_since(&self.path[0]));
            return if is_stuck { Step::CycleConfirmed } else { Step::DeadEnd };
        };
        let earlier = &self.path[query.path_index];
        let Some(answer) = fabric.answer(earlier.rank, query.query_id) else { return self.wait_for_answer(now) };
        queries.pop();
        let is_stuck = PathMember::from_answer(earlier.rank, answer).is_some_and(|again| again.is_stuck_since(earlier));
        if is_stuck { Step::Advanced } else { Step::DeadEnd }
    }
}
