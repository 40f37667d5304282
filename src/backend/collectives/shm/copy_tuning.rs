//! Chooses by measurement how a step writes to the segment and reads from it. See `sys::copy` for the reasons.
//!
//! The way in which one rank writes changes how fast another reads. So a trial tries both together, as a *strategy*. Calls
//! that differ in their size or in their pattern of cache misses are tuned apart.

use crate::backend::Collective;
use crate::schedule::shm::{ShmAlgorithm, ShmSchedule};
use crate::sys::copy::CopyMethod::{self, Prefetch, RepMovsb, Stream, Vector};
use crate::sys::copy::{Choice, MIN_TUNED_BYTES, STREAMING_PENALTY, Tuner, exceeds_caches};

/// How one step moves its bytes. A method of `None` stands for the C library's copy.
#[derive(Clone, Copy)]
pub(super) struct CopyStrategy {
    pub to_segment: Option<CopyMethod>,
    pub to_output: Option<CopyMethod>,
    /// Whether a reduction prefetches for writing the input that this rank will overwrite next. On some CPUs a plain read
    /// leaves a line shared, so that writing it costs a second round trip.
    pub prefetches_for_write: bool,
}

impl CopyStrategy {
    /// The strategy of calls that are too small to tune.
    pub const PLAIN: Self = Self { to_segment: None, to_output: None, prefetches_for_write: false };

    const fn new(to_segment: CopyMethod, to_output: CopyMethod) -> Self {
        Self { to_segment: Some(to_segment), to_output: Some(to_output), prefetches_for_write: false }
    }

    const fn with_write_prefetch(self) -> Self {
        Self { prefetches_for_write: true, ..self }
    }
}

const STRATEGIES: [CopyStrategy; 8] = [
    CopyStrategy::new(Vector, Vector),
    CopyStrategy::new(RepMovsb, RepMovsb),
    CopyStrategy::new(RepMovsb, Prefetch).with_write_prefetch(),
    CopyStrategy::new(Prefetch, Prefetch).with_write_prefetch(),
    CopyStrategy::new(Stream, Vector),
    CopyStrategy::new(Vector, Stream),
    CopyStrategy::new(RepMovsb, Stream),
    CopyStrategy::new(Stream, Stream),
];
/// So many strategies at the start of the list do not stream their output. Only the largest calls may use the rest.
const CACHED_OUTPUT_STRATEGY_COUNT: usize = 5;

/// What a rank does with the bytes of a call.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    OnlyWrites,
    OnlyReads,
    Gathers,
    Scatters,
    Reduces,
    ReducesInTwoShots,
}

const ROLES: usize = Role::ReducesInTwoShots as usize + 1;
/// Each class of sizes is four times as large as the one before, and the last is for calls that exceed the caches.
const SIZE_CLASSES: usize = 7;

/// The kind of a call, as far as that affects which strategy is best.
#[derive(Clone, Copy)]
pub(super) struct CallClass {
    role: Role,
    is_in_place: bool,
    size_class: u8,
}

impl CallClass {
    /// Returns `None` if the call's pieces are too small to tune.
    #[inline(always)]
    pub fn of(call: &Collective, schedule: &ShmSchedule, rank: usize) -> Option<Self> {
        if schedule.piece_bytes < MIN_TUNED_BYTES {
            return None;
        }
        let role = match schedule.algorithm {
            _ if !schedule.readers.contains(rank) => Role::OnlyWrites,
            _ if !schedule.writers.contains(rank) => Role::OnlyReads,
            ShmAlgorithm::TwoShot => Role::ReducesInTwoShots,
            _ if call.kernel.is_some() => Role::Reduces,
            ShmAlgorithm::OneShot => Role::Gathers,
            ShmAlgorithm::Scatter => Role::Scatters,
        };
        let bytes = call.send.len().max(call.recv.len());
        let size_class =
            if exceeds_caches(bytes) { SIZE_CLASSES - 1 } else { (bytes / MIN_TUNED_BYTES).max(1).ilog(4) as usize };
        Some(Self { role, is_in_place: call.send.overlaps(*call.recv), size_class: size_class as u8 })
    }

    fn candidates(self) -> usize {
        if usize::from(self.size_class) == SIZE_CLASSES - 1 { STRATEGIES.len() } else { CACHED_OUTPUT_STRATEGY_COUNT }
    }
}

/// The strategy of one step, with what it takes to time the step.
#[derive(Clone, Copy)]
pub(super) struct StepChoice {
    class: CallClass,
    choice: Choice,
    piece_bytes: usize,
}

fn strategy_of(choice: Choice) -> CopyStrategy {
    STRATEGIES[usize::from(choice.candidate)]
}

/// Holds a tuner for each class of call.
#[derive(Default)]
pub(super) struct CopyTuning {
    tuners: Box<[[[Tuner; SIZE_CLASSES]; 2]; ROLES]>,
}

impl CopyTuning {
    #[inline(always)]
    fn tuner(&mut self, class: CallClass) -> &mut Tuner {
        &mut self.tuners[class.role as usize][usize::from(class.is_in_place)][usize::from(class.size_class)]
    }

    /// Begins a step that cannot be timed, and returns its strategy. A call that is too small to tune has no class.
    /// If the step would belong to a trial, this does nothing and returns `None`.
    #[inline(always)]
    pub fn begin_untimed_step(&mut self, class: Option<CallClass>) -> Option<CopyStrategy> {
        let Some(class) = class else { return Some(CopyStrategy::PLAIN) };
        self.tuner(class).choose_outside_trial().map(strategy_of)
    }

    /// Begins a step. Both its writing and its reading must then go through [`Self::run`].
    #[inline]
    pub fn begin_step(&mut self, class: CallClass, piece_bytes: usize) -> StepChoice {
        StepChoice { class, choice: self.tuner(class).choose(class.candidates()), piece_bytes }
    }

    /// Does the writing or the reading of a step with the step's strategy, and times it during a trial.
    #[inline(always)]
    pub fn run(&mut self, step: Option<StepChoice>, work: impl FnOnce(CopyStrategy)) {
        let Some(StepChoice { class, choice, piece_bytes }) = step else { return work(CopyStrategy::PLAIN) };
        let strategy = strategy_of(choice);
        let burdens_readers = class.role == Role::OnlyWrites && strategy.to_segment == Some(Stream);
        let penalty = if burdens_readers { STREAMING_PENALTY } else { 1.0 };
        self.tuner(class).run(choice, piece_bytes, penalty, || work(strategy));
    }
}
