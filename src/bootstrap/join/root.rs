//! A rank's side of its connection to the root of the rendezvous.

use super::state::{Join, Table};
use crate::bootstrap::rendezvous::Root;
use crate::error::{Blame, Error, ErrorKind, OrSystem, Result, error};
use crate::log;
use crate::service::{CONTRIBUTION, TIMED_OUT, init_timed_out};
use crate::sys::socket::{Address, Socket};
use crate::transport::connection::codec::Reader;
use crate::transport::connection::{Dialer, table_limit};
use crate::transport::{RENUMBERED, annotate_error};
use crate::wire::handshake::Frame;
use crate::wire::{Header, Opcode};
use std::io;
use std::time::{Duration, Instant};

/// After the init timeout, the root has this long to say which ranks are missing.
const ROOT_GRACE: Duration = Duration::from_secs(1);

impl Join {
    /// Opens the socket of the root. Only rank 0 of a rendezvous at an agreed address calls this.
    pub(super) fn listen_at_agreed_address(&self) -> Result<Socket> {
        let address = self.rendezvous.addresses[0];
        let socket = match address {
            Address::Tcp(tcp) if self.rendezvous.root == Root::FirstRankAnywhere => {
                if self.settings.secret.is_empty() {
                    log::warn(format_args!("anyone who can reach {address} can join this job; set GXCL_SECRET"));
                }
                Socket::listen_anywhere(tcp.port())
            }
            _ => Socket::listen(address),
        };
        match socket {
            Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => Err(error!(
                InvalidUsage,
                "{address} is in use: another caller claims to be rank 0, or another program has the port; see GXCL_COMM_ID"
            )),
            other => other.or_system(format_args!("listen at {address}")),
        }
    }

    /// Polls the dial to the root, and returns whether it has connected.
    pub(super) fn connect_to_root(&mut self, dialer: &mut Dialer, now: Instant) -> Result<bool> {
        let has_timed_out = self.deadline.has_passed();
        match dialer.poll(now) {
            Ok(Some(connection)) => {
                self.root_connection = Some(connection);
                Ok(true)
            }
            Ok(None) if has_timed_out => {
                let timeout = init_timed_out(std::iter::once(self.root_rank().unwrap_or(0)));
                let context = format!("cannot reach {}: {}", self.root_name(), dialer.describe_attempts());
                Err(self.blame_root(timeout.with_context(context)))
            }
            Ok(None) => Ok(false),
            Err(failure) if failure.kind() == ErrorKind::Remote && dialer.is_exhausted() => {
                let remedy = "it must live until all ranks have joined, and be reachable";
                Err(self.blame_root(error!(Remote, "cannot reach {}: {failure}; {remedy}", self.root_name())))
            }
            Err(failure) => Err(failure),
        }
    }

    /// Returns the number that errors give the root, if the root is known to be a rank.
    pub(super) fn root_rank(&self) -> Option<usize> {
        match self.renumbering() {
            Some(parent_ranks) => Some(parent_ranks[0]),
            None => (self.parent.is_none() && self.rendezvous.is_at_agreed_address()).then_some(0),
        }
    }

    fn root_name(&self) -> String {
        match self.root_rank() {
            Some(rank) => format!("rank {rank}"),
            None => "the process that made the unique id".to_owned(),
        }
    }

    /// Marks the root as the lost rank of `failure`, if the root is a rank.
    fn blame_root(&self, failure: Error) -> Error {
        match self.root_rank() {
            Some(rank) => failure.blaming(Blame::LostRank(rank)),
            None => failure,
        }
    }

    fn send_to_root(&mut self, opcode: Opcode, payload: Vec<u8>) {
        let header = Header::new(opcode, self.rendezvous.credentials.id, self.rank as u32, self.ranks as u32);
        let connection = self.root_connection.as_mut().expect("the rank is connected to the root");
        connection.send(Frame::new(header, payload).encode());
    }

    /// Sends this rank's contribution to the current round.
    pub(super) fn contribute(&mut self, contribution: Vec<u8>) {
        self.has_reported_timeout = false;
        self.send_to_root(CONTRIBUTION, contribution);
    }

    /// Tells the root why this rank gives up, so that the other ranks fail at once and with that reason.
    pub(super) fn report_failure_to_root(&mut self, failure: &Error) {
        if let Some(mut connection) = self.root_connection.take()
            && let Some(registration) = &self.registration
        {
            connection.send(Frame::abort(failure).encode());
            registration.close_after_peer(connection);
        }
    }

    /// Returns the table of the current round, if it has arrived.
    pub(super) fn receive_table(&mut self) -> Result<Option<Table>> {
        let Some(connection) = &mut self.root_connection else { return Ok(None) };
        match connection.receive(table_limit(self.ranks)) {
            Ok(Some(frame)) => match frame.reason() {
                Some(reason) => Err(self.explain_numbering(reason)),
                None => decode_table(&frame.payload, self.ranks).map(Some),
            },
            Ok(None) => {
                self.check_deadline()?;
                Ok(None)
            }
            Err(cause) => {
                Err(self.blame_root(error!(Remote, "lost {} during init ({cause}); see its log", self.root_name())))
            }
        }
    }

    /// Once the deadline has passed, this asks the root to fail the rendezvous, since only the root knows which ranks
    /// are missing. It fails by itself if the root does not answer either.
    fn check_deadline(&mut self) -> Result<()> {
        let Some(timeout) = self.deadline.limit() else { return Ok(()) };
        let waited = self.deadline.elapsed();
        if waited >= timeout + ROOT_GRACE {
            let root = self.root_name();
            return Err(
                self.blame_root(error!(Timeout, "init timed out, and {root} has stopped answering; see its log"))
            );
        }
        if waited >= timeout && !self.has_reported_timeout {
            self.has_reported_timeout = true;
            self.send_to_root(TIMED_OUT, Vec::new());
        }
        Ok(())
    }

    /// Marks the root's timeout error as using the child's rank numbers, and adds the hosts of those ranks. The root
    /// cannot use the parent's numbers, because it learns each only when its rank arrives.
    fn explain_numbering(&self, reason: Error) -> Error {
        let lists_missing_ranks = reason.kind() == ErrorKind::Timeout && reason.lost_rank().is_none();
        if lists_missing_ranks
            && let Some(parent) = &self.parent
            && let Some(parent_ranks) = &parent.renumbering
        {
            let host_of = |rank: usize| parent.host_names.remote_name_of(*parent_ranks.get(rank)?);
            return annotate_error(&reason, host_of).with_context(RENUMBERED);
        }
        reason
    }
}

fn decode_table(payload: &[u8], ranks: usize) -> Result<Table> {
    let mut reader = Reader::new(payload);
    let mut table = Vec::with_capacity(ranks);
    for _ in 0..ranks {
        let Some(contribution) = reader.sized() else {
            return Err(error!(Remote, "the rendezvous sent an unreadable table; run the same gxcl everywhere"));
        };
        table.push(contribution.to_vec());
    }
    Ok(table)
}
