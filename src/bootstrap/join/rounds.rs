//! Takes a rank through the rounds of the rendezvous.

use super::state::{Join, Prepared, RootConnection, Stage, Table};
use crate::bootstrap::peer_info::PeerInfo;
use crate::bootstrap::rendezvous::token_from;
use crate::error::{Error, OrSystem, Result};
use crate::health::Fabric;
use crate::service::{Membership, Service, ServiceRegistration};
use crate::sys::socket::{Address, PollSet};
use crate::sys::{self, MemoryFile, heap};
use crate::transport::HostNames;
use crate::transport::connection::codec::Reader;
use crate::transport::connection::{AddressTable, Dialer, FrameSocket, RetryPolicy};
use crate::transport::shm::Segment;
use crate::wire::handshake::{Hello, Purpose, digest};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

/// An init first checks that this much memory is left for each rank. It is twice what a communicator's tables take.
const HEADROOM_BYTES_PER_RANK: usize = 2 << 10;
/// It checks for this much more, for what does not depend on the number of ranks.
const FIXED_HEADROOM_BYTES: usize = 64 << 10;

impl Join {
    /// Advances the init as far as it can, and returns the membership once it is complete.
    pub fn poll(&mut self, now: Instant) -> Result<Option<Membership>> {
        let outcome = if self.parent.is_some() { self.advance_with_parent(now) } else { self.advance(now) };
        outcome.map_err(|failure| {
            self.report_failure_to_root(&failure);
            self.with_hosts(failure)
        })
    }

    /// Adds what to sleep on between polls.
    pub fn add_to_poll_set(&self, set: &mut PollSet) {
        if let Stage::FetchingSegment { dialer, .. } = &self.stage {
            dialer.add_to_poll_set(set);
        }
        match &self.root_connection {
            RootConnection::None => {}
            RootConnection::Dialing(dialer) => dialer.add_to_poll_set(set),
            RootConnection::Open { connection, .. } => connection.add_to_poll_set(set),
        }
    }

    /// Adds the hosts of the ranks that `failure` names, as far as this rank knows them.
    fn with_hosts(&self, failure: Error) -> Error {
        let parents_names = self.parent.as_ref().map(|parent| &parent.host_names);
        let uses_parents_numbers = self.renumbering().is_some();
        let host_names = if uses_parents_numbers { parents_names } else { self.host_names.as_ref().or(parents_names) };
        match host_names {
            Some(host_names) => host_names.annotate(failure),
            None => failure,
        }
    }

    pub(super) fn advance(&mut self, now: Instant) -> Result<Option<Membership>> {
        let mut stage = std::mem::replace(&mut self.stage, Stage::Unstarted);
        if matches!(stage, Stage::Unstarted) {
            stage = self.start()?;
        }
        if let Some(table) = self.receive_table(now)? {
            stage = match stage {
                Stage::AwaitingPeerInfos => self.finish_first_round(&table)?,
                Stage::AwaitingHosts => self.finish_second_round(&table),
                Stage::AwaitingSegmentOwners(segment) => self.finish_third_round(segment, &table)?,
                Stage::AwaitingEndpoints(fabric) => {
                    let prepared = Prepared { fabric, endpoints: table };
                    if self.purpose != Purpose::Shrink {
                        return self.finish(prepared).map(Some);
                    }
                    self.prepare_commit(prepared)
                }
                Stage::AwaitingCommit => return self.commit().map(Some),
                other => other,
            };
        }
        self.stage = self.poll_segment_fetch(stage, now)?;
        Ok(None)
    }

    /// Registers the rank with its service thread, and starts to dial the root.
    fn start(&mut self) -> Result<Stage> {
        self.deadline.restart();
        heap::check_headroom(FIXED_HEADROOM_BYTES + self.ranks * HEADROOM_BYTES_PER_RANK)?;
        let service = Service::get()?;
        let own_info =
            PeerInfo::new(sys::random()?, service.local_address(), &self.settings, std::mem::take(&mut self.gpu));
        let agreed_root = self.agreed_root();
        let is_agreed_root = agreed_root.is_some();
        let (registration, listening_at) = ServiceRegistration::new(service, own_info.id, self.keys, agreed_root)?;
        self.registration = Some(registration);
        self.listening_at = listening_at.and_then(|address| match address {
            Address::Tcp(tcp) => Some(format!("port {}", tcp.port())),
            Address::Local(_) => None,
        });
        self.token = u64::from_le_bytes(sys::random()?);
        self.dial_root(is_agreed_root)?;
        self.contribute(own_info.encode());
        self.peer_infos.push(own_info);
        Ok(Stage::AwaitingPeerInfos)
    }

    /// Takes in all peer infos, and contributes the first rank of this host to the second round.
    fn finish_first_round(&mut self, table: &Table) -> Result<Stage> {
        let decoded = table.iter().enumerate().map(|(rank, bytes)| PeerInfo::decode(rank, bytes));
        self.peer_infos = decoded.collect::<Result<_>>()?;
        self.update_host_names();
        let first_rank = self.peer_infos[self.rank].first_rank_on_this_host(&self.peer_infos)?;
        self.contribute(encode_rank(first_rank));
        Ok(Stage::AwaitingHosts)
    }

