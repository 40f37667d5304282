//! One rank's way from a unique id to its place in a communicator.

mod descent;
mod root;

use super::addresses::{Endpoint, in_order_of_trial};
use super::card::Card;
use super::channel::Channel;
use super::codec::Reader;
use super::dialer::{Dialer, Persistence};
use super::id::{Rendezvous, Root, UniqueId};
use super::roster::{Contact, Roster};
use super::service::{Registration, Service};
use super::upgrade::Offer;
use crate::config::{Limits, Settings, TracePlace};
use crate::error::{OrSystem, Result, error};
use crate::health::Stopwatch;
use crate::log;
use crate::sys::interfaces::interfaces;
use crate::sys::socket::PollSet;
use crate::sys::{self, MemoryFile, heap};
use crate::transport::Fabric;
use crate::transport::rdma::Outlets;
use crate::transport::shm::Board;
use crate::wire::handshake::{Credentials, Frame, Hello, Purpose, digest};
use descent::Descent;
use std::sync::Arc;
use std::time::{Duration, Instant};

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
    /// What each rank has said of its GPU.
    pub gpus: Vec<Vec<u8>>,
    pub trace: Option<TracePlace>,
    _registration: Arc<Registration>,
}

enum Stage {
    Dialing(Dialer),
    AwaitingCards,
    /// With the ranks that the board is for.
    FetchingBoard(Dialer, Vec<usize>),
    AwaitingHosts(Arc<Board>),
    AwaitingEndpoints(Arc<Fabric>),
    /// Only in a shrink; see `descent`.
    AwaitingCommit,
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
    /// For the card. It must be set before the first poll.
    pub gpu: Vec<u8>,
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
            gpu: Vec::new(),
        }
    }

    /// The rank, the count of ranks and the clocks of the communicator that is being joined.
    pub fn place(&self) -> (usize, usize, Limits) {
        (self.rank, self.ranks, self.settings.limits)
    }

    pub fn poll(&mut self, now: Instant) -> Result<Option<Membership>> {
        self.waited = self.stopwatch.read(now);
        let outcome = if self.descent.is_some() { self.advance_under_escort(now) } else { self.advance(now) };
        outcome.inspect_err(|failure| {
            if let (Some(mut root), Some(registration)) = (self.root.take(), &self.registration) {
                root.send(Frame::abort(failure).encode());
                registration.close_gently(root);
            }
        })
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
            (Stage::AwaitingEndpoints(fabric), Some(table)) if self.purpose == Purpose::Regroup => {
                self.prepare(fabric, table)
            }
            (Stage::AwaitingEndpoints(fabric), Some(table)) => return self.finish(fabric, &table).map(Some),
            (Stage::AwaitingCommit, Some(_)) => return self.commit(),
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
        let card = Card::new(sys::random()?, service.address(), &self.settings, std::mem::take(&mut self.gpu));
        self.registration = Some(service.register(Credentials { id: card.id, secret }, listener.map(|it| (id, it)))?);
        self.cards.push(card);
        let alias = self.alias().map(|alias| alias as u16);
        let hello = Hello { id, purpose: self.purpose, rank: self.rank, ranks: self.ranks, alias };
        Ok(Dialer::new(
            &addresses,
            hello,
            secret,
            if is_agreed { Persistence::UntilListening } else { Persistence::Brief },
        ))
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
        let (mut network, mut endpoints, mut has_rdma) = (None, Vec::new(), false);
        if hosts.iter().any(|&host| host != hosts[0]) {
            // Ranks that could have shared a board and do not are on different hosts after all.
            let mistaken =
                |rank: usize| hosts[rank] != hosts[0] && self.cards[0].may_share_a_board_with(&self.cards[rank]);
            self.spans_hosts =
                self.cards.iter().any(|card| card.locality != self.cards[0].locality) || (0..self.ranks).any(mistaken);
            endpoints = Service::get()?.listen(&self.settings, self.spans_hosts && !self.rendezvous.is_loopback())?;
            let (offer, id) = (self.offer_rdma(&hosts)?, self.cards[0].id);
            has_rdma = offer.is_some();
            network = Some(self.registration().open_switchboard(id, self.rank, self.ranks, board.clone(), offer)?);
        }
        self.contribute([vec![has_rdma.into()], Endpoint::encode_all(&endpoints)].concat());
        Ok(Arc::new(Fabric {
            id: self.cards[0].id,
            rank: self.rank,
            hosts,
            board,
            network,
            succession: Default::default(),
        }))
    }

    /// Fails if this rank cannot use RDMA, and it or a peer on another host rules out TCP.
    fn offer_rdma(&self, hosts: &[usize]) -> Result<Option<Offer>> {
        let (rank, Settings { transports, rdma, .. }) = (self.rank, &self.settings);
        let absence = match transports.rdma.then(|| Outlets::find(rdma)) {
            Some(Ok(outlets)) => return Ok(Some(Offer { outlets, allows_tcp: transports.tcp })),
            Some(Err(absence)) => absence,
            None => "it is not allowed there".to_owned(),
        };
        let mut apart = (0..self.ranks).filter(|&peer| hosts[peer] != hosts[rank]);
        if let Some(peer) = apart.find(|&peer| !transports.tcp || !self.cards[peer].transports.tcp) {
            let (strict, low, high) = (if transports.tcp { peer } else { rank }, rank.min(peer), rank.max(peer));
            return Err(error!(
                InvalidUsage,
                "rank {low} and rank {high} cannot share memory, GXCL_TRANSPORTS on rank {strict} rules out tcp, and rank \
                 {rank} cannot use RDMA: {absence}"
            ));
        }
        log::info(format_args!("rank {rank} does without RDMA: {absence}"));
        Ok(None)
    }

    fn finish(&mut self, fabric: Arc<Fabric>, table: &[Vec<u8>]) -> Result<Membership> {
        let (own, ours) = (&self.cards[self.rank], if fabric.network.is_some() { interfaces()? } else { Vec::new() });
        let contact = |(card, endpoints): (&Card, &Vec<u8>)| {
            let (&has_rdma, endpoints) = endpoints.split_first().unwrap_or((&0, &[]));
            let addresses = in_order_of_trial(&Endpoint::decode_all(endpoints), &ours, card.locality == own.locality);
            Contact {
                id: card.id,
                local: (card.locality == own.locality).then_some(card.service),
                addresses,
                has_rdma: has_rdma == 1,
            }
        };
        let contacts = self.cards.iter().zip(table).map(contact).collect();
        let (secret, registration) =
            (self.rendezvous.credentials.secret, Arc::new(self.registration.take().expect("made at the start")));
        let roster = Arc::new(Roster { secret, contacts, registration: Arc::downgrade(&registration) });
        fabric.board.own_seat().activity.touch();
        registration.finish_init(fabric.clone(), roster.clone())?;
        let (crowded, spans_hosts) = (own.is_crowded_by(&self.cards), self.spans_hosts);
        let gpus = self.cards.iter().map(|card| card.gpu.clone()).collect();
        Ok(Membership {
            fabric,
            roster,
            crowded,
            spans_hosts,
            gpus,
            trace: self.settings.trace.clone(),
            _registration: registration,
        })
    }
}
