//! Whom a call over links waits for.

use super::pump::Pending;
use super::{LinkEngine, Suspect, describe};
use crate::engine::Collective;
use crate::error::{Error, Subject, counts_differ, error};
use crate::health::{self, Need, Reason, Wait};
use crate::plan::links::Deadline;
use crate::transport::{Answer, Link};

impl LinkEngine {
    pub fn is_in_call(&self) -> bool {
        self.is_in_call
    }

    /// The links that the current call waits for.
    pub fn awaited(&self) -> impl Iterator<Item = &dyn Link> {
        let own = self.recvs.iter().chain(&self.sends).filter(|pending| pending.flight == self.convoy.start);
        own.filter_map(|pending| self.links[pending.peer].as_deref())
    }

    /// The plan is stamped afresh each time, so it is the budget of this moment that counts.
    #[cold]
    pub fn describe_wait(&mut self, call: &Collective, wait: &mut Wait) {
        let Some(flight) = self.flights.get_mut(self.convoy.start).filter(|_| self.is_in_call) else { return };
        let call = describe(call, &self.topology, &self.fabric);
        self.deadlines.clear();
        self.deadlines.extend(flight.pipeline.deadlines(&call, &flight.plan, wait.budget_nanos));
        self.passes += 1;
        let pending = self.recvs.iter().map(|it| (it, true)).chain(self.sends.iter().map(|it| (it, false)));
        for (&Pending { peer, index, .. }, is_reading) in pending.filter(|it| it.0.flight == self.convoy.start) {
            // Of a link's packets, the first is the one that is late.
            if let Some(link) = &self.links[peer]
                && std::mem::replace(&mut self.held_up[peer], self.passes) != self.passes
            {
                let deadline = self.deadlines[index].unwrap_or(Deadline::new(1, wait.budget_nanos));
                wait.needs.push(Need { peer, reason: Reason::Task, standing: link.standing(is_reading), deadline });
            }
        }
    }

    /// Why the call can never finish, unless the next poll makes progress.
    #[cold]
    pub fn obstacle(&mut self) -> Option<Error> {
        match self.suspect {
            Some(suspect) => self.explain(suspect),
            None => health::departure_before_call(&self.fabric).or_else(|| self.awaited().find_map(Link::loss)),
        }
    }

    fn explain(&mut self, suspect: Suspect) -> Option<Error> {
        let Suspect { peer, ticket, expected_bytes, arrived_bytes } = suspect;
        let (fabric, rank) = (&self.fabric, self.fabric.rank);
        let difference = match fabric.answer(peer, ticket)? {
            Answer::Report(report) => {
                let difference = health::compare(fabric, peer, &report);
                if difference.is_none() && report.calls() < fabric.board.own_seat().journal.calls() {
                    // The packet is a follower's, which has yet to enter its sender's journal.
                    self.suspect = Some(Suspect { ticket: fabric.glance(peer), ..suspect });
                    return health::departure_before_call(fabric);
                }
                difference
            }
            // It may have seen the difference first.
            Answer::Gone(loss) => Some(loss).filter(|loss| matches!(loss.subject(), Subject::Call(_))),
            Answer::Failed(_) => None,
        };
        let latest = fabric.board.own_seat().journal.latest()?;
        difference.or_else(|| {
            // A hash of another call unmixes to noise.
            let misfit = match expected_bytes.filter(|_| arrived_bytes >> 56 == 0) {
                Some(expected) => counts_differ(peer, arrived_bytes, rank, expected),
                None => error!(
                    InvalidUsage,
                    "rank {peer} sent the data of another call to rank {rank}, which is at call {}, {}; every rank \
                     must make the same collective calls in the same order",
                    latest.number,
                    latest.call
                ),
            };
            Some(misfit.about(Subject::Call(latest.number)))
        })
    }
}
