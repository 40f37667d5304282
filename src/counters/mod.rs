//! The counters of a rank's calls and waits, which are always on.
//!
//! Read `values.rs` first, which says what each one means. `live.rs` counts. Its memory is in the shared segment, so
//! that `gxcl status` can read every rank of a host through any one of them. `backend/host/wait_meter.rs` times the waits.

mod live;
mod report;
mod values;

pub use live::LiveCounters;
pub use report::CounterReport;
pub use values::{Counters, PeerCounters};
