//! Queries and settings, which queue no operation. Any thread may make them at any time, except `set_suspended`.

use super::arguments::check_rank;
use super::info::CommInfo;
use super::progress::Status;
use super::registrations::Registration;
use super::registry::CommHandle;
use crate::backend::{Device, Stream};
use crate::counters::{Counters, PeerCounters};
use crate::error::{Result, error};
use crate::health;
use crate::health::PeerLocation;
use crate::sys::lock;
use crate::trace::Tensor;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

/// How a rank reaches a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    SharedMemory,
    /// It has the peer's address once the two have connected.
    Tcp(Option<std::net::IpAddr>),
    /// A peer is reported as on TCP until the two have connected.
    Rdma,
}

/// Caps a program's timeout, so that sums of times cannot overflow.
fn bounded(time: Duration) -> Duration {
    time.min(Duration::from_secs(u32::MAX.into()))
}

impl CommHandle {
    pub fn rank(self) -> Result<usize> {
        Ok(self.info()?.shared.rank)
    }

    pub fn ranks(self) -> Result<usize> {
        Ok(self.info()?.shared.ranks)
    }

    /// The id that all ranks of the communicator share. It is `None` until the ranks have met.
    pub fn id(self) -> Result<Option<[u8; 16]>> {
        Ok(self.info()?.shared.id())
    }

    /// The CUDA device of a device communicator.
    pub fn cuda_device(self) -> Result<Option<i32>> {
        Ok(self.info()?.device.map(|device| device.ordinal()))
    }

    pub(crate) fn device(self) -> Result<Option<Device>> {
        Ok(self.info()?.device)
    }

    /// The GPU memory that the communicator takes, in bytes.
    pub fn device_bytes(self) -> Result<usize> {
        Ok(self.info()?.shared.device_bytes.load(Acquire))
    }

    /// The outer error is for a bad handle. The inner one is the error that has ended the communicator.
    ///
    /// It also looks for a mismatch that the calls so far had no occasion to see. It blocks only when it is the first to
    /// find a failure, to tell the peers.
    pub fn status(self) -> Result<Result<Status>> {
        let info = self.info()?;
        let failure = match status_of(&info) {
            Ok(status) => return Ok(Ok(status)),
            Err(failure) => failure,
        };
        // If a call is under way, that one tells the peers.
        if !info.has_announced_failure.load(Acquire)
            && let Ok(mut guard) = self.lock_for_call()
        {
            guard.fail_and_tell_peers(failure.clone());
        }
        Ok(Err(info.shared.with_rank_context(failure)))
    }

    /// The ranks that are known to be gone or silent, in ascending order.
    pub fn failed_ranks(self) -> Result<Vec<usize>> {
        let info = self.info()?;
        let Some(fabric) = info.shared.fabric() else { return Ok(Vec::new()) };
        health::query_peers(fabric);
        Ok(health::failed_ranks(fabric).into_iter().collect())
    }

    pub fn route_to(self, peer: usize) -> Result<Route> {
        let info = self.info()?;
        check_rank("peer", peer, info.shared.ranks)?;
        Ok(match info.shared.fabric().map(|fabric| fabric.locate(peer)) {
            None => Route::Tcp(None),
            Some(PeerLocation::InSegment(_)) => Route::SharedMemory,
            Some(PeerLocation::Remote(network)) if network.connections.has_rdma_to(peer) => Route::Rdma,
            Some(PeerLocation::Remote(network)) => Route::Tcp(network.connections.linked_ip_of(peer)),
        })
    }

    /// Sets how long a call waits for a live peer to make its own. `None` is for ever.
    pub fn set_timeout(self, limit: Option<Duration>) -> Result<()> {
        self.set_arrival_timeout(limit, false)
    }

    /// Like [`Self::set_timeout`], but sends and receives wait for ever, except in a relay session. It is for a program
    /// that posts a receive long before it expects the message.
    pub fn set_timeout_of_collectives(self, limit: Option<Duration>) -> Result<()> {
        self.set_arrival_timeout(limit, true)
    }

    fn set_arrival_timeout(self, limit: Option<Duration>, exempts_transfers: bool) -> Result<()> {
        self.info()?.shared.change_timeouts(|timeouts| {
            timeouts.arrival = limit.map(bounded);
            timeouts.arrival_exempts_transfers = exempts_transfers;
        });
        Ok(())
    }

    /// Sets how long each hop of a call may take once the peers are in it. `None` is for ever.
    pub fn set_hop_budget(self, budget: Option<Duration>) -> Result<()> {
        self.info()?.shared.change_timeouts(|timeouts| timeouts.hop_budget = budget.map(bounded));
        Ok(())
    }

