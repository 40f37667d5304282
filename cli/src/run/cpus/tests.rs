//! Tests the division on made-up machines.

use super::divide;
use super::topology::Cpu;
use std::collections::BTreeSet;

/// A regular machine. As on x86, the first threads of all cores are numbered before the second ones.
#[derive(Clone, Copy)]
struct Machine {
    sockets: usize,
    cores_per_socket: usize,
    cores_per_node: usize,
    cores_per_cache: usize,
    threads_per_core: usize,
}

const TWO_SOCKETS: Machine =
    Machine { sockets: 2, cores_per_socket: 12, cores_per_node: 12, cores_per_cache: 12, threads_per_core: 1 };
const SUB_NUMA_CLUSTERS: Machine = Machine { cores_per_node: 6, ..TWO_SOCKETS };
const CHIPLETS: Machine =
    Machine { sockets: 1, cores_per_socket: 64, cores_per_node: 64, cores_per_cache: 8, threads_per_core: 1 };
const LAPTOP: Machine =
    Machine { sockets: 1, cores_per_socket: 4, cores_per_node: 4, cores_per_cache: 4, threads_per_core: 2 };
const LARGE_SERVER: Machine =
    Machine { sockets: 2, cores_per_socket: 48, cores_per_node: 12, cores_per_cache: 6, threads_per_core: 2 };

impl Machine {
    fn cpus(self) -> Vec<Cpu> {
        let cores = self.sockets * self.cores_per_socket;
        let cpu = |number| {
            let core = number % cores;
            Cpu {
                number,
                socket: Some(core / self.cores_per_socket),
                numa_node: Some(core / self.cores_per_node),
                l3_cache: Some(core / self.cores_per_cache),
                core,
            }
        };
        (0..cores * self.threads_per_core).map(cpu).collect()
    }

    /// Returns the CPUs that an affinity mask leaves.
    fn cpus_where(self, is_allowed: impl Fn(usize) -> bool) -> Vec<Cpu> {
        self.cpus().into_iter().filter(|cpu| is_allowed(cpu.number)).collect()
    }
}

/// Writes each rank's share as the kernel writes a list of CPUs, such as `0-3,8`.
fn shares(cpus: &[Cpu], ranks: usize) -> Vec<String> {
    let write_range = |range: &[usize]| match range {
        [first, .., last] => format!("{first}-{last}"),
        _ => range[0].to_string(),
    };
    let write_share = |mut share: Vec<usize>| {
        share.sort();
        let ranges = share.chunk_by(|cpu, next| cpu + 1 == *next);
        ranges.map(write_range).collect::<Vec<_>>().join(",")
    };
    divide(cpus, ranks).unwrap().into_iter().map(write_share).collect()
}

#[test]
fn no_rank_straddles_two_sockets() {
    let cpus = TWO_SOCKETS.cpus();
    assert_eq!(shares(&cpus, 1), ["0-23"]);
    assert_eq!(shares(&cpus, 2), ["0-11", "12-23"]);
    assert_eq!(shares(&cpus, 3), ["0-5", "6-11", "12-23"]);
    assert_eq!(shares(&cpus, 4), ["0-5", "6-11", "12-17", "18-23"]);
    assert_eq!(shares(&cpus, 5), ["0-3", "4-7", "8-11", "12-17", "18-23"]);
    assert_eq!(shares(&cpus, 6), ["0-3", "4-7", "8-11", "12-15", "16-19", "20-23"]);
}

#[test]
fn interleaved_numbers_keep_consecutive_ranks_on_one_socket() {
    let cpu = |number| {
        let socket = Some(number % 2);
        Cpu { number, socket, numa_node: Some(number % 4), l3_cache: socket, core: number }
    };
    let cpus: Vec<Cpu> = (0..8).map(cpu).collect();
    assert_eq!(shares(&cpus, 2), ["0,2,4,6", "1,3,5,7"]);
    assert_eq!(shares(&cpus, 3), ["0,4", "2,6", "1,3,5,7"]);
    assert_eq!(shares(&cpus, 4), ["0,4", "2,6", "1,5", "3,7"]);
    assert_eq!(shares(&cpus, 6), ["0", "4", "2,6", "1", "5", "3,7"]);
}

#[test]
fn the_numa_nodes_within_a_socket_count_too() {
    let cpus = SUB_NUMA_CLUSTERS.cpus();
    assert_eq!(shares(&cpus, 2), ["0-11", "12-23"]);
    assert_eq!(shares(&cpus, 4), ["0-5", "6-11", "12-17", "18-23"]);
    assert_eq!(shares(&cpus, 6), ["0-2", "3-5", "6-11", "12-14", "15-17", "18-23"]);
}

#[test]
fn ranks_get_whole_chiplets_or_stay_within_one() {
    let cpus = CHIPLETS.cpus();
    assert_eq!(shares(&cpus, 2), ["0-31", "32-63"]);
    assert_eq!(shares(&cpus, 3), ["0-23", "24-39", "40-63"]);
    assert_eq!(shares(&cpus, 4), ["0-15", "16-31", "32-47", "48-63"]);
    assert_eq!(shares(&cpus, 6), ["0-7", "8-15", "16-23", "24-31", "32-39", "40-47"]);
    assert_eq!(shares(&cpus, 12)[6..10], ["24-27", "28-31", "32-39", "40-47"]);
}

