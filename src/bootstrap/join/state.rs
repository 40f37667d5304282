//! The state of one rank's init.

use crate::bootstrap::id::UniqueId;
use crate::bootstrap::peer_info::PeerInfo;
use crate::bootstrap::rendezvous::Rendezvous;
use crate::config::{Settings, Timeouts};
use crate::error::{Error, Result};
use crate::health::{Fabric, ReconfigurationWatchdog};
use crate::service::Registration;
use crate::sys::Deadline;
use crate::transport::HostNames;
use crate::transport::connection::{Dialer, FrameSocket};
use crate::transport::shm::Segment;
use crate::wire::handshake::Purpose;
use std::sync::Arc;

/// The result of one round: every rank's contribution, in the order of the ranks.
pub(super) type Table = Vec<Vec<u8>>;

/// The stages, in the order in which a rank goes through them.
pub(super) enum Stage {
    Unstarted,
    DialingRoot(Dialer),
    /// The rank waits for the table of the first round.
    AwaitingPeerInfos,
    /// The rank dials the first of `segment_ranks`, which hands out the shared segment for those ranks.
    FetchingSegment {
        dialer: Dialer,
        segment_ranks: Vec<usize>,
    },
    /// The rank waits for the table of the second round.
    AwaitingSegmentOwners(Arc<Segment>),
    /// The rank waits for the table of the third round.
    AwaitingEndpoints(Arc<Fabric>),
    /// The rank waits for the fourth round, which only a shrink has. See `parent.rs`.
    AwaitingCommit,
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
    pub(super) purpose: Purpose,
    /// It is set for a rank that comes from another communicator. Errors then name ranks by their numbers there.
    pub(super) parent: Option<ParentInfo>,
    pub(super) stage: Stage,
    /// The init timeout, which counts from the first poll.
    pub(super) deadline: Deadline,
    /// True if the root has been told in the current round that the deadline has passed.
    pub(super) has_reported_timeout: bool,
    pub(super) root_connection: Option<FrameSocket>,
    /// The first poll makes the registration, and the finished membership takes it over.
    pub(super) registration: Option<Registration>,
    /// It holds only this rank's own info, until the first round brings that of all ranks.
    pub(super) peer_infos: Vec<PeerInfo>,
    /// The first round brings the host names.
    pub(super) host_names: Option<Arc<HostNames>>,
    /// True if the second round has shown that the ranks are on more than one host.
    pub(super) spans_hosts: bool,
    /// The encoded description of this rank's GPU, for its peer info. It must be set before the first poll.
    pub gpu: Vec<u8>,
}

impl Join {
    /// Checks the id. Nothing else happens until the first poll.
    pub fn new(id: &UniqueId, rank: usize, ranks: usize, settings: Settings) -> Result<Self> {
        Ok(Self::at(Rendezvous::decode(&id.0)?, rank, ranks, settings))
    }

    pub(super) fn at(rendezvous: Rendezvous, rank: usize, ranks: usize, settings: Settings) -> Self {
        Self {
            rendezvous,
            rank,
            ranks,
            deadline: Deadline::after(settings.init_timeout),
            settings,
            purpose: Purpose::Rendezvous,
            parent: None,
            stage: Stage::Unstarted,
            has_reported_timeout: false,
            root_connection: None,
            registration: None,
            peer_infos: Vec::new(),
            host_names: None,
            spans_hosts: false,
            gpu: Vec::new(),
        }
    }

    /// Returns the rank, the number of ranks and the timeouts of the communicator that is being joined.
    pub fn rank_size_and_timeouts(&self) -> (usize, usize, Timeouts) {
        (self.rank, self.ranks, self.settings.timeouts)
    }

    pub(super) fn registration(&self) -> &Registration {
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
