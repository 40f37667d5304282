//! One rank's way from a unique id to a seat on the board.

use super::card::Card;
use super::channel::Channel;
use super::dialer::Dialer;
use super::handshake::{Credentials, Frame, Hello, PAYLOAD_LIMIT, Purpose, digest};
use super::id::{Rendezvous, UniqueId};
use super::service::{Registration, Service};
use super::session::absent;
use crate::config::{LogLevel, Settings};
use crate::error::{ErrorKind, OrSystem, Result, ensure, error};
use crate::sys::socket::{Address, PollSet, Socket};
use crate::sys::{self, MemoryFile};
use crate::transport::shm::Board;
use crate::wire::{Header, Opcode};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The root knows which ranks are missing, so its timeout is given this long to arrive before our own.
const ROOT_GRACE: Duration = Duration::from_secs(1);

/// A rank's place in a communicator.
pub struct Membership {
    pub board: Arc<Board>,
    _registration: Registration,
}

enum Stage {
    New,
    Dialing(Dialer),
    AwaitingCards,
    FetchingBoard { dialer: Dialer, first_doorbell: u64 },
    AwaitingPeers(Arc<Board>),
}

pub struct Join {
    rendezvous: Rendezvous,
    rank: usize,
    ranks: usize,
    settings: Settings,
    deadline: Option<Instant>,
    stage: Stage,
    root: Option<Channel>,
    registration: Option<(Registration, Card)>,
}

impl Join {
    /// Nothing happens until the first poll.
    pub fn new(id: &UniqueId, rank: usize, ranks: usize, settings: Settings) -> Result<Self> {
        let rendezvous = Rendezvous::decode(id)?;
        Ok(Self {
            rendezvous,
            rank,
            ranks,
            settings,
            deadline: None,
            stage: Stage::New,
            root: None,
            registration: None,
        })
    }

    /// An id that is served by this process, whatever `GXCL_COMM_ID` says.
    pub fn fresh_id() -> Result<UniqueId> {
        Ok(Rendezvous::fresh()?.encode())
    }

    pub fn poll(&mut self, now: Instant) -> Result<Option<Membership>> {
        self.advance(now).inspect_err(|failure| {
            if let Some(root) = &mut self.root {
                root.send(Frame::abort(failure).encode());
            }
        })
    }

    /// Whether some ranks may not have reached the root yet. Until they have, no rank can finish.
    pub fn awaits_arrivals(&self) -> bool {
        matches!(self.stage, Stage::New | Stage::Dialing(_) | Stage::AwaitingCards)
    }

    pub fn watch(&self, set: &mut PollSet) {
        if let Stage::Dialing(dialer) | Stage::FetchingBoard { dialer, .. } = &self.stage {
            dialer.watch(set);
        }
        self.root.iter().for_each(|root| root.watch(set));
    }

    fn advance(&mut self, now: Instant) -> Result<Option<Membership>> {
        if let Stage::New = self.stage {
            self.deadline = self.settings.init_timeout.map(|timeout| now + timeout);
            self.stage = Stage::Dialing(self.start()?);
        }
        let patience = self.deadline.map_or(0, |end| end.saturating_duration_since(now).as_millis().max(1) as u32);
        if let Stage::Dialing(dialer) = &mut self.stage {
            let polled = dialer.poll(now, patience).map_err(|failure| match failure.kind() {
                ErrorKind::Remote if !self.rendezvous.agreed => error!(
                    Remote,
                    "cannot reach the process that made the unique id: {failure}; it must live until all ranks have joined"
                ),
                _ => failure,
            });
            let Some(root) = polled? else {
                if self.deadline.is_some_and(|deadline| now >= deadline) {
                    let trouble = dialer.trouble.as_ref().map_or("silence".to_owned(), ToString::to_string);
                    return Err(absent(0..1).within(format_args!("no rendezvous at {} ({trouble})", dialer.address)));
                }
                return Ok(None);
            };
            self.root = Some(root);
            self.contribute(self.registration.as_ref().expect("set at the start").1.encode());
            self.stage = Stage::AwaitingCards;
        }
        let table = self.hear_root(now)?;
        match (&self.stage, table) {
            (Stage::AwaitingCards, Some(table)) => self.stage = self.read_cards(&table)?,
            (Stage::AwaitingPeers(board), Some(_)) => {
                let (registration, _) = self.registration.take().expect("set at the start");
                registration.finish_init()?;
                return Ok(Some(Membership { board: board.clone(), _registration: registration }));
            }
            _ => {}
        }
        if let Stage::FetchingBoard { dialer, first_doorbell } = &mut self.stage
            && let Some(mut channel) =
                dialer.poll(now, 0).map_err(|cause| cause.within("fetching the board from rank 0"))?
        {
            let file = channel.passed.take().ok_or(rustix::io::Errno::MFILE).or_system("receive shared memory")?;
            drop(channel);
            let board =
                Arc::new(Board::attach(MemoryFile::from(file), self.rank, (0..self.ranks).collect(), *first_doorbell)?);
            self.registration.as_ref().expect("set at the start").0.hold_lifeline(board.clone())?;
            self.contribute(Vec::new());
            self.stage = Stage::AwaitingPeers(board);
        }
        Ok(None)
    }

