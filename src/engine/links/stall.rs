//! Whom a call over links waits for.

use super::{LinkEngine, Pending, Suspect};
use crate::engine::Collective;
use crate::error::{Error, Subject, error};
use crate::health::{self, Need, Reason, Wait};
use crate::plan::links::Deadline;
use crate::transport::{Answer, Link};

impl LinkEngine {
    pub fn is_in_call(&self) -> bool {
        self.plan.is_some()
    }

    /// The links that the tick waits for.
    pub fn awaited(&self) -> impl Iterator<Item = &dyn Link> {
        self.recvs.iter().chain(&self.sends).filter_map(|pending| self.links[pending.peer].as_deref())
    }

    /// The plan is stamped afresh each time, so it is the budget of this moment that counts.
    #[cold]
    pub fn describe_wait(&mut self, call: &Collective, wait: &mut Wait) {
        let Some(plan) = &self.plan else { return };
        let call = Self::describe(call, &self.topology, &self.fabric);
        self.deadlines.clear();
        self.deadlines.extend(self.pipeline.deadlines(&call, plan, wait.budget_nanos));
        self.passes += 1;
        let pending = self.recvs.iter().map(|it| (it, true)).chain(self.sends.iter().map(|it| (it, false)));
        for (&Pending { peer, index, .. }, is_reading) in pending {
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
    pub fn obstacle(&self) -> Option<Error> {
        match self.suspect {
            Some(suspect) => self.explain(suspect),
            None => health::departure_before_call(&self.fabric).or_else(|| self.awaited().find_map(Link::loss)),
        }
    }

    fn explain(&self, Suspect { peer, ticket, expected_bytes, arrived_bytes }: Suspect) -> Option<Error> {
        let (fabric, rank) = (&self.fabric, self.fabric.rank);
        let difference = match fabric.answer(peer, ticket)? {
            Answer::Report(report) => health::compare(fabric, peer, &report),
            // It may have seen the difference first.
            Answer::Gone(loss) => Some(loss).filter(|loss| matches!(loss.subject(), Subject::Call(_))),
            Answer::Failed(_) => None,
        };
        let latest = fabric.board.own_seat().journal.latest()?;
        difference.or_else(|| {
            // A hash of another call unmixes to noise.
            let misfit = match expected_bytes.filter(|_| arrived_bytes >> 56 == 0) {
                Some(expected) => error!(
                    InvalidUsage,
                    "the counts of AlltoAllv differ: rank {peer} sends {arrived_bytes} bytes to rank {rank}, which \
                     expects {expected}; each receive count must equal the peer's send count"
                ),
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
