//! Whether a communicator encrypts, and under which key.

use super::environment::Environment;
use crate::error::{Result, ensure, error};
use sha2::{Digest, Sha256};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::SeqCst};

/// The length of the shortest key, which is the same as in NCCL.
const MIN_KEY_BYTES: usize = 32;

// These hold what the program has set with `set_encryption_key`. Unlike the library's other globals, a forked child inherits
// them, so that it cannot fall back to plain bytes. That is why they have no lock, which the child might find held.
static HAS_KEY: AtomicBool = AtomicBool::new(false);
static HAS_REFUSED_KEY: AtomicBool = AtomicBool::new(false);
static KEY_HASH: [AtomicU8; 32] = [const { AtomicU8::new(0) }; _];

/// The setting of a communicator that encrypts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Encryption {
    /// A hash of the program's key. It is `None` if the communicator encrypts under the job's secret alone.
    key_hash: Option<[u8; 32]>,
}

impl Encryption {
    pub(super) fn read(environment: &Environment) -> Result<Option<Self>> {
        let variable = environment.trimmed("GXCL_ENCRYPTION");
        let is_asked_for = variable.map(|variable| variable.flag()).transpose()?.unwrap_or(false);
        let key_hash = HAS_KEY.load(SeqCst).then(|| KEY_HASH.each_ref().map(|byte| byte.load(SeqCst)));
        ensure!(
            key_hash.is_some() || !HAS_REFUSED_KEY.load(SeqCst),
            InvalidUsage,
            "the program has asked for encryption, and its key was refused; set a valid key, or the mode none"
        );
        Ok((is_asked_for || key_hash.is_some()).then_some(Self { key_hash }))
    }

    /// It is empty if the program has given no key.
    pub fn key(&self) -> &[u8] {
        self.key_hash.as_ref().map_or(&[], |hash| hash)
    }
}

/// Makes the unique ids and communicators that this process creates from now on encrypt, under the job's secret and `key`.
/// `None` takes the key back, and leaves the choice to `GXCL_ENCRYPTION`. A split, a shrink or a grow keeps its parent's choice.
///
/// All ranks need the same key, of at least 32 bytes. If a first key is refused, inits fail until the next call, so that a
/// program that overlooks the error sends no plain bytes. Do not call this while another thread makes an id or a communicator.
pub fn set_encryption_key(key: Option<&[u8]>) -> Result<()> {
    if let Some(key) = key {
        let len = key.len();
        if len < MIN_KEY_BYTES {
            return refuse_encryption(&format!("the encryption key has {len} bytes; give at least {MIN_KEY_BYTES}"));
        }
        for (stored, byte) in KEY_HASH.iter().zip(Sha256::digest(key)) {
            stored.store(byte, SeqCst);
        }
    }
    HAS_KEY.store(key.is_some(), SeqCst);
    HAS_REFUSED_KEY.store(false, SeqCst);
    Ok(())
}

/// Fails a request for encryption, and remembers that.
pub(crate) fn refuse_encryption(reason: &str) -> Result<()> {
    HAS_REFUSED_KEY.store(true, SeqCst);
    Err(error!(InvalidArgument, "{reason}"))
}
