//! Streams and events.

use crate::context::current;
use crate::device::{Device, Done, Work};
use crate::entry::*;
use crate::graph::{Capture, Node, check_safe};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard};

const EXTERNAL: u32 = 1;

pub struct Stream {
    pub device: &'static Device,
    /// It takes turns with the legacy stream.
    is_blocking: bool,
    /// What its next work waits for.
    pub tail: Vec<Done>,
    /// The capture that it is in, and the nodes that its next one follows.
    pub capture: Option<(Handle, Vec<usize>)>,
}

#[derive(Clone)]
pub enum Record {
    Never,
    Work(Done),
    Captured(Handle, Vec<usize>),
}

pub struct State {
    pub streams: BTreeMap<Handle, Stream>,
    /// With the ordinal of its device.
    pub events: BTreeMap<Handle, (usize, Record)>,
    pub captures: BTreeMap<Handle, Capture>,
}

pub fn state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> =
        Mutex::new(State { streams: BTreeMap::new(), events: BTreeMap::new(), captures: BTreeMap::new() });
    STATE.lock().unwrap()
}

/// The key of a device's legacy stream.
fn legacy(device: &Device) -> Handle {
    0x100 + device.ordinal
}

thread_local! {
    static PER_THREAD: RefCell<BTreeMap<usize, Handle>> = const { RefCell::new(BTreeMap::new()) };
}

impl State {
    /// The key of a stream of the current context.
    pub fn resolve(&mut self, handle: Handle) -> Outcome<Handle> {
        let device = current()?;
        let key = match handle {
            0 | 1 => legacy(device),
            2 => PER_THREAD.with_borrow_mut(|streams| *streams.entry(device.ordinal).or_insert_with(new_handle)),
            other => other,
        };
        if handle <= 2 {
            self.streams.entry(key).or_insert(Stream { device, is_blocking: true, tail: Vec::new(), capture: None });
        }
        require(self.streams.get(&key).is_some_and(|it| it.device.ordinal == device.ordinal), INVALID_HANDLE)?;
        let is_tangled = key == legacy(device) && self.rivals(key).any(|stream| stream.capture.is_some());
        require(!is_tangled, STREAM_CAPTURE_IMPLICIT).map(|()| key)
    }

    pub fn stream(&mut self, key: Handle) -> &mut Stream {
        self.streams.get_mut(&key).expect("resolved")
    }

    pub fn is_legacy(&self, key: Handle) -> bool {
        key == legacy(self.streams[&key].device)
    }

    /// The streams whose work so far this one's next waits for, by the rules of the legacy stream.
    fn rivals(&self, key: Handle) -> impl Iterator<Item = &Stream> {
        let own = &self.streams[&key];
        let is_rival = move |&(&other, stream): &(&Handle, &Stream)| {
            let are_alike = own.is_blocking && stream.is_blocking && stream.device.ordinal == own.device.ordinal;
            are_alike && other != key && [key, other].contains(&legacy(own.device))
        };
        self.streams.iter().filter(is_rival).map(|it| it.1)
    }

    /// Outside a capture.
    pub fn submit(&mut self, key: Handle, work: Work) -> Done {
        let mut after: Vec<_> = self.rivals(key).flat_map(|stream| stream.tail.clone()).collect();
        let stream = self.stream(key);
        after.append(&mut stream.tail);
        let done = stream.device.submit(work, after);
        stream.tail.push(done.clone());
        done
    }

    fn event(&mut self, handle: Handle) -> Outcome<&mut (usize, Record)> {
        self.events.get_mut(&handle).ok_or(INVALID_HANDLE)
    }

