//! The contents of a unique id: who the root of the rendezvous is, where it listens, and the credentials to prove.

use super::agreed_address::{AgreedAddress, AgreedHost};
use crate::config::Settings;
use crate::error::{Result, error};
use crate::service::{Reach, Service};
use crate::sys::socket::Address;
use crate::transport::connection::codec::{Reader, encode_address};
use crate::wire::handshake::{Credentials, Keys, digest};
use std::cmp::Reverse;
use std::net::{IpAddr, SocketAddr};

const MAGIC: [u8; 5] = *b"GXID\x02";
const ID_BYTES: usize = 128;
/// What is left of an id behind the magic, the kind of root, the credentials and two bytes for a rank or a port.
const ADDRESS_BYTES: usize = ID_BYTES - MAGIC.len() - 1 - size_of::<Credentials>() - size_of::<u16>();

/// The kinds of root, as an id numbers them.
const ID_MAKER: u8 = 0;
const LOCAL_JOB: u8 = 1;
const AGREED_IPS: u8 = 2;
const AGREED_NAME: u8 = 3;

/// Whose service thread is the root of a rendezvous.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Root {
    /// The process that has made the id, which listens already. In a grow it is one of the old ranks.
    IdMaker { addresses: Vec<Address>, rank: Option<u16> },
    /// Rank 0, which listens during its init at a local socket. The others wait for it.
    FirstRankOfLocalJob(Address),
    /// Rank 0, which listens during its init at an agreed port, and for which the others wait. Unless the address is
    /// loopback, it listens on all its interfaces, because on its own host the agreed name may resolve to a wrong address.
    FirstRankAt(AgreedAddress),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rendezvous {
    pub credentials: Credentials,
    pub root: Root,
}

impl Rendezvous {
    /// Makes a rendezvous whose root is this process. If `spans_hosts`, other hosts can reach it too.
    pub fn in_this_process(settings: &Settings, spans_hosts: bool, own_rank: Option<usize>) -> Result<Self> {
        let service = Service::get()?;
        let mut addresses = vec![service.local_address()];
        // RDMA links start over TCP too.
        if spans_hosts && (settings.transports.tcp || settings.transports.rdma) {
            let mut room = ADDRESS_BYTES - encode_address(&addresses[0]).len();
            let mut endpoints = service.listen_on_tcp(settings, Reach::OtherHosts, 1)?;
            endpoints.retain(|endpoint| {
                let room_left = room.checked_sub(encode_address(&Address::Tcp(endpoint.address)).len());
                room = room_left.unwrap_or(room);
                room_left.is_some()
            });
            endpoints.sort_by_key(|endpoint| (endpoint.address.ip().is_loopback(), Reverse(endpoint.speed)));
            addresses.extend(endpoints.iter().map(|endpoint| Address::Tcp(endpoint.address)));
        }
        let root = Root::IdMaker { addresses, rank: own_rank.map(|rank| rank as u16) };
        Ok(Self { credentials: service.issue_credentials(settings.encryption)?, root })
    }

    /// Returns the rendezvous of a job whose ranks are all on one host, and share nothing but the job's name.
    pub fn of_local_job(job_name: &str, settings: &Settings) -> Self {
        let id = digest(&[b"job", job_name.as_bytes()]);
        Self::agreed(id, settings, Root::FirstRankOfLocalJob(Address::Local(token_from(id))))
    }

    /// `job_name` tells apart jobs that may derive the same port. It may be empty.
    pub fn at_address(address: AgreedAddress, job_name: &str, settings: &Settings) -> Self {
        // Ranks may spell the host differently, so only the port goes into the id.
        let id = digest(&[b"port", &address.ports[0].to_le_bytes(), job_name.as_bytes()]);
        Self::agreed(id, settings, Root::FirstRankAt(address))
    }

    /// Ranks that exchange no id derive their secret from `GXCL_SECRET`.
    fn agreed(id: [u8; 16], settings: &Settings, root: Root) -> Self {
        Self { credentials: Credentials { id, secret: Keys::secret_from_text(&settings.secret) }, root }
    }

    /// Whether rank 0 is the root, at an address that the ranks have agreed on beforehand.
    pub fn is_at_agreed_address(&self) -> bool {
        !matches!(self.root, Root::IdMaker { .. })
    }

    /// Whether the user has confined the job to this host.
    pub fn is_confined_to_host(&self) -> bool {
        match &self.root {
            Root::IdMaker { .. } => false,
            Root::FirstRankOfLocalJob(_) => true,
            Root::FirstRankAt(address) => address.is_loopback(),
        }
    }

