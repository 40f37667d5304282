//! The counters of a rank's calls and waits, which are always on.
//!
//! Read `values.rs` first, which says what each one means. `live.rs` keeps them in shared memory, so that `gxcl status`
//! can read those of every rank on a host through any one of them. `backend/host/wait_meter.rs` times the waits.

mod live;
mod report;
mod values;

pub use live::{COUNTER_BYTES_PER_RANK, LiveCounters};
pub use report::CounterReport;
pub use values::{Counters, PeerCounters};