    fn start(&mut self) -> Result<Dialer> {
        let (service, Credentials { id, secret }) = (Service::get()?, self.rendezvous.credentials);
        let address = self.rendezvous.addresses[0];
        let listener = (self.rendezvous.agreed && self.rank == 0).then(|| self.listen(address)).transpose()?;
        let card = Card::new(sys::random()?, service.address(), &self.settings);
        let registration = service.register(Credentials { id: card.id, secret }, listener.map(|it| (id, it)))?;
        self.registration = Some((registration, card));
        let hello = Hello { id, purpose: Purpose::Rendezvous, rank: self.rank, ranks: self.ranks, patience: 0 };
        Ok(Dialer::new(address, hello, secret, self.rendezvous.agreed && self.rank != 0))
    }

    fn listen(&self, address: Address) -> Result<Socket> {
        if matches!(address, Address::Tcp(tcp) if !tcp.ip().is_loopback()) && self.settings.secret.is_empty() {
            LogLevel::Warn.log(format_args!("anyone who can reach {address} can join this job; set GXCL_SECRET"));
        }
        match Socket::listen(address) {
            Err(cause) if cause.kind() == std::io::ErrorKind::AddrInUse => Err(error!(
                InvalidUsage,
                "{address} is in use: another caller claims to be rank 0, or another program has the port"
            )),
            other => other.or_system(format_args!("listen at {address}, which must be an address of rank 0's host")),
        }
    }

    fn contribute(&mut self, payload: Vec<u8>) {
        let header =
            Header::new(Opcode::PeerEndpoint, self.rendezvous.credentials.id, self.rank as u32, self.ranks as u32);
        self.root.as_mut().expect("connected").send(Frame::new(header, payload).encode());
    }

    /// The table of the current round, if it has come.
    fn hear_root(&mut self, now: Instant) -> Result<Option<Vec<u8>>> {
        let host = if self.rendezvous.agreed { "rank 0" } else { "the process that made the unique id" };
        let heard = self.root.as_mut().expect("connected").receive(self.ranks * (PAYLOAD_LIMIT + 4));
        match heard.map_err(|cause| error!(Remote, "lost {host} during init ({cause}); see its log"))? {
            Some(frame) => frame.reason().map_or(Ok(Some(frame.payload)), Err),
            None if self.deadline.is_some_and(|deadline| now >= deadline + ROOT_GRACE) => {
                Err(error!(Timeout, "init timed out, and {host} has stopped answering; see its log"))
            }
            None => Ok(None),
        }
    }

    fn read_cards(&self, table: &[u8]) -> Result<Stage> {
        let cards = Card::decode_all(table, self.ranks)?;
        for (rank, card) in cards.iter().enumerate().filter(|_| self.ranks > 1) {
            let only = "shared memory is the only transport of this version";
            ensure!(
                card.allows_shm,
                InvalidUsage,
                "GXCL_TRANSPORTS or SHM_DISABLE on rank {rank} rules out shm; {only}"
            );
            let local = card.locality == cards[0].locality;
            ensure!(local, InvalidUsage, "rank {rank} is not on the host and network namespace of rank 0; {only}");
        }
        let hello = Hello { id: cards[0].id, purpose: Purpose::Board, rank: self.rank, ranks: self.ranks, patience: 0 };
        let name = digest(&[b"doorbells", &cards[0].id]);
        Ok(Stage::FetchingBoard {
            dialer: Dialer::new(cards[0].service, hello, self.rendezvous.credentials.secret, false),
            first_doorbell: u64::from_le_bytes(std::array::from_fn(|i| name[i])),
        })
    }
}
