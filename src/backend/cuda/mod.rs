//! The CUDA back end, and all other GPU code.
//!
//! A call on a device communicator returns as soon as it is on its stream. The caller's thread (`backend.rs`,
//! `launcher.rs`) keeps the operations of a call or group as one *batch*, and launches a kernel that knows only the
//! batch's number. When the stream reaches the kernel, it announces that number in pinned memory. The communicator's
//! proxy thread (`proxy.rs`) then runs the batch on a host back end, and commands the kernel's copies. So operations
//! take their sequence numbers when they run, and the replay of a graph is like any other launch.
//!
//! Read `backend.rs` first, then `proxy.rs`.
//!
//! | Part | Job |
//! |---|---|
//! | `init.rs`, `setup.rs`, `peer_access_probe.rs` | choosing a GPU, and testing it during init |
//! | `staging` | cutting operations into pieces that pass through host memory |
//! | `device` | every call of the CUDA driver, and the kernel |
//! | `commands` | the memory that the proxy thread shares with the kernel |

mod backend;
mod batch;
mod batch_table;
mod commands;
pub mod device;
mod init;
mod launcher;
mod peer_access_probe;
mod proxy;
mod setup;
mod staging;

pub use backend::CudaBackend;
pub use device::DevicePreference;
pub use init::{Device, DeviceInit};
pub use launcher::launch;
pub use setup::DeviceSetup;
