//! A simulated program: it joins, takes its steps, and on an error exits, stays, or shrinks and goes on.

use super::calls::{Call, Step};
use super::world::with;
use crate::bootstrap::{Join, UniqueId};
use crate::comm::{Core, tick};
use crate::config::Settings;
use crate::error::Error;
use crate::health;
use crate::sys::socket::PollSet;
use crate::transport::shm::Departure;
use crate::types::Progress;
use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// Keeps the process and the communicator.
    Stay,
    /// As `_exit` does.
    Vanish,
    Destroy,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Unstarted,
    Init,
    Between,
    InCall,
    Shrink,
    Closing,
    Ended,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub error: Error,
    /// When the call began and returned.
    pub times: [Duration; 2],
    /// The processes of the ranks that the error's numbers refer to.
    pub members: Vec<usize>,
}

pub struct Rank {
    pub steps: VecDeque<Step>,
    /// What it does after a shrink. Without any, it does not shrink.
    pub recovery: Vec<Step>,
    pub on_failure: Ending,
    pub stage: Stage,
    pub failures: Vec<Failure>,
    /// The process of each rank of its communicator.
    pub members: Vec<usize>,
    pub has_vanished: bool,
    /// When it runs next at the latest.
    pub due: Duration,
    pub settings: Settings,
    core: Option<Core>,
    /// During a shrink, with the ranks that are excluded.
    parent: Option<(Core, BTreeSet<usize>)>,
    call: Call,
    salt: usize,
    began: Duration,
    idle_since: Option<Duration>,
    sleep: PollSet,
}

impl Rank {
    pub fn new(ranks: usize, steps: Vec<Step>, settings: Settings) -> Self {
        Self {
            steps: steps.into(),
            recovery: Vec::new(),
            on_failure: Ending::Stay,
            stage: Stage::Unstarted,
            failures: Vec::new(),
            members: (0..ranks).collect(),
            has_vanished: false,
            due: Duration::ZERO,
            settings,
            core: None,
            parent: None,
            call: Call::default(),
            salt: 0,
            began: Duration::ZERO,
            idle_since: None,
            sleep: PollSet::default(),
        }
    }

    /// Runs a little if it has reason to, and returns how long it may then sleep.
    pub fn step(&mut self, id: &UniqueId) -> Option<Duration> {
        let (now, process) = with(|world| (world.now, world.current));
        if self.stage != Stage::Ended && (now >= self.due || !self.sleep.ready().is_empty()) {
            self.sleep.clear();
            self.due = now;
            match self.stage {
                Stage::Unstarted => self.join(
                    Join::new(id, process, self.members.len(), self.settings.clone()).unwrap(),
                    Stage::Init,
                    now,
                ),
                Stage::Between => self.take_step(now),
                Stage::Closing => self.close(now),
                _ => self.drive(now),
            }
        }
        (self.stage != Stage::Ended)
            .then(|| if self.sleep.ready().is_empty() { self.due.saturating_sub(now) } else { Duration::ZERO })
    }

    fn join(&mut self, join: Join, stage: Stage, now: Duration) {
        (self.core, self.stage, self.began, self.salt) =
            (Some(Core::joining_by(join, true, Default::default())), stage, now, 0);
    }

    fn take_step(&mut self, now: Duration) {
        (self.began, self.idle_since) = (now, None);
        let core = self.core.as_mut().unwrap();
        match self.steps.pop_front() {
            None => self.end(Ending::Destroy, now),
            Some(Step::Compute(time)) => self.due = now + time,
            Some(step) => {
                self.salt += usize::from(matches!(step, Step::Collective(..) | Step::Shift(..)));
                // A failure is sticky, so the first poll returns it.
                self.call = core.audit().map_or_else(|_| Call::default(), |()| Call::issue(step, self.salt, core));
                self.stage = Stage::InCall;
            }
        }
    }

    /// As `comm::wait` does, without the spinning.
    fn drive(&mut self, now: Duration) {
        let core = self.core.as_mut().unwrap();
        core.get_up();
        let mut progress = core.poll();
        if let Ok(Progress::Idle) = progress {
            core.lie_down();
            progress = core.poll();
        }
        match progress {
            Ok(Progress::Idle) if core.watch(&mut self.sleep) => {
                self.due = now + tick(now - *self.idle_since.get_or_insert(now))
            }
            Ok(Progress::Idle) => {}
            Ok(Progress::Moved) => self.idle_since = None,
            Ok(Progress::Done) => self.succeed(),
            Err(error) => self.fail(error, now),
        }
    }

    fn succeed(&mut self) {
        if self.stage == Stage::InCall {
            self.call.check(true);
        } else if let Some((mut parent, excluded)) = self.parent.take() {
            parent.seated.as_mut().unwrap().depart(&Departure::Aborted);
            self.members = (0..self.members.len())
                .filter(|rank| !excluded.contains(rank))
                .map(|rank| self.members[rank])
                .collect();
            self.steps = self.recovery.clone().into();
        }
        self.stage = Stage::Between;
    }

    fn fail(&mut self, error: Error, now: Duration) {
        if self.stage == Stage::InCall {
            self.call.check(false);
        }
        let lost = error.lost_rank();
        self.failures.push(Failure { error, times: [self.began, now], members: self.members.clone() });
        if self.recovery.is_empty() || self.stage == Stage::Init {
            return self.end(self.on_failure, now);
        }
        let (parent, mut excluded) = self.parent.take().unwrap_or_else(|| (self.core.take().unwrap(), BTreeSet::new()));
        let (fabric, roster) = parent.control.place.get().unwrap();
        let before = excluded.len();
        excluded.extend(health::lost_ranks(fabric).into_iter().chain(lost));
        if excluded.len() == before || excluded.contains(&fabric.rank) {
            self.core = Some(parent);
            return self.end(Ending::Vanish, now);
        }
        let members: Vec<_> = (0..fabric.ranks()).filter(|rank| !excluded.contains(rank)).collect();
        self.join(Join::regroup(fabric.clone(), roster, &members, self.settings.clone()), Stage::Shrink, now);
        (self.parent, self.idle_since) = (Some((parent, excluded)), None);
    }

    fn end(&mut self, ending: Ending, now: Duration) {
        (self.stage, self.has_vanished, self.began) = (Stage::Ended, ending != Ending::Stay, now);
        if let (Ending::Destroy, Some(seated)) = (ending, self.core.as_mut().and_then(|core| core.seated.as_mut())) {
            seated.depart(&Departure::Destroyed);
            (self.stage, self.has_vanished) = (Stage::Closing, false);
        }
    }

    fn close(&mut self, now: Duration) {
        if self.core.as_mut().and_then(|core| core.seated.as_mut()).unwrap().may_close(now - self.began) {
            (self.core, self.stage, self.has_vanished) = (None, Stage::Ended, true);
        }
        self.due = now + Duration::from_millis(2);
    }
}
