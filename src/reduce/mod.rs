//! The arithmetic of reductions. `docs/reference/arithmetic.md` states its rules.
//!
//! A *kernel* is a function that reduces one buffer from each rank into an output, for one element type and operator.
//! It runs on the CPU, on whichever thread drives the collective. Read `tree.rs` first: it has the loop of every kernel.
//!
//! - `reducer` and `staged` are what the back ends call, and `table` chooses a kernel for the CPU.
//! - `accumulator` has the operators, `format` the conversions, and `block` the loads and stores.
//! - `compression` rounds the values of compressed sums. `encoding` and `conversion` are about values on their way between hosts.
//! - `instruction_set` says how kernels are compiled for a CPU. `avx2` and `avx512` have hand-written blocks.
//! - `float_mode` makes results independent of the caller's floating-point settings.
//! - `oracle` is a slow, independent statement of the same rules, for checking results.
#![allow(unsafe_code)]

mod accumulator;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod block;
mod compression;
mod conversion;
mod encoding;
mod float_mode;
mod format;
mod instruction_set;
pub mod oracle;
mod reducer;
mod staged;
mod table;
#[cfg(test)]
mod tests;
mod tree;

pub(crate) use compression::{COMPRESSION_BLOCK_BYTES, COMPRESSION_BLOCK_ELEMENTS};
pub(crate) use encoding::{Encoding, Encodings};
pub(crate) use float_mode::DefaultFloatMode;
pub(crate) use format::widen_scalar;
pub(crate) use reducer::Reducer;
pub(crate) use staged::{StagedReducer, operator_of_stage};
pub(crate) use table::{Kernel, Kernels};
