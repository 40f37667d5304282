//! What a rank tells the others about itself.

use super::handshake::digest;
use super::id::{Reader, encode_address};
use crate::config::Settings;
use crate::error::{Result, ensure, error};
use crate::sys::process;
use crate::sys::socket::Address;

/// Ranks share memory layouts and algorithms, so they must be the same release.
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Card {
    /// Random. The rank's service knows it by this id.
    pub id: [u8; 16],
    /// Equal for ranks that may be able to share a board.
    pub locality: [u8; 16],
    pub allows_shm: bool,
    pub service: Address,
}

impl Card {
    pub fn new(id: [u8; 16], service: Address, settings: &Settings) -> Self {
        Self { id, locality: digest(&[process::locality().as_bytes()]), allows_shm: settings.transports.shm, service }
    }

    pub fn encode(&self) -> Vec<u8> {
        let version = [&(VERSION.len() as u32).to_le_bytes(), VERSION.as_bytes()].concat();
        [&version[..], &self.id, &self.locality, &[self.allows_shm.into()], &encode_address(&self.service)].concat()
    }

    /// Reads the root's table of all cards.
    pub fn decode_all(table: &[u8], ranks: usize) -> Result<Vec<Self>> {
        let mut table = Reader(table);
        let decode = |rank| {
            let unreadable = || error!(Remote, "rank {rank} sent an unreadable card; run the same gxcl on every rank");
            let mut card = Reader(table.sized().ok_or_else(unreadable)?);
            let version = String::from_utf8_lossy(card.sized().ok_or_else(unreadable)?);
            ensure!(
                version == VERSION,
                InvalidUsage,
                "rank {rank} runs gxcl {version}, not {VERSION}; use one version"
            );
            let mut fields = || {
                Some(Self {
                    id: card.take()?,
                    locality: card.take()?,
                    allows_shm: card.take()? == [1],
                    service: card.address()?,
                })
            };
            fields().ok_or_else(unreadable)
        };
        (0..ranks).map(decode).collect()
    }
}