#[test]
fn ranks_straddle_domains_rather_than_get_much_less() {
    // A chiplet for each of five ranks would be 8 cores, where an equal share has 12.
    assert_eq!(shares(&CHIPLETS.cpus(), 5), ["0-11", "12-24", "25-37", "38-50", "51-63"]);
    assert_eq!(shares(&Machine { sockets: 3, ..TWO_SOCKETS }.cpus(), 2), ["0-17", "18-35"]);
}

#[test]
fn ranks_share_a_core_only_if_they_outnumber_the_cores() {
    let cpus = LAPTOP.cpus();
    assert_eq!(shares(&cpus, 2), ["0-1,4-5", "2-3,6-7"]);
    assert_eq!(shares(&cpus, 3), ["0,4", "1,5", "2-3,6-7"]);
    assert_eq!(shares(&cpus, 4), ["0,4", "1,5", "2,6", "3,7"]);
    assert_eq!(shares(&cpus, 6), ["0", "4", "1", "5", "2,6", "3,7"]);
    assert_eq!(divide(&cpus, 9), None);

    let two_cores_lack_a_thread = LAPTOP.cpus_where(|cpu| cpu < 6);
    assert_eq!(shares(&two_cores_lack_a_thread, 5), ["0", "4", "1,5", "2", "3"]);
}

#[test]
fn uneven_domains_get_ranks_by_their_size() {
    let twelve_and_six = TWO_SOCKETS.cpus_where(|cpu| cpu < 18);
    assert_eq!(shares(&twelve_and_six, 2), ["0-8", "9-17"]);
    assert_eq!(shares(&twelve_and_six, 3), ["0-5", "6-11", "12-17"]);
    assert_eq!(shares(&twelve_and_six, 4), ["0-3", "4-7", "8-11", "12-17"]);

    let one_and_twelve = TWO_SOCKETS.cpus_where(|cpu| cpu >= 11);
    assert_eq!(shares(&one_and_twelve, 1), ["11-23"]);
    assert_eq!(shares(&one_and_twelve, 2), ["12-17", "18-23"]);
}

#[test]
fn a_numa_node_may_hold_many_sockets() {
    let cpu = |number| Cpu { number, socket: Some(number), numa_node: Some(number % 2), l3_cache: None, core: number };
    let cpus: Vec<Cpu> = (0..8).map(cpu).collect();
    assert_eq!(shares(&cpus, 2), ["0,2,4,6", "1,3,5,7"]);
}

#[test]
fn without_a_topology_the_cpus_are_divided_in_order() {
    let cpu = |number| Cpu { number, socket: None, numa_node: None, l3_cache: None, core: number };
    let cpus: Vec<Cpu> = (0..7).map(cpu).collect();
    assert_eq!(shares(&cpus, 3), ["0-1", "2-3", "4-6"]);
}

#[test]
fn any_number_of_ranks_gets_separate_fair_and_ordered_shares() {
    let masks: [fn(usize) -> bool; 4] = [|_| true, |cpu| cpu >= 3, |cpu| cpu % 5 != 1, |cpu| cpu * cpu % 23 < 9];
    for machine in [TWO_SOCKETS, SUB_NUMA_CLUSTERS, CHIPLETS, LAPTOP, LARGE_SERVER] {
        for mask in masks {
            let cpus = machine.cpus_where(mask);
            for ranks in 1..=cpus.len() {
                check_division(&cpus, ranks);
            }
        }
    }
}

fn check_division(cpus: &[Cpu], ranks: usize) {
    let shares = divide(cpus, ranks).unwrap();
    assert_eq!(shares.len(), ranks);
    assert!(shares.iter().all(|share| !share.is_empty()), "{shares:?}");
    let given = shares.concat();
    assert_eq!(BTreeSet::from_iter(&given).len(), given.len(), "a CPU is given twice: {shares:?}");

    let core_of = |number: &usize| cpus.iter().find(|cpu| cpu.number == *number).expect("the mask allows it").core;
    assert!(given.iter().map(core_of).is_sorted(), "consecutive ranks are apart: {shares:?}");

    let count_cores = |numbers: &[usize]| numbers.iter().map(core_of).collect::<BTreeSet<_>>().len();
    let all_cores = cpus.iter().map(|cpu| cpu.core).collect::<BTreeSet<_>>().len();
    if ranks <= all_cores {
        let core_counts: Vec<usize> = shares.iter().map(|share| count_cores(share)).collect();
        assert_eq!(core_counts.iter().sum::<usize>(), count_cores(&given), "ranks share a core: {shares:?}");
        assert!(core_counts.iter().all(|count| 4 * count >= 3 * (all_cores / ranks)), "a share is small: {shares:?}");
    }
}
