//! What the algorithms need to know about which ranks share a host.

pub struct Topology {
    /// All ranks, host by host, so that a chain or a ring in this order enters each host once.
    ring_order: Vec<usize>,
    /// Each rank's index in `ring_order`.
    ring_positions: Vec<usize>,
    subtree_ranks: usize,
}

impl Topology {
    /// `hosts` has a label for each rank, which is the same for ranks on the same host.
    pub fn new(hosts: &[usize]) -> Self {
        let mut ring_order: Vec<usize> = (0..hosts.len()).collect();
        ring_order.sort_by_key(|&rank| hosts[rank]);
        let mut ring_positions = vec![0; hosts.len()];
        for (position, &rank) in ring_order.iter().enumerate() {
            ring_positions[rank] = position;
        }
        let mut subtree_ranks = 1;
        while are_subtrees_local(hosts, 2 * subtree_ranks) {
            subtree_ranks *= 2;
        }
        Self { ring_order, ring_positions, subtree_ranks }
    }

    pub fn ranks(&self) -> usize {
        self.ring_order.len()
    }

    /// The size of the largest subtrees of the reduction tree that divide the ranks evenly and each lie on one host.
    /// A host may reduce such a subtree on its own without changing a bit of the result.
    pub fn subtree_ranks(&self) -> usize {
        self.subtree_ranks
    }

    /// How many ranks divide a stripe among themselves in the first round of a two-phase reduction.
    pub fn first_stage_ranks(&self) -> usize {
        if self.subtree_ranks > 1 { self.subtree_ranks } else { self.ranks() }
    }

    /// The rank that is `distance` positions after `rank` in the ring.
    pub(super) fn rank_after(&self, rank: usize, distance: usize) -> usize {
        self.ring_order[(self.ring_positions[rank] + distance) % self.ranks()]
    }

    /// The rank that is `distance` positions before `rank` in the ring. `distance` is at most the number of ranks.
    pub(super) fn rank_before(&self, rank: usize, distance: usize) -> usize {
        self.rank_after(rank, self.ranks() - distance)
    }

    /// How many positions `to` is after `from` in the ring.
    pub(super) fn distance(&self, from: usize, to: usize) -> usize {
        (self.ring_positions[to] + self.ranks() - self.ring_positions[from]) % self.ranks()
    }
}

/// Whether the ranks divide into two or more runs of `size` ranks, each of which lies on one host.
fn are_subtrees_local(hosts: &[usize], size: usize) -> bool {
    let is_on_one_host = |subtree: &[usize]| subtree.iter().all(|&host| host == subtree[0]);
    size < hosts.len() && hosts.len().is_multiple_of(size) && hosts.chunks(size).all(is_on_one_host)
}
