//! The one interface to a rank's collectives, whichever engine runs them.

use super::links::LinkEngine;
use super::peer_links::PeerLinks;
use super::shm::{ShmCallState, ShmEngine};
use crate::backend::Collective;
use crate::error::{Error, Result};
use crate::health::{self, AwaitedPeer, Fabric, WaitDescription};
use crate::schedule::links::HopTimeout;
use crate::service::Membership;
use crate::sys::socket::PollSet;
use crate::transport::shm::Awaited;
use crate::transport::{Link, LinkStatus};
use crate::types::{Descriptor, Progress};

/// Runs a rank's collectives, one at a time.
#[expect(clippy::large_enum_variant, reason = "a box would be one more load in every small call")]
pub enum Collectives {
    /// All ranks share a host. The second field is the state of the call that is under way, if one is.
    Shm(ShmEngine, Option<ShmCallState>),
    /// Some ranks can be reached only over a network.
    Links(Box<LinkEngine>),
}

impl Collectives {
    pub fn new(membership: &Membership) -> Self {
        let fabric = &membership.fabric;
        match fabric.network {
            None => Self::Shm(ShmEngine::new(fabric.segment.clone()), None),
            Some(_) => Self::Links(Box::new(LinkEngine::new(fabric.clone(), membership.link_parameters))),
        }
    }

    /// Advances `call`, and begins it if none is under way. Until it is done, every poll must pass the same call. After
    /// any progress the caller must wake the ranks that sleep on the shared segment.
    pub fn advance(&mut self, call: &Collective) -> Result<Progress> {
        self.advance_fused(call, |_| None)
    }

