//! What the root and the members of a rendezvous agree on. The opcodes are borrowed, so their names mean nothing here.

use crate::error::{Error, error, name_ranks};
use crate::wire::Opcode;
use std::time::Duration;

/// A member sends its contribution with this opcode, and the number of the round as the sequence number.
pub const CONTRIBUTION: Opcode = Opcode::PeerEndpoint;
/// The root sends the table of a round with this opcode.
pub const TABLE: Opcode = Opcode::PeerEndpoint;

/// A member says that its init timeout has passed.
pub const TIMED_OUT: Opcode = Opcode::SetTimeout;
/// A member asks what the rendezvous waits for, and the root answers with a text.
pub const WAIT_REPORT: Opcode = Opcode::Heartbeat;

/// Returns the error of an init that has waited too long for the `missing` ranks.
pub fn init_timed_out(missing: impl Iterator<Item = usize>) -> Error {
    let ranks = name_ranks(missing);
    error!(
        Timeout,
        "init timed out waiting for {ranks}; check that it started with the same id, or raise GXCL_INIT_TIMEOUT_MS"
    )
}

/// Says when an init that takes long should tell the user what it waits for.
pub struct Reminders {
    next: Duration,
}

impl Default for Reminders {
    fn default() -> Self {
        Self { next: Self::FIRST }
    }
}

impl Reminders {
    const FIRST: Duration = Duration::from_secs(5);
    const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

    /// How long the init will have waited at the next reminder.
    pub fn next(&self) -> Duration {
        self.next
    }

    /// Returns true once for each reminder.
    pub fn is_due(&mut self, waited: Duration) -> bool {
        let is_due = waited >= self.next;
        if is_due {
            self.next = waited + (waited + Self::FIRST).min(Self::LONGEST_INTERVAL);
        }
        is_due
    }
}
