//! One rank's way from a unique id to its place in a communicator.

use super::addresses::{Endpoint, in_order_of_trial};
use super::card::Card;
use super::channel::Channel;
use super::dialer::Dialer;
use super::errands::Contact;
use super::id::{Reader, Rendezvous, Root, UniqueId};
use super::service::{Registration, Service};
use super::session::absent;
use crate::config::{LogLevel, Settings};
use crate::error::{ErrorKind, OrSystem, Result, error};
use crate::sys::interfaces::interfaces;
use crate::sys::socket::{Address, PollSet, Socket};
use crate::sys::{self, MemoryFile};
use crate::transport::Fabric;
use crate::transport::shm::Board;
use crate::wire::handshake::{Credentials, Frame, Hello, PAYLOAD_LIMIT, Purpose, digest};
use crate::wire::{Header, Opcode};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The root knows which ranks are missing, so its timeout is given this long to arrive before our own.
const ROOT_GRACE: Duration = Duration::from_secs(1);

/// A rank's place in a communicator.
pub struct Membership {
    pub fabric: Arc<Fabric>,
    /// Ranks outnumber the CPUs of this machine.
    pub crowded: bool,
    /// Some ranks cannot reach this one's local sockets.
    pub spans_hosts: bool,
    _registration: Registration,
}

enum Stage {
    Dialing(Dialer),
    AwaitingCards,
    /// With the ranks that the board is for.
    FetchingBoard(Dialer, Vec<usize>),
    AwaitingHosts(Arc<Board>),
    AwaitingEndpoints(Arc<Fabric>),
}

pub struct Join {
    rendezvous: Rendezvous,
    rank: usize,
    ranks: usize,
    settings: Settings,
    deadline: Option<Instant>,
    /// `None` before the first poll.
    stage: Option<Stage>,
    root: Option<Channel>,
    registration: Option<Registration>,
    /// This rank's own, until the first round brings all.
    cards: Vec<Card>,
    spans_hosts: bool,
}

impl Join {
    /// Nothing happens until the first poll.
    pub fn new(id: &UniqueId, rank: usize, ranks: usize, settings: Settings) -> Result<Self> {
        let (rendezvous, cards) = (Rendezvous::decode(id)?, Vec::new());
        Ok(Self {
            rendezvous,
            rank,
            ranks,
            settings,
            deadline: None,
            stage: None,
            root: None,
            registration: None,
            cards,
            spans_hosts: false,
        })
    }

    /// An id that is served by this process, whatever `GXCL_COMM_ID` says. With settings, other hosts can use it.
    pub fn fresh_id(settings: Option<&Settings>) -> Result<UniqueId> {
        Ok(Rendezvous::fresh(settings)?.encode())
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
        matches!(self.stage, None | Some(Stage::Dialing(_) | Stage::AwaitingCards))
    }

    pub fn watch(&self, set: &mut PollSet) {
        if let Some(Stage::Dialing(dialer) | Stage::FetchingBoard(dialer, _)) = &self.stage {
            dialer.watch(set);
        }
        self.root.iter().for_each(|root| root.watch(set));
    }

    fn advance(&mut self, now: Instant) -> Result<Option<Membership>> {
        let mut stage = match self.stage.take() {
            Some(stage) => stage,
            None => Stage::Dialing(self.start(now)?),
        };
        if let Stage::Dialing(dialer) = &mut stage
            && self.reach_root(dialer, now)?
        {
            self.contribute(self.cards[0].encode());
            stage = Stage::AwaitingCards;
        }
        stage = match (stage, self.hear_root(now)?) {
            (Stage::AwaitingCards, Some(table)) => {
                self.cards =
                    table.iter().enumerate().map(|(rank, card)| Card::decode(rank, card)).collect::<Result<_>>()?;
                let own = &self.cards[self.rank];
                self.fetch_board(
                    (0..self.ranks).filter(|&rank| own.may_share_a_board_with(&self.cards[rank])).collect(),
                )
            }
            (Stage::AwaitingHosts(board), Some(table)) => Stage::AwaitingEndpoints(self.open_network(board, &table)?),
            (Stage::AwaitingEndpoints(fabric), Some(table)) => return self.finish(fabric, &table).map(Some),
            (stage, _) => stage,
        };
        while let Stage::FetchingBoard(dialer, members) = &mut stage {
            stage = match dialer.poll(now, 0) {
                Ok(Some(channel)) => Stage::AwaitingHosts(self.take_seat(channel, std::mem::take(members))?),
                Ok(None) => break,
                // Clones of one virtual machine look like one host until this fails.
                Err(_) if dialer.is_exhausted() && members.len() > 1 => self.fetch_board(vec![self.rank]),
                Err(failure) => return Err(failure),
            };
        }
        self.stage = Some(stage);
        Ok(None)
    }

