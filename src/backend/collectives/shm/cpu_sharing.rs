//! Decides whether a rank should spin or yield in a call of one step, where ranks outnumber their CPUs.
//!
//! A yield helps only if it lets an awaited peer run. If those peers are all on other CPUs, the next rank on this CPU
//! usually waits for them too, and a switch to it only adds to the time of the call. That is not so in a call of several
//! steps, where the next rank may have earlier steps to work on.
//!
//! Each rank's CPU balancer publishes its CPU. That is only a hint, since the rank may have moved. A wrong one costs a
//! short spin.

use super::call_state::ShmCallState;
use super::engine::ShmEngine;
use crate::transport::shm::Segment;

impl ShmEngine {
    /// Whether the call has one step, and all peers that have yet to publish it were last seen on other CPUs.
    pub fn awaits_only_other_cpus(&self, state: &ShmCallState) -> bool {
        state.schedule.steps == 1
            && state.awaits_flags()
            && are_late_peers_on_other_cpus(&self.segment, self.first_step)
    }
}

/// Whether all peers that have yet to set their flags for step `number` were last seen on other CPUs than this rank.
#[inline(never)]
pub(super) fn are_late_peers_on_other_cpus(segment: &Segment, number: u64) -> bool {
    let Some(own_cpu) = segment.own_slot().last_cpu.get() else { return false };
    segment.peers().all(|peer| {
        let slot = segment.rank_slot(peer);
        let is_elsewhere = slot.last_cpu.get().is_some_and(|cpu| cpu != own_cpu);
        is_elsewhere || slot.step_header(number).flag.history_hash_at(number).is_some()
    })
}

#[test]
fn a_rank_spins_only_if_every_late_peer_is_known_to_be_on_another_cpu() {
    let first_doorbell = u64::from_le_bytes(crate::sys::random().unwrap());
    let segment = Segment::attach(Segment::create(3).unwrap(), 0, [0, 1, 2].into(), 3, first_doorbell).unwrap();
    let step = 5;
    segment.rank_slot(1).last_cpu.set(1);
    segment.rank_slot(2).last_cpu.set(1);
    assert!(!are_late_peers_on_other_cpus(&segment, step), "this rank's own CPU is unknown");

    segment.own_slot().last_cpu.set(0);
    assert!(are_late_peers_on_other_cpus(&segment, step));

    segment.rank_slot(2).last_cpu.set(0);
    assert!(!are_late_peers_on_other_cpus(&segment, step), "rank 2 needs this CPU");

    segment.rank_slot(2).step_header(step).flag.set(step, 0);
    assert!(are_late_peers_on_other_cpus(&segment, step));
}