    /// Returns the bytes of a unique id. Addresses that do not fit are left out, and so are all ports but the first. A host
    /// name that does not fit becomes empty.
    pub fn encode(&self) -> [u8; ID_BYTES] {
        let (kind, rank_or_port, location) = match &self.root {
            Root::IdMaker { addresses, rank } => {
                (ID_MAKER, rank.map_or(0, |rank| rank + 1), encode_addresses(addresses.clone()))
            }
            Root::FirstRankOfLocalJob(address) => (LOCAL_JOB, 0, encode_address(address)),
            Root::FirstRankAt(AgreedAddress { host: AgreedHost::Addresses(ips), ports }) => {
                let addresses = ips.iter().map(|&ip| Address::Tcp(SocketAddr::new(ip, ports[0]))).collect();
                (AGREED_IPS, ports[0], encode_addresses(addresses))
            }
            Root::FirstRankAt(AgreedAddress { host: AgreedHost::Name(name), ports }) => {
                let name = if name.len() <= ADDRESS_BYTES { name.as_str() } else { "" };
                (AGREED_NAME, ports[0], name.as_bytes().to_vec())
            }
        };
        let Credentials { id, secret } = &self.credentials;
        let bytes = [&MAGIC[..], &[kind], id, secret, &u16::to_le_bytes(rank_or_port), &location].concat();
        let mut encoded = [0; ID_BYTES];
        encoded[..bytes.len()].copy_from_slice(&bytes);
        encoded
    }

    pub fn decode(id: &[u8; ID_BYTES]) -> Result<Self> {
        let (name, version) = MAGIC.split_at(MAGIC.len() - 1);
        if id.strip_prefix(name).is_some_and(|rest| !rest.starts_with(version)) {
            return Err(error!(InvalidArgument, "the unique id was made by another version of gxcl; use one version"));
        }
        let invalid = "the unique id was not made by gxclGetUniqueId; pass all of its 128 bytes to every rank";
        Self::read(Reader::new(id)).ok_or_else(|| error!(InvalidArgument, "{invalid}"))
    }

    fn read(mut reader: Reader) -> Option<Self> {
        if reader.take()? != MAGIC {
            return None;
        }
        let kind = reader.u8()?;
        let credentials = Credentials { id: reader.take()?, secret: reader.take()? };
        let rank_or_port = reader.u16()?;
        let at_host = |host| Root::FirstRankAt(AgreedAddress { host, ports: vec![rank_or_port] });
        let root = match kind {
            ID_MAKER => Root::IdMaker { addresses: read_addresses(reader)?, rank: rank_or_port.checked_sub(1) },
            LOCAL_JOB => Root::FirstRankOfLocalJob(reader.address()?),
            AGREED_IPS => {
                let ips = read_addresses(reader)?.into_iter().map(ip_of).collect::<Option<_>>()?;
                at_host(AgreedHost::Addresses(ips))
            }
            AGREED_NAME => {
                let padded = reader.take::<ADDRESS_BYTES>()?;
                at_host(AgreedHost::Name(str::from_utf8(&padded).ok()?.trim_end_matches('\0').to_owned()))
            }
            _ => return None,
        };
        Some(Self { credentials, root })
    }
}

fn encode_addresses(addresses: Vec<Address>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for address in addresses.iter().map(encode_address) {
        if bytes.len() + address.len() <= ADDRESS_BYTES {
            bytes.extend(address);
        }
    }
    bytes
}

/// Returns `None` unless there is at least one address.
fn read_addresses(mut reader: Reader) -> Option<Vec<Address>> {
    let addresses: Vec<_> = std::iter::from_fn(|| reader.address()).collect();
    (!addresses.is_empty()).then_some(addresses)
}

fn ip_of(address: Address) -> Option<IpAddr> {
    if let Address::Tcp(tcp) = address { Some(tcp.ip()) } else { None }
}

/// Derives the name of a local socket from a hash.
pub fn token_from(hash: [u8; 16]) -> u64 {
    u128::from_le_bytes(hash) as u64
}

#[test]
fn an_id_round_trips_with_what_fits() {
    let round_trip = |root| {
        let credentials = Credentials { id: [1; 16], secret: [2; 16] };
        let read = Rendezvous::decode(&Rendezvous { credentials, root }.encode()).unwrap();
        assert_eq!(read.credentials, credentials);
        read.root
    };
    let tcp = ["127.0.0.1:1", "[::1]:65535"].map(|text| Address::Tcp(text.parse().unwrap()));
    let addresses = [vec![Address::Local(7)], tcp.repeat(5)].concat();
    let expected = Root::IdMaker { addresses: addresses[..7].to_vec(), rank: Some(0) };
    assert_eq!(round_trip(Root::IdMaker { addresses, rank: Some(0) }), expected);

    let at = |host| Root::FirstRankAt(AgreedAddress { host, ports: vec![7000] });
    let named = |len| at(AgreedHost::Name("a".repeat(len)));
    for root in [named(ADDRESS_BYTES), at(AgreedHost::Addresses(vec![ip_of(tcp[1]).unwrap()]))] {
        assert_eq!(round_trip(root.clone()), root);
    }
    assert_eq!(round_trip(named(ADDRESS_BYTES + 1)), named(0));
    assert!(Rendezvous::decode(&[0; ID_BYTES]).is_err());
}

#[test]
fn an_id_of_another_version_is_told_from_one_that_gxcl_did_not_make() {
    let mut id = [0; ID_BYTES];
    assert!(Rendezvous::decode(&id).is_err_and(|error| error.message().contains("not made by gxclGetUniqueId")));
    id[..MAGIC.len()].copy_from_slice(b"GXID\x01");
    assert!(Rendezvous::decode(&id).is_err_and(|error| error.message().contains("another version")));
}