    fn registration(&self) -> &Registration {
        self.registration.as_ref().expect("made at the start")
    }

    fn start(&mut self, now: Instant) -> Result<Dialer> {
        self.deadline = self.settings.init_timeout.map(|timeout| now + timeout);
        let (service, Credentials { id, secret }) = (Service::get()?, self.rendezvous.credentials);
        let is_agreed = self.rendezvous.root != Root::Maker;
        let listener = (is_agreed && self.rank == 0).then(|| self.listen()).transpose()?;
        // Rank 0 may know itself by an address that only others can reach.
        let addresses = if listener.is_some() { vec![service.address()] } else { self.rendezvous.addresses.clone() };
        let card = Card::new(sys::random()?, service.address(), &self.settings);
        self.registration = Some(service.register(Credentials { id: card.id, secret }, listener.map(|it| (id, it)))?);
        self.cards.push(card);
        let hello = Hello { id, purpose: Purpose::Rendezvous, rank: self.rank, ranks: self.ranks, patience: 0 };
        Ok(Dialer::new(&addresses, hello, secret, is_agreed))
    }

    fn listen(&self) -> Result<Socket> {
        let address = self.rendezvous.addresses[0];
        let listener = match address {
            Address::Tcp(tcp) if self.rendezvous.root == Root::FirstRankAnywhere => {
                if self.settings.secret.is_empty() {
                    LogLevel::Warn
                        .log(format_args!("anyone who can reach {address} can join this job; set GXCL_SECRET"));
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

    fn reach_root(&mut self, dialer: &mut Dialer, now: Instant) -> Result<bool> {
        let patience = self.deadline.map_or(0, |end| end.saturating_duration_since(now).as_millis().max(1) as u32);
        self.root = dialer.poll(now, patience).map_err(|failure| match failure.kind() {
            ErrorKind::Remote if dialer.is_exhausted() => {
                let root = self.root_name();
                error!(
                    Remote,
                    "cannot reach {root}: {failure}; it must live until all ranks have joined, and be reachable"
                )
            }
            _ => failure,
        })?;
        if self.root.is_none() && self.deadline.is_some_and(|deadline| now >= deadline) {
            return Err(absent(0..1).within(format_args!("cannot reach {}: {}", self.root_name(), dialer.tried())));
        }
        Ok(self.root.is_some())
    }

    fn root_name(&self) -> &'static str {
        if self.rendezvous.root == Root::Maker { "the process that made the unique id" } else { "rank 0" }
    }

    fn contribute(&mut self, payload: Vec<u8>) {
        let header =
            Header::new(Opcode::PeerEndpoint, self.rendezvous.credentials.id, self.rank as u32, self.ranks as u32);
        self.root.as_mut().expect("connected").send(Frame::new(header, payload).encode());
    }

    /// Every rank's contribution to the current round, if they have come.
    fn hear_root(&mut self, now: Instant) -> Result<Option<Vec<Vec<u8>>>> {
        let (name, Some(root)) = (self.root_name(), &mut self.root) else { return Ok(None) };
        let heard = root.receive(self.ranks * (PAYLOAD_LIMIT + 4));
        match heard.map_err(|cause| error!(Remote, "lost {name} during init ({cause}); see its log"))? {
            Some(frame) => {
                frame.reason().map_or(Ok(()), Err)?;
                let mut table = Reader(&frame.payload);
                let table = (0..self.ranks).map(|_| table.sized().map(<[u8]>::to_vec)).collect::<Option<_>>();
                table
                    .map(Some)
                    .ok_or_else(|| error!(Remote, "{name} sent an unreadable table; run the same gxcl everywhere"))
            }
            None if self.deadline.is_some_and(|deadline| now >= deadline + ROOT_GRACE) => {
                Err(error!(Timeout, "init timed out, and {name} has stopped answering; see its log"))
            }
            None => Ok(None),
        }
    }

    /// The first of the members hands the board out.
    fn fetch_board(&self, members: Vec<usize>) -> Stage {
        let keeper = &self.cards[members[0]];
        let hello = Hello { id: keeper.id, purpose: Purpose::Board, rank: 0, ranks: members.len(), patience: 0 };
        Stage::FetchingBoard(Dialer::new(&[keeper.service], hello, self.rendezvous.credentials.secret, false), members)
    }

    fn take_seat(&mut self, mut channel: Channel, members: Vec<usize>) -> Result<Arc<Board>> {
        let file = channel.passed.take().ok_or(rustix::io::Errno::MFILE).or_system("receive shared memory")?;
        drop(channel);
        let (keeper, seat) = (members[0], members.partition_point(|&member| member < self.rank));
        let name = digest(&[b"doorbells", &self.cards[keeper].id]);
        let first_doorbell = u64::from_le_bytes(std::array::from_fn(|i| name[i]));
        let board = Arc::new(Board::attach(MemoryFile::from(file), seat, members.into(), first_doorbell)?);
        self.registration().hold_lifeline(board.clone())?;
        self.contribute((keeper as u32).to_le_bytes().to_vec());
        Ok(board)
    }

    /// Listens on TCP, if the ranks turn out not to share one board.
    fn open_network(&mut self, board: Arc<Board>, table: &[Vec<u8>]) -> Result<Arc<Fabric>> {
        let hosts: Vec<_> =
            table.iter().map(|host| Reader(host).take().map_or(0, u32::from_le_bytes) as usize).collect();
        let (mut network, mut endpoints) = (None, Vec::new());
        if let Some(apart) = hosts.iter().position(|&host| host != hosts[0]) {
            if let Some(rank) = self.cards.iter().position(|card| !card.transports.tcp) {
                let need = format_args!("rank 0 and rank {apart} cannot share memory");
                return Err(error!(InvalidUsage, "{need}, and GXCL_TRANSPORTS on rank {rank} rules out tcp"));
            }
            // Ranks that could have shared a board and do not are on different hosts after all.
            let mistaken =
                |rank: usize| hosts[rank] != hosts[0] && self.cards[0].may_share_a_board_with(&self.cards[rank]);
            self.spans_hosts =
                self.cards.iter().any(|card| card.locality != self.cards[0].locality) || (0..self.ranks).any(mistaken);
            endpoints = Service::get()?.listen(&self.settings, self.spans_hosts && !self.rendezvous.is_loopback())?;
            network =
                Some(self.registration().open_switchboard(self.cards[0].id, self.rank, self.ranks, board.clone())?);
        }
        self.contribute(Endpoint::encode_all(&endpoints));
        Ok(Arc::new(Fabric { rank: self.rank, hosts, board, network }))
    }

    fn finish(&mut self, fabric: Arc<Fabric>, table: &[Vec<u8>]) -> Result<Membership> {
        let (own, ours) = (&self.cards[self.rank], if fabric.network.is_some() { interfaces()? } else { Vec::new() });
        let contact = |(card, endpoints): (&Card, &Vec<u8>)| {
            let addresses = in_order_of_trial(&Endpoint::decode_all(endpoints), &ours, card.locality == own.locality);
            Contact { id: card.id, addresses }
        };
        self.registration().finish_init(self.cards.iter().zip(table).map(contact).collect())?;
        let (crowded, spans_hosts) = (own.is_crowded_by(&self.cards), self.spans_hosts);
        Ok(Membership {
            fabric,
            crowded,
            spans_hosts,
            _registration: self.registration.take().expect("made at the start"),
        })
    }
}
