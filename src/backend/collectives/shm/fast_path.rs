//! Runs a call of one step as straight-line code in its entry point. It declines pre-multiplied sums, calls that
//! are large enough for zero copy, and the few calls that are timed to choose a way of copying.
//!
//! Such a call takes one exchange of cache lines, plus the instructions before this rank sets its flag and after it
//! sees its peers'. So everything here is inlined and compiled for each kind of call, and once more for two ranks. It
//! writes the same bytes as `engine.rs`, so ranks need not agree on which of the two they use.

use super::call_state::{OfferedBuffers, ShmCallState};
use super::copy_tuning::CallClass;
use super::cpu_sharing::are_late_peers_on_other_cpus;
use super::engine::{ShmEngine, steps_of_slowest_peer};
use super::step::Step;
use super::{one_shot, scatter};
use crate::backend::Collective;
use crate::health::RankStatus;
use crate::reduce::DefaultFloatMode;
use crate::schedule::cost_model::choose_shm_schedule;
use crate::schedule::shm::{ShmAlgorithm, WINDOW};

/// The fast path spins at most this many times over all peers, which takes a few microseconds.
const MAX_SPINS: u32 = 128;

/// How far the fast path has taken a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FastPathOutcome {
    /// The call does not qualify, and nothing has been done.
    Declined,
    /// This rank has published its step, but a peer is late or disagrees. The call goes on with [`ShmEngine::resume`].
    Published,
    Complete,
}

impl ShmEngine {
    /// Tries to run a whole call that has fixed counts. Unlike `advance`, it wakes the peers that sleep.
    #[inline(always)]
    pub fn try_fast_path(&mut self, call: &Collective, is_oversubscribed: bool) -> FastPathOutcome {
        if self.segment.ranks() == 2 {
            self.run_single_step::<true>(call, is_oversubscribed)
        } else {
            self.run_single_step::<false>(call, is_oversubscribed)
        }
    }

    /// The state in which [`FastPathOutcome::Published`] leaves a call, from which [`ShmEngine::advance`] can finish it.
    pub fn resume(&self, call: &Collective) -> ShmCallState {
        ShmCallState { published_steps: 1, ..ShmCallState::new(call, &self.segment.geometry) }
    }

    #[inline(always)]
    fn run_single_step<const HAS_TWO_RANKS: bool>(
        &mut self,
        call: &Collective,
        is_oversubscribed: bool,
    ) -> FastPathOutcome {
        let mut segment = self.segment.view();
        if HAS_TWO_RANKS {
            let Some(specialized) = segment.specialized_for_two_ranks() else { return FastPathOutcome::Declined };
            segment = specialized;
        }
        let schedule = &choose_shm_schedule(&call.descriptor, &segment.geometry);
        let number = self.first_step;
        let own_slot = segment.own_slot();
        let writes_data = schedule.writers.contains(segment.rank) && segment.ranks() > 1;
        if schedule.steps != 1 || schedule.allows_zero_copy || call.scalar.is_some() || call.descriptor.is_empty() {
            return FastPathOutcome::Declined;
        }
        let read_slowest = || steps_of_slowest_peer(segment.segment, &mut self.awaited_peer);
        if !self.peer_progress.allows_write(number, schedule.reuse_distance(writes_data), read_slowest) {
            return FastPathOutcome::Declined;
        }
        let Some(strategy) = self.copy_tuning.begin_untimed_step(CallClass::of(call, schedule, segment.rank)) else {
            return FastPathOutcome::Declined;
        };

        self.reply_buffer.begin_step(segment.ranks(), schedule, number);
        let history_hash = call.descriptor.extend_history_hash(self.history_hash);
        let step = &Step {
            segment,
            call,
            schedule,
            offered: OfferedBuffers::default(),
            index: 0,
            number,
            strategy,
            uses_reply_buffer: self.reply_buffer.is_used_in(number),
            peer_mappings: None,
        };
        // A two-shot call has more than one step, so a call that does not scatter takes one shot.
        let is_scatter = schedule.algorithm == ShmAlgorithm::Scatter;
        RankStatus::in_slot(own_slot).flight_recorder.record(&call.descriptor, history_hash);
        if writes_data {
            if is_scatter { scatter::publish(step) } else { one_shot::publish(step) }
        }
        own_slot.step_header(number).flag.set(number, history_hash);

        // This work costs no time, because the flags are still on their way between the cores.
        self.history_hash = history_hash;
        self.is_history_confirmed = false;
        segment.segment.wake_sleepers();
        if call.kernel.is_none() {
            if is_scatter { scatter::copy_own_piece(step) } else { one_shot::copy_own_piece(step) }
        }
        // The call has not ended yet, but reading the clock costs nothing while the flags travel.
        RankStatus::in_slot(own_slot).activity.note_call_ended();

        if schedule.readers.contains(segment.rank) {
            let _float_mode = DefaultFloatMode::enter_if(call.kernel.is_some());
            let pieces_per_writer = if is_scatter { segment.ranks() - 1 } else { 1 };
            let inline_bytes = if schedule.is_inline { pieces_per_writer * schedule.piece_bytes } else { 0 };
            let may_spin = !is_oversubscribed || are_late_peers_on_other_cpus(segment.segment, number);
            let max_spins = if may_spin { MAX_SPINS } else { 0 };
            if !spin_for_flags(step, history_hash, inline_bytes, max_spins) {
                return FastPathOutcome::Published;
            }
            // The next call is likely to be like this one.
            own_slot.step_header(number + 1).prefetch_for_write(inline_bytes);
            if is_scatter {
                scatter::consume(step, &mut self.reducer);
            } else {
                one_shot::consume(step, &mut self.reducer);
            }
            self.is_history_confirmed = true;
            self.peer_progress.learn_from_flags(number, 0, WINDOW);
        }
        self.first_step = number + 1;
        own_slot.completed_steps.set(number + 1);
        segment.segment.wake_sleepers();
        segment.segment.counters().count_collective(call.send.len().max(call.recv.len()));
        FastPathOutcome::Complete
    }
}

/// Returns true once every peer has published the step with this hash, or false when the spins are used up.
/// `inline_bytes` is how much data each writer has in its step header.
#[inline(always)]
fn spin_for_flags(step: &Step, history_hash: u64, inline_bytes: usize, mut spins_left: u32) -> bool {
    for peer in step.segment.peers() {
        let header = step.segment.rank_slot(peer).step_header(step.number);
        while header.flag.history_hash_at(step.number) != Some(history_hash) {
            if spins_left == 0 {
                return false;
            }
            spins_left -= 1;
            std::hint::spin_loop();
        }
        header.prefetch_payload(if step.schedule.writers.contains(peer) { inline_bytes } else { 0 });
    }
    true
}
