//! The caller's side of a device communicator. `launcher.rs` puts its operations on streams.

use super::batch::Batch;
use super::batch_table::BatchTable;
use super::device::{Capture, ColocatedRank, Context, LaunchEntry, ResourceGuard};
use super::proxy::Proxy;
use super::work::{GpuGroup, LaunchBlocks};
use crate::backend::host::HostBackend;
use crate::backend::interface::Backend;
use crate::backend::operation::{Call, Operation, exchange_needs_host_ranks, no_relay_session};
use crate::backend::queue::Queue;
use crate::backend::shared_state::SharedState;
use crate::backend::stream::Stream;
use crate::backend::wait::WaitStyle;
use crate::error::{Error, Result, ensure, error};
use crate::sys::socket::PollSet;
use crate::sys::wait_until;
use crate::transport::ExitReason;
use std::sync::Arc;
use std::time::Duration;

/// After a failure, the streams get this long to reach the calls that are on them, which then poison their outputs.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);

pub struct CudaBackend {
    pub(super) shared: Arc<SharedState>,
    proxy: Arc<Proxy>,
    /// The other ranks of the communicator that are in this process and in the same context.
    colocated_ranks: Arc<[ColocatedRank]>,
    /// Set if this rank's kernel works together with those of its peers.
    group: Option<GpuGroup>,
    max_blocks: usize,
    is_oversubscribed: bool,
    /// The caller waits until the proxy thread has finished this many batches.
    awaited_launch: Option<u64>,
    /// An error of the context, after which no kernel starts.
    pending_error: Option<Error>,
}

/// A batch that has been checked, and not yet launched.
pub(super) struct PreparedBatch {
    pub batch: Batch,
    /// It has neither work nor blocks yet.
    pub entry: LaunchEntry,
    pub streams: Vec<Stream>,
    pub capture: Option<Capture>,
}

impl CudaBackend {
    pub fn new(
        shared: Arc<SharedState>,
        host: HostBackend,
        resources: Arc<ResourceGuard>,
        colocated_ranks: Arc<[ColocatedRank]>,
        group: Option<GpuGroup>,
        max_blocks: usize,
    ) -> Result<Self> {
        Ok(Self {
            is_oversubscribed: host.is_oversubscribed(),
            proxy: Proxy::spawn(shared.clone(), host, BatchTable::new(resources))?,
            shared,
            colocated_ranks,
            group,
            max_blocks,
            awaited_launch: None,
            pending_error: None,
        })
    }

    fn resources(&self) -> &Arc<ResourceGuard> {
        &self.proxy.batches.resources
    }

    fn context(&self) -> Context {
        self.resources().gpu.context
    }

    /// Finds out where the operations' buffers live, and whether their streams are being captured. It has no effect.
    pub(super) fn prepare(&self, operations: Vec<Operation>) -> Result<PreparedBatch> {
        let mut streams: Vec<_> = operations.iter().filter_map(|operation| operation.stream).collect();
        streams.sort_unstable_by_key(|stream| stream.0);
        streams.dedup();
        let context = self.context();
        let _current = context.enter()?;
        let green_limits = streams.iter().map(|&stream| context.check_stream(stream)).collect::<Result<Vec<_>>>()?;
        let captures = streams.iter().map(|&stream| Capture::of(context, stream)).collect::<Result<Vec<_>>>()?;
        let capture = captures.first().copied().flatten();
        for &other in &captures {
            check_same_capture(capture, other)?;
        }
        let (batch, outputs) = Batch::new(operations, &self.shared, context, self.group, capture.is_some())?;
        // A non-blocking call without a stream, such as a split, must not wait at the launch barrier. It can skip the
        // barrier because its kernel ends at once.
        let uses_barrier = self.shared.is_blocking || !streams.is_empty();
        let entry = LaunchEntry {
            multiprocessors: green_limits.into_iter().flatten().min(),
            outputs,
            collectives: batch.collectives(),
            colocated_ranks: if uses_barrier { self.colocated_ranks.clone() } else { Arc::default() },
            ..LaunchEntry::new(self.resources().clone(), LaunchBlocks::default())
        };
        Ok(PreparedBatch { batch, entry, streams, capture })
    }

