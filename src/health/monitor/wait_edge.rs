//! Chooses the one edge that a stalled rank publishes for the cycle search.
//!
//! A rank may wait for several peers, of which only one is on a cycle. So the candidates take turns, and each turn is
//! longer than the last, until one outlasts any search.

use super::state::{Monitor, StallCheck};
use crate::health::status::{CollectiveState, WaitEdge};
use crate::health::{PeerWait, WaitReason};
use crate::types::{Message, mix};
use std::time::Duration;

/// Turn n begins once the rank has been stalled for n² times this duration.
const FIRST_TURN: Duration = Duration::from_millis(400);

#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub edge: WaitEdge,
    /// The send or the receive that waits, unless a collective does.
    pub message: Option<Message>,
    /// The peer has published an edge too, so the path does not end there.
    peer_has_edge: bool,
}

impl Monitor {
    pub(super) fn choose_edge(&self, check: &StallCheck) -> Option<Candidate> {
        let mut candidates: Vec<_> =
            check.peer_waits.iter().filter_map(|peer_wait| self.candidate_for(check, peer_wait)).collect();
        if check.depends_on_all_ranks() {
            self.add_indirect_candidates(check, &mut candidates);
        }
        // Edges from the collective sort early, because a path that arrives at this rank's collective can follow no other.
        candidates.sort_by_key(|candidate| {
            (!candidate.peer_has_edge, !candidate.edge.is_from_collective, candidate.edge.is_to_collective)
        });
        let taking_turns = candidates.iter().filter(|candidate| candidate.peer_has_edge).count().max(1);
        candidates.get(self.turn(check) % taking_turns).copied()
    }

    /// Returns a number that stays the same throughout a turn.
    fn turn(&self, check: &StallCheck) -> usize {
        let stalled_for = check.now() - self.stalled_since;
        let turn = (stalled_for.as_millis() / FIRST_TURN.as_millis()).isqrt() as u64;
        if turn < 2 {
            return turn as usize;
        }
        // Ranks that stalled together must not change in step, or some combination of edges would never come up.
        let rank_seed = mix(0, check.fabric.rank as u64);
        (mix(rank_seed, turn) >> 8) as usize
    }

    /// A wait gives an edge if only the peer can end it, and the peer is stalled too.
    fn candidate_for(&self, check: &StallCheck, peer_wait: &PeerWait) -> Option<Candidate> {
        let report = self.probes[&peer_wait.peer].report()?;
        let peer_stall = report.stall?;
        if matches!(peer_wait.reason, WaitReason::LinkFull(_))
            || !self.link_of(peer_wait).is_quiet(peer_wait, report, check.now())
        {
            return None;
        }
        let is_from_collective = matches!(peer_wait.reason, WaitReason::Collective);
        let has_peer_issued_call = peer_stall.collectives_issued >= check.collectives_begun;
        // A rank that waits for room to write may need no more than the earlier collective that the peer is in.
        let may_peer_make_room =
            !peer_wait.link_status.byte_counts.is_reading && peer_stall.collective_state == CollectiveState::Collective;
        let edge = WaitEdge {
            peer: peer_wait.peer,
            peer_progress_count: peer_stall.progress_count,
            is_from_collective,
            is_to_collective: is_from_collective && (has_peer_issued_call || may_peer_make_room),
        };
        Some(Candidate { edge, message: peer_wait.message(), peer_has_edge: peer_stall.edge.is_some() })
    }

    /// A collective that needs all ranks is held up by any stalled peer that has not issued it, awaited at present or
    /// not.
    fn add_indirect_candidates(&self, check: &StallCheck, candidates: &mut Vec<Candidate>) {
        for (&peer, probe) in &self.probes {
            let Some(peer_stall) = probe.report().and_then(|report| report.stall) else { continue };
            let is_awaited =
                check.peer_waits.iter().any(|peer_wait| peer_wait.peer == peer && peer_wait.message().is_none());
            if is_awaited || peer_stall.collectives_issued >= check.collectives_begun {
                continue;
            }
            let edge = WaitEdge {
                peer,
                peer_progress_count: peer_stall.progress_count,
                is_from_collective: true,
                is_to_collective: false,
            };
            candidates.push(Candidate { edge, message: None, peer_has_edge: peer_stall.edge.is_some() });
        }
    }
}
