//! The algorithms over links, with one file for each collective. Each writes one rank's ops for one stripe.
//!
//! In their costs, S is the size of one block, h the number of hosts, and n the number of ranks. Only rounds and bytes
//! between hosts count. A host that holds several groups of a reduction sends its input once for each of them.

mod all_gather;
mod all_reduce;
mod broadcast;
mod pairwise;
mod reduce;

use super::builder::StripeBuilder;
use super::schedule::LinkAlgorithm;

pub(super) fn build(builder: &mut StripeBuilder) {
    match builder.schedule.algorithm {
        LinkAlgorithm::OneShotAllReduce => all_reduce::one_shot(builder),
        LinkAlgorithm::TwoShotAllReduce => all_reduce::two_shot(builder),
        LinkAlgorithm::RecursiveDoubling => all_reduce::recursive_doubling(builder),
        LinkAlgorithm::DirectReduce => reduce::direct(builder),
        LinkAlgorithm::TwoShotReduce => reduce::two_shot(builder),
        LinkAlgorithm::DirectReduceScatter => reduce::direct_reduce_scatter(builder),
        LinkAlgorithm::DirectBroadcast => broadcast::direct(builder),
        LinkAlgorithm::BinomialTree => broadcast::binomial_tree(builder),
        LinkAlgorithm::ScatterAllGather => broadcast::scatter_all_gather(builder),
        LinkAlgorithm::DirectAllGather => all_gather::direct(builder),
        LinkAlgorithm::Dissemination => all_gather::dissemination(builder),
        LinkAlgorithm::Pairwise => pairwise::pairwise(builder),
    }
}
