//! The state of one rank's init.

use super::root_dialer::RootDialer;
use crate::bootstrap::agreed_address::{AgreedAddress, AgreedHost};
use crate::bootstrap::launcher::InitArguments;
use crate::bootstrap::peer_info::PeerInfo;
use crate::bootstrap::rendezvous::{Rendezvous, Root};
use crate::config::{Encryption, Settings, Timeouts};
use crate::error::{Error, Result, ensure, error};
use crate::health::{Fabric, ReconfigurationWatchdog};
use crate::service::{Reminders, ServiceRegistration};
use crate::sys::Deadline;
use crate::sys::socket::Address;
use crate::transport::HostNames;
use crate::transport::connection::{Dialer, FrameSocket};
use crate::transport::shm::Segment;
use crate::wire::handshake::{Keys, Purpose};
use std::sync::Arc;
use std::time::Duration;

/// The result of one round: every rank's contribution, in the order of the ranks.
pub(super) type Table = Vec<Vec<u8>>;

/// The stages, in the order in which a rank goes through them.
pub(super) enum Stage {
    Unstarted,
    /// The rank dials the root, and waits for the table of the first round.
    AwaitingPeerInfos,
    /// The rank waits for the table of the second round.
    AwaitingHosts,
    /// The rank dials the first of `segment_ranks`, which hands out the shared segment for those ranks.
    FetchingSegment {
        dialer: Box<Dialer>,
        segment_ranks: Vec<usize>,
    },
    /// The rank waits for the table of the third round.
    AwaitingSegmentOwners(Arc<Segment>),
    /// The rank waits for the table of the fourth round.
    AwaitingEndpoints(Arc<Fabric>),
    /// The rank waits for the fifth round, which only a shrink has. See `parent.rs`.
    AwaitingCommit,
}

#[derive(Default)]
pub(super) enum RootConnection {
    #[default]
    None,
    Dialing(Box<RootDialer>),
    Open {
        connection: Box<FrameSocket>,
        /// It is `None` for a callback.
        dialed_address: Option<Address>,
    },
}

/// All that a rank needs to finish its init without the root.
pub(super) struct Prepared {
    pub fabric: Arc<Fabric>,
    pub endpoints: Table,
}

/// How far the commit of a shrink has come.
#[derive(Default)]
pub(super) enum Commit {
    #[default]
    NotPrepared,
    /// The rank waits for the root to say that all ranks are prepared.
    AwaitingRoot(Prepared),
    /// The root was lost with this error, so the rank asks the other ranks whether they are prepared.
    AskingPeers { prepared: Prepared, root_error: Error },
}

/// What a rank knows of the communicator that it splits, shrinks or grows.
pub(super) struct ParentInfo {
    pub watchdog: ReconfigurationWatchdog,
    /// This rank's number in the parent.
    pub rank: usize,
    /// In a split or a shrink, this holds the parent's number for each rank of the child. It is `None` in a grow, which
    /// keeps the ranks' numbers.
    pub renumbering: Option<Vec<usize>>,
    pub host_names: Arc<HostNames>,
    pub commit: Commit,
    /// Keeps the parent answering heartbeats, should it be destroyed during a non-blocking shrink.
    pub _registration: Option<Arc<dyn Send + Sync>>,
}

