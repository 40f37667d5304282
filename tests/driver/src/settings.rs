//! The `TEST_CUDA_` environment variables, which are read at the first call.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::from_environment);

pub struct Settings {
    /// `TEST_CUDA_DEVICES` is the number of GPUs, 1 by default.
    pub devices: usize,
    /// `TEST_CUDA_VERSION` is the driver's version, 12000 by default.
    pub version: i32,
    /// With `one-queue` in `TEST_CUDA_MODES`, a device runs one job at a time, in the order of submission.
    pub one_queue: bool,
    /// With `short-queue`, a launch blocks, and blocks other threads' too, while the device has several jobs pending.
    pub short_queue: bool,
    /// With `syncing`, loading a module, allocating and opening peers' memory wait for the device, as a free does.
    pub syncing: bool,
    /// With `deaf-peers`, writes to a peer's memory are lost.
    pub loses_peer_writes: bool,
    pub forced_result: Option<ForcedResult>,
    pub mutation: Option<Mutation>,
}

/// `TEST_CUDA_RESULT=call,code,first_use` makes a call do nothing and return the code.
pub struct ForcedResult {
    pub call: String,
    pub code: u32,
    /// Earlier uses of the call work as usual. Uses count from 0.
    pub first_use: usize,
}

/// `TEST_CUDA_MUTATE=old|new|first|last` replaces some occurrences of a text in gxcl's PTX, to plant a fault.
pub struct Mutation {
    old: String,
    new: String,
    /// Occurrences count from 0.
    occurrences: RangeInclusive<usize>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(format!("TEST_CUDA_{name}")).ok()
}

fn number(text: &str) -> usize {
    text.parse().expect("a TEST_CUDA variable needs a number there")
}

impl Settings {
    fn from_environment() -> Self {
        let modes = variable("MODES").unwrap_or_default();
        let has_mode = |wanted: &str| modes.split(',').any(|mode| mode == wanted);
        Self {
            devices: variable("DEVICES").as_deref().map_or(1, number),
            version: variable("VERSION").as_deref().map_or(12_000, number) as i32,
            one_queue: has_mode("one-queue"),
            short_queue: has_mode("short-queue"),
            syncing: has_mode("syncing"),
            loses_peer_writes: has_mode("deaf-peers"),
            forced_result: variable("RESULT").as_deref().map(ForcedResult::parse),
            mutation: variable("MUTATE").as_deref().map(Mutation::parse),
        }
    }
}

impl ForcedResult {
    fn parse(text: &str) -> Self {
        let fields: Vec<_> = text.split(',').collect();
        let [call, code, first_use] = fields[..] else { panic!("TEST_CUDA_RESULT needs three fields") };
        Self { call: call.into(), code: number(code) as u32, first_use: number(first_use) }
    }
}

impl Mutation {
    fn parse(text: &str) -> Self {
        let fields: Vec<_> = text.split('|').collect();
        let [old, new, first, last] = fields[..] else { panic!("TEST_CUDA_MUTATE needs four fields") };
        Self { old: old.into(), new: new.into(), occurrences: number(first)..=number(last) }
    }

    pub fn apply(&self, ptx: &str) -> String {
        assert!(ptx.matches(&self.old).count() > *self.occurrences.start(), "the PTX has too few of {}", self.old);
        let mut pieces = ptx.split(&self.old);
        let mut mutated = pieces.next().unwrap_or_default().to_owned();
        for (occurrence, piece) in pieces.enumerate() {
            mutated += if self.occurrences.contains(&occurrence) { &self.new } else { &self.old };
            mutated += piece;
        }
        mutated
    }
}
