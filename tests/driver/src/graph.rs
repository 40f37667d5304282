//! Capture, graphs and user objects.

use crate::context::current;
use crate::device::{Done, Work};
use crate::entry::*;
use crate::stream::{Record, State, state};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};
use std::thread::ThreadId;

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

#[derive(Clone)]
pub enum Node {
    Work(Work),
    Wait(Handle),
    Record(Handle),
}

type Destructor = Option<unsafe extern "C" fn(*mut c_void)>;

struct UserObject(Destructor, usize);

impl Drop for UserObject {
    fn drop(&mut self) {
        let Self(destructor, data) = *self;
        std::thread::spawn(move || destructor.map(|destroy| unsafe { destroy(data as _) }));
    }
}

#[derive(Clone, Default)]
struct Graph {
    /// Each with those that it follows.
    nodes: Vec<(Node, Vec<usize>)>,
    objects: Vec<Arc<UserObject>>,
    /// Of an executable graph, whose launches follow each other.
    last_launch: Option<Done>,
}

/// Its key is also its graph's.
pub struct Capture {
    origin: Handle,
    thread: ThreadId,
    mode: u32,
    is_spoilt: bool,
}

static GRAPHS: Mutex<BTreeMap<Handle, Graph>> = Mutex::new(BTreeMap::new());
static OBJECTS: Mutex<BTreeMap<Handle, Arc<UserObject>>> = Mutex::new(BTreeMap::new());

thread_local! {
    static MODE: Cell<u32> = const { Cell::new(GLOBAL) };
}

fn with_graph<T>(handle: Handle, action: impl FnOnce(&mut Graph) -> T) -> Outcome<T> {
    GRAPHS.lock().unwrap().get_mut(&handle).map(action).ok_or(INVALID_VALUE)
}

/// For calls that captures forbid, and are spoilt by.
pub fn check_safe() -> Outcome {
    let (state, mode, mut outcome) = (&mut *state(), MODE.get(), Ok(()));
    for capture in state.captures.values_mut().filter(|it| mode != RELAXED && it.mode != RELAXED) {
        if capture.thread == std::thread::current().id() || (mode == GLOBAL && capture.mode == GLOBAL) {
            (capture.is_spoilt, outcome) = (true, Err(STREAM_CAPTURE_UNSUPPORTED));
        }
    }
    outcome
}

impl State {
    pub fn spoil(&mut self, capture: Handle, code: u32) -> Outcome {
        self.captures.entry(capture).and_modify(|capture| capture.is_spoilt = true);
        Err(code)
    }

    pub fn add_node(&mut self, key: Handle, node: Node) -> Outcome {
        let (capture, after) = self.stream(key).capture.clone().ok_or(ILLEGAL_STATE)?;
        require(!self.captures[&capture].is_spoilt, STREAM_CAPTURE_INVALIDATED)?;
        let index = with_graph(capture, |graph| (graph.nodes.push((node, after)), graph.nodes.len() - 1).1)?;
        self.stream(key).capture = Some((capture, vec![index]));
        Ok(())
    }
}

impl Graph {
    fn is_joined_at(&self, mut ends: Vec<usize>) -> bool {
        let mut is_reached = vec![false; self.nodes.len()];
        while let Some(node) = ends.pop() {
            if !std::mem::replace(&mut is_reached[node], true) {
                ends.extend(&self.nodes[node].1);
            }
        }
        !is_reached.contains(&false)
    }

    fn launch(&mut self, state: &mut State, key: Handle) {
        state.stream(key).tail.extend(self.last_launch.take());
        let (device, start, mut all) = (state.stream(key).device, state.submit(key, Work::Nothing), Vec::<Done>::new());
        for (node, after) in &self.nodes {
            let mut after: Vec<_> = after.iter().map(|&index| all[index].clone()).chain([start.clone()]).collect();
            if let Node::Wait(event) = node
                && let Record::Work(done) = &state.events[event].1
            {
                after.push(done.clone());
            }
            let done = device.submit(if let Node::Work(work) = node { work.clone() } else { Work::Nothing }, after);
            if let Node::Record(event) = node {
                state.events.entry(*event).and_modify(|event| event.1 = Record::Work(done.clone()));
            }
            all.push(done);
        }
        state.stream(key).tail.extend(all);
        self.last_launch = Some(state.submit(key, Work::Keep(Arc::new(self.objects.clone()))));
    }
}