/// One rank's init, while it is under way.
pub struct Join {
    pub(super) rendezvous: Rendezvous,
    pub(super) rank: usize,
    pub(super) ranks: usize,
    pub(super) settings: Settings,
    pub(super) keys: Keys,
    pub(super) purpose: Purpose,
    /// It is set for a rank that comes from another communicator. Errors then name ranks by their numbers there.
    pub(super) parent: Option<ParentInfo>,
    pub(super) stage: Stage,
    /// The init timeout, which counts from the first poll.
    pub(super) deadline: Deadline,
    /// True if the root has been told in the current round that the deadline has passed.
    pub(super) has_reported_timeout: bool,
    pub(super) reminders: Reminders,
    /// Set while the root has yet to say what it waits for. It is a reading of `deadline`.
    pub(super) asked_for_report_at: Option<Duration>,
    /// Where this rank listens as the root, for the reminders.
    pub(super) listening_at: Option<String>,
    pub(super) root_connection: RootConnection,
    /// A random number, by which the root knows this rank when it dials again.
    pub(super) token: u64,
    pub(super) finished_rounds: u64,
    /// What the rank has contributed to the current round, which it repeats after a reset.
    pub(super) contribution: Option<Vec<u8>>,
    /// The first poll makes the registration, and the finished membership takes it over.
    pub(super) registration: Option<ServiceRegistration>,
    /// It holds only this rank's own info, until the first round brings that of all ranks.
    pub(super) peer_infos: Vec<PeerInfo>,
    /// The first round brings the host names.
    pub(super) host_names: Option<Arc<HostNames>>,
    /// True if the rounds have shown that the ranks are on more than one host.
    pub(super) spans_hosts: bool,
    /// The encoded description of this rank's GPU, for its peer info. It must be set before the first poll.
    pub gpu: Vec<u8>,
}

impl Join {
    /// Checks the settings against the rendezvous. Nothing else happens until the first poll.
    pub fn new(arguments: InitArguments, settings: Settings) -> Result<Self> {
        let InitArguments { mut rendezvous, rank, ranks } = arguments;
        if let Root::FirstRankAt(AgreedAddress { host, .. }) = &mut rendezvous.root
            && *host == AgreedHost::Name(String::new())
        {
            let remedy = "set GXCL_COMM_ID on every rank";
            let missing = || error!(InvalidArgument, "the name of rank 0's host is too long for a unique id; {remedy}");
            *host = AgreedAddress::parse(settings.comm_id.as_ref().ok_or_else(missing)?)?.host;
        }
        let join = Self::at(rendezvous, rank, ranks, settings);
        let has_no_key = join.settings.encryption.is_some_and(|encryption| encryption.key().is_empty());
        ensure!(
            !(has_no_key && join.keys.has_empty_secret()),
            InvalidUsage,
            "encryption needs a secret; give every rank the same GXCL_SECRET, or a key through gxclSetEncryption"
        );
        Ok(join)
    }

    pub(super) fn at(rendezvous: Rendezvous, rank: usize, ranks: usize, settings: Settings) -> Self {
        Self {
            keys: Keys::new(rendezvous.credentials.secret, settings.encryption.as_ref().map(Encryption::key)),
            purpose: if rendezvous.is_at_agreed_address() { Purpose::AgreedRendezvous } else { Purpose::Rendezvous },
            rendezvous,
            rank,
            ranks,
            deadline: Deadline::after(settings.init_timeout),
            settings,
            parent: None,
            stage: Stage::Unstarted,
            has_reported_timeout: false,
            reminders: Reminders::default(),
            asked_for_report_at: None,
            listening_at: None,
            root_connection: RootConnection::None,
            token: 0,
            finished_rounds: 0,
            contribution: None,
            registration: None,
            peer_infos: Vec::new(),
            host_names: None,
            spans_hosts: false,
            gpu: Vec::new(),
        }
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn ranks(&self) -> usize {
        self.ranks
    }

    pub fn timeouts(&self) -> Timeouts {
        self.settings.timeouts
    }

    pub fn init_timeout(&self) -> Option<Duration> {
        self.settings.init_timeout
    }

    pub(super) fn registration(&self) -> &ServiceRegistration {
        self.registration.as_ref().expect("the first poll registers the rank")
    }

    /// Returns the communicator's public id, which is the id of rank 0. It is known after the first round.
    pub(super) fn communicator_id(&self) -> [u8; 16] {
        self.peer_infos[0].id
    }

    pub(super) fn all_host_names(&self) -> Arc<HostNames> {
        self.host_names.clone().expect("the first round brings the host names")
    }

    /// In a split or a shrink, returns the parent's number for each rank of the child.
    pub(super) fn renumbering(&self) -> Option<&[usize]> {
        self.parent.as_ref()?.renumbering.as_deref()
    }
}
