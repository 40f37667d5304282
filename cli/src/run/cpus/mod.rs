//! Divides the CPUs that the tool may use among the ranks.
//!
//! A *domain* is a socket, a NUMA node, or the CPUs of one L3 cache. The division starts at the widest kind of
//! domain, and takes the first of these ways that leaves each rank at least three quarters of an equal share:
//!
//! 1. Each rank stays within one domain. The ranks of a domain then divide it in the same manner.
//! 2. Each rank gets several whole domains.
//! 3. The same is tried with the next narrower kind of domain, and at last with single cores.
//!
//! For example, three ranks on two sockets of 16 cores get 8, 8 and 16 cores, so that none has memory on both sockets.
//! Ranks share a core only if they outnumber the cores. Consecutive ranks get neighbouring CPUs.
//!
//! `topology.rs` reads the domains from sysfs. The division itself is a pure function.

#[cfg(test)]
mod tests;
mod topology;

use crate::limits::allowed_cpus;
use rustix::thread::CpuSet;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use topology::{Cpu, SYSFS_FOLDER};

/// Returns the CPUs of each rank.
///
/// Returns `None` where ranks outnumber CPUs. They then stay free to move, since their work may be unequal.
pub fn shares(ranks: usize) -> Option<Vec<CpuSet>> {
    let numbers = allowed_cpus().ok()?;
    let cpus: Vec<Cpu> = numbers.into_iter().map(|number| Cpu::read(Path::new(SYSFS_FOLDER), number)).collect();
    let shares = divide(&cpus, ranks)?;
    Some(shares.iter().map(|share| to_set(share)).collect())
}

fn to_set(cpus: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        set.set(cpu);
    }
    set
}

/// Returns the numbers of each rank's CPUs, or `None` if ranks outnumber CPUs.
fn divide(cpus: &[Cpu], ranks: usize) -> Option<Vec<Vec<usize>>> {
    if ranks > cpus.len() {
        return None;
    }
    let mut units = sorted_cores(cpus);
    if ranks > units.len() {
        units = units.iter().flat_map(Unit::split_into_cpus).collect();
    }
    let equal_share = units.len().checked_div(ranks)?;
    let min_share = (3 * equal_share).div_ceil(4);
    let shares = divide_from_level(0, &units, ranks, min_share);
    Some(shares.into_iter().map(cpus_of).collect())
}

/// The smallest thing that a rank can get: a core, or one CPU if ranks outnumber cores. Shares are counted in these.
struct Unit {
    /// The ids of the domains that hold the unit, the widest first. A *level* is an index into this list.
    domains: Vec<Option<usize>>,
    cpus: Vec<usize>,
}

impl Unit {
    /// The core becomes the narrowest domain of its CPUs, so that as few ranks as possible share one.
    fn split_into_cpus(&self) -> impl Iterator<Item = Self> {
        let mut domains = self.domains.clone();
        domains.push(Some(self.cpus[0]));
        self.cpus.iter().map(move |&cpu| Self { domains: domains.clone(), cpus: vec![cpu] })
    }
}

fn cpus_of(units: &[Unit]) -> Vec<usize> {
    units.iter().flat_map(|unit| &unit.cpus).copied().collect()
}

/// Returns the cores in an order in which those of each domain are consecutive.
fn sorted_cores(cpus: &[Cpu]) -> Vec<Unit> {
    let mut levels: [fn(&Cpu) -> Option<usize>; 3] = [|cpu| cpu.socket, |cpu| cpu.numa_node, |cpu| cpu.l3_cache];
    // Machines nest these differently. A cache may span nodes, and a virtual machine may call each core a socket.
    levels.sort_by_cached_key(|domain_of| cpus.iter().map(domain_of).collect::<BTreeSet<_>>().len());

    let mut cores: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for cpu in cpus {
        let domains = levels.map(|domain_of| domain_of(cpu));
        cores.entry((domains, cpu.core)).or_default().push(cpu.number);
    }
    cores.into_iter().map(|((domains, _), cpus)| Unit { domains: domains.to_vec(), cpus }).collect()
}

/// Returns the share of each rank. There must be at least `min_share` units for each.
fn divide_from_level(level: usize, units: &[Unit], ranks: usize, min_share: usize) -> Vec<&[Unit]> {
    if ranks <= 1 || level == units[0].domains.len() {
        return cut_evenly(units, ranks);
    }
    let domains: Vec<&[Unit]> = units.chunk_by(|one, next| one.domains[..=level] == next.domains[..=level]).collect();
    let sizes: Vec<usize> = domains.iter().map(|domain| domain.len()).collect();

    let rank_counts = ranks_in_each_domain(&sizes, ranks);
    if sizes.iter().zip(&rank_counts).all(|(&size, count)| size >= count * min_share) {
        let divide_domain = |(domain, count)| divide_from_level(level + 1, domain, count, min_share);
        return domains.into_iter().zip(rank_counts).flat_map(divide_domain).collect();
    }
    let shares = cut_between_domains(units, &sizes, ranks);
    if shares.iter().all(|share| share.len() >= min_share) {
        return shares;
    }
    divide_from_level(level + 1, units, ranks, min_share)
}

/// Puts each rank into the domain where it gets the most, which makes the smallest share as large as it can be.
///
/// A domain can be left without a rank, as when the affinity mask allows only a few of its CPUs.
fn ranks_in_each_domain(sizes: &[usize], ranks: usize) -> Vec<usize> {
    let mut counts = vec![0; sizes.len()];
    for _ in 0..ranks {
        let next_share = |domain: usize| sizes[domain] as f64 / (counts[domain] + 1) as f64;
        let mut best = 0;
        for domain in 1..sizes.len() {
            let wins_tie = next_share(domain) == next_share(best) && counts[domain] < counts[best];
            if next_share(domain) > next_share(best) || wins_tie {
                best = domain;
            }
        }
        counts[best] += 1;
    }
    counts
}

/// Moves each cut of an even division to the nearest boundary between domains. That can leave a share empty.
fn cut_between_domains<'a>(units: &'a [Unit], sizes: &[usize], ranks: usize) -> Vec<&'a [Unit]> {
    let mut boundaries = vec![0];
    let mut end = 0;
    for size in sizes {
        end += size;
        boundaries.push(end);
    }
    let start_of = |rank: usize| {
        let even_start = rank * units.len() / ranks;
        boundaries.iter().copied().min_by_key(|boundary| boundary.abs_diff(even_start)).unwrap_or_default()
    };
    (0..ranks).map(|rank| &units[start_of(rank)..start_of(rank + 1)]).collect()
}

/// The shares differ by at most one unit.
fn cut_evenly(units: &[Unit], ranks: usize) -> Vec<&[Unit]> {
    let start_of = |rank: usize| rank * units.len() / ranks;
    (0..ranks).map(|rank| &units[start_of(rank)..start_of(rank + 1)]).collect()
}
