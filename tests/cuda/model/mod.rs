//! Tests that need the test driver, because they make it misbehave through its `TEST_CUDA_` variables.
//!
//! `hostile` runs gxcl on the worst driver that CUDA allows, `driver_errors` makes calls fail, and `planted_faults`
//! checks that the test driver notices faults at all. Each test runs in forked children. Read `hostile.rs` first.

mod driver_errors;
mod hostile;
mod planted_faults;
