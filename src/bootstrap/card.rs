//! What a rank tells the others about itself in the first round.

use super::codec::{Reader, encode_address};
use crate::config::{Settings, Transports};
use crate::error::{Result, ensure, error};
use crate::sys::socket::Address;
use crate::sys::{cpu, identity};
use crate::wire::handshake::digest;

/// Ranks share memory layouts and algorithms, so they must be the same release.
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Card {
    /// Random. The rank's service knows it by this id.
    pub id: [u8; 16],
    /// Equal for ranks that share CPUs.
    pub machine: [u8; 16],
    /// Equal for ranks that can probably reach each other's local sockets.
    pub locality: [u8; 16],
    pub transports: Transports,
    pub service: Address,
    /// What ranks with GPUs tell each other. Empty for a rank without.
    pub gpu: Vec<u8>,
    /// Its affinity mask.
    cpus: [u8; 128],
}

impl Card {
    pub fn new(id: [u8; 16], service: Address, settings: &Settings, gpu: Vec<u8>) -> Self {
        let ([boot, network], mut cpus) = (identity::locality(), [0; 128]);
        cpu::allowed().into_iter().for_each(|cpu| cpus[cpu / 8] |= 1 << (cpu % 8));
        let (machine, locality) = (digest(&[boot.as_bytes()]), digest(&[boot.as_bytes(), network.as_bytes()]));
        Self { id, machine, locality, transports: settings.transports, service, gpu, cpus }
    }

    pub fn may_share_a_board_with(&self, other: &Self) -> bool {
        self.id == other.id || (self.locality == other.locality && self.transports.shm && other.transports.shm)
    }

    /// Whether the ranks on this card's machine outnumber their CPUs, so that spinning would hold up the awaited peer.
    pub fn is_crowded_by(&self, all: &[Self]) -> bool {
        let neighbours = || all.iter().filter(|other| other.machine == self.machine);
        let union = |byte| neighbours().fold(0, |union: u8, other| union | other.cpus[byte]).count_ones() as usize;
        let cpus = (0..self.cpus.len()).map(union).sum();
        // A rank with a GPU has a thread that serves its kernel, beside the caller's.
        let threads: usize = neighbours().map(|card| if card.gpu.is_empty() { 1 } else { 2 }).sum();
        threads > cpu::quota().unwrap_or(cpus).min(cpus)
    }

    pub fn encode(&self) -> Vec<u8> {
        let [version, gpu] = [VERSION.as_bytes(), &self.gpu].map(|it| [&(it.len() as u32).to_le_bytes(), it].concat());
        let transports = [self.transports.shm.into(), self.transports.tcp.into()];
        [
            &version[..],
            &self.id,
            &self.machine,
            &self.locality,
            &transports,
            &encode_address(&self.service),
            &gpu,
            &self.cpus,
        ]
        .concat()
    }

    pub fn decode(rank: usize, bytes: &[u8]) -> Result<Self> {
        let unreadable = || error!(Remote, "rank {rank} sent an unreadable card; run the same gxcl on every rank");
        let mut card = Reader(bytes);
        let version = String::from_utf8_lossy(card.sized().ok_or_else(unreadable)?);
        ensure!(version == VERSION, InvalidUsage, "rank {rank} runs gxcl {version}, not {VERSION}; use one version");
        let mut fields = || {
            let (id, machine, locality, [shm, tcp]) = (card.take()?, card.take()?, card.take()?, card.take()?);
            let transports = Transports { shm: shm == 1, tcp: tcp == 1, rdma: false, cuda_peer: false };
            Some(Self {
                id,
                machine,
                locality,
                transports,
                service: card.address()?,
                gpu: card.sized()?.to_vec(),
                cpus: card.take()?,
            })
        };
        fields().ok_or_else(unreadable)
    }
}
