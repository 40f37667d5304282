//! Streams, events and captures, and the rules by which they order work.
//!
//! A program's handles 0, 1 and 2 mean different streams in different contexts and threads. [`Streams::resolve`] turns
//! a handle into a *key*, which always means the same stream.

use crate::device::Device;
use crate::graph::{Action, Graph, Node, with_graph};
use crate::handle::{Handle, new_handle};
use crate::job::{Completion, Work};
use crate::status::*;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::ThreadId;

const CAPTURE_MODE_GLOBAL: u32 = 0;
const CAPTURE_MODE_RELAXED: u32 = 2;

thread_local! {
    pub static CAPTURE_MODE: Cell<u32> = const { Cell::new(CAPTURE_MODE_GLOBAL) };
    /// The keys of this thread's per-thread streams, by the ordinals of their devices.
    static PER_THREAD_STREAMS: RefCell<BTreeMap<usize, Handle>> = const { RefCell::new(BTreeMap::new()) };
}

pub struct Stream {
    pub device: &'static Device,
    /// Whether the stream takes turns with the legacy stream.
    pub is_blocking: bool,
    /// A stream of a green context runs on only so many multiprocessors.
    pub green_multiprocessors: Option<usize>,
    /// The jobs that the stream's next job waits for.
    pub tail: Vec<Completion>,
    /// This is set while the stream is being captured.
    pub captured_tail: Option<CapturedTail>,
}

impl Stream {
    /// Returns an empty stream that takes turns with the legacy stream.
    pub fn blocking(device: &'static Device) -> Self {
        Self { device, is_blocking: true, green_multiprocessors: None, tail: Vec::new(), captured_tail: None }
    }
}

/// A point in a capture.
#[derive(Clone)]
pub struct CapturedTail {
    pub capture: Handle,
    /// The indices of the nodes that a node at this point follows.
    pub nodes: Vec<usize>,
}

/// What an event stands for.
#[derive(Clone)]
pub enum Recorded {
    Never,
    Job(Completion),
    InCapture(CapturedTail),
}

#[derive(Clone)]
pub struct Event {
    pub device: &'static Device,
    pub recorded: Recorded,
}

/// A capture in progress. Its graph has the same handle.
pub struct Capture {
    /// The key of the stream on which the capture began, and must end.
    pub origin: Handle,
    pub thread: ThreadId,
    pub mode: u32,
    pub is_invalidated: bool,
}

pub struct Streams {
    pub streams: BTreeMap<Handle, Stream>,
    pub events: BTreeMap<Handle, Event>,
    pub captures: BTreeMap<Handle, Capture>,
}

fn legacy_key(device: &Device) -> Handle {
    0x100 + device.ordinal
}

