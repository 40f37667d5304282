//! Takes a rank through the rounds of the rendezvous.

use super::state::{Join, Prepared, Stage, Table};
use crate::bootstrap::peer_info::PeerInfo;
use crate::bootstrap::rendezvous::token_from;
use crate::error::{Error, OrSystem, Result};
use crate::health::Fabric;
use crate::service::{AgreedRoot, Membership, Registration, Service};
use crate::sys::socket::PollSet;
use crate::sys::{self, MemoryFile, heap};
use crate::transport::HostNames;
use crate::transport::connection::codec::Reader;
use crate::transport::connection::{AddressTable, Dialer, FrameSocket, RetryPolicy};
use crate::transport::shm::Segment;
use crate::wire::handshake::{Credentials, Hello, Purpose, digest};
use std::sync::Arc;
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
        if let Stage::DialingRoot(dialer) | Stage::FetchingSegment { dialer, .. } = &self.stage {
            dialer.add_to_poll_set(set);
        }
        if let Some(connection) = &self.root_connection {
            connection.add_to_poll_set(set);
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
        if let Stage::DialingRoot(dialer) = &mut stage
            && self.connect_to_root(dialer, now)?
        {
            self.contribute(self.peer_infos[0].encode());
            stage = Stage::AwaitingPeerInfos;
        }
        if let Some(table) = self.receive_table()? {
            stage = match stage {
                Stage::AwaitingPeerInfos => self.finish_first_round(&table)?,
                Stage::AwaitingSegmentOwners(segment) => self.finish_second_round(segment, &table)?,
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
        let Credentials { id: rendezvous_id, secret } = self.rendezvous.credentials;
        let is_agreed = self.rendezvous.is_at_agreed_address();

        let mut root_addresses = self.rendezvous.addresses.clone();
        let mut agreed_root = None;
        if is_agreed && self.rank == 0 {
            agreed_root = Some(AgreedRoot { rendezvous_id, socket: self.listen_at_agreed_address()? });
            // The agreed address may be one that only other hosts can reach.
            root_addresses = vec![service.local_address()];
        }

        let gpu = std::mem::take(&mut self.gpu);
        let own_info = PeerInfo::new(sys::random()?, service.local_address(), &self.settings, gpu);
        self.registration = Some(Registration::new(service, Credentials { id: own_info.id, secret }, agreed_root)?);
        self.peer_infos.push(own_info);

        let parent_rank = self.parent_rank().map(|parent_rank| parent_rank as u16);
        let hello = Hello { id: rendezvous_id, purpose: self.purpose, rank: self.rank, ranks: self.ranks, parent_rank };
        let retry_policy = if is_agreed { RetryPolicy::UntilListening } else { RetryPolicy::GiveUp };
        Ok(Stage::DialingRoot(Dialer::new(&root_addresses, hello, secret, retry_policy)))
    }

    /// Takes in all peer infos, and starts to fetch the segment of the ranks that this one can share memory with.
    fn finish_first_round(&mut self, table: &Table) -> Result<Stage> {
        let decoded = table.iter().enumerate().map(|(rank, bytes)| PeerInfo::decode(rank, bytes));
        self.peer_infos = decoded.collect::<Result<_>>()?;
        self.host_names = Some(Arc::new(HostNames::new(self.rank, self.peer_infos.iter().map(|peer| &peer.host))));
        let own_info = &self.peer_infos[self.rank];
        let segment_ranks = (0..self.ranks).filter(|&rank| own_info.may_share_segment_with(&self.peer_infos[rank]));
        Ok(self.start_segment_fetch(segment_ranks.collect()))
    }

    /// Dials the segment's *owner*: the first of its ranks, whose service thread creates it and hands it out.
    fn start_segment_fetch(&self, segment_ranks: Vec<usize>) -> Stage {
        let owner = &self.peer_infos[segment_ranks[0]];
        let hello =
            Hello { id: owner.id, purpose: Purpose::Segment, rank: 0, ranks: segment_ranks.len(), parent_rank: None };
        let dialer = Dialer::new(&[owner.service], hello, self.rendezvous.credentials.secret, RetryPolicy::GiveUp);
        Stage::FetchingSegment { dialer, segment_ranks }
    }

    /// Returns the next stage if the segment has come, and otherwise the stage that it was given.
    fn poll_segment_fetch(&mut self, stage: Stage, now: Instant) -> Result<Stage> {
        let Stage::FetchingSegment { mut dialer, segment_ranks } = stage else { return Ok(stage) };
        match dialer.poll(now) {
            Ok(None) => Ok(Stage::FetchingSegment { dialer, segment_ranks }),
            Ok(Some(connection)) => self.attach_segment(connection, segment_ranks),
            // Clones of one virtual machine look like one host until this fails. The rank then takes a segment alone.
            Err(_) if dialer.is_exhausted() && segment_ranks.len() > 1 => {
                self.poll_segment_fetch(self.start_segment_fetch(vec![self.rank]), now)
            }
            Err(failure) => Err(failure),
        }
    }

    /// Maps the segment that came over `connection`, and contributes its owner's rank to the second round.
    fn attach_segment(&mut self, mut connection: FrameSocket, segment_ranks: Vec<usize>) -> Result<Stage> {
        // The kernel drops a passed descriptor when the receiver has no room for it.
        let descriptor = connection.received_descriptor.take().ok_or(rustix::io::Errno::MFILE);
        let file = MemoryFile::from(descriptor.or_system("receive shared memory")?);
        drop(connection);

        let owner = segment_ranks[0];
        let local_rank = segment_ranks.partition_point(|&rank| rank < self.rank);
        let first_doorbell = token_from(digest(&[b"doorbells", &self.peer_infos[owner].id]));
        let segment = Arc::new(Segment::attach(file, local_rank, segment_ranks.into(), first_doorbell)?);
        self.registration().hold_liveness_mutex(segment.clone())?;
        self.contribute((owner as u32).to_le_bytes().to_vec());
        Ok(Stage::AwaitingSegmentOwners(segment))
    }

    /// Opens the network unless all ranks share one segment, and contributes this rank's endpoints to the third round.
    fn finish_second_round(&mut self, segment: Arc<Segment>, table: &Table) -> Result<Stage> {
        let segment_owners: Vec<_> = table.iter().map(|bytes| Reader::new(bytes).u32().unwrap_or(0) as usize).collect();
        let (network, contribution) = self.open_network(&segment, &segment_owners)?;
        self.contribute(contribution);
        Ok(Stage::AwaitingEndpoints(Arc::new(Fabric {
            id: self.communicator_id(),
            rank: self.rank,
            segment_owners,
            segment,
            network,
            reconfiguration: Default::default(),
            host_names: self.all_host_names(),
        })))
    }

    /// Builds the address table, and hands everything over to the membership.
    pub(super) fn finish(&mut self, prepared: Prepared) -> Result<Membership> {
        let Prepared { fabric, endpoints } = prepared;
        let contacts = self.contacts(&fabric, &endpoints)?;
        let registration = Arc::new(self.registration.take().expect("the first poll registers the rank"));
        let address_table = Arc::new(AddressTable {
            secret: self.rendezvous.credentials.secret,
            contacts,
            registration: Arc::<Registration>::downgrade(&registration),
        });
        fabric.own_status().activity.note_call_ended();
        registration.finish_init(fabric.clone(), address_table.clone())?;
        Ok(Membership {
            fabric,
            address_table,
            oversubscribed: self.peer_infos[self.rank].is_oversubscribed_by(&self.peer_infos),
            spans_hosts: self.spans_hosts,
            link_parameters: self.first_link_parameters(&endpoints),
            gpus: self.peer_infos.iter().map(|peer| peer.gpu.clone()).collect(),
            trace: self.settings.trace.clone(),
            _registration: registration,
        })
    }
}
