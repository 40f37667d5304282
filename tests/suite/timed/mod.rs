//! What must happen within a stated time. `scripts/test timed` runs these tests one at a time, since other tests would
//! starve them of CPU.
//!
//! Each rank is a process that times its own calls. Read `stopwatch.rs` first, and then `timeouts.rs`.

mod cycle_notices;
mod cycles;
mod deadlocks;
mod kills;
mod mismatches;
mod order_cycles;
mod stopwatch;
mod timeouts;
