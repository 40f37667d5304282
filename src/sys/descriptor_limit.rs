//! The limit on a process's open files.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the soft limit to the hard one, if it is less than `needed`. Otherwise the program keeps its limit, which may be
/// there to protect its calls of `select`.
pub fn raise_if_below(needed: usize) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < needed as u64) {
        // If this fails, a call that runs out of descriptors says so.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    }
}
