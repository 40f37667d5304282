//! A communicator's engines and links, from the end of init until it goes.

use super::task::Task;
use crate::bootstrap::Membership;
use crate::config::Limits;
use crate::cuda::Sibling;
use crate::engine::staging::Staging;
use crate::engine::{Collective, Collectives, Mailbox};
use crate::error::{Error, error};
use crate::health::{self, Farewell, Monitor, Stopwatch, Wait};
use crate::sys::clock;
use crate::transport::shm::{Board, Departure};
use crate::transport::{Link, report};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long the network is given to take what completed calls have sent: if the liveness clock is off, and at most
/// after a failure.
const DELIVERY_LIMITS: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(1)];

pub struct Seated {
    pub board: Arc<Board>,
    pub collectives: Collectives,
    pub mailbox: Mailbox,
    pub monitor: Monitor,
    pub membership: Membership,
    /// Where any rank has a GPU.
    pub staging: Option<Box<Staging>>,
    pub siblings: Arc<[Sibling]>,
    /// Runs while a sibling that this rank waits for is held back.
    held_back: Stopwatch,
    wait: Wait,
    farewell: Option<Farewell>,
    /// The links of a rank that has departed. They stay open, since closing one can discard what was sent on it.
    closing: Vec<Box<dyn Link>>,
    delivery_limit: Duration,
}

impl Seated {
    pub fn new(membership: Membership, limits: Limits) -> Self {
        let fabric = &membership.fabric;
        Self {
            board: fabric.board.clone(),
            collectives: Collectives::new(fabric),
            mailbox: Mailbox::new(fabric.clone()),
            monitor: Monitor::default(),
            staging: None,
            siblings: Arc::default(),
            held_back: Stopwatch::default(),
            wait: Wait { needs: Vec::with_capacity(2 * fabric.ranks().min(32)), ..Wait::default() },
            farewell: None,
            closing: Vec::new(),
            delivery_limit: limits.liveness.unwrap_or(DELIVERY_LIMITS[0]),
            membership,
        }
    }

    /// Why the queued calls can never finish, unless the next poll makes progress.
    #[cold]
    pub fn obstacle(&mut self, tasks: &mut VecDeque<Task>, limits: Limits) -> Option<Error> {
        let Self { collectives, mailbox, wait, staging, membership: Membership { fabric, .. }, .. } = self;
        let stall = staging.as_mut().and_then(|staging| staging.obstacle(limits, clock::now()));
        // What a peer that has gone had sent may be waiting for a slot.
        let is_copying = staging.as_ref().is_some_and(|staging| staging.is_copying());
        wait.needs.clear();
        wait.any_source = None;
        wait.budget_nanos = limits.hop_budget.map_or(u64::MAX, |budget| budget.as_nanos() as u64);
        wait.horizon = self.board.own_seat().journal.calls() + tasks.iter().map(Task::calls).sum::<u64>();
        if staging.is_some() && !tasks.is_empty() {
            // A call makes one for each chunk.
            wait.horizon += u64::from(u32::MAX);
        }
        let is_flowing = matches!(tasks.front(), Some(Task::Exchange(exchange)) if exchange.opening().is_none());
        let has_begun = collectives.is_in_call() || is_flowing;
        wait.horizon -= u64::from(has_begun);
        let mut describe = |task, call: Option<&Collective>| (collectives.describe_wait(fabric, call, wait), task).1;
        let task = match tasks.front_mut() {
            Some(Task::Collective(call, layout)) if has_begun => {
                let call = Collective { layout: layout.as_deref(), ..*call };
                describe(report::Task::Collective, Some(&staging.as_ref().map_or(call, |staging| staging.step(&call))))
            }
            Some(Task::Exchange(_)) if is_flowing => report::Task::Collective,
            Some(Task::Exchange(exchange)) if has_begun => {
                describe(report::Task::Collective, exchange.opening().as_ref())
            }
            Some(Task::Split(split)) if has_begun => describe(report::Task::Collective, split.exchange().as_ref()),
            Some(Task::Split(_)) => report::Task::Join,
            Some(Task::Finalize) => describe(report::Task::Finalize, None),
            _ => report::Task::None,
        };
        wait.task = task;
        let in_task = matches!(task, report::Task::Collective | report::Task::Finalize);
        let loss = match tasks.front() {
            Some(Task::Exchange(exchange)) if is_flowing => exchange.describe_wait(collectives, wait),
            _ => in_task.then(|| collectives.obstacle()).flatten(),
        };
        let loss = loss.or_else(|| mailbox.obstacle().filter(|_| !is_copying));
        if !is_copying {
            mailbox.describe_wait(wait);
        }
        staging.iter().for_each(|staging| staging.describe_wait(wait));
        let expiry = self.monitor.look(fabric, wait, limits, clock::now());
        let loss = loss.and_then(|loss| self.monitor.trace_to_cause(fabric, loss, clock::now()));
        // A peer may have left because of a mismatch, which is then the better explanation.
        health::audit(fabric).err().or(loss).or(stall).or(expiry).or_else(|| self.sibling_held_back(limits))
    }

