//! The CUDA back end, and all other GPU code.
//!
//! A call on a device communicator returns as soon as it is on its stream. The caller's thread (`backend.rs`,
//! `launcher.rs`) launches one kernel for the operations of a call or a group, in one of two ways.
//!
//! - In a *direct* launch the operations are in the kernel's arguments. The kernels of the ranks carry them out by
//!   writing into each other's scratch memory, and no host thread is on the path.
//! - In a *proxied* launch they are kept as a *batch*, and the kernel knows only the batch's number. When the stream
//!   reaches the kernel, it announces that number in pinned memory. The communicator's proxy thread (`proxy.rs`) then
//!   runs the batch on a host back end (`executor.rs`), and commands the kernel.
//!
//! Either way, operations take their sequence numbers when they run, so the replay of a graph is like any other launch.
//!
//! Read `backend.rs` first, and then `kernels/main.cu` or `proxy.rs`.
//!
//! | Part | Job |
//! |---|---|
//! | `init.rs`, `setup.rs`, `probe.rs` | choosing a GPU, and testing the kernel path during init |
//! | `staging` | cutting operations into pieces that pass through host memory |
//! | `kernel_path` | following the kernels when they work together, and explaining their stalls |
//! | `device` | every call of the CUDA driver |
//! | `work` | operations as the kernel takes them |
//! | `commands` | the memory that the host shares with the kernel |
//! | `kernels` | the GPU's code |

mod backend;
mod batch;
mod batch_table;
mod commands;
pub mod device;
mod executor;
mod init;
mod kernel_path;
mod launcher;
mod probe;
mod probe_data;
mod proxy;
mod setup;
mod staging;
mod work;

pub use backend::CudaBackend;
pub use device::DevicePreference;
pub use init::{Device, DeviceInit};
pub use launcher::launch;
pub use setup::DeviceSetup;
