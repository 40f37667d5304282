//! A call of one step, without scalars or loans, as straight-line code in its entry point.
//!
//! Its time is one exchange of cache lines plus the instructions before the stamp and after the peers', so this is
//! compiled for each kind of call, and once more for two ranks.

use super::step::{Lent, Step};
use super::{BoardEngine, Run, deal, slowest, spread};
use crate::engine::Collective;
use crate::plan::board::{Algorithm, Schedule, WINDOW};
use crate::reduce::DefaultFloatMode;

/// A few microseconds.
const SPINS: u32 = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attempt {
    /// Nothing has been done.
    Declined,
    /// The peers are late, or disagree. [`BoardEngine::resume`] takes it from there.
    Posted,
    Complete,
}

impl BoardEngine {
    /// For a call with fixed counts. It wakes the board's watchers itself.
    #[inline(always)]
    pub fn try_brief(&mut self, call: &Collective, may_spin: bool) -> Attempt {
        if self.board.ranks() == 2 {
            self.attempt::<true>(call, may_spin)
        } else {
            self.attempt::<false>(call, may_spin)
        }
    }

    #[inline(always)]
    fn attempt<const PAIR: bool>(&mut self, call: &Collective, may_spin: bool) -> Attempt {
        let Some(board) = (if PAIR { self.board.chart().of_pair() } else { Some(self.board.chart()) }) else {
            return Attempt::Declined;
        };
        let (schedule, number, seat) =
            (&Schedule::choose(&call.descriptor, &board.geometry), self.base, board.own_seat());
        let writes = schedule.writers.contains(board.rank) && board.ranks() > 1;
        if (schedule.steps != 1 || schedule.lendable || call.scalar.is_some() || call.descriptor.is_empty())
            || !self.floor.allows(number, schedule.reuse_distance(writes), || slowest(board.board, &mut self.awaited))
        {
            return Attempt::Declined;
        }
        let history = call.descriptor.chain(self.history);
        let (lent, overwrites_reader) = (Lent::default(), self.tenancy.enter(board, schedule, number));
        let step = &Step { board, call, schedule, lent, index: 0, number, overwrites_reader, borrower: None };
        let deals = schedule.algorithm == Algorithm::Deal;
        seat.journal.record(&call.descriptor, history);
        match (writes, deals) {
            (false, _) => {}
            (true, true) => deal::publish(step),
            (true, false) => spread::publish(step),
        }
        seat.post(number).stamp.set(number, history);

        // All this is free while the post is on its way.
        (self.history, self.agreed) = (history, false);
        board.board.wake_watchers();
        match (call.kernel, deals) {
            (Some(_), _) => {}
            (None, true) => deal::keep_own(step),
            (None, false) => spread::keep_own(step),
        }
        seat.activity.touch();
        if schedule.readers.contains(board.rank) {
            let _mode = DefaultFloatMode::enter_if(call.kernel.is_some());
            let mut spins = if may_spin { SPINS } else { 0 };
            let pieces = if deals { board.ranks() - 1 } else { 1 };
            let inline_bytes = if schedule.inline { pieces * schedule.piece } else { 0 };
            for peer in board.peers() {
                let post = board.seat(peer).post(number);
                while post.stamp.history_at(number) != Some(history) {
                    if spins == 0 {
                        return Attempt::Posted;
                    }
                    spins -= 1;
                    std::hint::spin_loop();
                }
                post.fetch_rest(if schedule.writers.contains(peer) { inline_bytes } else { 0 });
            }
            // The next call is likely to be like this one.
            seat.post(number + 1).claim(inline_bytes);
            if deals {
                deal::consume(step, &mut self.folder)
            } else {
                spread::consume(step, &mut self.folder)
            }
            self.agreed = true;
            self.floor.infer(number, 0, WINDOW);
        }
        self.base = number + 1;
        seat.done.set(number + 1);
        board.board.wake_watchers();
        Attempt::Complete
    }

    /// After [`Attempt::Posted`].
    pub fn resume(&self, call: &Collective) -> Run {
        Run { posted: 1, ..Run::new(call, &self.board) }
    }
}
