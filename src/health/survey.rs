//! What every rank of a communicator is doing, for a person.

use crate::error::name_ranks;
use crate::transport::report::{Report, Stall, Task};
use crate::transport::shm::{Departure, Entry};
use crate::transport::{Answer, Fabric, Ticket};
use crate::types::Message;
use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(1);
const LAST_CALLS: usize = 4;

pub(super) fn describe_call(task: Task, latest: Option<&Entry>, message: Option<Message>) -> String {
    let task = match (task, latest) {
        (Task::Collective, Some(entry)) => Some(entry.call.to_string()),
        (Task::Finalize, _) => Some("CommFinalize".to_owned()),
        (Task::Join, _) => Some("the rendezvous of CommSplit or CommGrow".to_owned()),
        _ => None,
    };
    task.into_iter().chain(message.map(|message| message.to_string())).collect::<Vec<_>>().join(" and ")
}

fn seconds(time: Duration) -> String {
    format!("{:.1} s", time.as_secs_f64())
}

fn describe_stall(report: &Report, stall: &Stall) -> String {
    let call = describe_call(stall.task, report.entries.last(), stall.message);
    let mut awaited: Vec<_> = stall.awaited.iter().take(stall.awaited_count).map(|&rank| usize::from(rank)).collect();
    awaited.sort_unstable();
    awaited.dedup();
    let mut text = format!("in {call} for {}", seconds(stall.waited));
    if !awaited.is_empty() {
        let more = if stall.awaited_count > stall.awaited.len() { " and more" } else { "" };
        let _ = write!(text, "; waits for {}{more}", name_ranks(awaited.iter().copied()));
    }
    if let Some(absent) = stall.absent.filter(|absent| !awaited.contains(absent)) {
        let _ = write!(text, ", and in the end for rank {absent}");
    }
    text
}

fn describe_state(report: &Report) -> String {
    match (&report.departure, &report.stall) {
        _ if report.regrouping != 0 => "in CommShrink".to_owned(),
        (Some(Departure::Failed(failure)), _) => format!("failed: {failure}"),
        (Some(Departure::Revoked), _) => "revoked".to_owned(),
        (Some(_), _) => "ending".to_owned(),
        (None, Some(stall)) => describe_stall(report, stall),
        (None, None) if report.epoch % 2 == 1 => "in a call, not waiting".to_owned(),
        (None, None) => format!("in no call for {}", seconds(report.since_last_call)),
    }
}

/// Oldest first.
fn last_calls(report: &Report) -> Vec<String> {
    let collectives = report.entries.iter().map(|it| ((it.number, 1), format!("#{} {}", it.number, it.call)));
    let messages = report.messages.iter().map(|(calls, message)| ((*calls, 0), message.to_string()));
    let mut calls: Vec<_> = collectives.chain(messages).collect();
    calls.sort_by_key(|call| call.0);
    calls.drain(calls.len().saturating_sub(LAST_CALLS)..).map(|call| call.1).collect()
}

pub struct Survey {
    fabric: Arc<Fabric>,
    /// The ranks of the communicator in this process.
    here: Vec<usize>,
    unheard: Vec<(usize, Ticket)>,
    answers: Vec<Option<Answer>>,
    /// Restarts with each answer, since many ranks are asked a few at a time.
    deadline: Instant,
}

impl Survey {
    pub fn new(fabric: Arc<Fabric>, here: Vec<usize>, now: Instant) -> Self {
        let (unheard, mut answers) =
            (fabric.peers().map(|peer| (peer, fabric.ask(peer))).collect(), vec![None; fabric.ranks()]);
        let own = Report::read(fabric.board.own_seat(), |_| Default::default());
        answers[fabric.rank] = Some(Answer::Report(Arc::new(own)));
        Self { fabric, here, unheard, answers, deadline: now + PATIENCE }
    }

    pub fn is_complete(&mut self, now: Instant) -> bool {
        self.unheard.retain(|&(peer, ticket)| {
            self.answers[peer] = self.fabric.answer(peer, ticket).inspect(|_| self.deadline = now + PATIENCE);
            self.answers[peer].is_none()
        });
        self.unheard.is_empty() || now >= self.deadline
    }

    pub fn text(&self) -> String {
        let Self { fabric, here, .. } = self;
        let (name, here) =
            (u32::from_le_bytes(std::array::from_fn(|i| fabric.id[i])), name_ranks(here.iter().copied()));
        let has_rdma =
            fabric.network.as_ref().is_some_and(|network| fabric.peers().any(|peer| network.has_rdma_to(peer)));
        let (ranks, transports) = (fabric.ranks(), fabric.transports(has_rdma));
        let mut text = format!("communicator {name:08x}: {ranks} ranks on {transports}; this process has {here}\n");
        for (rank, answer) in self.answers.iter().enumerate() {
            // The board still shows what a stopped process was doing.
            let last_seen = || fabric.route(rank).ok().and_then(|_| fabric.answer(rank, fabric.glance(rank)));
            let silence = if answer.is_none() { "does not answer (stopped or cut off)" } else { "" };
            let _ = match answer.clone().or_else(last_seen) {
                None => writeln!(text, "  rank {rank}: {silence}"),
                Some(Answer::Gone(loss)) => writeln!(text, "  rank {rank}: gone: {loss}"),
                Some(Answer::Failed(failure)) => writeln!(text, "  rank {rank}: cannot be asked: {failure}"),
                Some(Answer::Report(report)) => {
                    let was = if answer.is_none() { "; last seen " } else { "" };
                    let calls: String = last_calls(&report).iter().map(|call| format!("    {call}\n")).collect();
                    write!(text, "  rank {rank}: {silence}{was}{}\n{calls}", describe_state(&report))
                }
            };
        }
        text
    }
}
