//! The connection between rank 0 and one other rank, which carries requests and replies as JSON.
//!
//! It must work on a path that drops large packets. So a message travels in small pieces, and each waits for the
//! acknowledgement of the one before, or TCP would join them. The last piece is padded with NUL, which JSON never holds.

use super::time_limit::within;
use anyhow::Result;
use gxcl::Communicator;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::time::Duration;

/// With all headers, a piece fits into the 576 bytes that every IPv4 host must accept.
const PIECE_BYTES: usize = 256;
/// How long a piece may take once both ranks are ready for it.
pub const PIECE_LIMIT: Duration = Duration::from_secs(5);
const TAG: u64 = 0;

pub struct Control {
    comm: Communicator,
    peer: usize,
}

impl Control {
    /// Rank 0 calls this for each other rank, and each of those for itself. It waits at most for the init timeout.
    pub fn join(other_rank: usize, is_rank_0: bool) -> gxcl::Result<Self> {
        let id = gxcl::host::unique_id_of_rank_0_and(other_rank)?;
        let comm = Communicator::init_rank(id, usize::from(!is_rank_0), 2)?;
        Ok(Self { comm, peer: usize::from(is_rank_0) })
    }

    /// Waits at most `limit` for the peer to start to receive.
    pub fn send(&self, message: &impl Serialize, mut limit: Duration) -> Result<()> {
        let mut bytes = serde_json::to_vec(message)?;
        bytes.resize((bytes.len() + 1).next_multiple_of(PIECE_BYTES), 0);
        for piece in bytes.chunks(PIECE_BYTES) {
            within(limit, &self.comm, || {
                self.comm.send(piece, self.peer, TAG)?;
                self.comm.recv(&mut [0u8], Some(self.peer), TAG)
            })?;
            limit = PIECE_LIMIT;
        }
        Ok(())
    }

    /// Waits at most `limit` for the start of a message.
    pub fn receive<T: DeserializeOwned>(&self, mut limit: Duration) -> Result<T> {
        let mut bytes = Vec::new();
        while bytes.last() != Some(&0) {
            let mut piece = [0u8; PIECE_BYTES];
            within(limit, &self.comm, || {
                self.comm.recv(&mut piece, Some(self.peer), TAG)?;
                self.comm.send(&[0u8], self.peer, TAG)
            })?;
            bytes.extend(piece);
            limit = PIECE_LIMIT;
        }
        bytes.retain(|&byte| byte != 0);
        Ok(serde_json::from_slice(&bytes)?)
    }
}

/// Rewords the library's error about a control connection, in which every rank but 0 is "rank 1".
pub fn describe_error(error: impl std::fmt::Display, other_rank: usize) -> String {
    let text = format!("{error:#}").replace("on rank 0: ", "").replace("on rank 1: ", "");
    text.replace("rank 1", &format!("rank {other_rank}"))
}
