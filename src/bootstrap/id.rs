//! Unique ids: where a communicator's ranks meet, and the secret that admits them.

use super::codec::{Reader, encode_address};
use super::service::Service;
use crate::config::{Settings, Variable};
use crate::error::{Result, ensure, error};
use crate::sys::socket::Address;
use crate::wire::handshake::{Credentials, digest};
use std::collections::BTreeSet;
use std::net::{SocketAddr, ToSocketAddrs};

const MAGIC: [u8; 5] = *b"GXID\x01";

/// Names one communicator that is about to be made. One rank creates it and hands its bytes to the others, by any
/// means. It holds a secret: whoever has it can join.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct UniqueId(pub [u8; 128]);

impl UniqueId {
    /// A fresh id, served by this process; or, if `GXCL_COMM_ID` is set, the id that every rank derives from it.
    pub fn new() -> Result<Self> {
        let settings = Settings::from_process()?;
        let rendezvous = match &settings.comm_id {
            Some(address) => Rendezvous::at(address, &settings)?,
            None => Rendezvous::fresh(Some(&settings))?,
        };
        Ok(rendezvous.encode())
    }

    pub(crate) fn check(&self) -> Result<()> {
        Rendezvous::decode(self).map(drop)
    }

    /// An id that is served by this process, whatever `GXCL_COMM_ID` says. With settings, other hosts can use it,
    /// unless those confine the job to loopback.
    pub(crate) fn fresh(settings: Option<&Settings>) -> Result<Self> {
        let is_confined = |settings: &Settings| {
            settings
                .comm_id
                .as_ref()
                .is_some_and(|address| Rendezvous::at(address, settings).is_ok_and(|it| it.is_loopback()))
        };
        Ok(Rendezvous::fresh(settings.filter(|settings| !is_confined(settings)))?.encode())
    }
}

/// The id of a grow. Dropping it turns away the newcomers that still wait, or come later.
pub(crate) struct Invitation(pub UniqueId);

impl Drop for Invitation {
    fn drop(&mut self) {
        if let (Ok(service), Ok(rendezvous)) = (Service::get(), Rendezvous::decode(&self.0)) {
            let reason = error!(Remote, "the communicator that was to grow has failed or ended; see its ranks' logs");
            service.cancel(rendezvous.credentials.id, reason);
        }
    }
}

/// Who runs a rendezvous.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// The process that made the id.
    Maker,
    /// Rank 0 listens at the agreed address during its init, and the others wait for it.
    FirstRank,
    /// The same, on all its interfaces: its own name for the address may be wrong, or loopback.
    FirstRankAnywhere,
}

/// What a unique id says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rendezvous {
    pub credentials: Credentials,
    pub root: Root,
    pub addresses: Vec<Address>,
}

impl Rendezvous {
    /// With settings, other hosts can reach it too.
    pub fn fresh(settings: Option<&Settings>) -> Result<Self> {
        let service = Service::get()?;
        // RDMA links start over TCP too.
        let networked = settings.filter(|it| it.transports.tcp || it.transports.rdma);
        let endpoints = networked.map(|settings| service.listen(settings, true)).transpose()?;
        let on_network = endpoints.into_iter().flatten().map(|endpoint| Address::Tcp(endpoint.address));
        let addresses = [service.address()].into_iter().chain(on_network).collect();
        Ok(Self { credentials: service.issue()?, root: Root::Maker, addresses })
    }

    /// For the ranks of a job on one host, which share nothing but the job's name.
    pub fn local(job: &str, settings: &Settings) -> Self {
        let id = digest(&[b"job", job.as_bytes()]);
        Self::agreed(
            id,
            settings,
            Root::FirstRank,
            vec![Address::Local(u64::from_le_bytes(std::array::from_fn(|i| id[i])))],
        )
    }

    /// For `host:port`, `a.b.c.d:port` or `[v6]:port`.
    pub fn at(address: &Variable, settings: &Settings) -> Result<Self> {
        let resolved = address.value.to_socket_addrs();
        let resolved = resolved.map_err(|cause| address.invalid(format_args!("host:port or [ipv6]:port ({cause})")))?;
        // Rank 0 may listen at the first alone, so the order is ours and not the resolver's.
        let resolved: BTreeSet<_> = resolved.collect();
        let first = resolved
            .first()
            .filter(|first| first.port() != 0)
            .ok_or_else(|| address.invalid("a port from 1 to 65535"))?;
        let is_meant =
            address.value.parse::<SocketAddr>().is_ok() || address.value.to_ascii_lowercase().starts_with("localhost:");
        let root = if first.ip().is_loopback() && is_meant { Root::FirstRank } else { Root::FirstRankAnywhere };
        // Ranks may spell the host differently, so only the port goes into the id.
        let id = digest(&[b"port", &first.port().to_le_bytes()]);
        Ok(Self::agreed(id, settings, root, resolved.into_iter().map(Address::Tcp).collect()))
    }

    fn agreed(id: [u8; 16], settings: &Settings, root: Root, addresses: Vec<Address>) -> Self {
        let secret = digest(&[b"secret", settings.secret.as_bytes()]);
        Self { credentials: Credentials { id, secret }, root, addresses }
    }

    /// Whether the user has confined the job to this host.
    pub fn is_loopback(&self) -> bool {
        self.root == Root::FirstRank
    }

    /// Addresses that do not fit are left out.
    pub fn encode(&self) -> UniqueId {
        let mut id = [0; 128];
        let mut bytes = [&MAGIC[..], &[self.root as u8], &self.credentials.id, &self.credentials.secret].concat();
        for address in self.addresses.iter().map(encode_address) {
            if bytes.len() + address.len() <= id.len() {
                bytes.extend(address);
            }
        }
        id[..bytes.len()].copy_from_slice(&bytes);
        UniqueId(id)
    }

    pub fn decode(id: &UniqueId) -> Result<Self> {
        let mut reader = Reader(&id.0);
        let mut read = || {
            let ([root], id, secret) =
                (reader.take().filter(|magic| *magic == MAGIC).and(reader.take())?, reader.take()?, reader.take()?);
            let addresses = std::iter::from_fn(|| reader.address()).collect();
            Some(Self {
                credentials: Credentials { id, secret },
                root: *[Root::Maker, Root::FirstRank, Root::FirstRankAnywhere].get(usize::from(root))?,
                addresses,
            })
        };
        let invalid = "the unique id was not made by gxclGetUniqueId; pass all of its 128 bytes to every rank";
        let rendezvous = read().ok_or_else(|| error!(InvalidArgument, "{invalid}"))?;
        ensure!(!rendezvous.addresses.is_empty(), InvalidArgument, "{invalid}");
        Ok(rendezvous)
    }
}

#[test]
fn an_id_round_trips_with_the_addresses_that_fit() {
    let tcp = ["127.0.0.1:1", "[::1]:65535"].map(|text| Address::Tcp(text.parse().unwrap()));
    let addresses = [vec![Address::Local(7)], tcp.repeat(5)].concat();
    let made =
        Rendezvous { credentials: Credentials { id: [1; 16], secret: [2; 16] }, root: Root::FirstRank, addresses };
    let read = Rendezvous::decode(&made.encode()).unwrap();
    assert_eq!(read, Rendezvous { addresses: made.addresses[..7].to_vec(), ..made });
    assert!(Rendezvous::decode(&UniqueId([0; 128])).is_err());
}
