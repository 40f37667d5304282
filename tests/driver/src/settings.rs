//! Variables, read at the first call.

use std::sync::LazyLock;

pub struct Settings {
    /// `TEST_CUDA_DEVICES`, 1 by default.
    pub devices: usize,
    /// `TEST_CUDA_VERSION`.
    pub version: i32,
    /// `TEST_CUDA_MODES` has `one-queue`: a device runs one thing at a time, in the order of submission.
    pub one_queue: bool,
    /// `short-queue`: a launch blocks, and blocks other threads' too, while the device has several pending.
    pub short_queue: bool,
    /// `syncing`: loading a module, allocating and opening peers' memory wait for the device, as a free does.
    pub syncing: bool,
    /// `deaf-peers`: writes to a peer's memory are lost.
    pub deaf_peers: bool,
    /// `TEST_CUDA_RESULT=call,code,n`: from its nth use on, counted from 0, the call does nothing and returns the code.
    pub forced: Option<(String, u32, usize)>,
    /// `TEST_CUDA_MUTATE=old|new|n|m`: in the PTX of a module, occurrences n to m of `old` become `new`.
    pub mutation: Option<(String, String, usize, usize)>,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let variable = |name: &str| std::env::var(format!("TEST_CUDA_{name}")).ok();
    let fields = |name, separator| variable(name).map(|it| it.split(separator).map(String::from).collect::<Vec<_>>());
    let has_mode = |mode: &str| fields("MODES", ',').is_some_and(|modes| modes.iter().any(|it| it == mode));
    let number = |text: &String| text.parse::<usize>().expect("a TEST_CUDA variable needs a number there");
    Settings {
        devices: variable("DEVICES").as_ref().map_or(1, number),
        version: variable("VERSION").as_ref().map_or(12_000, number) as i32,
        one_queue: has_mode("one-queue"),
        short_queue: has_mode("short-queue"),
        syncing: has_mode("syncing"),
        deaf_peers: has_mode("deaf-peers"),
        forced: fields("RESULT", ',').map(|it| (it[0].clone(), number(&it[1]) as u32, number(&it[2]))),
        mutation: fields("MUTATE", '|').map(|it| (it[0].clone(), it[1].clone(), number(&it[2]), number(&it[3]))),
    }
});
