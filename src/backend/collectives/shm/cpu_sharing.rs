//! Decides whether a rank should spin or yield in a call of one step, where ranks outnumber their CPUs.
//!
//! A yield helps only if it lets an awaited peer run. If those peers are all on other CPUs, the next rank on this CPU waits
//! for them too, and a switch to it only adds to the time of the call. That is not so in a call of several steps, where
//! the next rank may have earlier steps to work on.
//!
//! A peer's CPU is only a hint, since the peer may have moved. A wrong one costs a short spin.

use super::call_state::ShmCallState;
use super::engine::ShmEngine;
use crate::transport::shm::Segment;

impl ShmEngine {
    /// Whether the call has one step, and all peers that have yet to publish it were last seen on other CPUs.
    pub fn awaits_only_other_cpus(&self, state: &ShmCallState) -> bool {
        state.schedule.steps == 1
            && state.awaits_flags()
            && are_missing_flags_on_other_cpus(&self.segment, self.first_step)
    }
}

/// Whether all peers that have yet to set their flags for step `number` were last seen on other CPUs.
#[inline(never)]
pub(super) fn are_missing_flags_on_other_cpus(segment: &Segment, number: u64) -> bool {
    let own_cpu = segment.publish_own_cpu();
    let slots = segment.peers().map(|peer| segment.rank_slot(peer));
    let mut slots_on_own_cpu = slots.filter(|slot| slot.last_cpu.get() == Some(own_cpu));
    slots_on_own_cpu.all(|slot| slot.step_header(number).flag.history_hash_at(number).is_some())
}

#[test]
fn only_a_peer_on_the_same_cpu_whose_flag_is_missing_calls_for_a_yield() {
    use crate::sys::{cpu, random};

    let pinned = std::thread::spawn(|| {
        let own_cpu = cpu::current();
        cpu::pin_to(own_cpu).unwrap();
        let first_doorbell = u64::from_le_bytes(random().unwrap());
        let segment = Segment::attach(Segment::create(3).unwrap(), 0, [0, 1, 2].into(), 3, first_doorbell).unwrap();
        let step = 5;
        segment.rank_slot(1).last_cpu.set(own_cpu + 1);
        segment.rank_slot(2).last_cpu.set(own_cpu);
        assert!(!are_missing_flags_on_other_cpus(&segment, step));

        segment.rank_slot(2).step_header(step).flag.set(step, 0);
        assert!(are_missing_flags_on_other_cpus(&segment, step));
        assert_eq!(segment.own_slot().last_cpu.get(), Some(own_cpu));
    });
    pinned.join().unwrap();
}
