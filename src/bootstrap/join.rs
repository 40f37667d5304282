//! One rank's way from a unique id to its place in a communicator.

use super::addresses::{Endpoint, in_order_of_trial};
use super::card::Card;
use super::channel::Channel;
use super::dialer::{Dialer, Persistence};
use super::id::{Reader, Rendezvous, Root, UniqueId};
use super::roster::{Contact, Roster};
use super::service::{Registration, Service};
use super::session::absent;
use crate::config::{Limits, LogLevel, Settings};
use crate::error::{Error, ErrorKind, OrSystem, Result, Subject, error};
use crate::health::{Escort, Stopwatch};
use crate::sys::interfaces::interfaces;
use crate::sys::socket::{Address, PollSet, Socket};
use crate::sys::{self, MemoryFile, heap};
use crate::transport::Fabric;
use crate::transport::shm::Board;
use crate::wire::handshake::{Credentials, Frame, Hello, PAYLOAD_LIMIT, Purpose, digest};
use crate::wire::{Header, Opcode};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// When the time is up, the root is given this long to say which ranks are missing.
const ROOT_GRACE: Duration = Duration::from_secs(1);
/// Twice what the tables of a communicator take for each rank.
const BYTES_A_RANK: usize = 2 << 10;

/// A rank's place in a communicator.
pub struct Membership {
    pub fabric: Arc<Fabric>,
    pub roster: Arc<Roster>,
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

struct Descent {
    escort: Escort,
    alias: usize,
    /// `None` in a grow, which keeps the ranks' numbers.
    root: Option<usize>,
}

pub struct Join {
    rendezvous: Rendezvous,
    rank: usize,
    ranks: usize,
    settings: Settings,
    purpose: Purpose,
    /// For a rank that comes from another communicator. Errors then name ranks by their numbers there.
    descent: Option<Descent>,
    stopwatch: Stopwatch,
    waited: Duration,
    /// The root has been told that the time is up, in the current round.
    has_given_up: bool,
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
        Ok(Self::at(Rendezvous::decode(id)?, rank, ranks, settings))
    }

    fn at(rendezvous: Rendezvous, rank: usize, ranks: usize, settings: Settings) -> Self {
        Self {
            rendezvous,
            rank,
            ranks,
            settings,
            purpose: Purpose::Rendezvous,
            descent: None,
            stopwatch: Stopwatch::default(),
            waited: Duration::ZERO,
            has_given_up: false,
            stage: None,
            root: None,
            registration: None,
            cards: Vec::new(),
            spans_hosts: false,
        }
    }

    /// For a split or a grow, whose first ranks are these `members` of the parent.
    pub fn descending_from(self, parent: Arc<Fabric>, members: &[usize]) -> Self {
        self.escorted(parent, members, None)
    }

    /// Joins the `members` of a communicator, this rank among them, whatever has become of it and of the others.
    pub fn regroup(parent: Arc<Fabric>, roster: &Roster, members: &[usize], settings: Settings) -> Self {
        let ((rendezvous, name), rank) = (roster.regrouping(members), members.partition_point(|&it| it < parent.rank));
        let join = Self { purpose: Purpose::Regroup, ..Self::at(rendezvous, rank, members.len(), settings) };
        join.escorted(parent, members, Some(name))
    }

    fn escorted(self, parent: Arc<Fabric>, members: &[usize], shrink: Option<u32>) -> Self {
        let (alias, root) = (parent.rank, (members.len() == self.ranks).then(|| members[0]));
        let escort = Escort::new(parent, members, shrink, self.settings.limits.liveness);
        Self { descent: Some(Descent { escort, alias, root }), ..self }
    }

    /// The rank, the count of ranks and the clocks of the communicator that is being joined.
    pub fn place(&self) -> (usize, usize, Limits) {
        (self.rank, self.ranks, self.settings.limits)
    }

