//! Which ranks share a host, and which of them may be reduced there before anything crosses the network.

use super::partition::Partition;

/// Says which ranks of a host reduce their inputs among themselves first. Each such group sends one partial result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// Every rank sends its own input.
    Singles,
    /// The largest subtrees of the reduction tree that lie on one host. No other groups keep the bits of a float sum.
    Subtrees,
    /// The same, but only those of four or more ranks. Two or three 8-bit inputs are smaller than their sum in f32.
    LargeSubtrees,
    /// All ranks of a host. It serves operators whose result does not depend on the order.
    Hosts,
}

struct Groups {
    partition: Partition,
    is_balanced: bool,
    most_on_one_host: usize,
}

pub struct Topology {
    /// It is indexed by [`Grouping`].
    groupings: [Groups; 4],
}

impl Topology {
    /// `hosts` has a label for each rank, which is the same for ranks on the same host.
    pub fn new(hosts: &[usize]) -> Self {
        let by_host = Partition::new(hosts);
        let subtrees_of_at_least = |min_ranks| {
            let mut labels: Vec<usize> = (0..hosts.len()).collect();
            label_local_subtrees(hosts, &mut labels, min_ranks);
            let partition = Partition::new(&labels);
            Groups {
                is_balanced: has_equal_subtrees(&partition),
                most_on_one_host: most_groups_on_one_host(&partition, &by_host),
                partition,
            }
        };
        let singles = subtrees_of_at_least(usize::MAX);
        let subtrees = subtrees_of_at_least(2);
        let large_subtrees = subtrees_of_at_least(4);
        let whole_hosts = Groups { partition: by_host, is_balanced: true, most_on_one_host: 1 };
        Self { groupings: [singles, subtrees, large_subtrees, whole_hosts] }
    }

    pub fn ranks(&self) -> usize {
        self.partition(Grouping::Singles).groups()
    }

    pub fn hosts(&self) -> &Partition {
        self.partition(Grouping::Hosts)
    }

    pub fn partition(&self, grouping: Grouping) -> &Partition {
        &self.groupings[grouping as usize].partition
    }

    /// Whether the groups' partial results can be reduced as if each group were one rank.
    pub fn is_balanced(&self, grouping: Grouping) -> bool {
        self.groupings[grouping as usize].is_balanced
    }

    pub fn most_groups_on_one_host(&self, grouping: Grouping) -> usize {
        self.groupings[grouping as usize].most_on_one_host
    }
}

/// How many of a subtree's ranks belong to its left half. There must be at least two.
pub(super) fn left_half_of(ranks: usize) -> usize {
    1 << (ranks - 1).ilog2()
}

/// Gives one label to each subtree of at least `min_ranks` that lies on one host. Both slices cover one subtree.
fn label_local_subtrees(hosts: &[usize], labels: &mut [usize], min_ranks: usize) {
    if hosts.len() < min_ranks {
        return;
    }
    if hosts.iter().all(|&host| host == hosts[0]) {
        return labels.fill(labels[0]);
    }
    let middle = left_half_of(hosts.len());
    label_local_subtrees(&hosts[..middle], &mut labels[..middle], min_ranks);
    label_local_subtrees(&hosts[middle..], &mut labels[middle..], min_ranks);
}

/// Whether all subtrees have one size. The last may be shorter, as it is at every level of the tree.
fn has_equal_subtrees(subtrees: &Partition) -> bool {
    (0..subtrees.groups() - 1).all(|group| subtrees.members(group).len() == subtrees.largest_group())
}

fn most_groups_on_one_host(groups: &Partition, hosts: &Partition) -> usize {
    let starts_group = |rank: &&usize| groups.index_in_group(**rank) == 0;
    let groups_on = |host| hosts.members(host).iter().filter(starts_group).count();
    (0..hosts.groups()).map(groups_on).max().unwrap_or(0)
}
