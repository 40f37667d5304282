//! A communicator as one state machine: init first, then whatever calls have been queued.

use super::control::Control;
use super::device::{self, Front, Outfit};
use super::exchange::{self, Overlap};
use super::operators::CreatedOperators;
use super::recorder::Begun;
use super::registry::Handle;
use super::relayed;
use super::seated::Seated;
use super::split::Split;
use super::worker::Worker;
use crate::bootstrap::{Join, Membership};
use crate::config::LogLevel;
use crate::cuda::{Driver, Stream};
use crate::engine::{Collective, Exchange, Transfer, serve_self};
use crate::error::{Error, Result, Subject, ensure, error};
use crate::health;
use crate::plan::Layout;
use crate::reduce::Kernels;
use crate::relay::Relay;
use crate::sys::socket::PollSet;
use crate::sys::{clock, lock};
use crate::transport::shm::{Awaited, Departure};
use crate::types::Progress;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

/// A call that has been checked and has yet to run.
pub enum Work {
    Task(Task),
    Transfer(Transfer),
}

/// Calls that all ranks make, and that run in order.
pub enum Task {
    Collective(Collective<'static>, Option<Box<Layout>>),
    Split(Box<Split>),
    Exchange(Box<Exchange>),
    Finalize,
}

impl Task {
    /// The most collective calls that it makes.
    pub fn calls(&self) -> u64 {
        match self {
            Self::Collective(..) | Self::Exchange(_) => 1,
            Self::Split(_) => 2,
            Self::Finalize => 0,
        }
    }
}

pub struct Core {
    pub handle: Handle,
    pub control: Arc<Control>,
    pub kernels: &'static Kernels,
    pub operators: CreatedOperators,
    /// Spinning would hold up the ranks that this one waits for.
    pub crowded: bool,
    pub finalized: bool,
    /// Kept for reuse, so that steady state allocates nothing.
    #[expect(clippy::vec_box, reason = "a box moves into each call")]
    pub spare_layouts: Vec<Box<Layout>>,
    #[expect(clippy::vec_box, reason = "a box moves into each call")]
    pub spare_exchanges: Vec<Box<Exchange>>,
    pub overlap: Overlap,
    /// The first task, once its inputs are in the trace.
    pub recorded: Option<Begun>,
    pub poll_set: PollSet,
    pub worker: Option<Worker>,
    pub seated: Option<Seated>,
    /// On a device communicator it takes the place of `seated`.
    pub front: Option<Box<Front>>,
    /// In a relay session it does so too.
    pub relay: Option<Box<Relay>>,
    /// Until init is complete. It is dropped after the queue, which may refer to its memory.
    pub outfit: Option<Box<Outfit>>,
    /// For a host communicator in a process that uses CUDA.
    pub driver: Option<&'static Driver>,
    /// Calls block, and the engines work straight on buffers that need no look.
    pub runs_in_place: bool,
    /// The last error that left the communicator sound.
    pub setback: Option<Error>,
    join: Option<Box<Join>>,
    pub(super) tasks: VecDeque<Task>,
    transfers: Vec<Transfer>,
    /// What the next poll fails with, unless it makes progress.
    obstacle: Option<Error>,
    /// The failure of the call, while the peers are being told.
    parting: Option<Error>,
    lying_down: Option<Awaited>,
}

impl Core {
    pub fn new(mut control: Control, outfit: Outfit) -> Self {
        control.gpu = outfit.gpu();
        Self { outfit: Some(Box::new(outfit)), ..Self::sharing(Arc::new(control)) }
    }

    fn sharing(control: Arc<Control>) -> Self {
        Self {
            handle: Handle(0),
            control,
            kernels: Kernels::best(),
            operators: CreatedOperators::default(),
            crowded: false,
            finalized: false,
            spare_layouts: Vec::new(),
            spare_exchanges: Vec::new(),
            overlap: Overlap::None,
            recorded: None,
            poll_set: PollSet::with_capacity(16),
            worker: None,
            seated: None,
            front: None,
            relay: None,
            outfit: None,
            driver: None,
            runs_in_place: false,
            setback: None,
            join: None,
            tasks: VecDeque::with_capacity(1),
            transfers: Vec::new(),
            obstacle: None,
            parting: None,
            lying_down: None,
        }
    }

    pub fn joining_by(mut join: Join, blocking: bool, outfit: Outfit) -> Self {
        let (rank, ranks, limits) = join.place();
        let mut control = Control::new(rank, ranks, blocking, limits);
        control.alias = join.alias();
        outfit.announce(&mut join);
        Self { join: Some(Box::new(join)), ..Self::new(control, outfit) }
    }

    /// Makes a core that takes over the running of calls.
    pub fn split_off_engines(&mut self) -> Box<Self> {
        Box::new(Self { seated: self.seated.take(), crowded: self.crowded, ..Self::sharing(self.control.clone()) })
    }

