/// Which ranks share a host.
pub struct Topology {
    /// All ranks, host by host, so that a chain or ring along it enters each host once.
    tour: Vec<usize>,
    /// Each rank's index in the tour.
    places: Vec<usize>,
    subtree: usize,
}

impl Topology {
    /// `hosts` has a label for each rank.
    pub fn new(hosts: &[usize]) -> Self {
        let mut tour: Vec<usize> = (0..hosts.len()).collect();
        tour.sort_by_key(|&rank| hosts[rank]);
        let mut places = vec![0; hosts.len()];
        tour.iter().enumerate().for_each(|(place, &rank)| places[rank] = place);
        let fits = |&size: &usize| {
            size < hosts.len()
                && hosts.len().is_multiple_of(size)
                && hosts.chunks(size).all(|group| group.iter().all(|&host| host == group[0]))
        };
        let subtree = std::iter::successors(Some(2), |size| Some(size * 2)).take_while(fits).last().unwrap_or(1);
        Self { tour, places, subtree }
    }

    pub fn ranks(&self) -> usize {
        self.tour.len()
    }

    /// The largest size of subtree that divides the ranks evenly and never straddles hosts. A host may reduce those
    /// on its own without changing a bit.
    pub fn subtree(&self) -> usize {
        self.subtree
    }

    /// How many ranks share out a stripe in the first round of a two-phase reduction.
    pub(super) fn first_radix(&self) -> usize {
        if self.subtree > 1 { self.subtree } else { self.ranks() }
    }

    /// The rank `steps` further along the tour, which wraps.
    pub(super) fn after(&self, rank: usize, steps: usize) -> usize {
        self.tour[(self.places[rank] + steps) % self.ranks()]
    }

    pub(super) fn distance(&self, from: usize, to: usize) -> usize {
        (self.places[to] + self.ranks() - self.places[from]) % self.ranks()
    }
}
