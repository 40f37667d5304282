//! One communicator's part of `gxcl status`: it asks every rank what it is doing, and puts the answers into words.

use super::fabric::Fabric;
use super::peer_status::{PeerAnswer, QueryId};
use super::process_status::{CommunicatorStatus, RankSummary};
use super::status::{CollectiveState, Report, Stall, describe_call, is_in_call};
use crate::error::name_ranks;
use crate::transport::ExitReason;
use crate::types::FastMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Each answer restarts this timeout, since many ranks are asked a few at a time.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
const RECENT_CALLS_SHOWN: usize = 4;

pub struct StatusReport {
    fabric: Arc<Fabric>,
    /// The ranks of the communicator that are in this process.
    ranks_here: Vec<usize>,
    /// The query to each peer that has yet to answer.
    unanswered: FastMap<usize, QueryId>,
    /// The answers so far, indexed by rank.
    answers: Vec<Option<PeerAnswer>>,
    deadline: Instant,
}

impl StatusReport {
    /// Sends a query to every peer.
    pub fn new(fabric: Arc<Fabric>, ranks_here: Vec<usize>, now: Instant) -> Self {
        let unanswered = fabric.peers().map(|peer| (peer, fabric.ask_with_counters(peer))).collect();
        let mut answers = vec![None; fabric.ranks()];
        answers[fabric.rank] = Some(PeerAnswer::Report(Arc::new(fabric.own_report())));
        Self { fabric, ranks_here, unanswered, answers, deadline: now + ANSWER_TIMEOUT }
    }

    /// Collects the answers that have come, and returns whether it is time to stop waiting for more.
    pub fn is_complete(&mut self, now: Instant) -> bool {
        self.unanswered.retain(|&peer, query_id| {
            let Some(answer) = self.fabric.answer(peer, *query_id) else { return true };
            self.answers[peer] = Some(answer);
            self.deadline = now + ANSWER_TIMEOUT;
            false
        });
        self.unanswered.is_empty() || now >= self.deadline
    }

    pub fn status(&self) -> CommunicatorStatus {
        let fabric = &self.fabric;
        let has_rdma = match &fabric.network {
            Some(network) => fabric.peers().any(|peer| network.connections.has_rdma_to(peer)),
            None => false,
        };
        CommunicatorStatus {
            id: fabric.short_id(),
            transports: fabric.describe_transports(has_rdma),
            ranks_here: self.ranks_here.clone(),
            ranks: (0..fabric.ranks()).map(|rank| self.summarize(rank)).collect(),
        }
    }

    fn summarize(&self, rank: usize) -> RankSummary {
        const SILENT: &str = "does not answer (stopped or cut off)";
        let has_answered = self.answers[rank].is_some();
        let answer = self.answers[rank].clone().or_else(|| self.last_seen(rank));
        let report = match &answer {
            Some(PeerAnswer::Report(report)) => Some(&**report),
            _ => None,
        };
        let counters = report.and_then(|_| self.fabric.counters_of(rank));
        let awaited_peer = counters.as_ref().and_then(|counters| counters.awaited_peer);
        let state = match &answer {
            None => SILENT.to_owned(),
            Some(PeerAnswer::Gone(error)) => format!("gone: {error}"),
            Some(PeerAnswer::Failed(error)) => format!("cannot be asked: {error}"),
            Some(PeerAnswer::Report(report)) if has_answered => describe_state(report, awaited_peer),
            Some(PeerAnswer::Report(report)) => format!("{SILENT}; last seen {}", describe_state(report, awaited_peer)),
        };
        // With its number in front, the rank's own host is named too.
        let prefix = format!("rank {rank}: ");
        let mut line = self.fabric.host_names.annotate_text(&(prefix.clone() + &state));
        let stall = report.and_then(|report| report.stall);
        RankSummary {
            host: self.fabric.host_names.name_of(rank).to_owned(),
            state: line.split_off(prefix.len()),
            recent_calls: report.map(recent_calls).unwrap_or_default(),
            is_active: has_answered && report.is_some_and(|report| report.exit_reason.is_none()),
            time_since_last_call: report.map_or(Duration::ZERO, |report| report.time_since_last_call),
            stalled_for: stall.map_or(Duration::ZERO, |stall| stall.waited),
            is_stalled_in_collective: stall.is_some_and(|stall| stall.collective_state != CollectiveState::Idle),
            awaited_in_the_end: stall.and_then(|stall| stall.absent_rank.or(awaited_peer)),
            counters,
        }
    }

    /// The segment still shows what a stopped process on this host was doing.
    fn last_seen(&self, rank: usize) -> Option<PeerAnswer> {
        if self.fabric.network_to(rank).is_some() {
            return None;
        }
        self.fabric.answer(rank, self.fabric.ask_without_ping(rank))
    }
}

/// A wait is published as a stall only when it has lasted a while. Until then the counters have the `awaited_peer`.
fn describe_state(report: &Report, awaited_peer: Option<usize>) -> String {
    if report.shrink_state.own != 0 {
        return "in CommShrink".to_owned();
    }
    match (&report.exit_reason, &report.stall) {
        (Some(ExitReason::Failed(error)), _) => format!("failed: {error}"),
        (Some(ExitReason::Revoked), _) => "revoked".to_owned(),
        (Some(_), _) => "ending".to_owned(),
        (None, Some(stall)) => describe_stall(report, stall),
        (None, None) => match awaited_peer {
            Some(peer) => format!("in a call; waits for rank {peer}"),
            None if is_in_call(report.progress_count) => "in a call".to_owned(),
            None => format!("in no call for {}", seconds(report.time_since_last_call)),
        },
    }
}

fn describe_stall(report: &Report, stall: &Stall) -> String {
    let mut calls = describe_call(stall.collective_state, report.recent_collectives.last());
    if let Some(message) = stall.message {
        let separator = if calls.is_empty() { "" } else { " and " };
        calls += &format!("{separator}{message}");
    }
    if calls.is_empty() {
        calls += "a call that follows another of its group";
    }
    let mut text = format!("in {calls} for {}", seconds(stall.waited));

    let mut awaited: Vec<_> = stall.awaited.iter().take(stall.awaited_count).map(|&rank| usize::from(rank)).collect();
    awaited.sort_unstable();
    awaited.dedup();
    if !awaited.is_empty() {
        let more = if stall.awaited_count > stall.awaited.len() { " and more" } else { "" };
        text += &format!("; waits for {}{more}", name_ranks(awaited.iter().copied()));
    }
    if let Some(absent_rank) = stall.absent_rank
        && !awaited.contains(&absent_rank)
    {
        text += &format!(", and in the end for rank {absent_rank}");
    }
    text
}

/// Merges the rank's latest collectives, sends and receives into the order in which it began them.
fn recent_calls(report: &Report) -> Vec<String> {
    let mut calls = Vec::new();
    let mut transfers = report.recent_transfers.iter().peekable();
    for collective in &report.recent_collectives {
        while let Some(transfer) = transfers.next_if(|transfer| transfer.collectives_before <= collective.number) {
            calls.push(transfer.message.to_string());
        }
        calls.push(format!("#{} {}", collective.number, collective.call));
    }
    calls.extend(transfers.map(|transfer| transfer.message.to_string()));
    calls.split_off(calls.len().saturating_sub(RECENT_CALLS_SHOWN))
}

fn seconds(time: Duration) -> String {
    format!("{:.1} s", time.as_secs_f64())
}