    /// Gives `action` the engines, wherever they are.
    pub fn with_seated(&mut self, action: impl FnOnce(&mut Seated)) {
        match &self.front {
            Some(front) => front.with_engines(|core| core.with_seated(action)),
            None => drop(self.seated.as_mut().map(action)),
        }
    }

    pub fn is_in_init(&self) -> bool {
        self.outfit.is_some()
    }

    pub fn seat(&mut self, membership: Membership) -> Result<()> {
        let (fabric, Control { rank, ranks, .. }) = (&membership.fabric, &*self.control);
        self.crowded |= membership.crowded;
        if *rank == 0 {
            let (version, transports) = (env!("CARGO_PKG_VERSION"), fabric.transports(membership.roster.has_rdma()));
            LogLevel::Version
                .log(format_args!("version {version} is in use, for {ranks} ranks; transports: {transports}"));
        }
        let waiting = if self.crowded { "yields at once: ranks outnumber CPUs" } else { "spins first" };
        LogLevel::Info.log(format_args!("rank {rank} of {ranks}: {} kernels; waiting {waiting}", self.kernels.name));
        self.control.place.get_or_init(|| (fabric.clone(), membership.roster.clone()));
        let (place, id) = (membership.trace.clone(), fabric.id);
        (self.seated, self.join) = (Some(Seated::new(membership, self.control.limits())), None);
        self.control.start_trace(place, id)
    }

    /// Whether a new call may be made.
    #[inline(always)]
    pub fn check_open(&mut self) -> Result<()> {
        let takes_calls =
            !self.finalized && matches!(self.overlap, Overlap::None) && !self.control.is_suspended.load(Relaxed);
        match &self.seated {
            Some(seated)
                if takes_calls
                    && self.outfit.is_none()
                    && !seated.board.alarm_is_raised()
                    && self.control.check().is_ok() =>
            {
                Ok(())
            }
            _ => self.check_open_slowly(),
        }
    }

    /// Fails if the communicator has failed, or a peer has contradicted its calls.
    pub fn audit(&mut self) -> Result<()> {
        let audit = || self.seated.as_ref().map_or(Ok(()), |seated| health::audit(&seated.membership.fabric));
        self.control.check().and_then(|()| audit()).map_err(|failure| self.fail(failure))
    }

    /// Waits for what [`Self::part`] polls for.
    pub fn linger(&mut self) {
        while self.seated.as_mut().is_some_and(|seated| !seated.has_said_farewell(clock::now())) {
            clock::sleep(Duration::from_micros(200));
        }
    }

    #[cold]
    fn check_open_slowly(&mut self) -> Result<()> {
        self.audit().inspect_err(|_| self.linger())?;
        ensure!(!self.is_in_init(), InvalidUsage, "init is not complete; end its group before using the communicator");
        if !matches!(self.overlap, Overlap::None) {
            return Err(exchange::in_the_way());
        }
        ensure!(!self.finalized, InvalidUsage, "the communicator has been finalized; only destroy it now");
        ensure!(
            !self.control.is_suspended.load(Relaxed),
            InvalidUsage,
            "the communicator is suspended; resume it first"
        );
        Ok(())
    }

    pub fn queue(&mut self, work: Work) {
        match work {
            Work::Task(task) => self.tasks.push_back(task),
            Work::Transfer(transfer) => self.transfers.push(transfer),
        }
    }

    /// A split and a finalize have no stream.
    pub fn queue_on(&mut self, work: Work, stream: Option<Stream>) {
        self.front.iter_mut().for_each(|front| front.streams.extend(stream));
        self.queue(work);
    }

    pub fn take_queue(&mut self) -> (Vec<Task>, Vec<Transfer>) {
        (self.tasks.drain(..).collect(), std::mem::take(&mut self.transfers))
    }

    /// Serves the queued transfers of this rank with itself. If they do not match, the queue is dropped unrun.
    pub fn serve_self(&mut self) -> Result<()> {
        let served = serve_self(self.control.rank, &mut self.transfers, |to, from| match &mut self.front {
            Some(front) => front.copies.push((to, from)),
            None => to.copy_from(from),
        });
        served.inspect_err(|_| self.drop_queue())
    }

    pub fn drop_queue(&mut self) {
        self.tasks.clear();
        self.transfers.clear();
        self.front.iter_mut().for_each(|front| (front.streams, front.copies) = Default::default());
    }

