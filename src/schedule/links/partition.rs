//! Divides a communicator's ranks into groups, such as the ranks of each host.

/// Groups are numbered in the order of their lowest ranks, and list their members in ascending order.
pub struct Partition {
    /// All ranks, group by group.
    members: Vec<usize>,
    /// Where each group starts in `members`. One more entry holds the number of ranks.
    starts: Vec<usize>,
    group_of: Vec<usize>,
    /// Each rank's index in `members`.
    positions: Vec<usize>,
    largest_group: usize,
}

impl Partition {
    /// `labels` has a number for each rank, which is the same for the ranks of one group.
    pub fn new(labels: &[usize]) -> Self {
        let mut group_of_label = vec![None; labels.iter().max().map_or(0, |highest| highest + 1)];
        let mut sizes = Vec::new();
        let mut group_of = Vec::with_capacity(labels.len());
        for &label in labels {
            let group = *group_of_label[label].get_or_insert(sizes.len());
            if group == sizes.len() {
                sizes.push(0);
            }
            sizes[group] += 1;
            group_of.push(group);
        }

        let mut starts = vec![0];
        for (group, size) in sizes.iter().enumerate() {
            starts.push(starts[group] + size);
        }
        let mut members: Vec<usize> = (0..labels.len()).collect();
        members.sort_by_key(|&rank| group_of[rank]);
        let mut positions = vec![0; labels.len()];
        for (position, &rank) in members.iter().enumerate() {
            positions[rank] = position;
        }
        let largest_group = sizes.into_iter().max().unwrap_or(0);
        Self { members, starts, group_of, positions, largest_group }
    }

    pub fn groups(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn members(&self, group: usize) -> &[usize] {
        &self.members[self.starts[group]..self.starts[group + 1]]
    }

    pub fn group_of(&self, rank: usize) -> usize {
        self.group_of[rank]
    }

    /// The number of ranks in the largest group.
    pub fn largest_group(&self) -> usize {
        self.largest_group
    }

    /// The position of a rank when all are listed group by group.
    pub fn position(&self, rank: usize) -> usize {
        self.positions[rank]
    }

    /// The position of a rank among the members of its group.
    pub fn index_in_group(&self, rank: usize) -> usize {
        self.positions[rank] - self.starts[self.group_of[rank]]
    }

    /// How many groups that of rank `to` comes after that of rank `from`, going round.
    pub fn distance(&self, from: usize, to: usize) -> usize {
        (self.group_of[to] + self.groups() - self.group_of[from]) % self.groups()
    }

    /// The other groups, starting with the next one, so that not all groups turn to the same one first.
    pub fn groups_after(&self, group: usize) -> impl Iterator<Item = usize> + use<> {
        (group + 1..self.groups()).chain(0..group)
    }

    /// The other members of a rank's group, starting with the next one.
    pub fn peers_of(&self, rank: usize) -> impl Iterator<Item = usize> {
        let (earlier, rest) = self.members(self.group_of[rank]).split_at(self.index_in_group(rank));
        rest[1..].iter().chain(earlier).copied()
    }
}
