//! The one shortcut past the queue: a small collective among the ranks of one host runs in the caller's own frame.

use super::collective::Collective;
use super::collectives::Collectives;
use super::collectives::shm::FastPathOutcome;
use super::host_memory::HostMemoryCheck;

pub struct FastPath<'a> {
    pub(super) collectives: &'a mut Collectives,
    pub(super) host_memory: HostMemoryCheck,
    /// Whether the ranks outnumber their CPUs.
    pub(super) is_oversubscribed: bool,
}

impl FastPath<'_> {
    /// Tries to complete a collective with fixed counts. After [`FastPathOutcome::Published`] the caller must queue the
    /// same call, which then goes on from where this has left it.
    #[inline(always)]
    pub fn try_collective(self, call: &Collective) -> FastPathOutcome {
        let Collectives::Shm(engine, call_state) = self.collectives else { return FastPathOutcome::Declined };
        if self.host_memory.is_device_memory(call.send) || self.host_memory.is_device_memory(*call.recv) {
            return FastPathOutcome::Declined;
        }
        let outcome = engine.try_fast_path(call, self.is_oversubscribed);
        if outcome == FastPathOutcome::Published {
            // Only this copy has its address taken, so a call that completes can keep its arguments in registers.
            let call = *call;
            *call_state = Some(engine.resume(&call));
        }
        outcome
    }
}