    /// Ends this rank's part for good, and tells the peers why. Nothing touches the caller's buffers afterwards.
    #[cold]
    pub fn fail(&mut self, failure: Error) -> Error {
        let error = self.control.fail(failure);
        self.get_up();
        self.drop_queue();
        (self.join, self.outfit) = (None, self.outfit.take().map(|_| Box::default()));
        self.front.iter().for_each(|front| front.stop());
        self.leave_session();
        lock(&self.control.invitation).take();
        if let Some(seated) = &mut self.seated {
            seated.depart(&self.control.departure());
            if matches!(error.subject(), Subject::Sender(_) | Subject::Call(_)) {
                seated.board.raise_alarm();
            }
        }
        self.control.has_departed.store(true, Release);
        error
    }

    /// After a failure, which ends a relay session for all its ranks.
    pub fn leave_session(&mut self) {
        let reason = || match self.control.departure() {
            Departure::Failed(failure) => failure,
            _ => error!(Remote, "it has aborted its communicator; see its log"),
        };
        self.relay.iter_mut().for_each(|relay| relay.part(Some(&reason())));
    }

    pub fn poll(&mut self) -> Result<Progress> {
        let obstacle = self.obstacle.take();
        let advanced = if self.control.recorder.get().is_some() { self.advance_on_record() } else { self.advance() };
        match (advanced, obstacle) {
            (Err(failure), _) if self.is_harmless(&failure) => {
                self.drop_queue();
                self.note(Progress::Done);
                self.setback = Some(failure.clone());
                Err(failure)
            }
            (Err(failure), _) | (Ok(Progress::Idle), Some(failure)) => self.part(failure),
            (Ok(Progress::Idle), None) => Ok(Progress::Idle),
            (Ok(progress), _) => {
                self.note(progress);
                Ok(progress)
            }
        }
    }

    #[inline]
    fn note(&mut self, progress: Progress) {
        self.get_up();
        if let Some(seated) = &mut self.seated {
            seated.board.wake_watchers();
            seated.board.own_seat().activity.note_progress(progress == Progress::Done);
            if progress == Progress::Done {
                seated.rest();
            }
        }
    }

    /// A grow that fails for its newcomers leaves the ranks in step. Only a blocking call has a way to say so.
    #[cold]
    fn is_harmless(&self, failure: &Error) -> bool {
        if let Some(front) = &self.front {
            return front.had_setback && self.control.check().is_ok();
        }
        let Control { blocking, ranks, .. } = *self.control;
        let is_alone = self.tasks.len() == 1 && self.seated.as_ref().is_some_and(|seated| seated.mailbox.is_idle());
        let grows = matches!(self.tasks.front(), Some(Task::Split(split)) if split.awaits_newcomers());
        blocking
            && is_alone
            && grows
            && self.control.check().is_ok()
            && failure.lost_rank().is_none_or(|lost| lost >= ranks)
    }

    /// Fails, and holds the error back until the peers have heard it, since the caller may exit at once.
    #[cold]
    fn part(&mut self, failure: Error) -> Result<Progress> {
        let failure = self.parting.take().unwrap_or_else(|| self.fail(failure));
        if self.seated.as_mut().is_none_or(|seated| seated.has_said_farewell(clock::now())) {
            return Err(failure);
        }
        self.parting = Some(failure);
        Ok(Progress::Idle)
    }

    pub(super) fn advance(&mut self) -> Result<Progress> {
        self.control.check()?;
        if let Some(relay) = &mut self.relay {
            self.transfers.drain(..).try_for_each(|transfer| relay.start(transfer))?;
            self.finalized |= matches!(self.tasks.front(), Some(Task::Finalize));
            let progress = relayed::advance(relay, &mut self.tasks, &self.control)?;
            if self.outfit.take_if(|_| progress == Progress::Done).is_some() {
                self.control.has_started.store(true, Release);
            }
            return Ok(progress);
        }
        if let Some(join) = &mut self.join {
            match join.poll(clock::now())? {
                Some(membership) => self.seat(membership)?,
                None => return Ok(Progress::Idle),
            }
        }
        if self.outfit.is_some() && !matches!(self.tasks.front(), Some(Task::Collective(..))) {
            return device::fit_out(self)
                .map(|progress| if self.tasks.is_empty() { progress } else { Progress::Moved });
        }
        match (self.advance_calls()?, &mut self.seated) {
            (Progress::Done, _) if self.outfit.is_some() => Ok(Progress::Moved),
            (Progress::Done, Some(Seated { staging: Some(staging), .. })) => Ok(staging.finish()),
            (progress, _) => Ok(progress),
        }
    }