exports! {
    fn cuThreadExchangeStreamCaptureMode(mode: *mut u32) {
        store(mode, MODE.replace(*mode))
    }

    fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) {
        let (state, handle) = (&mut *state(), new_handle());
        let origin = state.resolve(stream)?;
        require(!state.is_legacy(origin), STREAM_CAPTURE_UNSUPPORTED)?;
        require(state.stream(origin).capture.is_none(), ILLEGAL_STATE)?;
        state.stream(origin).capture = Some((handle, Vec::new()));
        state.captures.insert(handle, Capture { origin, thread: std::thread::current().id(), mode, is_spoilt: false });
        GRAPHS.lock().unwrap().insert(handle, Graph::default());
        Ok(())
    }

    fn cuStreamGetCaptureInfo_v2(stream: Handle, status: *mut u32, id: *mut u64, graph: *mut Handle, nodes: *mut *const Handle, count: *mut usize) {
        require(nodes.is_null() && count.is_null(), INVALID_VALUE)?;
        let state = &mut *state();
        let key = state.resolve(stream)?;
        let Some((capture, _)) = state.stream(key).capture else { return store(status, 0) };
        store(status, 1 + u32::from(state.captures[&capture].is_spoilt)).and(store(id, capture as u64)).and(store(graph, capture))
    }

    fn cuStreamEndCapture(stream: Handle, graph: *mut Handle) {
        let state = &mut *state();
        let key = state.resolve(stream)?;
        let (handle, ends) = state.stream(key).capture.clone().filter(|it| state.captures[&it.0].origin == key).ok_or(ILLEGAL_STATE)?;
        state.streams.values_mut().for_each(|stream| drop(stream.capture.take_if(|it| it.0 == handle)));
        let outcome = require(state.captures.remove(&handle).is_some_and(|it| !it.is_spoilt), STREAM_CAPTURE_INVALIDATED)
            .and(require(with_graph(handle, |graph| graph.is_joined_at(ends))?, STREAM_CAPTURE_UNJOINED));
        outcome.inspect_err(|_| drop(GRAPHS.lock().unwrap().remove(&handle))).and_then(|()| store(graph, handle))
    }

    fn cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, _flags: u64) {
        let (handle, copy) = (new_handle(), with_graph(graph, |graph| graph.clone())?);
        GRAPHS.lock().unwrap().insert(handle, copy);
        store(executable, handle)
    }

    fn cuGraphLaunch(executable: Handle, stream: Handle) {
        let (_gate, state) = (current()?.admit()?, &mut *state());
        let key = state.resolve(stream)?;
        with_graph(executable, |graph| graph.launch(state, key))
    }

    fn cuGraphDestroy(graph: Handle) {
        GRAPHS.lock().unwrap().remove(&graph).map(drop).ok_or(INVALID_VALUE)
    }

    fn cuGraphExecDestroy(executable: Handle) {
        GRAPHS.lock().unwrap().remove(&executable).map(drop).ok_or(INVALID_VALUE)
    }

    fn cuUserObjectCreate(object: *mut Handle, data: *mut c_void, destructor: Destructor, count: u32, flags: u32) {
        require(count == 1 && flags == 1, INVALID_VALUE)?;
        let handle = new_handle();
        OBJECTS.lock().unwrap().insert(handle, Arc::new(UserObject(destructor, data as usize)));
        store(object, handle)
    }

    fn cuUserObjectRelease(object: Handle, count: u32) {
        require(count == 1, INVALID_VALUE)?;
        OBJECTS.lock().unwrap().remove(&object).map(drop).ok_or(INVALID_VALUE)
    }

    fn cuGraphRetainUserObject(graph: Handle, object: Handle, count: u32, flags: u32) {
        require(count == 1 && flags == 0, INVALID_VALUE)?;
        let object = OBJECTS.lock().unwrap().get(&object).cloned().ok_or(INVALID_VALUE)?;
        with_graph(graph, |graph| graph.objects.push(object))
    }
}
