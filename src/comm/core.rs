//! A communicator's state, and its queue of calls.

use super::control::Control;
use super::device::{Front, Outfit};
use super::exchange::{self, Overlap};
use super::operators::CreatedOperators;
use super::recorder::Begun;
use super::registry::Handle;
use super::seated::Seated;
use super::task::{Task, Work};
use super::worker::Worker;
use crate::bootstrap::{Join, Membership};
use crate::cuda::{Driver, Stream};
use crate::engine::{Exchange, Transfer, serve_self};
use crate::error::{Error, Result, Subject, ensure, error};
use crate::health;
use crate::log;
use crate::plan::Layout;
use crate::reduce::Kernels;
use crate::relay::Relay;
use crate::sys::socket::PollSet;
use crate::sys::{clock, lock};
use crate::transport::shm::{Awaited, Departure};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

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
    /// For a host communicator in a process that uses CUDA.
    pub driver: Option<&'static Driver>,
    /// Calls block, and the engines work straight on buffers that need no look.
    pub runs_in_place: bool,
    /// The last error that left the communicator sound.
    pub setback: Option<Error>,
    pub(super) join: Option<Box<Join>>,
    pub(super) tasks: VecDeque<Task>,
    pub(super) transfers: Vec<Transfer>,
    /// Until init is complete. It is dropped after the queue, which may refer to its memory.
    pub outfit: Option<Box<Outfit>>,
    /// What the next poll fails with, unless it makes progress.
    pub(super) obstacle: Option<Error>,
    /// The failure of the call, while the peers are being told.
    pub(super) parting: Option<Error>,
    pub(super) lying_down: Option<Awaited>,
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
            log::version(format_args!("version {version} is in use, for {ranks} ranks; transports: {transports}"));
        }
        let waiting = if self.crowded { "yields at once: ranks outnumber CPUs" } else { "spins first" };
        log::info(format_args!("rank {rank} of {ranks}: {} kernels; waiting {waiting}", self.kernels.name));
        self.control.place.get_or_init(|| (fabric.clone(), membership.roster.clone()));
        let (place, id) = (membership.trace.clone(), fabric.id);
        (self.seated, self.join) = (Some(Seated::new(membership, self.control.limits())), None);
        self.control.start_trace(place, id)
    }

    /// If not, [`Self::check_open`] has to look closer.
    #[inline(always)]
    pub fn is_plainly_open(&self) -> bool {
        let takes_calls =
            !self.finalized && matches!(self.overlap, Overlap::None) && !self.control.is_suspended.load(Relaxed);
        let is_quiet = self.seated.as_ref().is_some_and(|seated| !seated.board.alarm_is_raised());
        takes_calls && is_quiet && self.outfit.is_none() && self.control.check().is_ok()
    }

    /// Whether a new call may be made.
    #[inline(always)]
    pub fn check_open(&mut self) -> Result<()> {
        if self.is_plainly_open() { Ok(()) } else { self.check_open_slowly() }
    }

    /// Fails if the communicator has failed, or a peer has contradicted its calls.
    pub fn audit(&mut self) -> Result<()> {
        let audit = || self.seated.as_ref().map_or(Ok(()), |seated| health::audit(&seated.membership.fabric));
        self.control.check().and_then(|()| audit()).map_err(|failure| self.fail(failure))
    }

    /// Waits until the peers have heard of a failure.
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
}
