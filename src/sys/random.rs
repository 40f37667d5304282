//! Random bytes for secrets and unique names.

#[cfg(test)]
pub use crate::simulation::world::random;

/// Returns random bytes from the kernel.
#[cfg(not(test))]
pub fn random<const N: usize>() -> crate::error::Result<[u8; N]> {
    use crate::error::OrSystem;
    use rustix::rand::{GetRandomFlags, getrandom};

    // The kernel fills a buffer of up to 256 bytes in one call.
    const { assert!(N <= 256) };
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes[..], GetRandomFlags::empty())).or_system("get random bytes")?;
    Ok(bytes)
}
