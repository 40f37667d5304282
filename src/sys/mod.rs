//! What gxcl needs from Linux and from raw memory, behind safe interfaces.
#![allow(unsafe_code)]

mod address;
pub mod cache;
pub mod clock;
pub mod cpu;
pub mod cpu_model;
pub mod heap;
pub mod identity;
pub mod interfaces;
mod lifeline;
mod lock;
mod memory;
pub mod process;
#[cfg_attr(test, path = "../simulation/socket.rs")]
pub mod socket;
pub mod thread;
pub mod verbs;
mod view;

pub use lifeline::Lifeline;
pub use lock::{TryLock, TryLockGuard, lock};
pub use memory::{Access, Mapping, MemoryFile, PAGE, is_readable};
pub use view::{Scratch, View, ViewMut};

#[cfg(test)]
pub use crate::simulation::world::random;

/// Random bytes from the kernel.
#[cfg(not(test))]
pub fn random<const N: usize>() -> crate::error::Result<[u8; N]> {
    use crate::error::OrSystem;
    // Up to 256 bytes are never cut short.
    const { assert!(N <= 256) };
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes[..], rustix::rand::GetRandomFlags::empty()))
        .or_system("get random bytes")?;
    Ok(bytes)
}

/// The host's memory and swap space, in bytes.
pub fn total_memory() -> usize {
    let info = rustix::system::sysinfo();
    ((info.totalram + info.totalswap) as usize).saturating_mul(info.mem_unit as usize)
}
