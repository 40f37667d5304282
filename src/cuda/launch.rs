//! Putting the kernel on the callers' streams.
//!
//! One launch serves all communicators of a group in one context, since separate kernels need not run at the same time.
//! It goes on the first stream, and events tie the others to that. Another event orders each communicator's launches.

use super::driver::fetch;
use super::rig::Event;
use super::{Context, Gpu, Lease, Sibling, Stream};
use crate::error::{Result, ensure};
use crate::sys::lock;
use cudarc::driver::sys::{CUresult, CUstreamCaptureStatus};
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

const PARTS: usize = 32;
const OUTPUTS: usize = 32;
/// For events, in a capture: make a node, which reaches outside the graph.
const EXTERNAL: u32 = 1;

/// The kernel's `Launch`.
#[repr(C)]
struct Arguments {
    output_count: u64,
    parts: [[u64; 3]; PARTS],
    outputs: [[u64; 2]; OUTPUTS],
}

/// One communicator's share of a launch.
#[derive(Clone)]
pub struct Part {
    pub lease: Arc<Lease>,
    /// What the kernel announces.
    pub plan: u32,
    /// The blocks that it could use.
    pub lanes: usize,
    /// What the kernel marks if the launch fails, by the GPU's addresses.
    pub outputs: Vec<Range<usize>>,
    pub collectives: usize,
    /// Those that it must be launched with.
    pub siblings: Arc<[Sibling]>,
}

impl Part {
    pub fn bare(lease: Arc<Lease>, lanes: usize) -> Self {
        Self { lease, plan: 0, lanes, outputs: Vec::new(), collectives: 0, siblings: Arc::default() }
    }
}

/// A graph that a stream is being captured into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Capture {
    id: u64,
    graph: usize,
}

impl Capture {
    /// The context must be current.
    pub fn of(context: Context, stream: Stream) -> Result<Option<Self>> {
        let (mut status, mut id, mut graph) = (0u32, 0, null_mut());
        let status_place = (&raw mut status).cast::<CUstreamCaptureStatus>();
        // SAFETY: the stream is the caller's, and the results are locals.
        let asked = unsafe {
            context.driver.cuStreamGetCaptureInfo_v2(
                stream.raw(),
                status_place,
                &mut id,
                &mut graph,
                null_mut(),
                null_mut(),
            )
        };
        let is_foreign = asked.is_err_and(|refusal| refusal.is(CUresult::CUDA_ERROR_INVALID_HANDLE));
        ensure!(!is_foreign, InvalidArgument, "{:#x} is not a CUDA stream, or has been destroyed", stream.0);
        asked?;
        let is_spoilt = status == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_INVALIDATED as u32;
        ensure!(
            !is_spoilt,
            InvalidUsage,
            "the stream's capture has been invalidated; end it, and see the earlier CUDA error"
        );
        Ok((status != 0).then_some(Self { id, graph: graph as usize }))
    }

    /// Drops `value` when the graph, and all that was made from it, is gone: on a thread that must not call CUDA.
    pub fn keep<T: Send + 'static>(self, context: Context, value: T) -> Result<()> {
        const NO_DESTRUCTOR_SYNC: u32 = 1;
        unsafe extern "C" fn destroy<T>(value: *mut c_void) {
            // SAFETY: it is the box below, and the driver calls this once.
            let _ = std::panic::catch_unwind(|| drop(unsafe { Box::from_raw(value.cast::<T>()) }));
        }
        let (driver, value) = (context.driver, Box::into_raw(Box::new(value)).cast());
        // SAFETY: the graph is being captured, and either the object or the failure owns the box.
        unsafe {
            let object = fetch(|it| driver.cuUserObjectCreate(it, value, Some(destroy::<T>), 1, NO_DESTRUCTOR_SYNC));
            let object = object.inspect_err(|_| destroy::<T>(value))?;
            let retained = driver.cuGraphRetainUserObject(self.graph as _, object, 1, 0);
            Ok(retained.and(driver.cuUserObjectRelease(object, 1))?)
        }
    }
}

impl Context {
    /// Records a caller's event.
    pub fn record(self, event: usize, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: both are the caller's.
        Ok(unsafe { self.driver.cuEventRecordWithFlags(event as _, stream.raw(), 0) }?)
    }
}

/// What one thread has for one context. The context must be current for all that it does.
pub struct Launch {
    pub(super) gpu: &'static Gpu,
    pub(super) parts: Vec<Part>,
    /// Never empty.
    streams: Vec<Stream>,
    pub(super) capture: Option<Capture>,
    has_idle_mark: bool,
}

impl Launch {
    /// Without streams it takes one of gxcl's own. There must be a part.
    pub fn new(parts: Vec<Part>, mut streams: Vec<Stream>, capture: Option<Capture>) -> Self {
        if streams.is_empty() {
            streams.push(parts[0].lease.own_stream());
        }
        Self { gpu: parts[0].lease.gpu, parts, streams, capture, has_idle_mark: false }
    }

    pub fn alone(part: Part) -> Self {
        Self::new(vec![part], Vec::new(), None)
    }

