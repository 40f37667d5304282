//! The settings that come from environment variables, and from NCCL's configuration files.
//!
//! They are read once for each communicator, on the program's thread that creates it. The library's own threads must never
//! read the environment, because the program may be changing it.
//!
//! Read `settings.rs` first, which lists every setting. `environment.rs` finds variables and parses their values.

mod conf_file;
#[cfg(test)]
mod conf_file_tests;
mod encryption;
mod environment;
mod log_file;
mod log_level;
mod name_filter;
mod nccl_list;
mod nccl_number;
mod settings;
#[cfg(test)]
pub(crate) mod tests;
mod transports;

pub use encryption::set_encryption_key;
pub(crate) use encryption::{Encryption, refuse_encryption};
pub(crate) use environment::{Environment, Lookup, Variable};
pub(crate) use log_file::LogFilePattern;
pub(crate) use log_level::LogLevel;
pub(crate) use name_filter::filter_selects;
pub(crate) use settings::{
    Settings, Timeouts, TraceDestination, init_timeout, liveness_timeout, port_range, wants_cuda,
};
pub(crate) use transports::{RdmaSettings, Transports};