    /// Makes the launch a direct one if it can be, with at most `room` words of work. Otherwise it gives the batch to
    /// the proxy thread. The kernel must be launched next, or the communicator must fail.
    pub(super) fn register(&mut self, prepared: PreparedBatch, room: usize) -> Result<LaunchEntry> {
        let PreparedBatch { batch, mut entry, capture, .. } = prepared;
        if batch.finalizes() && entry.collectives == 0 {
            self.resources().stop_launching();
        }
        let caller_waits = batch.caller_waits;
        if let Some(counters) = self.shared.counters() {
            for message in batch.operations.iter().filter_map(|operation| operation.call.message()) {
                counters.count_transfer(message);
            }
        }
        // Only the proxy thread can tell the timeline when a call starts and ends.
        let direct_group = self.group.filter(|_| self.shared.timeline().is_none());
        let direct_work =
            direct_group.and_then(|group| batch.direct_work(group)).filter(|work| work.word_count() <= room);
        let mut batch_number = None;
        if let Some(work) = direct_work {
            entry.blocks = work.blocks;
            entry.work = work;
        } else {
            entry.blocks = batch.proxied_blocks(self.group);
            entry.batch_number = self.proxy.batches.insert(batch);
            batch_number = Some(entry.batch_number);
        }
        entry.blocks = entry.blocks.limited_to(self.max_blocks);

        self.awaited_launch = None;
        if let Some(capture) = capture {
            let _current = self.context().enter()?;
            capture.keep_alive(self.context(), self.proxy.batches.hold(batch_number))?;
        } else {
            entry.eager_number = self.resources().count_eager_launch(entry.collectives > 0);
            if batch_number.is_some() {
                let batches = self.proxy.note_launched_batch();
                self.awaited_launch = caller_waits.then_some(batches);
            }
        }
        if batch_number.is_some() {
            self.proxy.wake();
        } else {
            self.proxy.start_watching();
        }
        Ok(entry)
    }
}

pub(super) fn check_same_capture(one: Option<Capture>, other: Option<Capture>) -> Result<()> {
    ensure!(
        one == other,
        InvalidUsage,
        "the streams of a group on one GPU must all be captured into one graph, or none be"
    );
    Ok(())
}

impl Backend for CudaBackend {
    fn check(&self, operation: &Operation) -> Result<()> {
        match &operation.call {
            Call::Exchange(_) => Err(exchange_needs_host_ranks()),
            Call::SetRelayTimeout(_) => Err(no_relay_session()),
            Call::Receive(receive) if self.context().driver.is_device_memory(receive.source.view()) => {
                Err(error!(InvalidArgument, "`source` is in device memory; give host memory"))
            }
            _ => Ok(()),
        }
    }

    fn check_request(&self) -> Result<()> {
        Err(error!(
            InvalidUsage,
            "a request takes host communicators only; calls on a GPU are ordered by their stream, so use gxclGroupEnd"
        ))
    }

    /// The queue holds at most a [`Call::Launch`], which is complete when the caller may return.
    fn poll(&mut self, queue: &mut Queue) -> Result<bool> {
        let pending_error = self.pending_error.take();
        let Some(launch) = queue.current_collective() else { return Ok(false) };
        let mut result = Ok(());
        if let Some(awaited) = self.awaited_launch {
            if !self.proxy.has_finished(awaited) {
                return pending_error.map_or(Ok(false), Err);
            }
            self.awaited_launch = None;
            if let Some(error) = self.proxy.take_recoverable_error() {
                result = Err(error);
            }
        }
        queue.complete_collective(launch, result);
        Ok(true)
    }

    fn wait_style(&self, _: &Queue) -> WaitStyle {
        WaitStyle::for_gpu(self.is_oversubscribed)
    }

    fn check_stall(&mut self, _: &mut Queue) {
        self.pending_error = self.resources().is_drained().err();
    }

    fn add_to_poll_set(&self, _: &Queue, _: &mut PollSet) -> bool {
        true
    }

    fn wait_for_streams(&mut self) {
        if self.shared.has_failed() {
            self.proxy.stop();
            wait_until(Some(DRAIN_LIMIT), || self.resources().is_drained().unwrap_or(true));
            return;
        }
        wait_until(None, || match self.resources().is_drained() {
            Ok(is_drained) => self.shared.has_failed() || (is_drained && self.proxy.has_finished_all()),
            Err(failure) => {
                self.shared.fail_and_wake(failure);
                true
            }
        });
        self.proxy.stop();
    }

    fn exit(&mut self, reason: &ExitReason) {
        if matches!(reason, ExitReason::Died) {
            // The peers must hear that the process has ended, and not of the error that stops the proxy thread.
            self.proxy.with_host(|host| host.exit(reason));
            self.shared.fail_and_wake(error!(InvalidUsage, "the process is exiting"));
        }
        self.proxy.stop();
        self.proxy.with_host(|host| host.exit(reason));
    }

    fn close(&mut self) {
        self.proxy.with_host(HostBackend::close);
    }
}

impl Drop for CudaBackend {
    fn drop(&mut self) {
        self.proxy.stop();
        self.proxy.drop_host();
    }
}
