//! The contents of a unique id: who the root of the rendezvous is, where it listens, and the credentials to prove.

use crate::config::{Settings, Variable};
use crate::error::{Result, error};
use crate::service::{Reach, Service};
use crate::sys::socket::Address;
use crate::transport::connection::codec::{Reader, encode_address};
use crate::wire::handshake::{Credentials, digest};
use std::collections::BTreeSet;
use std::net::{SocketAddr, ToSocketAddrs};

const MAGIC: [u8; 5] = *b"GXID\x01";
const ID_BYTES: usize = 128;

/// Whose service thread is the root of a rendezvous.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// The process that has made the id, which listens already.
    IdMaker,
    /// Rank 0, which listens during its init at an agreed address that only this host can reach. The others wait for it.
    FirstRankOnThisHost,
    /// Rank 0, which listens during its init at an agreed port, and for which the others wait. It listens on all its
    /// interfaces, because on its own host the agreed name may resolve to a wrong address, or to loopback.
    FirstRankAnywhere,
}

impl Root {
    /// Every variant, at the index of its discriminant.
    const ALL: [Self; 3] = [Self::IdMaker, Self::FirstRankOnThisHost, Self::FirstRankAnywhere];
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rendezvous {
    pub credentials: Credentials,
    pub root: Root,
    /// The root's addresses, in the order in which to try them.
    pub addresses: Vec<Address>,
}

impl Rendezvous {
    /// Makes a rendezvous whose root is this process. With `network_settings`, other hosts can reach it too.
    pub fn in_this_process(network_settings: Option<&Settings>) -> Result<Self> {
        let service = Service::get()?;
        let mut addresses = vec![service.local_address()];
        // RDMA links start over TCP too.
        if let Some(settings) = network_settings
            && (settings.transports.tcp || settings.transports.rdma)
        {
            for endpoint in service.listen_on_tcp(settings, Reach::OtherHosts)? {
                addresses.push(Address::Tcp(endpoint.address));
            }
        }
        Ok(Self { credentials: service.issue_credentials()?, root: Root::IdMaker, addresses })
    }

    /// Returns the rendezvous of a job whose ranks are all on one host, and share nothing but the job's name.
    pub fn of_local_job(job_name: &str, settings: &Settings) -> Self {
        let id = digest(&[b"job", job_name.as_bytes()]);
        let address = Address::Local(token_from(id));
        Self::agreed(id, settings, Root::FirstRankOnThisHost, vec![address])
    }

    /// Returns the rendezvous at `host:port`, `a.b.c.d:port` or `[v6]:port`.
    pub fn at_address(address: &Variable, settings: &Settings) -> Result<Self> {
        let resolved = address.value.to_socket_addrs();
        let resolved = resolved.map_err(|cause| address.invalid(format_args!("host:port or [ipv6]:port ({cause})")))?;
        // Rank 0 may listen only at the first address, so all ranks sort them, whatever order their resolvers give.
        let resolved: BTreeSet<_> = resolved.collect();
        let first = match resolved.first() {
            Some(first) if first.port() != 0 => *first,
            _ => return Err(address.invalid("a port from 1 to 65535")),
        };
        // A host's own name often resolves to loopback there, which does not mean that the user wants loopback.
        let is_explicit =
            address.value.parse::<SocketAddr>().is_ok() || address.value.to_ascii_lowercase().starts_with("localhost:");
        let wants_loopback = first.ip().is_loopback() && is_explicit;
        let root = if wants_loopback { Root::FirstRankOnThisHost } else { Root::FirstRankAnywhere };
        // Ranks may spell the host differently, so only the port goes into the id.
        let id = digest(&[b"port", &first.port().to_le_bytes()]);
        Ok(Self::agreed(id, settings, root, resolved.into_iter().map(Address::Tcp).collect()))
    }

    /// Ranks that exchange no id derive their secret from `GXCL_SECRET`.
    fn agreed(id: [u8; 16], settings: &Settings, root: Root, addresses: Vec<Address>) -> Self {
        let secret = digest(&[b"secret", settings.secret.as_bytes()]);
        Self { credentials: Credentials { id, secret }, root, addresses }
    }

    /// Whether rank 0 is the root, at an address that the ranks have agreed on beforehand.
    pub fn is_at_agreed_address(&self) -> bool {
        self.root != Root::IdMaker
    }

    /// Whether the user has confined the job to this host.
    pub fn is_confined_to_host(&self) -> bool {
        self.root == Root::FirstRankOnThisHost
    }

    /// Returns the bytes of a unique id. Addresses that do not fit are left out.
    pub fn encode(&self) -> [u8; ID_BYTES] {
        let mut bytes = MAGIC.to_vec();
        bytes.push(self.root as u8);
        bytes.extend(self.credentials.id);
        bytes.extend(self.credentials.secret);
        for address in self.addresses.iter().map(encode_address) {
            if bytes.len() + address.len() <= ID_BYTES {
                bytes.extend(address);
            }
        }
        let mut id = [0; ID_BYTES];
        id[..bytes.len()].copy_from_slice(&bytes);
        id
    }

    pub fn decode(id: &[u8; ID_BYTES]) -> Result<Self> {
        let invalid = "the unique id was not made by gxclGetUniqueId; pass all of its 128 bytes to every rank";
        Self::read(Reader::new(id)).ok_or_else(|| error!(InvalidArgument, "{invalid}"))
    }

    fn read(mut reader: Reader) -> Option<Self> {
        if reader.take()? != MAGIC {
            return None;
        }
        let root = *Root::ALL.get(usize::from(reader.u8()?))?;
        let credentials = Credentials { id: reader.take()?, secret: reader.take()? };
        let mut addresses = vec![reader.address()?];
        while let Some(address) = reader.address() {
            addresses.push(address);
        }
        Some(Self { credentials, root, addresses })
    }
}

/// Derives the name of a local socket from a hash.
pub fn token_from(hash: [u8; 16]) -> u64 {
    u128::from_le_bytes(hash) as u64
}

#[test]
fn an_id_round_trips_with_the_addresses_that_fit() {
    let tcp = ["127.0.0.1:1", "[::1]:65535"].map(|text| Address::Tcp(text.parse().unwrap()));
    let addresses = [vec![Address::Local(7)], tcp.repeat(5)].concat();
    let credentials = Credentials { id: [1; 16], secret: [2; 16] };
    let made = Rendezvous { credentials, root: Root::FirstRankOnThisHost, addresses };
    let read = Rendezvous::decode(&made.encode()).unwrap();
    assert_eq!(read, Rendezvous { addresses: made.addresses[..7].to_vec(), ..made });
    assert!(Rendezvous::decode(&[0; ID_BYTES]).is_err());
}
