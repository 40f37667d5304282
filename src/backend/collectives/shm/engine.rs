//! Moves a call through its steps: publishes those that may be written, and consumes those that peers have published.

use super::call_state::ShmCallState;
use super::copy_tuning::{CallClass, CopyTuning};
use super::reply_buffer::ReplyBuffer;
use super::step::Step;
use super::{counts_step, one_shot, scatter, two_shot};
use crate::backend::Collective;
use crate::backend::collectives::peer_links::PeerLinks;
use crate::error::Result;
use crate::health::{self, StatusTable};
use crate::reduce::{DefaultFloatMode, Reducer, widen_scalar};
use crate::schedule::cost_model;
use crate::schedule::shm::{RankSet, ShmAlgorithm, ShmSchedule, WINDOW};
use crate::sys::{Scratch, View};
use crate::transport::shm::{BufferRole, PeerMappings, PeerProgress, Segment, offer_buffer};
use crate::types::{CollectiveKind, Descriptor, Progress};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// What one rank keeps from call to call.
pub struct ShmEngine {
    pub(super) segment: Arc<Segment>,
    /// The number of the first step of the current collective, or between calls, of the next one.
    pub(super) first_step: u64,
    pub(super) peer_progress: PeerProgress,
    pub(super) reply_buffer: ReplyBuffer,
    pub(super) copy_tuning: CopyTuning,
    /// The hash of this rank's calls so far, including the current one.
    pub(super) history_hash: u64,
    /// True if all peers have been seen to have the same `history_hash`.
    pub(super) is_history_confirmed: bool,
    /// The peer that held up the last poll.
    pub(super) awaited_peer: usize,
    pub(super) reducer: Reducer,
    peer_mappings: PeerMappings,
    /// Holds results of the two-shot algorithm that cannot go straight to the receive buffer.
    scratch: Scratch,
    /// Only exchanges use these links.
    pub(in crate::backend::collectives) links: PeerLinks,
}

/// Returns how many steps every peer has completed, and sets `slowest_peer` to a peer that has completed no more.
#[inline(never)]
pub(super) fn steps_of_slowest_peer(segment: &Segment, slowest_peer: &mut usize) -> u64 {
    let progress = segment.peers().map(|peer| (segment.rank_slot(peer).completed_steps.get(), peer));
    let (steps, peer) = progress.min().unwrap_or((u64::MAX, 0));
    *slowest_peer = peer;
    steps
}

/// Whether each rank's first step header carries a scalar, or offers of buffers, that its peers must read.
fn has_preamble(call: &Collective, schedule: &ShmSchedule) -> bool {
    schedule.allows_zero_copy || call.scalar.is_some()
}

/// Whether a rank would overwrite its input before its peers have read it directly.
fn overwrites_input(call: &Collective, schedule: &ShmSchedule) -> bool {
    let writes_what_peers_read = match call.descriptor.kind {
        CollectiveKind::AllReduce => schedule.algorithm == ShmAlgorithm::OneShot,
        CollectiveKind::AlltoAll => true,
        _ => false,
    };
    writes_what_peers_read && call.send.overlaps(*call.recv)
}

fn write_pieces(step: &Step, scratch: &Scratch) {
    match step.schedule.algorithm {
        ShmAlgorithm::Scatter if counts_step::is_counts_step(step) => counts_step::publish(step),
        ShmAlgorithm::Scatter => scatter::publish(step),
        ShmAlgorithm::TwoShot => two_shot::publish(step, scratch),
        ShmAlgorithm::OneShot => one_shot::publish(step),
    }
}

/// In a call that only moves data, copies what this rank sends to itself.
fn copy_own_piece(step: &Step) {
    if step.call.kernel.is_some() || counts_step::is_counts_step(step) {
        return;
    }
    match step.schedule.algorithm {
        ShmAlgorithm::Scatter => scatter::copy_own_piece(step),
        _ => one_shot::copy_own_piece(step),
    }
}

fn read_pieces(step: &Step, reducer: &mut Reducer, scratch: &Scratch) {
    match step.schedule.algorithm {
        ShmAlgorithm::Scatter => scatter::consume(step, reducer),
        ShmAlgorithm::TwoShot => two_shot::consume(step, reducer, scratch),
        ShmAlgorithm::OneShot => one_shot::consume(step, reducer),
    }
}