    fn advance_calls(&mut self) -> Result<Progress> {
        let Some(Seated { collectives, mailbox, membership, staging, .. }) = &mut self.seated else {
            return self.front.as_mut().map_or(Ok(Progress::Done), |front| front.poll());
        };
        let started = !self.transfers.is_empty();
        self.transfers.drain(..).try_for_each(|transfer| mailbox.start(transfer))?;
        let mut had_mail = started || !mailbox.is_idle();
        let mut mail = if had_mail { mailbox.advance()? } else { Progress::Done };
        if let Some(carried) =
            staging.as_mut().map(|it| it.carry(mailbox)).transpose()?.filter(|&it| it != Progress::Done)
        {
            (had_mail, mail) = (true, mail.and(carried));
        }
        let task = match self.tasks.front_mut() {
            None => return Ok(mail),
            Some(Task::Collective(call, layout)) => {
                let call = Collective { layout: layout.as_deref(), ..*call };
                match staging {
                    Some(staging) => staging.advance(&call, collectives),
                    None => collectives.advance(&call),
                }?
            }
            Some(Task::Exchange(exchange)) => {
                let flowed = exchange.advance(collectives, &membership.fabric)?;
                return Ok(match self.follow_exchange(flowed) {
                    Progress::Done if mail != Progress::Done => Progress::Moved,
                    Progress::Idle if had_mail && mail != Progress::Idle => Progress::Moved,
                    progress => progress,
                });
            }
            Some(Task::Split(split)) => split.advance(collectives, membership, self.crowded)?,
            Some(Task::Finalize) => {
                self.finalized = true;
                collectives.settle(&membership.fabric)?
            }
        };
        if task != Progress::Done {
            return Ok(Progress::moved_if(task == Progress::Moved || (had_mail && mail != Progress::Idle)));
        }
        if let Some(Task::Collective(_, Some(layout))) = self.tasks.pop_front()
            && self.control.gpu.is_none()
        {
            self.spare_layouts.push(layout);
        }
        Ok(if self.tasks.is_empty() && mail == Progress::Done { Progress::Done } else { Progress::Moved })
    }

    /// The rendezvous that this communicator is in, for itself or for a child.
    fn joining(&self) -> Option<&Join> {
        match self.tasks.front() {
            Some(Task::Split(split)) => split.joining(),
            _ => self.join.as_deref(),
        }
    }

    /// Whether spinning gains nothing, since it waits for a service thread or a coordinator; or would take a CPU from an
    /// exchange's body, while the kernel moves the data.
    pub fn sleeps_at_once(&self) -> bool {
        let is_networked = || self.control.fabric().is_some_and(|fabric| fabric.network.is_some());
        (matches!(self.overlap, Overlap::InBackground) && is_networked())
            || self.joining().is_some()
            || self.relay.is_some()
            || self.parting.is_some()
    }

    /// Whether it waits for a kernel, or for a thread that does. Neither can wake it.
    pub fn awaits_gpu(&self) -> bool {
        let staging = self.seated.as_ref().and_then(|seated| seated.staging.as_ref());
        self.front.is_some()
            || self.is_in_init() && self.seated.is_some()
            || staging.is_some_and(|it| !it.copier.rings.is_idle())
    }

    fn awaited(&self) -> Option<Awaited> {
        let Seated { collectives, mailbox, .. } = self.seated.as_ref()?;
        let exchanges = matches!(self.tasks.front(), Some(Task::Exchange(_)));
        Some(if mailbox.is_idle() && !exchanges { collectives.awaited() } else { Awaited::Anyone })
    }

    /// Looks for a reason to stop waiting, which the next poll acts on.
    pub fn look(&mut self) {
        if let (Some(seated), None) = (&mut self.seated, &self.parting) {
            // The time of an exchange's body does not count.
            if matches!(self.overlap, Overlap::InBackground) && !self.control.gate.is_awaited() {
                seated.monitor.rest();
            }
            self.obstacle = seated.obstacle(&mut self.tasks, self.control.limits());
        } else if let Some(front) = &self.front {
            self.obstacle = front.obstacle();
        }
    }

    /// Also asks the peers for a wake-up. A poll must follow before any sleep.
    pub fn lie_down(&mut self) {
        self.look();
        self.lying_down = self.awaited();
        self.seated.iter().zip(self.lying_down).for_each(|(seated, awaited)| seated.board.lie_down(awaited));
    }

    /// Adds what to sleep on. False if the last poll changed whom it waits for, so that it might not be woken.
    pub fn watch(&self, set: &mut PollSet) -> bool {
        self.joining().inspect(|join| join.watch(set));
        self.relay.iter().for_each(|relay| relay.watch(set));
        if let Some(Seated { board, collectives, mailbox, .. }) = &self.seated {
            set.add(&board.doorbell, false);
            collectives.watch(set);
            mailbox.watch(set);
            if let Some(Task::Exchange(exchange)) = self.tasks.front() {
                exchange.watch(collectives, set);
            }
        }
        self.lying_down == self.awaited()
    }

    #[inline]
    pub fn get_up(&mut self) {
        if let (Some(_), Some(seated)) = (self.lying_down.take(), &self.seated) {
            seated.board.get_up();
        }
    }
}