    /// Also runs the second kernel, with nothing to do.
    pub(super) fn with_idle_mark(self) -> Self {
        Self { has_idle_mark: true, ..self }
    }

    /// Where no other thread's parts are needed.
    pub(super) fn go(&self) -> Result<()> {
        self.gather()?;
        self.fire(&self.parts)?;
        self.scatter()
    }

    fn record(&self, event: Event, stream: Stream, flags: u32) -> Result<()> {
        // SAFETY: the event is a rig's, and the stream the caller's.
        Ok(unsafe { self.gpu.context.driver.cuEventRecordWithFlags(event.raw(), stream.raw(), flags) }?)
    }

    fn wait(&self, stream: Stream, event: Event, flags: u32) -> Result<()> {
        // SAFETY: as above.
        Ok(unsafe { self.gpu.context.driver.cuStreamWaitEvent(stream.raw(), event.raw(), flags) }?)
    }

    pub(super) fn joint(&self) -> Event {
        self.parts[0].lease.rig().joint
    }

    /// Makes the first stream wait for the others, and for the communicators' earlier launches.
    pub(super) fn gather(&self) -> Result<()> {
        let lead = self.streams[0];
        for &stream in &self.streams[1..] {
            self.record(self.joint(), stream, 0)?;
            self.wait(lead, self.joint(), 0)?;
        }
        self.parts.iter().try_for_each(|Part { lease, .. }| match self.capture {
            None => self.wait(lead, lease.rig().order, 0),
            Some(Capture { id, .. }) if *lock(&lease.capture) == Some(id) => {
                self.wait(lead, lease.rig().captured_order, 0)
            }
            Some(_) if lease.orders_graphs => self.wait(lead, lease.rig().order, EXTERNAL),
            Some(_) => Ok(()),
        })
    }

    /// Lets another thread's launch wait for all that [`Self::gather`] has.
    pub(super) fn offer(&self) -> Result<()> {
        self.record(self.joint(), self.streams[0], 0)
    }

    pub(super) fn accept(&self, offer: Event) -> Result<()> {
        self.wait(self.streams[0], offer, 0)
    }

    pub(super) fn fire(&self, parts: &[Part]) -> Result<()> {
        let (most, lead) = (PARTS.min(self.gpu.processors), self.streams[0]);
        ensure!(
            parts.len() <= most,
            InvalidUsage,
            "{} ranks of this process are in one call or group on one GPU, where {most} fit; use more processes",
            parts.len()
        );
        let lanes = parts.iter().map(|part| part.lanes).max().unwrap_or(1).min(self.gpu.processors / parts.len());
        let mut arguments = Arguments { output_count: 0, parts: [[0; 3]; PARTS], outputs: [[0; 2]; OUTPUTS] };
        for (words, Part { lease, plan, .. }) in arguments.parts.iter_mut().zip(parts) {
            *words = [lease.area().device_address, lease.rig().state, u64::from(*plan)];
        }
        let outputs = parts.iter().enumerate().flat_map(|(index, part)| {
            part.outputs.iter().map(move |output| [output.start as u64, (output.len() << 8 | index) as u64])
        });
        let (mut outputs, mut function, mut wants_mark) = (outputs.peekable(), self.gpu.serve, self.has_idle_mark);
        loop {
            let taken = arguments.outputs.iter_mut().zip(&mut outputs).map(|(words, output)| *words = output);
            arguments.output_count = taken.count() as u64;
            let (grid, threads) = ([lanes as u32, parts.len() as u32], if lanes == 1 { 256 } else { 512 });
            let (driver, list) = (self.gpu.context.driver, &mut [(&raw mut arguments).cast()]);
            // SAFETY: both kernels take these arguments, which the driver copies.
            unsafe {
                driver.cuLaunchKernel(
                    function as _,
                    grid[0],
                    grid[1],
                    1,
                    threads,
                    1,
                    1,
                    0,
                    lead.raw(),
                    list.as_mut_ptr(),
                    null_mut(),
                )
            }?;
            if outputs.peek().is_none() && !std::mem::take(&mut wants_mark) {
                break;
            }
            function = self.gpu.mark;
        }
        parts.iter().try_for_each(|Part { lease, .. }| {
            let Some(Capture { id, .. }) = self.capture else { return self.record(lease.rig().order, lead, 0) };
            if lease.orders_graphs {
                self.record(lease.rig().order, lead, EXTERNAL)?;
            }
            *lock(&lease.capture) = Some(id);
            self.record(lease.rig().captured_order, lead, 0)
        })
    }

    fn release(&self, streams: &[Stream]) -> Result<()> {
        let rig = self.parts[0].lease.rig();
        let event = if self.capture.is_some() { rig.captured_order } else { rig.order };
        streams.iter().try_for_each(|&stream| self.wait(stream, event, 0))
    }

    /// Makes the other streams wait for the launch.
    pub(super) fn scatter(&self) -> Result<()> {
        self.release(&self.streams[1..])
    }

    /// The same for all streams, after another thread's launch.
    pub(super) fn follow(&self) -> Result<()> {
        self.release(&self.streams)
    }
}
