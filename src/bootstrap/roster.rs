//! How to reach each rank of a communicator.

use super::dialer::{Dialer, Persistence};
use super::id::{Rendezvous, Root};
use super::service::Registration;
use crate::error::{Error, Subject, error};
use crate::sys::socket::Address;
use crate::transport::shm::Departure;
use crate::transport::tcp::Switchboard;
use crate::wire::handshake::{Credentials, Hello, Purpose, digest};
use std::sync::Weak;

pub struct Contact {
    /// The rank's service knows it by this id.
    pub id: [u8; 16],
    /// The service's local socket, if it is on this host.
    pub local: Option<Address>,
    /// On the network, in the order of trial.
    pub addresses: Vec<Address>,
    pub has_rdma: bool,
}

pub struct Roster {
    pub(super) secret: [u8; 16],
    pub(super) contacts: Vec<Contact>,
    /// This rank's own.
    pub(super) registration: Weak<Registration>,
}

/// The id of a regrouping starts with this much of its root's.
pub(super) const ROOT_PREFIX: usize = 8;

impl Roster {
    /// Whether some pair of ranks is likely to use it.
    pub fn has_rdma(&self) -> bool {
        self.contacts.iter().filter(|contact| contact.has_rdma).count() > 1
    }

    pub(super) fn dialer(&self, ours: &Switchboard, peer: usize, purpose: Purpose) -> Dialer {
        let Contact { id, addresses, .. } = &self.contacts[peer];
        // Only a refusal at the right address shows that a process has ended.
        let proven = ours.address_of(peer).map(|address| address.ip());
        let is_proven = |address: &&Address| matches!(address, Address::Tcp(tcp) if Some(tcp.ip()) == proven);
        let addresses = addresses.iter().find(is_proven).map_or(&addresses[..], std::slice::from_ref);
        let hello = Hello { id: *id, purpose, rank: ours.rank, ranks: ours.ranks, alias: None };
        Dialer::new(addresses, hello, self.secret, Persistence::UntilRefused)
    }

    /// Where some of the ranks meet without the others: at the first of them. With a name that is never 0.
    pub(super) fn regrouping(&self, members: &[usize]) -> (Rendezvous, u32) {
        let root = &self.contacts[members[0]];
        let mut id = digest(&[&members.iter().flat_map(|&member| (member as u32).to_le_bytes()).collect::<Vec<_>>()]);
        let name = u32::from_le_bytes(std::array::from_fn(|i| id[i])).max(1);
        id[..ROOT_PREFIX].copy_from_slice(&root.id[..ROOT_PREFIX]);
        let addresses = root.local.iter().chain(&root.addresses).copied().collect();
        (Rendezvous { credentials: Credentials { id, secret: self.secret }, root: Root::Maker, addresses }, name)
    }
}

/// For a peer whose host has turned a dialer away.
pub(super) fn has_ended(ours: &Switchboard, peer: usize, dialer: &Dialer) -> Error {
    if ours.address_of(peer).is_some() {
        return Departure::Died.into_error(peer);
    }
    let (tried, remedy) = (dialer.tried(), "see its log and check firewalls, and shrink or abort this communicator");
    error!(Remote, "the process of rank {peer} has ended, or cannot be reached: {tried}; {remedy}")
        .about(Subject::Lost(peer))
}
