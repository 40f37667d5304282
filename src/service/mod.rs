//! The service thread, of which a process has one. It sleeps until someone dials or a rank wakes it, and blocks on
//! nothing else.
//!
//! During an init it is the root of the rendezvous, and hands out the shared segment. For as long as a rank lives, it
//! holds the rank's liveness mutex, makes its connections, and answers heartbeats and `gxcl status` for it.
//!
//! Read `state.rs` first: it is the thread's event loop. `local_ranks.rs` holds what the thread keeps for each rank of
//! the process, and `session` is the root's side of a rendezvous. Other threads reach the service thread through
//! [`Service`] and, for one rank, through that rank's [`ServiceRegistration`].

mod closing;
mod handle;
pub mod introduction;
mod liveness;
mod local_ranks;
mod membership;
mod network_tasks;
mod registration;
#[cfg_attr(test, path = "../simulation/runner.rs")]
pub mod runner;
mod session;
mod state;

pub use handle::{Reach, Service};
pub use local_ranks::{AgreedRoot, SHRINK_ID_PREFIX_BYTES};
pub use membership::Membership;
pub use registration::ServiceRegistration;
pub use session::{CONTRIBUTION, Reminders, TIMED_OUT, WAIT_REPORT, init_timed_out};