    fn update_host_names(&mut self) {
        self.host_names = Some(Arc::new(HostNames::new(self.rank, self.peer_infos.iter().map(|peer| &peer.host))));
    }

    /// Starts to fetch the segment of the ranks that this one can share memory with.
    fn finish_second_round(&mut self, table: &Table) -> Stage {
        PeerInfo::tell_clones_apart(&mut self.peer_infos, &decode_ranks(table));
        self.update_host_names();
        let own_info = &self.peer_infos[self.rank];
        let segment_ranks = (0..self.ranks).filter(|&rank| own_info.may_share_segment_with(&self.peer_infos[rank]));
        self.start_segment_fetch(segment_ranks.collect())
    }

    /// Dials the segment's *owner*: the first of its ranks, whose service thread creates it and hands it out.
    fn start_segment_fetch(&self, segment_ranks: Vec<usize>) -> Stage {
        let owner = &self.peer_infos[segment_ranks[0]];
        let hello = Hello::new(owner.id, Purpose::Segment, 0, segment_ranks.len());
        let dialer = Dialer::new([owner.service.into()], hello, self.keys, RetryPolicy::GiveUp);
        Stage::FetchingSegment { dialer: Box::new(dialer), segment_ranks }
    }

    /// Returns the next stage if the segment has come, and otherwise the stage that it was given.
    fn poll_segment_fetch(&mut self, stage: Stage, now: Instant) -> Result<Stage> {
        let Stage::FetchingSegment { mut dialer, segment_ranks } = stage else { return Ok(stage) };
        match dialer.poll(now) {
            Ok(None) => Ok(Stage::FetchingSegment { dialer, segment_ranks }),
            Ok(Some(welcome)) => self.attach_segment(welcome.connection, segment_ranks),
            // A sandbox may keep a rank from its neighbours' sockets. The rank then takes a segment alone.
            Err(_) if dialer.is_exhausted() && segment_ranks.len() > 1 => {
                self.poll_segment_fetch(self.start_segment_fetch(vec![self.rank]), now)
            }
            Err(failure) => Err(failure),
        }
    }

    /// Maps the segment that came over `connection`, and contributes its owner's rank to the third round.
    fn attach_segment(&mut self, mut connection: FrameSocket, segment_ranks: Vec<usize>) -> Result<Stage> {
        // The kernel drops a passed descriptor when the receiver has no room for it.
        let descriptor = connection.received_descriptor.take().ok_or(rustix::io::Errno::MFILE);
        let file = MemoryFile::from(descriptor.or_system("receive shared memory")?);
        drop(connection);

        let owner = segment_ranks[0];
        let local_rank = segment_ranks.partition_point(|&rank| rank < self.rank);
        let first_doorbell = token_from(digest(&[b"doorbells", &self.peer_infos[owner].id]));
        let segment = Arc::new(Segment::attach(file, local_rank, segment_ranks.into(), self.ranks, first_doorbell)?);
        self.registration().hold_liveness_mutex(segment.clone())?;
        self.contribute(encode_rank(owner));
        Ok(Stage::AwaitingSegmentOwners(segment))
    }

    /// Opens the network unless all ranks share one segment, and contributes this rank's endpoints to the fourth round.
    fn finish_third_round(&mut self, segment: Arc<Segment>, table: &Table) -> Result<Stage> {
        let segment_owners = decode_ranks(table);
        let (network, contribution) = self.open_network(&segment, &segment_owners)?;
        self.contribute(contribution);
        Ok(Stage::AwaitingEndpoints(Arc::new(Fabric {
            id: self.communicator_id(),
            rank: self.rank,
            segment_owners,
            segment,
            network,
            is_aborted: AtomicBool::new(false),
            host_names: self.all_host_names(),
        })))
    }

    /// Builds the address table, and hands everything over to the membership.
    pub(super) fn finish(&mut self, prepared: Prepared) -> Result<Membership> {
        let Prepared { fabric, endpoints } = prepared;
        let contacts = self.contacts(&fabric, &endpoints)?;
        let registration = Arc::new(self.registration.take().expect("the first poll registers the rank"));
        let address_table = Arc::new(AddressTable {
            keys: self.keys,
            encryption: self.settings.encryption,
            contacts,
            registration: Arc::<ServiceRegistration>::downgrade(&registration),
        });
        fabric.own_status().activity.note_call_ended();
        registration.finish_init(fabric.clone(), address_table.clone())?;
        Ok(Membership {
            fabric,
            address_table,
            is_oversubscribed: self.peer_infos[self.rank].is_oversubscribed_by(&self.peer_infos),
            may_balance_cpus: self.settings.balances_cpus,
            spans_hosts: self.spans_hosts,
            link_parameters: self.first_link_parameters(&endpoints),
            gpus: self.peer_infos.iter().map(|peer| peer.gpu.clone()).collect(),
            trace: self.settings.trace.clone(),
            timeline: self.settings.timeline.clone(),
            _registration: registration,
        })
    }
}

fn encode_rank(rank: usize) -> Vec<u8> {
    (rank as u32).to_le_bytes().to_vec()
}

fn decode_ranks(table: &Table) -> Vec<usize> {
    table.iter().map(|bytes| Reader::new(bytes).u32().unwrap_or(0) as usize).collect()
}