    /// Lets RDMA send from a buffer without a copy. Returns a token, which is never 0.
    ///
    /// # Safety
    /// The memory must stay mapped until it is deregistered, or the communicator has ended.
    #[allow(unsafe_code)]
    pub unsafe fn register_memory(self, kind: Registration, address: usize, len: usize) -> Result<usize> {
        Ok(self.info()?.registrations.add(kind, address, len))
    }

    /// It works on a communicator that has failed too. The token 0 is accepted.
    pub fn deregister_memory(self, kind: Registration, token: usize) -> Result<()> {
        let info = self.info()?;
        if token == 0 || info.registrations.remove(kind, token) {
            return Ok(());
        }
        let refusal = error!(InvalidUsage, "{token:#x} is not registered with this communicator; deregister it once");
        Err(info.shared.with_rank_context(refusal))
    }

    pub fn address_of_window(self, token: usize) -> Result<usize> {
        let info = self.info()?;
        let unknown = || {
            info.shared.with_rank_context(error!(InvalidArgument, "{token:#x} is not a window of this communicator"))
        };
        info.registrations.address(Registration::Window, token).ok_or_else(unknown)
    }

    pub fn is_suspended(self) -> Result<bool> {
        Ok(self.info()?.is_suspended.load(Relaxed))
    }

    /// While it is suspended, the communicator refuses the calls that communicate. Like those, this call is refused
    /// while another is under way.
    pub fn set_suspended(self, is_suspended: bool) -> Result<()> {
        let guard = self.lock_for_call()?;
        let was_suspended = guard.info.is_suspended.swap(is_suspended, Relaxed);
        if was_suspended != is_suspended {
            return Ok(());
        }
        let state = if was_suspended { "suspended already" } else { "not suspended" };
        Err(guard.shared.with_rank_context(error!(InvalidUsage, "the communicator is {state}")))
    }

    /// Records a `cudaEvent_t` on the stream of a device communicator's next call.
    ///
    /// # Safety
    /// The event and the stream must be valid in the communicator's context.
    #[allow(unsafe_code)]
    pub unsafe fn record_event(self, event: usize, stream: Stream) -> Result<()> {
        match self.info()?.device {
            Some(device) => device.record_event(event, stream),
            None => Err(error!(InvalidArgument, "a host communicator records no CUDA event; pass NULL")),
        }
    }

    /// What this rank has done on the communicator so far.
    pub fn counters(self) -> Result<Counters> {
        Ok(self.info()?.shared.counters().map(|counters| counters.read()).unwrap_or_default())
    }

    /// What this rank has done with one peer so far.
    pub fn peer_counters(self, peer: usize) -> Result<PeerCounters> {
        let info = self.info()?;
        check_rank("peer", peer, info.shared.ranks)?;
        Ok(info.shared.counters().map(|counters| counters.read_peer(peer)).unwrap_or_default())
    }

    /// Starts a range of the calling thread in this rank's timeline, if it has one.
    pub fn push_range(self, name: &str) -> Result<()> {
        if let Some(timeline) = self.info()?.shared.timeline() {
            timeline.push_range(name);
        }
        Ok(())
    }

    /// Ends the calling thread's innermost range, if it has one.
    pub fn pop_range(self) -> Result<()> {
        if let Some(timeline) = self.info()?.shared.timeline() {
            timeline.pop_range();
        }
        Ok(())
    }

    /// Whether `GXCL_TRACE` records this rank.
    pub fn is_traced(self) -> Result<bool> {
        Ok(self.info()?.shared.trace_recorder().is_some())
    }

    /// Adds a tensor of the program's to the rank's trace, and returns the id of its record. It is `None` without a trace.
    pub fn trace_tensor(self, tensor: &Tensor) -> Result<Option<u64>> {
        self.info()?.shared.trace_recorder().map(|recorder| recorder.write(tensor)).transpose()
    }
}

fn status_of(info: &CommInfo) -> Result<Status> {
    let shared = &info.shared;
    let shrink_child = lock(&info.shrink_child).upgrade();
    let child_is_joining = shrink_child.is_some_and(|it| !it.is_initialized.load(Acquire) && !it.shared.has_failed());
    if child_is_joining || info.has_call_in_progress.load(Acquire) {
        return Ok(Status::InProgress);
    }
    // A revoke is no error. It is complete once the peers are being told.
    if shared.is_revoked() {
        return Ok(if info.has_announced_failure.load(Acquire) { Status::Done } else { Status::InProgress });
    }
    shared.check()?;
    if !info.is_initialized.load(Acquire) {
        return Ok(Status::InProgress);
    }
    if let Some(fabric) = shared.fabric() {
        if fabric.network.is_some() {
            // The iterator sends a status query to each peer that it yields. A later call checks the answers.
            health::unconfirmed_peers(fabric).for_each(drop);
        }
        health::check_for_mismatch(fabric).map_err(|mismatch| shared.fail_and_wake(mismatch))?;
    }
    Ok(Status::Done)
}
