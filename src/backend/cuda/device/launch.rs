//! Putting the kernel on the callers' streams.
//!
//! One launch serves all communicators of a group in one context, since separate kernels need not run at the same time.
//! It goes on the group's first stream, the *launch stream*, in three steps:
//!
//! 1. The launch stream waits for the other streams, and for each communicator's launch before.
//! 2. The kernel is launched, and each communicator's event is recorded after it.
//! 3. The other streams wait for that event.

use super::arguments::{CommArguments, KernelArguments, MAX_LAUNCH_COMMS, Output};
use super::capture::Capture;
use super::gpu::Gpu;
use super::guard::{ColocatedRank, ResourceGuard};
use super::kernel::Grid;
use super::stream::{Event, EventScope};
use crate::backend::cuda::commands::MAX_BLOCKS;
use crate::backend::cuda::work::{DirectWork, LaunchBlocks};
use crate::backend::stream::Stream;
use crate::error::{Result, ensure};
use crate::sys::lock;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One communicator's share of a launch.
#[derive(Clone)]
pub struct LaunchEntry {
    pub guard: Arc<ResourceGuard>,
    /// The launch's number among those of the communicator outside graphs, or 0.
    pub eager_number: u64,
    /// The number that the kernel of a proxied launch announces, by which the proxy thread finds the calls.
    pub batch_number: u32,
    /// This is empty in a proxied launch.
    pub work: DirectWork,
    /// The blocks that the calls could use.
    pub blocks: LaunchBlocks,
    /// Set if a stream of the calls runs on only so many multiprocessors.
    pub multiprocessors: Option<usize>,
    /// The buffers that the kernel poisons if the launch fails, by the GPU's addresses.
    pub outputs: Vec<Range<usize>>,
    /// The number of collectives among the calls.
    pub collectives: usize,
    /// The colocated ranks, with which the collectives must be launched.
    pub colocated_ranks: Arc<[ColocatedRank]>,
}

impl LaunchEntry {
    /// Returns a share that has no work and no outputs, and waits for no other rank.
    pub fn new(guard: Arc<ResourceGuard>, blocks: LaunchBlocks) -> Self {
        Self {
            guard,
            eager_number: 0,
            batch_number: 0,
            work: DirectWork::default(),
            blocks,
            multiprocessors: None,
            outputs: Vec::new(),
            collectives: 0,
            colocated_ranks: Arc::default(),
        }
    }

    fn kernel_arguments(&self, launch_id: u64, max_blocks: usize) -> CommArguments<'_> {
        CommArguments {
            control_block: self.guard.area().device_address(),
            device_state: self.guard.resources().state_address(),
            launch_id,
            eager_number: self.eager_number,
            batch_number: self.batch_number,
            blocks: self.blocks.limited_to(max_blocks),
            work: &self.work,
        }
    }
}

/// What one thread has to launch in one context. The context must be current for every method that calls CUDA.
pub struct KernelLaunch {
    pub(super) gpu: &'static Gpu,
    pub(super) entries: Vec<LaunchEntry>,
    /// There is at least one, and the first is the launch stream.
    streams: Vec<Stream>,
    capture: Option<Capture>,
    /// Whether `gxcl_poison_outputs` is launched even if no output needs it.
    runs_both_kernels: bool,
}

impl KernelLaunch {
    /// There must be at least one entry. Without streams, the launch goes on one of gxcl's own.
    pub fn new(entries: Vec<LaunchEntry>, mut streams: Vec<Stream>, capture: Option<Capture>) -> Self {
        let first = &entries[0].guard;
        if streams.is_empty() {
            streams.push(first.own_stream());
        }
        Self { gpu: first.gpu, entries, streams, capture, runs_both_kernels: false }
    }

    /// Returns a launch for one communicator, on that communicator's own stream.
    pub fn on_own_stream(entry: LaunchEntry) -> Self {
        Self::new(vec![entry], Vec::new(), None)
    }

    pub(super) fn with_both_kernels(self) -> Self {
        Self { runs_both_kernels: true, ..self }
    }

    /// Takes all three steps, for a launch that needs no entries from other threads.
    pub(super) fn enqueue(&self) -> Result<()> {
        self.wait_for_earlier_work()?;
        self.launch_for(&self.entries)?;
        self.make_streams_wait(&self.streams[1..])
    }

    fn launch_stream(&self) -> Stream {
        self.streams[0]
    }

    /// Records an event after all that is on `stream`. The next call records the same event again, so wait on it first.
    fn record_join(&self, stream: Stream) -> Result<Event> {
        let event = self.entries[0].guard.resources().stream_join;
        event.record(stream, EventScope::Default)?;
        Ok(event)
    }

    /// Takes step 1.
    pub(super) fn wait_for_earlier_work(&self) -> Result<()> {
        for &stream in &self.streams[1..] {
            self.wait_for(self.record_join(stream)?)?;
        }
        for entry in &self.entries {
            self.wait_for_last_launch(&entry.guard)?;
        }
        Ok(())
    }