impl ShmEngine {
    pub fn new(segment: Arc<Segment>) -> Self {
        let ranks = segment.ranks();
        Self {
            segment,
            first_step: 0,
            peer_progress: PeerProgress::default(),
            reply_buffer: ReplyBuffer::default(),
            copy_tuning: CopyTuning::default(),
            history_hash: 0,
            is_history_confirmed: true,
            awaited_peer: 0,
            reducer: Reducer::new(ranks),
            peer_mappings: PeerMappings::new(ranks),
            scratch: Scratch::default(),
            links: PeerLinks::new(ranks),
        }
    }

    pub fn history_hash(&self) -> u64 {
        self.history_hash
    }

    /// Adds a call to the flight recorder. `history_hash` includes the call.
    #[inline]
    pub fn record(&mut self, call: &Descriptor, history_hash: u64) {
        self.history_hash = history_hash;
        self.is_history_confirmed = false;
        StatusTable::new(&self.segment).own().flight_recorder.record(call, history_hash);
    }

    pub fn confirm_history(&mut self) {
        self.is_history_confirmed = true;
    }

    /// Records a call, unless it is a step of one, and returns its initial state.
    pub fn begin(&mut self, call: &Collective) -> ShmCallState {
        if let Some(descriptor) = call.recorded() {
            self.record(descriptor, descriptor.extend_history_hash(self.history_hash));
        }
        ShmCallState::new(call, &self.segment.geometry)
    }

    /// Publishes at most a window of steps, and consumes at most one. After any progress the caller must wake the ranks
    /// that sleep on the segment.
    pub fn advance(&mut self, call: &Collective, state: &mut ShmCallState) -> Result<Progress> {
        if state.schedule.algorithm == ShmAlgorithm::TwoShot && state.published_steps == 0 {
            self.scratch.reserve(two_shot::scratch_bytes(call, &state.schedule))?;
        }
        let mut has_moved = false;
        let window_end = state.schedule.steps.min(state.consumed_steps + WINDOW);
        while state.published_steps < window_end && self.try_publish(call, state) {
            state.published_steps += 1;
            has_moved = true;
        }
        if state.consumed_steps < state.published_steps && self.try_consume(call, state)? {
            state.consumed_steps += 1;
            self.segment.own_slot().completed_steps.set(self.first_step + state.consumed_steps);
            has_moved = true;
        }

        if state.consumed_steps < state.schedule.steps {
            return Ok(Progress::moved_if(has_moved));
        }
        // The caller may have its buffers back only when no peer reads them directly any more.
        let end_step = self.first_step + state.schedule.steps;
        let read_slowest = || steps_of_slowest_peer(&self.segment, &mut self.awaited_peer);
        if state.offered.any() && !self.peer_progress.has_reached(end_step, read_slowest) {
            return Ok(Progress::moved_if(has_moved));
        }
        self.first_step = end_step;
        self.peer_mappings.end_call();
        Ok(Progress::Done)
    }

    /// Writes this rank's part of the next step. Returns false if a peer still reads the memory that this needs.
    fn try_publish(&mut self, call: &Collective, state: &mut ShmCallState) -> bool {
        let index = state.published_steps;
        let number = self.first_step + index;
        let writes_data = state.schedule.writers.contains(self.segment.rank) && self.segment.ranks() > 1;
        let sets_flag = writes_data || index == 0;
        let reuse_distance = state.schedule.reuse_distance(writes_data);
        let read_slowest = || steps_of_slowest_peer(&self.segment, &mut self.awaited_peer);
        if sets_flag && !self.peer_progress.allows_write(number, reuse_distance, read_slowest) {
            return false;
        }
        if index == 0 && has_preamble(call, &state.schedule) {
            self.write_preamble(call, state);
        }

        self.reply_buffer.begin_step(self.segment.ranks(), &state.schedule, number);
        let class = CallClass::of(call, &state.schedule, self.segment.rank);
        let choice = class.map(|class| self.copy_tuning.begin_step(class, state.schedule.piece_bytes));
        state.choices[(index % WINDOW) as usize] = choice;

        let step =
            Step::new(&self.segment, &self.peer_mappings, &self.reply_buffer, call, state, self.first_step, index);
        self.copy_tuning.run(choice, |strategy| {
            let step = &Step { strategy, ..step };
            if writes_data {
                write_pieces(step, &self.scratch);
            }
            if sets_flag {
                self.segment.own_slot().step_header(number).flag.set(number, self.history_hash);
            }
            // The local copy comes after the flag, so that peers need not wait for it.
            copy_own_piece(step);
        });
        true
    }