    /// Does what [`Self::advance`] does, and may also start the calls that are queued behind `call`, to fuse them with
    /// it. `queued(1)` is the next call, and so on. Those calls must stay queued until their turn comes.
    pub fn advance_fused<'a>(
        &mut self,
        call: &'a Collective,
        queued: impl Fn(usize) -> Option<&'a Collective<'a>>,
    ) -> Result<Progress> {
        match self {
            Self::Links(engine) => engine.advance(&|index| if index == 0 { Some(call) } else { queued(index) }),
            Self::Shm(engine, current) => {
                let state = current.get_or_insert_with(|| engine.begin(call));
                let progress = engine.advance(call, state)?;
                if progress == Progress::Done {
                    *current = None;
                }
                Ok(progress)
            }
        }
    }

    /// Polls whether the peers have made all of this rank's calls, and checks that they match. A finalize waits for
    /// this, which is how a rank whose last calls only sent data learns of a mismatch.
    pub fn poll_peers_caught_up(&mut self, fabric: &Fabric) -> Result<Progress> {
        let have_peers_caught_up = match self {
            Self::Shm(engine, _) => engine.have_peers_caught_up(),
            Self::Links(_) => health::unconfirmed_peers(fabric).count() == 0,
        };
        health::check_for_mismatch(fabric)?;
        Ok(if have_peers_caught_up { Progress::Done } else { Progress::Idle })
    }

    /// Adds to `wait` the peers that `call` waits for. Without a call, it adds those that
    /// [`Self::poll_peers_caught_up`] waits for.
    pub fn describe_wait(&mut self, fabric: &Fabric, call: Option<&Collective>, wait: &mut WaitDescription) {
        match (self, call) {
            (Self::Shm(engine, state), _) => engine.describe_wait(state.as_ref(), wait),
            (Self::Links(engine), Some(call)) => engine.describe_wait(call, wait),
            (Self::Links(_), None) => {
                let deadline = HopTimeout::new(1, wait.hop_budget_nanos);
                let is_reading = true;
                let link_status = LinkStatus::of_shared_memory(is_reading);
                for peer in health::unconfirmed_peers(fabric) {
                    wait.add_collective_peer(peer, link_status, deadline);
                }
            }
        }
    }

    /// Adds the peers that the last poll has found the call waiting for, if one is under way.
    pub fn list_awaited(&self, awaited: &mut Vec<AwaitedPeer>) {
        match self {
            Self::Shm(engine, Some(state)) => engine.list_awaited(state, awaited),
            Self::Shm(_, None) => {}
            Self::Links(engine) => engine.list_awaited(awaited),
        }
    }

    /// Whether a call has begun and is not done.
    pub fn is_in_call(&self) -> bool {
        match self {
            Self::Shm(_, state) => state.is_some(),
            Self::Links(engine) => engine.is_in_call(),
        }
    }

    /// The rank on this host whose progress should wake this one.
    pub fn awaited(&self) -> Awaited {
        match self {
            Self::Shm(engine, _) => engine.awaited(),
            Self::Links(_) => Awaited::Anyone,
        }
    }

    /// Whether a small call in shared memory is under way, and waits only for peers that were last seen on other CPUs.
    pub fn awaits_only_other_cpus(&self) -> bool {
        match self {
            Self::Shm(engine, Some(state)) => engine.awaits_only_other_cpus(state),
            _ => false,
        }
    }

    /// Adds the descriptors whose readiness would let the current collective go on.
    pub fn add_to_poll_set(&self, set: &mut PollSet) {
        if let Self::Links(engine) = self {
            engine.add_to_poll_set(set);
        }
    }

    /// Returns why the current collective, or [`Self::poll_peers_caught_up`], can never finish. The error counts only
    /// if the next poll makes no progress, because a peer may have done its part just before it left.
    pub fn pending_error(&mut self) -> Option<Error> {
        match self {
            Self::Shm(engine, state) => engine.pending_error(state.as_ref()),
            Self::Links(engine) => engine.pending_error(),
        }
    }

    /// The hash of this rank's calls so far.
    pub fn history_hash(&self) -> u64 {
        match self {
            Self::Shm(engine, _) => engine.history_hash(),
            Self::Links(engine) => engine.history_hash(),
        }
    }

    /// Adds to the rank's calls one that runs as steps, or on the GPU. `history_hash` includes the call.
    pub fn record(&mut self, call: &Descriptor, history_hash: u64) {
        match self {
            Self::Shm(engine, _) => engine.record(call, history_hash),
            Self::Links(engine) => engine.record(call, history_hash),
        }
    }

    /// Follows the last step of a call that has been given to [`Self::record`].
    pub fn note_call_completed(&mut self) {
        if let Self::Links(engine) = self {
            engine.note_call_completed();
        }
    }

    /// Says that the GPU has found all peers to have this rank's history hash, so a finalize need not wait for them.
    pub fn confirm_history(&mut self) {
        if let Self::Shm(engine, _) = self {
            engine.confirm_history();
        }
    }

    /// Readies the engine for steps on a rail, where each group has so many consecutive ranks.
    pub fn set_rail(&mut self, group_size: usize) {
        if let Self::Links(engine) = self {
            engine.set_rail(group_size);
        }
    }

    /// The link for collectives to `peer`, which is opened if need be. On one host, only exchanges use these links.
    pub fn get_or_open_link(&mut self, fabric: &Fabric, peer: usize) -> Result<&mut dyn Link> {
        let links: &mut PeerLinks = match self {
            Self::Shm(engine, _) => &mut engine.links,
            Self::Links(engine) => engine.links_mut(),
        };
        links.get_or_open(fabric, peer)
    }

    /// The link for collectives to `peer`, if it is open already.
    pub fn link_if_open(&self, peer: usize) -> Option<&dyn Link> {
        match self {
            Self::Shm(engine, _) => engine.links.get(peer),
            Self::Links(engine) => engine.links().get(peer),
        }
    }

    /// Hands over the links that the caller must close. Where all ranks share a host, no link needs closing.
    pub fn take_links(&mut self) -> Vec<Box<dyn Link>> {
        match self {
            Self::Shm(..) => Vec::new(),
            Self::Links(engine) => engine.links_mut().take_all(),
        }
    }
}
