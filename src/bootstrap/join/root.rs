//! A rank's side of its connection to the root of the rendezvous, which it makes again after a reset.

use super::root_dialer::RootDialer;
use super::state::{Join, RootConnection, Table};
use crate::bootstrap::agreed_address::{AgreedAddress, AgreedHost};
use crate::bootstrap::rendezvous::Root;
use crate::error::{Blame, Error, ErrorKind, Result, error};
use crate::log;
use crate::service::{AgreedRoot, CONTRIBUTION, Service, TIMED_OUT, WAIT_REPORT, init_timed_out};
use crate::sys::socket::Address;
use crate::transport::connection::codec::Reader;
use crate::transport::connection::{Path, RetryPolicy, Welcome, is_reset, table_limit};
use crate::transport::{RENUMBERED, annotate_error};
use crate::wire::handshake::{Frame, Hello, Resumption};
use crate::wire::{Header, Opcode};
use std::net::{Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

/// The root has this long to answer: when a rank reports its init timeout, and when a rank asks what the rendezvous
/// waits for.
const ROOT_GRACE: Duration = Duration::from_secs(1);

impl Join {
    /// Says where to listen as the root, if this is rank 0 of a rendezvous at an agreed address.
    pub(super) fn agreed_root(&self) -> Option<AgreedRoot> {
        let (addresses, description) = match &self.rendezvous.root {
            _ if self.rank != 0 => return None,
            Root::IdMaker { .. } => return None,
            Root::FirstRankOfLocalJob(address) => (vec![*address], address.to_string()),
            Root::FirstRankAt(agreed) => {
                let ip = match &agreed.host {
                    AgreedHost::Addresses(ips) if agreed.is_loopback() => ips[0],
                    _ => Ipv6Addr::UNSPECIFIED.into(),
                };
                let addresses = agreed.ports.iter().map(|&port| Address::Tcp(SocketAddr::new(ip, port))).collect();
                (addresses, format!("port {}", agreed.ports[0]))
            }
        };
        let has_key = self.settings.encryption.is_some_and(|encryption| !encryption.key().is_empty());
        if !self.rendezvous.is_confined_to_host() && self.keys.has_empty_secret() && !has_key {
            log::warn(format_args!("anyone who can reach {description} can join this job; set GXCL_SECRET"));
        }
        Some(AgreedRoot { rendezvous_id: self.rendezvous.credentials.id, addresses, description })
    }

    fn hello_to_root(&self) -> Hello {
        Hello {
            parent_rank: self.parent_rank().map(|parent_rank| parent_rank as u16),
            resumption: Resumption { number: self.token, received: self.finished_rounds },
            ..Hello::new(self.rendezvous.credentials.id, self.purpose, self.rank, self.ranks)
        }
    }

    pub(super) fn dial_root(&mut self, is_root: bool) -> Result<()> {
        let dialer = match &self.rendezvous.root {
            // The agreed address may be one that only other hosts can reach.
            _ if is_root => self.dialer_of_running_root(&[Service::get()?.local_address()], RetryPolicy::GiveUp)?,
            // The ranks of a parent have reached each other before, so a network that is down is only a delay.
            Root::IdMaker { addresses, .. } if self.parent.is_some() => {
                self.dialer_of_running_root(addresses, RetryPolicy::UntilRefused)?
            }
            Root::IdMaker { addresses, .. } => self.dialer_of_running_root(addresses, RetryPolicy::GiveUp)?,
            Root::FirstRankOfLocalJob(address) => {
                RootDialer::until_listening(vec![(*address).into()], self.hello_to_root(), self.keys)
            }
            Root::FirstRankAt(address) => self.dialer_of_agreed_address(address),
        };
        self.root_connection = RootConnection::Dialing(Box::new(dialer));
        Ok(())
    }

    fn dialer_of_running_root(&self, addresses: &[Address], policy: RetryPolicy) -> Result<RootDialer> {
        let paths = addresses.iter().copied().map(Path::from).collect();
        RootDialer::for_running_root(&self.rendezvous.root, paths, self.hello_to_root(), self.keys, policy)
    }

    fn dialer_of_agreed_address(&self, address: &AgreedAddress) -> RootDialer {
        let mut dialer = RootDialer::until_listening(Vec::new(), self.hello_to_root(), self.keys);
        // A unique id holds what the name in GXCL_COMM_ID resolved to when the id was made, which may be out of date.
        if let Some(variable) = &self.settings.comm_id
            && let Ok(own) = AgreedAddress::parse(variable)
            && matches!(own.host, AgreedHost::Name(_))
            && own.ports == address.ports
        {
            dialer.add_host(&own);
        }
        dialer.add_host(address);
        dialer
    }

    fn dial_root_again(&mut self, last_address: Option<Address>) -> Result<()> {
        let addresses = match &self.rendezvous.root {
            Root::IdMaker { addresses, .. } => addresses,
            _ => last_address.as_slice(),
        };
        let dialer = self.dialer_of_running_root(addresses, RetryPolicy::UntilRefused)?;
        self.root_connection = RootConnection::Dialing(Box::new(dialer));
        Ok(())
    }

    fn poll_dial(&mut self, now: Instant) -> Result<()> {
        let RootConnection::Dialing(dialer) = &mut self.root_connection else { return Ok(()) };
        let outcome = dialer.poll(now);
        let is_exhausted = dialer.dialer.is_exhausted();
        match outcome {
            Ok(Some(welcome)) => self.use_root_connection(welcome),
            Ok(None) if self.deadline.has_passed() => {
                let attempts = dialer.describe();
                let timeout = init_timed_out(std::iter::once(self.root_rank().unwrap_or(0)));
                return Err(
                    self.blame_root(timeout.with_context(format!("cannot reach {}: {attempts}", self.root_name())))
                );
            }
            Ok(None) => {}
            Err(failure) if failure.kind() == ErrorKind::Remote && is_exhausted => {
                let remedy = "it must live until all ranks have joined, and be reachable";
                return Err(self.blame_root(error!(Remote, "cannot reach {}: {failure}; {remedy}", self.root_name())));
            }
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    fn use_root_connection(&mut self, Welcome { connection, dialed_address, .. }: Welcome) {
        self.root_connection = RootConnection::Open { connection: Box::new(connection), dialed_address };
        self.has_reported_timeout = false;
        if let Some(contribution) = self.contribution.clone() {
            self.send_to_root(CONTRIBUTION, contribution);
        }
    }

    /// Returns the number that errors give the root, if the root is known to be a rank.
    pub(super) fn root_rank(&self) -> Option<usize> {
        match (self.renumbering(), &self.rendezvous.root) {
            (Some(parent_ranks), _) => Some(parent_ranks[0]),
            (None, Root::IdMaker { rank, .. }) => rank.map(usize::from),
            (None, _) => self.parent.is_none().then_some(0),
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

    /// Without a connection, the frame is dropped.
    fn send_to_root(&mut self, opcode: Opcode, payload: Vec<u8>) {
        let header = Header::new(opcode, self.rendezvous.credentials.id, self.rank as u32, self.ranks as u32);
        if let RootConnection::Open { connection, .. } = &mut self.root_connection {
            connection.send(Frame::new(Header { sequence: self.finished_rounds, ..header }, payload).encode());
        }
    }

    /// Sends this rank's contribution to the current round, now or once it is connected.
    pub(super) fn contribute(&mut self, contribution: Vec<u8>) {
        self.has_reported_timeout = false;
        self.contribution = Some(contribution.clone());
        self.send_to_root(CONTRIBUTION, contribution);
    }

    /// Tells the root why this rank gives up, so that the other ranks fail at once and with that reason.
    pub(super) fn report_failure_to_root(&mut self, failure: &Error) {
        if let RootConnection::Open { mut connection, .. } = std::mem::take(&mut self.root_connection)
            && let Some(registration) = &self.registration
        {
            connection.send(Frame::abort(failure).encode());
            registration.close_after_peer(*connection);
        }
    }

    /// Returns the table of the current round, if it has arrived.
    pub(super) fn receive_table(&mut self, now: Instant) -> Result<Option<Table>> {
        self.poll_dial(now)?;
        self.remind_user();
        let RootConnection::Open { connection, dialed_address } = &mut self.root_connection else { return Ok(None) };
        let dialed_address = *dialed_address;
        let is_on_tcp = !matches!(dialed_address, Some(Address::Local(_)));
        match connection.receive(table_limit(self.ranks)) {
            Ok(Some(frame)) => return self.handle_frame(&frame),
            Ok(None) => self.check_deadline()?,
            Err(cause) if is_on_tcp && is_reset(&cause) => self.dial_root_again(dialed_address)?,
            Err(cause) => {
                return Err(self.blame_root(error!(
                    Remote,
                    "lost {} during init ({cause}); see its log",
                    self.root_name()
                )));
            }
        }
        Ok(None)
    }

    fn handle_frame(&mut self, frame: &Frame) -> Result<Option<Table>> {
        if let Some(reason) = frame.reason() {
            return Err(self.explain_numbering(reason));
        }
        self.asked_for_report_at = None;
        if frame.header.opcode == WAIT_REPORT {
            let text = String::from_utf8_lossy(&frame.payload).replace(char::is_control, " ");
            let numbering = if self.renumbering().is_some() { format!("{RENUMBERED}, ") } else { String::new() };
            self.log_wait(&format!("{numbering}{text}"));
            return Ok(None);
        }
        self.finished_rounds += 1;
        self.contribution = None;
        decode_table(&frame.payload, self.ranks).map(Some)
    }

    /// Now and then this tells the user what the init waits for. Only the root knows that, if it can be reached.
    fn remind_user(&mut self) {
        let waited = self.deadline.elapsed();
        if self.asked_for_report_at.take_if(|asked_at| waited >= *asked_at + ROOT_GRACE).is_some() {
            self.log_wait(&format!("{} has stopped answering", self.root_name()));
        }
        if !self.reminders.is_due(waited) {
            return;
        }
        if let RootConnection::Dialing(dialer) = &self.root_connection {
            let advice = "check that it has started, its address, and firewalls";
            self.log_wait(&format!("it cannot reach {}: {}; {advice}", self.root_name(), dialer.describe()));
        } else if matches!(self.root_connection, RootConnection::Open { .. }) {
            self.asked_for_report_at = Some(waited);
            self.send_to_root(WAIT_REPORT, Vec::new());
        }
    }

    fn log_wait(&mut self, wait: &str) {
        let rank = self.parent_rank().unwrap_or(self.rank);
        let seconds = self.deadline.elapsed().as_secs();
        let place = self.listening_at.as_ref().map_or(String::new(), |place| format!(", listening at {place}"));
        log::alert(format_args!("rank {rank} has been in init for {seconds} s{place}: {wait}"));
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