    pub fn poll(&mut self, now: Instant) -> Result<Option<Membership>> {
        self.waited = self.stopwatch.read(now);
        let outcome = self.advance(now).and_then(|membership| {
            // Until all ranks have reached the root, none can finish.
            let awaits_arrivals = matches!(self.stage, Some(Stage::Dialing(_) | Stage::AwaitingCards));
            let descent = self.descent.as_mut().filter(|_| membership.is_none());
            descent.and_then(|descent| descent.escort.look(now, awaits_arrivals)).map_or(Ok(membership), Err)
        });
        outcome.inspect_err(|failure| {
            self.descent.iter().for_each(|descent| descent.escort.note(failure));
            if let (Some(mut root), Some(registration)) = (self.root.take(), &self.registration) {
                root.send(Frame::abort(failure).encode());
                registration.close_gently(root);
            }
        })
    }

    fn is_overdue(&self, grace: Duration) -> bool {
        self.settings.init_timeout.is_some_and(|limit| self.waited >= limit + grace)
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
            None => Stage::Dialing(self.start()?),
        };
        if let Stage::Dialing(dialer) = &mut stage
            && self.reach_root(dialer, now)?
        {
            self.contribute(self.cards[0].encode());
            stage = Stage::AwaitingCards;
        }
        stage = match (stage, self.hear_root()?) {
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
            stage = match dialer.poll(now) {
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

    fn start(&mut self) -> Result<Dialer> {
        heap::check_headroom((self.ranks + 32) * BYTES_A_RANK)?;
        let (service, Credentials { id, secret }) = (Service::get()?, self.rendezvous.credentials);
        let is_agreed = self.rendezvous.root != Root::Maker;
        let listener = (is_agreed && self.rank == 0).then(|| self.listen()).transpose()?;
        // Rank 0 may know itself by an address that only others can reach.
        let addresses = if listener.is_some() { vec![service.address()] } else { self.rendezvous.addresses.clone() };
        let card = Card::new(sys::random()?, service.address(), &self.settings);
        self.registration = Some(service.register(Credentials { id: card.id, secret }, listener.map(|it| (id, it)))?);
        self.cards.push(card);
        let alias = self.descent.as_ref().map(|descent| descent.alias as u16);
        let hello = Hello { id, purpose: self.purpose, rank: self.rank, ranks: self.ranks, alias };
        Ok(Dialer::new(
            &addresses,
            hello,
            secret,
            if is_agreed { Persistence::UntilListening } else { Persistence::Brief },
        ))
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

    fn root_rank(&self) -> Option<usize> {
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

    fn contribute(&mut self, payload: Vec<u8>) {
        self.has_given_up = false;
        self.tell_root(Opcode::PeerEndpoint, payload);
    }

    /// Every rank's contribution to the current round, if they have come.
    fn hear_root(&mut self) -> Result<Option<Vec<Vec<u8>>>> {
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

    /// The first of the members hands the board out.
    fn fetch_board(&self, members: Vec<usize>) -> Stage {
        let keeper = &self.cards[members[0]];
        let hello = Hello { id: keeper.id, purpose: Purpose::Board, rank: 0, ranks: members.len(), alias: None };
        Stage::FetchingBoard(
            Dialer::new(&[keeper.service], hello, self.rendezvous.credentials.secret, Persistence::Brief),
            members,
        )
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
        Ok(Arc::new(Fabric {
            id: self.cards[0].id,
            rank: self.rank,
            hosts,
            board,
            network,
            lost_on_the_way: Default::default(),
        }))
    }

    fn finish(&mut self, fabric: Arc<Fabric>, table: &[Vec<u8>]) -> Result<Membership> {
        let (own, ours) = (&self.cards[self.rank], if fabric.network.is_some() { interfaces()? } else { Vec::new() });
        let contact = |(card, endpoints): (&Card, &Vec<u8>)| {
            let addresses = in_order_of_trial(&Endpoint::decode_all(endpoints), &ours, card.locality == own.locality);
            Contact { id: card.id, local: (card.locality == own.locality).then_some(card.service), addresses }
        };
        let contacts = self.cards.iter().zip(table).map(contact).collect();
        let roster = Arc::new(Roster { secret: self.rendezvous.credentials.secret, contacts });
        fabric.board.own_seat().activity.touch();
        self.registration().finish_init(fabric.clone(), roster.clone())?;
        let (crowded, spans_hosts) = (own.is_crowded_by(&self.cards), self.spans_hosts);
        Ok(Membership {
            fabric,
            roster,
            crowded,
            spans_hosts,
            _registration: self.registration.take().expect("made at the start"),
        })
    }
}
