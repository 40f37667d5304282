//! The `TEST_CUDA_` environment variables, which are read at the first call.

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
    /// With `no-peers`, a GPU cannot open another's memory, like most consumer cards.
    pub lacks_peer_access: bool,
    /// With `deaf-peers`, every write to a peer's memory is lost, and with `lossy-peers` one in this many.
    pub peer_writes_per_loss: Option<u32>,
    /// With `unordered-peers`, a flag now and then overtakes the data that was written to a peer before it.
    pub reorders_peer_writes: bool,
    /// With `extreme`, caches fetch again at once what an acquire has invalidated, and blocks start and end very late.
    /// That is slow, and shows a missing fence that another one would hide.
    pub is_extreme: bool,
    /// With `counts`, see `counts.rs`.
    pub counts: bool,
    pub forced_result: Option<ForcedResult>,
    pub mutations: Vec<Mutation>,
}

/// `TEST_CUDA_RESULT=call,code,first_use` makes a call do nothing and return the code.
pub struct ForcedResult {
    pub call: String,
    pub code: u32,
    /// Earlier uses of the call work as usual. Uses count from 0.
    pub first_use: usize,
}

/// `TEST_CUDA_MUTATE=old|new|mark` plants a fault in gxcl's PTX. It replaces a text in the lines that end with the mark,
/// which may be empty. `&` joins several of those.
pub struct Mutation {
    old: String,
    new: String,
    mark: String,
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
            lacks_peer_access: has_mode("no-peers"),
            peer_writes_per_loss: has_mode("deaf-peers").then_some(1).or(has_mode("lossy-peers").then_some(500)),
            reorders_peer_writes: has_mode("unordered-peers"),
            is_extreme: has_mode("extreme"),
            counts: has_mode("counts"),
            forced_result: variable("RESULT").as_deref().map(ForcedResult::parse),
            mutations: variable("MUTATE").iter().flat_map(|text| text.split('&')).map(Mutation::parse).collect(),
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
        let [old, new, mark] = fields[..] else { panic!("TEST_CUDA_MUTATE needs three fields") };
        Self { old: old.into(), new: new.into(), mark: mark.into() }
    }

    pub fn apply(&self, ptx: &str) -> String {
        let mutate =
            |line: &str| if line.ends_with(&self.mark) { line.replace(&self.old, &self.new) } else { line.into() };
        let mutated = ptx.lines().map(mutate).collect::<Vec<_>>().join("\n");
        assert!(mutated.trim() != ptx.trim(), "the PTX has no {} to mutate", self.old);
        mutated
    }
}
