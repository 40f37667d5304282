//! Evens out the number of ranks on each CPU, where there are more ranks than CPUs.
//!
//! Linux is slow to move threads that never sleep, and can leave three ranks on one CPU and one on another for seconds.
//! Every call then runs at the pace of the fuller CPU. So a rank that waits moves its own thread.
//!
//! The emptier CPU may be busy with another program, and a rank there would lose a time slice with each yield. Its peers
//! then wait long enough to sleep. So a rank moves only after two checks with no sleep between them.

use crate::sys::{clock, cpu};
use crate::transport::shm::Segment;
use std::time::Duration;

/// This is longer than a time slice, so that any other program on the ranks' CPUs runs between two checks.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct CpuBalancer {
    /// When the next check is due, by [`clock::coarse`].
    next_check: Duration,
    /// The emptier CPU that the last check has found, unless the rank has slept since.
    candidate: Option<usize>,
}

impl CpuBalancer {
    /// Follows a poll that has found nothing to do. It publishes the calling thread's CPU, and may move the thread.
    pub fn note_idle(&mut self, segment: &Segment) {
        let published_cpu = &segment.own_slot().last_cpu;
        published_cpu.set(cpu::current());
        let now = clock::coarse();
        if now < self.next_check {
            return;
        }
        self.next_check = now + CHECK_INTERVAL;

        let cpu_of = |rank| segment.rank_slot(rank).last_cpu.get();
        let emptier = emptier_cpu(segment.rank, segment.ranks(), cpu_of);
        if let Some(target) = self.confirm(emptier) {
            // The target is published first, so that other ranks count this one there while it moves.
            published_cpu.set(target);
            cpu::move_to(target);
            published_cpu.set(cpu::current());
        }
    }

    pub fn note_sleep(&mut self) {
        self.candidate = None;
    }

    /// Returns the emptier CPU if the previous check has found the same one.
    fn confirm(&mut self, emptier: Option<usize>) -> Option<usize> {
        if self.candidate == emptier {
            return self.candidate.take();
        }
        self.candidate = emptier;
        None
    }
}

/// Returns the CPU with the fewest ranks, if the spread would be more even with `rank` there.
///
/// Only the highest rank on a CPU moves, so that they do not all leave at once. A CPU with no rank does not count: Linux
/// would have used it if it were idle.
fn emptier_cpu(rank: usize, ranks: usize, cpu_of: impl Fn(usize) -> Option<usize>) -> Option<usize> {
    let own_cpu = cpu_of(rank)?;
    if (rank + 1..ranks).any(|higher| cpu_of(higher) == Some(own_cpu)) {
        return None;
    }
    let mut ranks_on_cpu = [0_u16; cpu::MAX_CPUS];
    for cpu in (0..ranks).filter_map(cpu_of) {
        *ranks_on_cpu.get_mut(cpu)? += 1;
    }
    let used_cpus = (0..cpu::MAX_CPUS).filter(|&cpu| ranks_on_cpu[cpu] > 0);
    let emptiest = used_cpus.min_by_key(|&cpu| ranks_on_cpu[cpu])?;
    let is_more_even = ranks_on_cpu[emptiest] + 1 < *ranks_on_cpu.get(own_cpu)?;
    is_more_even.then_some(emptiest)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lists each rank that would move, with its target.
    fn moves(cpus: &[Option<usize>]) -> Vec<(usize, usize)> {
        let target_of = |rank| emptier_cpu(rank, cpus.len(), |other| cpus[other]);
        (0..cpus.len()).filter_map(|rank| Some((rank, target_of(rank)?))).collect()
    }

    #[test]
    fn the_highest_rank_of_a_fuller_cpu_moves_to_the_emptiest() {
        assert_eq!(moves(&[0, 0, 0, 1].map(Some)), [(2, 1)]);
        assert_eq!(moves(&[7, 3, 7, 7, 5, 3, 7].map(Some)), [(6, 5)]);
    }

    #[test]
    fn no_rank_moves_where_that_would_not_help() {
        assert_eq!(moves(&[0, 1, 1, 0].map(Some)), []);
        assert_eq!(moves(&[0, 1, 0].map(Some)), []);
    }

    #[test]
    fn no_rank_moves_to_a_cpu_on_which_no_peer_has_been_seen() {
        assert_eq!(moves(&[1, 1, 1, 1].map(Some)), []);
        assert_eq!(moves(&[Some(1), Some(1), Some(1), None]), []);
    }

    #[test]
    fn no_rank_moves_if_a_cpu_is_beyond_an_affinity_mask() {
        assert_eq!(moves(&[0, 0, 0, cpu::MAX_CPUS].map(Some)), []);
    }

    #[test]
    fn a_move_takes_two_checks_with_no_sleep_between_them() {
        let mut balancer = CpuBalancer::default();
        assert_eq!(balancer.confirm(Some(1)), None);
        balancer.note_sleep();
        assert_eq!(balancer.confirm(Some(1)), None);
        assert_eq!(balancer.confirm(Some(2)), None);
        assert_eq!(balancer.confirm(Some(2)), Some(2));
        assert_eq!(balancer.confirm(Some(2)), None);
    }
}