impl Streams {
    pub fn lock() -> MutexGuard<'static, Self> {
        static STREAMS: Mutex<Streams> =
            Mutex::new(Streams { streams: BTreeMap::new(), events: BTreeMap::new(), captures: BTreeMap::new() });
        STREAMS.lock().unwrap()
    }

    /// Returns the key of a stream of the current context.
    pub fn resolve(&mut self, handle: Handle) -> Outcome<Handle> {
        let device = Device::current()?;
        let key = match handle {
            0 | 1 => legacy_key(device),
            2 => PER_THREAD_STREAMS.with_borrow_mut(|keys| *keys.entry(device.ordinal).or_insert_with(new_handle)),
            other => other,
        };
        if handle <= 2 {
            self.streams.entry(key).or_insert(Stream::blocking(device));
        }
        let stream = self.streams.get(&key).ok_or(INVALID_HANDLE)?;
        require(stream.device.ordinal == device.ordinal, INVALID_HANDLE)?;
        if handle > 2 {
            device.check_handle(handle)?;
        }
        if self.is_legacy(key) {
            let waits_for_capture = self.implicit_dependencies(key).any(|stream| stream.captured_tail.is_some());
            require(!waits_for_capture, STREAM_CAPTURE_IMPLICIT)?;
        }
        Ok(key)
    }

    /// Returns a stream of any context. Unlike [`Self::resolve`], this is only a query, which no capture forbids.
    pub fn find(&mut self, handle: Handle) -> Outcome<&Stream> {
        if handle > 2 {
            return self.streams.get(&handle).ok_or(INVALID_HANDLE);
        }
        let device = Device::current()?;
        Ok(self.streams.entry(legacy_key(device)).or_insert(Stream::blocking(device)))
    }

    pub fn stream(&mut self, key: Handle) -> &mut Stream {
        self.streams.get_mut(&key).expect("a key that has been resolved has a stream")
    }

    pub fn event(&mut self, handle: Handle) -> Outcome<&mut Event> {
        let event = self.events.get_mut(&handle).ok_or(INVALID_HANDLE)?;
        event.device.check_handle(handle)?;
        Ok(event)
    }

    pub fn is_legacy(&self, key: Handle) -> bool {
        key == legacy_key(self.streams[&key].device)
    }

    /// Returns the capture that a stream is in.
    pub fn capture_of(&self, key: Handle) -> Option<Handle> {
        self.streams[&key].captured_tail.as_ref().map(|tail| tail.capture)
    }

    /// Returns the streams that this one waits for without being told to. The legacy stream waits for all blocking
    /// streams of its device, and each of those waits for it.
    fn implicit_dependencies(&self, key: Handle) -> impl Iterator<Item = &Stream> {
        let own = &self.streams[&key];
        let legacy = legacy_key(own.device);
        self.streams.iter().filter_map(move |(&other_key, other)| {
            let are_blocking = own.is_blocking && other.is_blocking && other.device.ordinal == own.device.ordinal;
            let is_one_legacy = (key == legacy) != (other_key == legacy);
            (are_blocking && is_one_legacy).then_some(other)
        })
    }

    /// Submits work on a stream that is not being captured.
    pub fn submit(&mut self, key: Handle, work: Work) -> Completion {
        let mut dependencies: Vec<_> = self.implicit_dependencies(key).flat_map(|stream| stream.tail.clone()).collect();
        let stream = self.stream(key);
        dependencies.append(&mut stream.tail);
        let completion = stream.device.submit(work, dependencies);
        stream.tail.push(completion.clone());
        completion
    }

    /// Adds a node to the graph that a stream is being captured into.
    pub fn add_node(&mut self, key: Handle, action: Action) -> Outcome {
        let CapturedTail { capture, nodes } = self.stream(key).captured_tail.clone().ok_or(ILLEGAL_STATE)?;
        require(!self.captures[&capture].is_invalidated, STREAM_CAPTURE_INVALIDATED)?;
        let index = with_graph(capture, |graph| {
            graph.nodes.push(Node { action, dependencies: nodes });
            graph.nodes.len() - 1
        })?;
        self.stream(key).captured_tail = Some(CapturedTail { capture, nodes: vec![index] });
        Ok(())
    }

    /// Invalidates a capture, and fails with `code`.
    fn invalidate(&mut self, capture: Handle, code: u32) -> Outcome {
        if let Some(capture) = self.captures.get_mut(&capture) {
            capture.is_invalidated = true;
        }
        Err(code)
    }

    /// Makes a stream wait for what an event stands for. Waiting for an event of a capture joins that capture.
    pub fn wait_for_event(&mut self, key: Handle, event: Handle) -> Outcome {
        let own_capture = self.capture_of(key);
        match self.event(event)?.recorded.clone() {
            Recorded::Never => {}
            Recorded::Job(completion) => match own_capture {
                None => self.stream(key).tail.push(completion),
                Some(own) => return self.invalidate(own, STREAM_CAPTURE_ISOLATION),
            },
            Recorded::InCapture(CapturedTail { capture, nodes }) => {
                require(self.captures.contains_key(&capture), INVALID_VALUE)?;
                if let Some(own) = own_capture.filter(|&own| own != capture) {
                    return self.invalidate(own, STREAM_CAPTURE_MERGE);
                }
                if self.is_legacy(key) {
                    return self.invalidate(capture, STREAM_CAPTURE_IMPLICIT);
                }
                let tail = self.stream(key).captured_tail.get_or_insert(CapturedTail { capture, nodes: Vec::new() });
                tail.nodes.extend(nodes);
            }
        }
        Ok(())
    }

    /// Submits a job for each node of an executable graph, between two empty jobs on the stream.
    pub fn launch_graph(&mut self, key: Handle, graph: &mut Graph) {
        let device = self.stream(key).device;
        self.stream(key).tail.extend(graph.last_launch.take());
        let start = self.submit(key, Work::Nothing);
        let mut completions: Vec<Completion> = Vec::new();
        for node in &graph.nodes {
            let mut dependencies = vec![start.clone()];
            dependencies.extend(node.dependencies.iter().map(|&index| completions[index].clone()));
            completions.push(self.submit_node(device, &node.action, dependencies));
        }
        self.stream(key).tail.extend(completions);
        let end = self.submit(key, Work::KeepAlive(Arc::new(graph.user_objects.clone())));
        graph.last_launch = Some(end);
    }

    fn submit_node(
        &mut self,
        device: &'static Device,
        action: &Action,
        mut dependencies: Vec<Completion>,
    ) -> Completion {
        match action {
            Action::Work(work) => device.submit(work.clone(), dependencies),
            Action::WaitForEvent(event) => {
                if let Recorded::Job(completion) = &self.events[event].recorded {
                    dependencies.push(completion.clone());
                }
                device.submit(Work::Nothing, dependencies)
            }
            Action::RecordEvent(event) => {
                let completion = device.submit(Work::Nothing, dependencies);
                if let Some(event) = self.events.get_mut(event) {
                    event.recorded = Recorded::Job(completion.clone());
                }
                completion
            }
        }
    }
}

