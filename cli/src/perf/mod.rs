//! `gxcl perf`: times collectives through the C interface and checks their results, in the manner of nccl-tests.
//!
//! Without a launcher, the tool starts copies of itself through `gxcl run`. Every rank runs the same code on its main
//! thread, and rank 0 prints.
//!
//! Start with `command.rs`. It turns the options into cases (`case.rs`), which `bench.rs` times and checks and
//! `report.rs` prints. The unsafe calls of the C interface are in `rank.rs`, `call.rs`, `buffer.rs` and `c_result.rs`.

mod bandwidth;
mod bench;
mod buffer;
mod c_result;
mod call;
mod case;
mod collective;
mod command;
mod options;
mod pattern;
mod rank;
mod report;

pub use command::main;
pub use options::Options;
