//! Runs a test under loom.

/// Runs `test` in every execution that has at most so many preemptions.
pub fn explore(preemptions: usize, test: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_branches = 10_000;
    builder.check(test);
}

pub fn spin_until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        loom::thread::yield_now();
    }
}
