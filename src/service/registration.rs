//! A rank's entry in the service thread, through which the rank hands that thread its work.

use super::handle::Service;
use super::local_ranks::{AgreedRoot, Id, LocalRank};
use super::network_tasks::NetworkTasks;
use crate::error::Result;
use crate::health::{Fabric, Network, PeerStatusCache};
use crate::sys::socket::Address;
use crate::transport::connection::{AddressTable, ConnectionManager, FrameSocket, RdmaOffer};
use crate::transport::shm::Segment;
use crate::wire::handshake::Keys;
use std::sync::Arc;

/// The service thread serves a rank for as long as its registration lives. Dropping it releases the rank's liveness
/// mutex, which tells the rank's peers on this host that it is gone.
pub struct ServiceRegistration {
    service: &'static Service,
    id: Id,
}

impl ServiceRegistration {
    /// Lets those who know `keys` reach a rank of this process by its `id`. With `agreed_root`, the rank is also the root of
    /// that rendezvous, until the rendezvous ends, and this also returns where it listens.
    pub fn new(
        service: &'static Service,
        id: Id,
        keys: Keys,
        agreed_root: Option<AgreedRoot>,
    ) -> Result<(Self, Option<Address>)> {
        let listening_at = service.call(move |state| state.add_rank(id, keys, agreed_root))?;
        Ok((Self { service, id }, listening_at))
    }

    /// Runs `change` on the service thread, and waits for it.
    fn update(&self, change: impl FnOnce(&mut LocalRank) -> Result<()> + Send + 'static) -> Result<()> {
        let id = self.id;
        self.service.call(move |state| match state.ranks.live.get_mut(&id) {
            Some(rank) => change(rank),
            None => Ok(()),
        })
    }

    /// Has the service thread keep a connection open until its other end has had the last frame.
    pub fn close_after_peer(&self, connection: FrameSocket) {
        self.service.clean_up(|state| state.sessions.closing.extend([connection]));
    }

    /// Has one of the library's threads lock the rank's liveness mutex in `segment`. No thread of the user's can hold it,
    /// since such a thread may end while the rank lives.
    pub fn hold_liveness_mutex(&self, segment: Arc<Segment>) -> Result<()> {
        let doorbell_token = self.service.doorbell_token;
        let id = self.id;
        self.service.call(move |state| {
            if let Some(rank) = state.ranks.live.get_mut(&id) {
                rank.liveness_mutex = Some(state.liveness_holders.hold(segment, doorbell_token)?);
            }
            Ok(())
        })
    }

    /// Has the service thread make the rank's connections, and send and answer its heartbeats.
    pub fn open_network(
        &self,
        communicator_id: Id,
        rank: usize,
        ranks: usize,
        segment: Arc<Segment>,
        rdma_offer: Option<RdmaOffer>,
    ) -> Result<Network> {
        let service = self.service;
        let wake_service = Arc::new(|| service.wake());
        let connections = Arc::new(ConnectionManager::new(communicator_id, rank, ranks, segment.clone(), wake_service));
        let statuses = Arc::new(PeerStatusCache::new(segment, connections.clone()));
        let network = Network { connections, statuses };
        let for_service = network.clone();
        self.update(|rank| {
            rank.network_tasks = Some(NetworkTasks::new(for_service, rdma_offer));
            Ok(())
        })?;
        Ok(network)
    }

    /// Tells the service thread that the rank's init is complete. If that thread is the root, the call also waits until
    /// it has sent the other ranks the last table, so this process may then exit at once.
    pub fn finish_init(&self, fabric: Arc<Fabric>, address_table: Arc<AddressTable>) -> Result<()> {
        self.update(|rank| {
            rank.finish_init(fabric);
            if let Some(network_tasks) = &mut rank.network_tasks {
                network_tasks.address_table = Some(address_table);
            }
            Ok(())
        })
    }
}

impl Drop for ServiceRegistration {
    fn drop(&mut self) {
        let id = self.id;
        self.service.clean_up(move |state| state.remove_rank(id));
    }
}