    /// Adds this rank's scalar, and its offers of buffers, to its first step header.
    fn write_preamble(&mut self, call: &Collective, state: &mut ShmCallState) {
        let segment = &*self.segment;
        let schedule = &state.schedule;
        let header = segment.own_slot().step_header(self.first_step);
        if let Some(scalar) = call.scalar {
            header.scalar.store(widen_scalar(call.descriptor.element, scalar.bits()), Relaxed);
        }
        if schedule.allows_zero_copy {
            let may_offer_input = schedule.writers.contains(segment.rank) && !overwrites_input(call, schedule);
            let input = if may_offer_input { call.send } else { View::EMPTY };
            let output = if schedule.algorithm == ShmAlgorithm::TwoShot { *call.recv } else { View::EMPTY };
            state.offered.input = offer_buffer(segment, header.payload(), BufferRole::Input, input);
            state.offered.output = offer_buffer(segment, header.payload(), BufferRole::Output, output);
            self.peer_mappings.probe_arenas(segment);
        }
    }

    /// Reads the peers' parts of the next step. Returns false if one of them has yet to publish it.
    fn try_consume(&mut self, call: &Collective, state: &mut ShmCallState) -> Result<bool> {
        if !state.schedule.readers.contains(self.segment.rank) {
            return Ok(true);
        }
        if !self.have_all_published(state)? {
            return Ok(false);
        }
        let _float_mode = DefaultFloatMode::enter_if(call.kernel.is_some());
        let index = state.consumed_steps;
        if index == 0 && has_preamble(call, &state.schedule) {
            self.read_preambles(call, state)?;
        }
        let step =
            Step::new(&self.segment, &self.peer_mappings, &self.reply_buffer, call, state, self.first_step, index);
        if counts_step::is_counts_step(&step) {
            let largest_block_bytes = counts_step::consume(&step)?;
            cost_model::add_alltoallv_data_steps(&mut state.schedule, largest_block_bytes, &self.segment.geometry);
        } else {
            let choice = state.choices[(index % WINDOW) as usize];
            let read_with = |strategy| read_pieces(&Step { strategy, ..step }, &mut self.reducer, &self.scratch);
            self.copy_tuning.run(choice, read_with);
        }
        let exit_error_of = |peer| StatusTable::new(&self.segment).known_exit_error_of(peer);
        self.peer_mappings.check_owners_present(&self.segment, exit_error_of)?;
        Ok(true)
    }

    /// Whether the peers have set their flags for the step that is consumed next. It fails if one is in another call.
    fn have_all_published(&mut self, state: &mut ShmCallState) -> Result<bool> {
        let segment = &*self.segment;
        let number = self.first_step + state.consumed_steps;
        let publishers = state.schedule.publishers(state.consumed_steps);
        for peer in state.first_unseen_rank..segment.ranks() {
            if peer == segment.rank || !publishers.contains(peer) {
                continue;
            }
            match segment.rank_slot(peer).step_header(number).flag.history_hash_at(number) {
                Some(history_hash) if history_hash == self.history_hash => {}
                Some(_) => return Err(health::mismatch_in_segment(segment, peer)),
                None => {
                    state.first_unseen_rank = peer;
                    self.awaited_peer = peer;
                    return Ok(false);
                }
            }
        }
        state.first_unseen_rank = 0;
        self.is_history_confirmed = true;
        if publishers == RankSet::All {
            self.peer_progress.learn_from_flags(self.first_step, state.consumed_steps, WINDOW);
        }
        Ok(true)
    }

    /// Takes in every rank's scalar, and maps the buffers that the peers offer.
    fn read_preambles(&mut self, call: &Collective, state: &mut ShmCallState) -> Result<()> {
        let segment = &*self.segment;
        for rank in 0..segment.ranks() {
            let header = segment.rank_slot(rank).step_header(self.first_step);
            if call.scalar.is_some() {
                self.reducer.set_scalar(rank, header.scalar.load(Relaxed));
            }
            if state.schedule.allows_zero_copy
                && rank != segment.rank
                && let Err(failure) = self.peer_mappings.map_offered_buffers(segment, rank, *header.payload())
            {
                // The likeliest cause is that the peer is dying, and then that is the error to report.
                return Err(StatusTable::new(segment).await_exit_error_of(rank).unwrap_or(failure));
            }
        }
        let offers = |peer, role| self.peer_mappings.buffer(peer, role).is_some();
        let offers_both = |peer| offers(peer, BufferRole::Input) && offers(peer, BufferRole::Output);
        if state.offered.input && state.offered.output && segment.peers().all(offers_both) {
            // The schedule can still change: all ranks see the same offers, and none has used a data buffer.
            cost_model::enlarge_zero_copy_pieces(&mut state.schedule, call.descriptor.bytes(), segment.ranks());
        }
        Ok(())
    }
}