    fn wait_for_last_launch(&self, guard: &ResourceGuard) -> Result<()> {
        let resources = guard.resources();
        let Some(capture) = self.capture else { return self.wait_for(resources.last_launch) };
        let is_in_this_capture = *lock(&guard.last_capture_id) == Some(capture.id);
        if is_in_this_capture {
            self.wait_for(resources.last_captured_launch)
        } else if guard.orders_graphs {
            resources.last_launch.make_stream_wait(self.launch_stream(), EventScope::External)
        } else {
            Ok(())
        }
    }

    /// After step 1, returns an event for which another thread must wait if it launches for this one.
    pub(super) fn record_ready(&self) -> Result<Event> {
        self.record_join(self.launch_stream())
    }

    /// Makes the launch stream wait for an event.
    pub(super) fn wait_for(&self, event: Event) -> Result<()> {
        event.make_stream_wait(self.launch_stream(), EventScope::Default)
    }

    /// Takes step 2 for these entries, which may include those of other threads.
    pub(super) fn launch_for(&self, entries: &[LaunchEntry]) -> Result<()> {
        self.launch_kernels(entries)?;
        for entry in entries {
            self.record_launch(&entry.guard)?;
        }
        Ok(())
    }

    /// Returns the arguments without the outputs, and a grid whose blocks can all run at once.
    fn arguments_for(&self, entries: &[LaunchEntry]) -> Result<(KernelArguments, Grid)> {
        static LAUNCHES: AtomicU64 = AtomicU64::new(0);
        let launch_id = LAUNCHES.fetch_add(1, Relaxed) % u64::from(u16::MAX) + 1;
        let comms = entries.len();
        // Each block takes a multiprocessor of its own.
        let multiprocessors =
            entries.iter().filter_map(|entry| entry.multiprocessors).fold(self.gpu.multiprocessors, usize::min);
        let fewest_blocks = entries.iter().map(|entry| entry.blocks.limited_to(0).total()).fold(1, usize::max);
        let max_comms = MAX_LAUNCH_COMMS.min(multiprocessors / fewest_blocks);
        ensure!(
            comms <= max_comms,
            InvalidUsage,
            "{comms} ranks of this process are in one call or group on one GPU, where {max_comms} fit; use more \
             processes"
        );
        let mut arguments = KernelArguments::new(comms);
        let mut widest_row = 0;
        for (index, entry) in entries.iter().enumerate() {
            let comm = entry.kernel_arguments(launch_id, MAX_BLOCKS.min(multiprocessors / comms));
            widest_row = widest_row.max(comm.blocks.total());
            arguments.set_comm(index, &comm)?;
        }
        Ok((arguments, Grid { blocks: widest_row as u32, comms: comms as u32 }))
    }

    /// Launches `gxcl_run`, and then `gxcl_poison_outputs` for as long as outputs are left that did not fit.
    fn launch_kernels(&self, entries: &[LaunchEntry]) -> Result<()> {
        let (mut arguments, mut grid) = self.arguments_for(entries)?;
        let mut outputs = outputs_of(entries).peekable();
        let mut kernel = self.gpu.kernels.run;
        let mut owes_second_kernel = self.runs_both_kernels;
        loop {
            arguments.take_outputs(&mut outputs);
            // SAFETY: device resources are never freed, and a program must keep a call's buffers until the call has
            // run.
            unsafe { kernel.launch(grid, arguments.words(), self.launch_stream()) }?;
            if outputs.peek().is_none() && !owes_second_kernel {
                return Ok(());
            }
            kernel = self.gpu.kernels.poison_outputs;
            grid.blocks = 1;
            arguments.keep_only_comms();
            owes_second_kernel = false;
        }
    }

    /// Records the event for which the communicator's next launch will wait.
    fn record_launch(&self, guard: &ResourceGuard) -> Result<()> {
        let resources = guard.resources();
        let stream = self.launch_stream();
        let Some(capture) = self.capture else { return resources.last_launch.record(stream, EventScope::Default) };
        if guard.orders_graphs {
            resources.last_launch.record(stream, EventScope::External)?;
        }
        *lock(&guard.last_capture_id) = Some(capture.id);
        resources.last_captured_launch.record(stream, EventScope::Default)
    }

    /// Takes step 3 for all streams, the launch stream included, since the kernel may be on another thread's stream.
    pub(super) fn make_all_streams_wait(&self) -> Result<()> {
        self.make_streams_wait(&self.streams)
    }

    fn make_streams_wait(&self, streams: &[Stream]) -> Result<()> {
        let resources = self.entries[0].guard.resources();
        let launched = if self.capture.is_some() { resources.last_captured_launch } else { resources.last_launch };
        for &stream in streams {
            launched.make_stream_wait(stream, EventScope::Default)?;
        }
        Ok(())
    }
}

fn outputs_of(entries: &[LaunchEntry]) -> impl Iterator<Item = Output<'_>> {
    let indexed = entries.iter().enumerate();
    indexed.flat_map(|(comm, entry)| entry.outputs.iter().map(move |addresses| Output { comm, addresses }))
}
