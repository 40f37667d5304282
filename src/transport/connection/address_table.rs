//! How to reach each rank of a communicator.

use super::dialer::{Dialer, RetryPolicy};
use super::manager::ConnectionManager;
use crate::error::{Blame, Error, error};
use crate::sys::socket::Address;
use crate::transport::ExitReason;
use crate::wire::handshake::{Hello, Purpose};
use std::sync::Weak;

/// How to reach the service thread of one rank.
pub struct Contact {
    /// The random id by which that service thread knows the rank.
    pub id: [u8; 16],
    /// The service thread's local socket, if it is on this host.
    pub local_address: Option<Address>,
    /// Its TCP addresses, in the order in which to try them.
    pub tcp_addresses: Vec<Address>,
    pub has_rdma: bool,
}

pub struct AddressTable {
    /// The secret that every connection between the communicator's ranks must prove.
    pub secret: [u8; 16],
    /// One entry for each rank.
    pub contacts: Vec<Contact>,
    /// This rank's entry in the service thread. Whoever upgrades it keeps the rank reachable, even if its communicator
    /// is destroyed meanwhile.
    pub registration: Weak<dyn Send + Sync>,
}

impl AddressTable {
    /// Whether at least two ranks have RDMA, so that some link is likely to use it.
    pub fn has_rdma(&self) -> bool {
        self.contacts.iter().filter(|contact| contact.has_rdma).count() > 1
    }

    /// Returns a dialer for a TCP connection from the rank of `manager` to `peer`.
    pub fn dialer(&self, manager: &ConnectionManager, peer: usize, purpose: Purpose) -> Dialer {
        let contact = &self.contacts[peer];
        // Only a refusal at the right address shows that a process has ended. So once an address has worked, no other
        // is tried.
        let proven_ip = manager.address_of(peer).map(|address| address.ip());
        let is_proven = |address: &&Address| matches!(address, Address::Tcp(tcp) if Some(tcp.ip()) == proven_ip);
        let addresses = match contact.tcp_addresses.iter().find(is_proven) {
            Some(proven) => std::slice::from_ref(proven),
            None => &contact.tcp_addresses,
        };
        let hello = Hello { id: contact.id, purpose, rank: manager.rank, ranks: manager.ranks, parent_rank: None };
        Dialer::new(addresses, hello, self.secret, RetryPolicy::UntilRefused)
    }
}

/// Returns the error for a peer whose host has refused `dialer`. If the peer was reached before, its process has ended.
/// Otherwise a firewall may be to blame.
pub fn refused_dial_error(manager: &ConnectionManager, peer: usize, dialer: &Dialer) -> Error {
    if manager.address_of(peer).is_some() {
        return ExitReason::Died.into_error(peer);
    }
    let attempts = dialer.describe_attempts();
    let remedy = "see its log and check firewalls, and shrink or abort this communicator";
    error!(Remote, "the process of rank {peer} has ended, or cannot be reached: {attempts}; {remedy}")
        .blaming(Blame::LostRank(peer))
}