    fn wait(&mut self, key: Handle, event: Handle, is_external: bool) -> Outcome {
        match (self.event(event)?.1.clone(), self.stream(key).capture.as_ref().map(|it| it.0)) {
            (_, capture) if is_external => {
                capture.ok_or(ILLEGAL_STATE).and_then(|_| self.add_node(key, Node::Wait(event)))
            }
            (Record::Never, _) => Ok(()),
            (Record::Work(done), None) => {
                self.stream(key).tail.push(done);
                Ok(())
            }
            (Record::Work(_), Some(own)) => self.spoil(own, STREAM_CAPTURE_ISOLATION),
            (Record::Captured(theirs, _), _) if !self.captures.contains_key(&theirs) => Err(INVALID_VALUE),
            (Record::Captured(theirs, _), Some(own)) if own != theirs => self.spoil(own, STREAM_CAPTURE_MERGE),
            (Record::Captured(theirs, _), _) if self.is_legacy(key) => self.spoil(theirs, STREAM_CAPTURE_IMPLICIT),
            (Record::Captured(theirs, nodes), _) => {
                self.stream(key).capture.get_or_insert((theirs, Vec::new())).1.extend(nodes);
                Ok(())
            }
        }
    }
}

pub fn enqueue(stream: Handle, work: Work) -> Outcome {
    let key = state().resolve(stream)?;
    if state().stream(key).capture.is_some() {
        return state().add_node(key, Node::Work(work));
    }
    let _gate = current()?.admit()?;
    state().submit(key, work);
    Ok(())
}

/// What a stream holds.
fn tail(stream: Handle) -> Outcome<Vec<Done>> {
    let state = &mut *state();
    let key = state.resolve(stream)?;
    if let Some((capture, _)) = state.stream(key).capture {
        state.spoil(capture, STREAM_CAPTURE_UNSUPPORTED)?;
    }
    Ok(state.stream(key).tail.clone())
}

fn are_done(all: &[Done]) -> bool {
    all.iter().all(|done| done.load(SeqCst))
}

pub fn synchronize(stream: Handle) -> Outcome {
    let tail = tail(stream)?;
    current()?.wait_until(|| are_done(&tail))
}

exports! {
    fn cuStreamCreate(stream: *mut Handle, flags: u32) {
        let (key, device) = (new_handle(), current()?);
        state().streams.insert(key, Stream { device, is_blocking: flags == 0, tail: Vec::new(), capture: None });
        store(stream, key)
    }

    fn cuStreamSynchronize(stream: Handle) {
        check_safe().and_then(|()| synchronize(stream))
    }

    fn cuStreamQuery(stream: Handle) {
        check_safe()?;
        require(are_done(&tail(stream)?), NOT_READY)
    }

    fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) {
        let state = &mut *state();
        state.resolve(stream).and_then(|key| state.wait(key, event, flags == EXTERNAL))
    }

    fn cuEventCreate(event: *mut Handle, _flags: u32) {
        let (key, device) = (new_handle(), current()?);
        state().events.insert(key, (device.ordinal, Record::Never));
        store(event, key)
    }

    fn cuEventRecordWithFlags(event: Handle, stream: Handle, flags: u32) {
        let (device, key) = (current()?, state().resolve(stream)?);
        require(state().event(event)?.0 == device.ordinal, INVALID_HANDLE)?;
        let capture = state().stream(key).capture.clone();
        let record = match capture {
            _ if flags == EXTERNAL => return capture.ok_or(ILLEGAL_STATE).and_then(|_| state().add_node(key, Node::Record(event))),
            Some((capture, nodes)) => Record::Captured(capture, nodes),
            None => device.admit().map(|_gate| Record::Work(state().submit(key, Work::Nothing)))?,
        };
        state().event(event).map(|event| event.1 = record)
    }

    fn cuEventQuery(event: Handle) {
        check_safe()?;
        let (ordinal, record) = state().event(event)?.clone();
        let outcome = match record {
            Record::Never => Ok(()),
            Record::Work(done) => require(done.load(SeqCst), NOT_READY),
            Record::Captured(..) => Err(CAPTURED_EVENT),
        };
        crate::device::all()[ordinal].check().and(outcome)
    }
}
