//! The ways to make a communicator.

use super::communicator::{Communicator, NewCommunicator, c_rank};
use crate::bootstrap::UniqueId;
use crate::error::Result;
use crate::raw::{self, Blocking, CommHandle, DevicePreference, HandleOutput, InitOptions, SessionId, Status};
use std::time::Duration;

/// Describes a communicator to join, for what the shortcuts such as [`Communicator::init_rank`] lack: a GPU, a relay
/// session, or an init that can be given up.
///
/// ```
/// use gxcl::{Init, UniqueId};
/// use std::time::Duration;
///
/// // The other rank never comes.
/// let pending = Init::rank(UniqueId::new()?, 0, 2).start()?;
/// assert!(!pending.wait_timeout(Duration::from_millis(10)));
/// drop(pending);
/// # Ok::<(), gxcl::Error>(())
/// ```
#[must_use]
pub struct Init {
    peers: Peers,
    device: DevicePreference,
}

enum Peers {
    Id { id: UniqueId, rank: i64, ranks: i64 },
    Environment,
    Relay { address: String, id: SessionId, rank: i64, ranks: i64 },
}

impl Init {
    /// The communicator that `id` names.
    pub fn rank(id: UniqueId, rank: usize, ranks: usize) -> Self {
        Self::on_host(Peers::Id { id, rank: c_rank(rank).into(), ranks: c_rank(ranks).into() })
    }

    /// The job that a launcher has started this process in.
    pub fn from_env() -> Self {
        Self::on_host(Peers::Environment)
    }

    /// A relay session, whose coordinator is at `address`. It is always a host communicator.
    pub fn relay(address: &str, id: SessionId, rank: usize, ranks: usize) -> Self {
        let address = address.to_owned();
        Self::on_host(Peers::Relay { address, id, rank: c_rank(rank).into(), ranks: c_rank(ranks).into() })
    }

    fn on_host(peers: Peers) -> Self {
        Self { peers, device: DevicePreference::Host }
    }

    /// Says which GPU the rank is on. The default is none.
    pub fn device(self, device: DevicePreference) -> Self {
        Self { device, ..self }
    }

    /// Joins, and waits for the other ranks.
    pub fn join(self) -> Result<Communicator> {
        Communicator::adopt(NewCommunicator::made_by(|output| self.begin(output, None))?)
    }

    /// Joins in the background. One thread can so make several ranks.
    pub fn start(self) -> Result<PendingInit> {
        let mut request = None;
        let handle = NewCommunicator::made_by(|output| {
            let mut group = raw::Group::default();
            self.begin(output, Some(&mut group))?;
            request = Some(group.end_async()?);
            Ok(Status::Done)
        })?;
        Ok(PendingInit { handle, request: request.expect("the group has started") })
    }

    fn begin(self, output: HandleOutput, group: Option<&mut raw::Group>) -> Result<Status> {
        let options = InitOptions { blocking: Blocking::Always, device: self.device, timeout: None };
        match self.peers {
            Peers::Id { id, rank, ranks } => CommHandle::init_rank(id, rank, ranks, options, output, group),
            Peers::Environment => CommHandle::init_from_environment(options, output, group),
            Peers::Relay { address, id, rank, ranks } => {
                CommHandle::init_relay(&address, id, rank, ranks, Blocking::Always, output, group)
            }
        }
    }
}

/// An init that is under way. Dropping it gives the init up.
#[derive(Debug)]
pub struct PendingInit {
    handle: CommHandle,
    request: raw::Request,
}

impl PendingInit {
    /// Waits at most for `limit`, and returns whether [`Self::wait`] would return at once.
    pub fn wait_timeout(&self, limit: Duration) -> bool {
        self.request.wait_timeout(limit).is_some()
    }

    pub fn wait(mut self) -> Result<Communicator> {
        self.request.wait()?;
        Communicator::adopt(std::mem::replace(&mut self.handle, CommHandle::NULL))
    }
}

impl Drop for PendingInit {
    fn drop(&mut self) {
        if self.handle != CommHandle::NULL {
            let _ = self.handle.abort();
        }
    }
}

/// These make host communicators. [`Init`] has the other choices.
impl Communicator {
    /// Joins the communicator that `id` names, and waits for its other ranks.
    pub fn init_rank(id: UniqueId, rank: usize, ranks: usize) -> Result<Self> {
        Init::rank(id, rank, ranks).join()
    }

    /// Joins the job that this process was launched in.
    pub fn init_from_env() -> Result<Self> {
        Init::from_env().join()
    }

    /// Every rank of a new communicator. Give each a thread, or drive them all from one in a [`Group`](crate::Group).
    pub fn init_all(ranks: usize) -> Result<Vec<Self>> {
        Self::init_all_on(ranks, |_| DevicePreference::Host)
    }

    /// [`Self::init_all`], with each rank on the GPU that `device_of` gives for it.
    pub fn init_all_on(ranks: usize, device_of: impl Fn(usize) -> DevicePreference) -> Result<Vec<Self>> {
        let handles = CommHandle::init_all(c_rank(ranks).into(), Blocking::Always, device_of)?;
        handles.into_iter().map(Self::adopt).collect()
    }
}
