//! A rank's side of the conversation with the root.

use super::Join;
use crate::bootstrap::codec::Reader;
use crate::bootstrap::dialer::Dialer;
use crate::bootstrap::id::Root;
use crate::bootstrap::session::absent;
use crate::error::{Error, ErrorKind, OrSystem, Result, Subject, error};
use crate::log;
use crate::sys::socket::{Address, Socket};
use crate::wire::handshake::{Frame, PAYLOAD_LIMIT};
use crate::wire::{Header, Opcode};
use std::time::{Duration, Instant};

/// When the time is up, the root is given this long to say which ranks are missing.
const ROOT_GRACE: Duration = Duration::from_secs(1);

impl Join {
    fn is_overdue(&self, grace: Duration) -> bool {
        self.settings.init_timeout.is_some_and(|limit| self.waited >= limit + grace)
    }

    pub(super) fn listen(&self) -> Result<Socket> {
        let address = self.rendezvous.addresses[0];
        let listener = match address {
            Address::Tcp(tcp) if self.rendezvous.root == Root::FirstRankAnywhere => {
                if self.settings.secret.is_empty() {
                    log::warn(format_args!("anyone who can reach {address} can join this job; set GXCL_SECRET"));
                }
                Socket::listen_anywhere(tcp.port())
            }
            _ => Socket::listen(address),
        };
        match listener {
            Err(cause) if cause.kind() == std::io::ErrorKind::AddrInUse => Err(error!(
                InvalidUsage,
                "{address} is in use: another caller claims to be rank 0, or another program has the port; see GXCL_COMM_ID"
            )),
            other => other.or_system(format_args!("listen at {address}")),
        }
    }

    pub(super) fn reach_root(&mut self, dialer: &mut Dialer, now: Instant) -> Result<bool> {
        self.root = dialer.poll(now).map_err(|failure| match failure.kind() {
            ErrorKind::Remote if dialer.is_exhausted() => self.root_is_lost(|root| {
                error!(
                    Remote,
                    "cannot reach {root}: {failure}; it must live until all ranks have joined, and be reachable"
                )
            }),
            _ => failure,
        })?;
        if self.root.is_none() && self.is_overdue(Duration::ZERO) {
            let timeout = absent([self.root_rank().unwrap_or(0)].into_iter());
            return Err(
                self.root_is_lost(|root| timeout.within(format_args!("cannot reach {root}: {}", dialer.tried())))
            );
        }
        Ok(self.root.is_some())
    }

    pub(super) fn root_rank(&self) -> Option<usize> {
        self.descent.as_ref().map_or((self.rendezvous.root != Root::Maker).then_some(0), |descent| descent.root)
    }

    fn root_is_lost(&self, describe: impl FnOnce(&str) -> Error) -> Error {
        match self.root_rank() {
            Some(rank) => describe(&format!("rank {rank}")).about(Subject::Lost(rank)),
            None => describe("the process that made the unique id"),
        }
    }

    fn tell_root(&mut self, opcode: Opcode, payload: Vec<u8>) {
        let header = Header::new(opcode, self.rendezvous.credentials.id, self.rank as u32, self.ranks as u32);
        self.root.as_mut().expect("connected").send(Frame::new(header, payload).encode());
    }

    pub(super) fn contribute(&mut self, payload: Vec<u8>) {
        self.has_given_up = false;
        self.tell_root(Opcode::PeerEndpoint, payload);
    }

    /// Every rank's contribution to the current round, if they have come.
    pub(super) fn hear_root(&mut self) -> Result<Option<Vec<Vec<u8>>>> {
        let Some(root) = &mut self.root else { return Ok(None) };
        let heard = root.receive(self.ranks * (PAYLOAD_LIMIT + 4));
        let lost = |cause| self.root_is_lost(|root| error!(Remote, "lost {root} during init ({cause}); see its log"));
        let Some(frame) = heard.map_err(lost)? else {
            if self.is_overdue(ROOT_GRACE) {
                return Err(self.root_is_lost(|root| {
                    error!(Timeout, "init timed out, and {root} has stopped answering; see its log")
                }));
            } else if self.is_overdue(Duration::ZERO) && !std::mem::replace(&mut self.has_given_up, true) {
                self.tell_root(Opcode::SetTimeout, Vec::new());
            }
            return Ok(None);
        };
        if let Some(reason) = frame.reason() {
            let is_renumbered = self.descent.as_ref().is_some_and(|descent| descent.root.is_some());
            let lists_absent_ranks = reason.kind() == ErrorKind::Timeout && reason.lost_rank().is_none();
            return Err(if is_renumbered && lists_absent_ranks {
                reason.within("by the new communicator's numbers")
            } else {
                reason
            });
        }
        let mut table = Reader(&frame.payload);
        let table = (0..self.ranks).map(|_| table.sized().map(<[u8]>::to_vec)).collect::<Option<_>>();
        table
            .map(Some)
            .ok_or_else(|| error!(Remote, "the rendezvous sent an unreadable table; run the same gxcl everywhere"))
    }
}
