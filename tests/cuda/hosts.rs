//! GPUs on several hosts, which are network namespaces.

use crate::conformance::{check_calls, sample_of_calls};
use crate::gpu::*;
use crate::support::call::{Call, Kind};
use crate::support::cases::of_every_type_and_operator;
use crate::support::virtual_network::VirtualNetwork;
use crate::support::*;
use gxcl::ElementType;

/// Runs a process with a GPU for each rank, with rank r on host `hosts[r]`. Returns the log.
fn run_on_hosts(hosts: &[usize], body: impl Fn(Comm, Gpu)) -> String {
    log_of(&[("GXCL_DEBUG", "INFO"), ("GXCL_COMM_ID", "10.0.0.1:7000"), ("GXCL_SECRET", "sesame")], || {
        VirtualNetwork::run(hosts.iter().max().unwrap() + 1, |network| {
            network.add_switch("eth0", "10.0.0.");
            network.job(hosts, |rank| Gpu::open(rank).make_current(), |comm| body(comm, Gpu::open(comm.rank)));
        })
    })
}

/// Returns all-reduces that are large enough to begin on the GPUs: of every `step`th type and operator, and of many chunks.
fn large_all_reduces(step: usize) -> impl Iterator<Item = Call> {
    let is_large = |call: &Call| call.kind == Kind::AllReduce && call.count > 130;
    let of_many_chunks =
        |(seed, element)| Call { in_place: seed == 0, ..Call::new(Kind::AllReduce, element, 600_003, seed) };
    let large = [ElementType::F32, ElementType::Bf16].into_iter().enumerate().map(of_many_chunks);
    of_every_type_and_operator().filter(is_large).step_by(step).chain(large)
}

#[test]
#[ignore = "slow tier"]
fn the_gpus_of_each_host_reduce_their_subtree_first() {
    let layouts: [(&[usize], usize, usize); 3] =
        [(&[0, 0, 1, 1], 2, 1), (&[0, 0, 0, 0, 1, 1, 1, 1], 4, 7), (&[0, 0, 0, 0, 1, 1, 2, 2, 1, 1], 2, 11)];
    for (hosts, group_size, step) in layouts {
        let log = run_on_hosts(hosts, |comm, gpu| {
            let allocate = if comm.rank == 1 { Gpu::pageable } else { Gpu::device };
            check_calls(comm, gpu, allocate, large_all_reduces(step).chain(sample_of_calls().step_by(4 * step)));
        });
        assert_eq!(log.matches(&format!("in groups of {group_size}")).count(), hosts.len(), "{log}");
    }
}

#[test]
#[ignore = "slow tier"]
fn hosts_without_equal_subtrees_stage_everything() {
    let log = run_on_hosts(&[0, 0, 1], |comm, gpu| check_calls(comm, gpu, Gpu::device, large_all_reduces(31)));
    assert_eq!(log.matches("with host staging").count(), 3, "{log}");
}

/// Rank 3 is the one that differs. Its group's kernels wait for it, and the other group waits on the network.
#[test]
#[ignore = "slow tier"]
fn a_rank_that_differs_or_leaves_is_named_on_both_hosts() {
    run_on_hosts(&[0, 0, 1, 1], |comm, gpu| {
        let buffer = gpu.floats(100_000 + usize::from(comm.rank == 3), 1.0);
        ok(comm.sum_on(buffer, buffer, LEGACY));
        sync(LEGACY);
        fails(comm.status(), gxclInvalidUsage, &["collective call 0 differs", "rank 3", "count 100001"]);
        buffer.assert_poisoned();
    });
    run_on_hosts(&[0, 0, 1, 1], |comm, gpu| {
        comm.assert_sums_on(gpu, 100_000);
        if comm.rank != 3 {
            let buffer = gpu.floats(100_000, 1.0);
            ok(comm.sum_on(buffer, buffer, LEGACY));
            sync(LEGACY);
            fails(comm.status(), gxclRemoteError, &["rank 3"]);
        }
    });
}
