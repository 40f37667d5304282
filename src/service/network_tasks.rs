//! What the service thread does for one rank that has peers on the network: its connections and its heartbeats.

use crate::error::Error;
use crate::health::{Heartbeats, Network};
use crate::sys::socket::{PollSet, Ready};
use crate::transport::connection::{AddressTable, Connector, FrameSocket, RdmaOffer};
use crate::wire::handshake::{Purpose, Transcript};
use std::sync::Arc;
use std::time::Instant;

pub struct NetworkTasks {
    network: Network,
    connector: Connector,
    heartbeats: Heartbeats,
    /// It is set when init is complete. Until then peers may dial this rank, but it dials none.
    pub address_table: Option<Arc<AddressTable>>,
}

impl NetworkTasks {
    pub fn new(network: Network, rdma_offer: Option<RdmaOffer>) -> Self {
        let connector = Connector::new(network.connections.clone(), rdma_offer);
        Self { network, connector, heartbeats: Heartbeats::default(), address_table: None }
    }

    /// Adds what to sleep on, and returns when to poll at the latest.
    pub fn add_to_poll_set(&self, set: &mut PollSet, now: Instant) -> Option<Instant> {
        let connector_due = self.connector.add_to_poll_set(set, now);
        let heartbeats_due = self.heartbeats.add_to_poll_set(set, now);
        connector_due.into_iter().chain(heartbeats_due).min()
    }

    pub fn poll(&mut self, ready: &Ready, now: Instant) {
        self.heartbeats.answer(&self.network, ready);
        self.connector.poll_rdma_setups(now);
        if let Some(address_table) = &self.address_table {
            self.heartbeats.ask(&self.network, address_table, ready, now);
            self.connector.poll_dials(address_table, now);
        }
    }

    /// Takes a connection for heartbeats or for a link, on which a peer has proved the secret.
    pub fn accept(&mut self, transcript: &Transcript, mut connection: FrameSocket) {
        let hello = &transcript.hello;
        if hello.ranks != self.network.connections.ranks {
            return;
        }
        if hello.purpose == Purpose::Heartbeats {
            connection.send(transcript.welcome().encode());
            self.heartbeats.admit(hello.rank, connection);
        } else {
            self.connector.accept(transcript, connection);
        }
    }

    /// Returns what a peer that dials is told, if the rank has exited.
    pub fn exit_notice(&self) -> Option<Error> {
        self.network.connections.exit_notice()
    }
}
