//! Puts the incoming operations of a group's device communicators on their streams, with one kernel for each context.

use super::backend::{CudaBackend, PreparedBatch, check_same_capture};
use super::device::{Capture, ColocatedRank, Gpu, KernelLaunch, LaunchEntry, PendingLaunch, room_for_direct_work};
use crate::backend::operation::{Call, Operation};
use crate::backend::queue::Queue;
use crate::backend::wait::{YIELD_TIME, gpu_sleep_limit};
use crate::error::{Result, ensure, error};
use crate::log;
use crate::sys::{Deadline, clock};
use std::time::Duration;

/// The user is warned of a wait at the launch barrier that lasts this long.
const WARN_AFTER: Duration = Duration::from_secs(60);

/// The communicators of a group that are in one context, and so share a kernel.
struct ContextGroup<'a> {
    gpu: &'static Gpu,
    capture: Option<Capture>,
    backends: Vec<&'a mut CudaBackend>,
    /// One for each back end, until the launch.
    batches: Vec<PreparedBatch>,
}

/// Replaces each queue's incoming operations by one [`Call::Launch`].
///
/// An error means that the calls were refused, with no effect. A failure after that ends the communicators, and so
/// shows when they are polled.
#[inline]
pub fn launch<'a>(communicators: impl Iterator<Item = (&'a mut CudaBackend, &'a mut Queue)>) -> Result<()> {
    // Every batch is prepared before any kernel is launched, since a kernel would hang if a later batch were refused.
    let mut groups = Vec::new();
    for (backend, queue) in communicators {
        let operations = std::mem::replace(&mut queue.incoming, vec![Operation::new(Call::Launch, None)]);
        let shared = backend.shared.clone();
        add_to_group(&mut groups, backend, operations).map_err(|refusal| shared.with_rank_context(refusal))?;
    }
    if groups.is_empty() { Ok(()) } else { launch_groups(groups) }
}

fn add_to_group<'a>(
    groups: &mut Vec<ContextGroup<'a>>,
    backend: &'a mut CudaBackend,
    operations: Vec<Operation>,
) -> Result<()> {
    let prepared = backend.prepare(operations)?;
    let gpu = prepared.entry.guard.gpu;
    match groups.iter_mut().find(|group| std::ptr::eq(group.gpu, gpu)) {
        Some(group) => {
            check_same_capture(group.capture, prepared.capture)?;
            group.backends.push(backend);
            group.batches.push(prepared);
        }
        None => groups.push(ContextGroup {
            gpu,
            capture: prepared.capture,
            backends: vec![backend],
            batches: vec![prepared],
        }),
    }
    Ok(())
}

fn launch_groups(mut groups: Vec<ContextGroup>) -> Result<()> {
    for group in groups.iter().filter(|group| group.capture.is_some()) {
        check_capturable(group, &groups).map_err(|refusal| group.backends[0].shared.with_rank_context(refusal))?;
    }
    let launches: Result<Vec<_>> = groups.iter_mut().map(ContextGroup::start_launch).collect();
    if let Err(failure) = launches.and_then(|launches| await_colocated_ranks(launches, &groups)) {
        for backend in groups.iter().flat_map(|group| &group.backends) {
            backend.shared.fail_and_wake(failure.clone());
        }
    }
    Ok(())
}

fn check_capturable(group: &ContextGroup, all_groups: &[ContextGroup]) -> Result<()> {
    let entries: Vec<_> = group.batches.iter().map(|prepared| prepared.entry.clone()).collect();
    PendingLaunch::check_capturable(&entries)?;
    // A call that runs now could wait for ever for one that runs only when the graph does.
    let captured_batches = all_groups.iter().filter(|it| it.capture.is_some()).flat_map(|it| &it.batches);
    let captured_operations: Vec<_> = captured_batches.flat_map(|prepared| &prepared.batch.operations).collect();
    let dependencies = captured_operations.iter().find_map(|operation| operation.dependencies.as_ref());
    ensure!(
        dependencies.is_none_or(|node| node.operations_in_graph() == captured_operations.len()),
        InvalidUsage,
        "where calls of a group share memory, all must be captured or none; use two groups"
    );
    Ok(())
}

impl ContextGroup<'_> {
    /// Counts this group's communicators, and the colocated ranks that other threads will add to its launch.
    fn communicators_in_launch(&self) -> usize {
        let is_in_group =
            |rank: &&ColocatedRank| self.batches.iter().any(|prepared| rank.has_guard(&prepared.entry.guard));
        let with_collectives = self.batches.iter().filter(|prepared| prepared.entry.collectives > 0);
        let colocated = with_collectives.flat_map(|prepared| prepared.entry.colocated_ranks.iter());
        self.batches.len() + colocated.filter(|rank| !is_in_group(rank)).count()
    }

    /// Launches the kernel, unless that has to wait for ranks on the same GPU that other threads drive.
    fn start_launch(&mut self) -> Result<PendingLaunch> {
        let mut entries: Vec<LaunchEntry> = Vec::new();
        let mut streams = Vec::new();
        let room = room_for_direct_work(self.communicators_in_launch());
        for (backend, prepared) in self.backends.iter_mut().zip(self.batches.drain(..)) {
            for &stream in &prepared.streams {
                if !streams.contains(&stream) {
                    streams.push(stream);
                }
            }
            entries.push(backend.register(prepared, room)?);
        }
        PendingLaunch::new(KernelLaunch::new(entries, streams, self.capture))
    }
}

/// Waits until every kernel is on its streams.
fn await_colocated_ranks(mut launches: Vec<PendingLaunch>, groups: &[ContextGroup]) -> Result<()> {
    let mut waiting = Deadline::after(None);
    let mut has_warned = false;
    loop {
        let mut first_unlaunched = None;
        for (launch, group) in launches.iter_mut().zip(groups) {
            if launch.poll()? {
                continue;
            }
            for backend in &group.backends {
                backend.shared.check()?;
            }
            first_unlaunched.get_or_insert((launch.awaited_rank, &group.backends[0].shared));
        }
        let Some((awaited_rank, shared)) = first_unlaunched else { return Ok(()) };
        let waited = waiting.elapsed();
        let describe_wait = || {
            let millis = waited.as_millis();
            format!(
                "a collective has waited {millis} ms for a call of rank {awaited_rank}, which is on the same GPU in \
                 this process"
            )
        };
        if shared.timeouts().arrival.is_some_and(|limit| waited >= limit) {
            return Err(error!(Timeout, "{}; check the control flow there, or raise GXCL_TIMEOUT_MS", describe_wait()));
        }
        if waited >= WARN_AFTER && !has_warned {
            has_warned = true;
            let rank = shared.rank;
            log::alert(format_args!(
                "on rank {rank}: {}; one thread must put such ranks' calls in a group",
                describe_wait()
            ));
        }
        if waited < YIELD_TIME {
            std::thread::yield_now();
        } else {
            clock::sleep(gpu_sleep_limit(waited));
        }
    }
}