/// Puts work on a stream, or in the graph that the stream is being captured into.
pub fn enqueue(stream: Handle, work: Work) -> Outcome {
    let key = Streams::lock().resolve(stream)?;
    let is_captured = Streams::lock().capture_of(key).is_some();
    if is_captured {
        return Streams::lock().add_node(key, Action::Work(work));
    }
    let _submission = Device::current()?.lock_for_submission()?;
    Streams::lock().submit(key, work);
    Ok(())
}

/// Returns the jobs whose end leaves a stream empty. Asking this of a stream in a capture invalidates the capture.
pub fn tail_of(stream: Handle) -> Outcome<Vec<Completion>> {
    let mut streams = Streams::lock();
    let key = streams.resolve(stream)?;
    if let Some(capture) = streams.capture_of(key) {
        streams.invalidate(capture, STREAM_CAPTURE_UNSUPPORTED)?;
    }
    Ok(streams.stream(key).tail.clone())
}

pub fn synchronize(stream: Handle) -> Outcome {
    let tail = tail_of(stream)?;
    Device::current()?.wait_until(|| tail.iter().all(Completion::is_done))
}

/// Calls that CUDA deems unsafe during a capture use this. It fails if a capture forbids them to this thread, and then
/// also invalidates that capture.
pub fn check_allowed_by_captures() -> Outcome {
    let mode = CAPTURE_MODE.get();
    let mut outcome = Ok(());
    for capture in Streams::lock().captures.values_mut() {
        let is_relaxed = mode == CAPTURE_MODE_RELAXED || capture.mode == CAPTURE_MODE_RELAXED;
        let is_global = mode == CAPTURE_MODE_GLOBAL && capture.mode == CAPTURE_MODE_GLOBAL;
        if !is_relaxed && (is_global || capture.thread == std::thread::current().id()) {
            capture.is_invalidated = true;
            outcome = Err(STREAM_CAPTURE_UNSUPPORTED);
        }
    }
    outcome
}
