//! A rank's links for collectives, which are opened on first use.

use crate::error::Result;
use crate::health::Fabric;
use crate::transport::{Link, Traffic};

/// Holds at most one link for each rank of the communicator.
pub struct PeerLinks {
    by_rank: Vec<Option<Box<dyn Link>>>,
}

impl PeerLinks {
    pub fn new(ranks: usize) -> Self {
        Self { by_rank: (0..ranks).map(|_| None).collect() }
    }

    #[inline]
    pub fn get_or_open(&mut self, fabric: &Fabric, peer: usize) -> Result<&mut dyn Link> {
        match &mut self.by_rank[peer] {
            Some(link) => Ok(&mut **link),
            absent => Ok(&mut **absent.insert(fabric.open(peer, Traffic::Collectives)?)),
        }
    }

    #[inline]
    pub fn get(&self, peer: usize) -> Option<&dyn Link> {
        self.by_rank[peer].as_deref()
    }

    /// The link to `peer`, which must have been opened.
    #[inline]
    pub fn opened(&mut self, peer: usize) -> &mut dyn Link {
        &mut **self.by_rank[peer].as_mut().expect("a link is opened before its packets are queued")
    }

    pub fn take_all(&mut self) -> Vec<Box<dyn Link>> {
        self.by_rank.iter_mut().filter_map(Option::take).collect()
    }
}
