//! Device communicators.
//!
//! One is two cores. The caller's checks calls and collects them, as on a host communicator, but has a [`Front`] in
//! place of engines: that files each group of calls as a *batch*, and launches a kernel that will announce the batch's
//! number when the stream gets there. A thread then runs the batch on the other core, and commands the kernel's copies.
//! So calls take their sequence numbers when they run, and a graph's replay is like any launch.

mod batch;
mod checks;
mod front;
mod launch;
mod outfit;
mod runner;
mod trial;

pub use checks::{check_call, check_on_host};
pub use front::Front;
pub use launch::launch;
pub use outfit::{Outfit, fit_out};
