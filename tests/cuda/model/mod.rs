//! Tests that need the test driver, because they make it misbehave through its `TEST_CUDA_` variables.
//!
//! `hostile` runs gxcl on the worst driver that CUDA allows, `driver_errors` makes calls fail, and `probe` has faulty
//! links between GPUs. `counts` counts what a call's time depends on. `planted_faults` checks that the test driver notices
//! faults at all, with the calls of `workload`. Each test runs in forked children. Read `hostile.rs` first.

mod counts;
mod driver_errors;
mod hostile;
mod planted_faults;
mod probe;
mod workload;