    /// Sends and receives are launched without meeting, so a sibling's kernel can be queued behind this rank's.
    fn sibling_held_back(&mut self, limits: Limits) -> Option<Error> {
        let is_awaited = |rank| self.wait.any_source.is_some() || self.wait.needs.iter().any(|need| need.peer == rank);
        let Some(Sibling { rank, .. }) = self.siblings.iter().find(|it| is_awaited(it.rank) && it.is_held_back())
        else {
            self.held_back = Stopwatch::default();
            return None;
        };
        let limit = limits.hop_budget.filter(|&limit| self.held_back.read(clock::now()) >= limit)?.as_millis();
        Some(error!(
            Timeout,
            "the sends and receives of rank {rank}, on the same GPU in this process, have not started for {limit} ms, and may \
             be queued behind this rank's; put both ranks' calls in one group, or raise GXCL_HOP_BUDGET_MS"
        ))
    }

    /// The calls are over.
    #[inline]
    pub fn rest(&mut self) {
        self.monitor.rest();
        self.held_back = Stopwatch::default();
    }

    /// Tells the peers that this rank takes no further part. Only the first departure counts.
    pub fn depart(&mut self, departure: &Departure) {
        let fabric = &self.membership.fabric;
        if matches!(departure, Departure::Aborted) {
            self.delivery_limit = Duration::ZERO;
        }
        if !self.board.own_seat().fate.is_present() {
            return;
        }
        fabric.depart(departure);
        self.closing.extend(self.collectives.take_links().into_iter().chain(self.mailbox.take_links()));
        self.closing.iter_mut().for_each(|link| link.let_go());
        if !departure.is_final() {
            self.farewell = Some(Farewell::begin(fabric, departure));
            self.delivery_limit = self.delivery_limit.min(DELIVERY_LIMITS[1]);
        }
    }

    /// Whether the peers have heard of the departure, or have had their time.
    pub fn has_said_farewell(&mut self, now: Instant) -> bool {
        self.farewell.take_if(|farewell| farewell.is_over(&self.membership.fabric, now));
        self.farewell.is_none()
    }

    /// After a departure: whether [`Self::close`] would lose nothing, or has waited long enough.
    pub fn may_close(&mut self, waited: Duration) -> bool {
        let undelivered = self.closing.iter_mut().filter_map(|link| (!link.is_delivered()).then_some(())).count();
        self.has_said_farewell(clock::now()) && (undelivered == 0 || waited >= self.delivery_limit)
    }

    /// After a departure.
    pub fn close(&mut self) {
        let mut stopwatch = Stopwatch::default();
        while !self.may_close(stopwatch.read(clock::now())) {
            clock::sleep(Duration::from_micros(200));
        }
        let departure = self.board.own_seat().fate.read().unwrap_or(Departure::Destroyed);
        self.closing.drain(..).for_each(|mut link| link.close(&departure));
    }
}

impl Drop for Seated {
    fn drop(&mut self) {
        self.depart(&Departure::Destroyed);
        self.close();
    }
}
