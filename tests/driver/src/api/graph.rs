//! The entry points for captures, graphs and user objects.

use super::entry::{exports, store};
use crate::device::Device;
use crate::graph::{Destructor, Graph, UserObject, graphs, with_graph};
use crate::handle::{Handle, new_handle};
use crate::status::*;
use crate::streams::{CAPTURE_MODE, Capture, CapturedTail, Streams};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

const CAPTURE_STATUS_NONE: u32 = 0;
const CAPTURE_STATUS_ACTIVE: u32 = 1;
const CAPTURE_STATUS_INVALIDATED: u32 = 2;
const NO_DESTRUCTOR_SYNC: u32 = 1;

/// The program's own reference to each user object. The model allows it only one.
static USER_OBJECTS: Mutex<BTreeMap<Handle, Arc<UserObject>>> = Mutex::new(BTreeMap::new());

fn destroy_graph(handle: Handle) -> Outcome {
    let removed = graphs().remove(&handle);
    require(removed.is_some(), INVALID_VALUE)
}

/// Ends the capture that began on a stream, and returns the handle of its graph.
fn end_capture(stream: Handle) -> Outcome<Handle> {
    let mut streams = Streams::lock();
    let key = streams.resolve(stream)?;
    let CapturedTail { capture: handle, nodes } = streams.stream(key).captured_tail.clone().ok_or(ILLEGAL_STATE)?;
    require(streams.captures[&handle].origin == key, ILLEGAL_STATE)?;
    let is_invalidated = streams.captures[&handle].is_invalidated;
    streams.captures.remove(&handle);
    for stream in streams.streams.values_mut() {
        stream.captured_tail.take_if(|tail| tail.capture == handle);
    }
    let is_joined = with_graph(handle, |graph| graph.is_joined_at(nodes))?;
    if is_invalidated || !is_joined {
        destroy_graph(handle)?;
        return Err(if is_invalidated { STREAM_CAPTURE_INVALIDATED } else { STREAM_CAPTURE_UNJOINED });
    }
    Ok(handle)
}

exports! {
    fn cuThreadExchangeStreamCaptureMode(mode: *mut u32) {
        let previous = CAPTURE_MODE.replace(*mode);
        store(mode, previous)
    }

    fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) {
        let mut streams = Streams::lock();
        let origin = streams.resolve(stream)?;
        require(!streams.is_legacy(origin), STREAM_CAPTURE_UNSUPPORTED)?;
        require(streams.capture_of(origin).is_none(), ILLEGAL_STATE)?;
        let handle = new_handle();
        let thread = std::thread::current().id();
        streams.stream(origin).captured_tail = Some(CapturedTail { capture: handle, nodes: Vec::new() });
        streams.captures.insert(handle, Capture { origin, thread, mode, is_invalidated: false });
        graphs().insert(handle, Graph::default());
        Ok(())
    }

    fn cuStreamGetCaptureInfo_v2(
        stream: Handle, status: *mut u32, id: *mut u64, graph: *mut Handle, nodes: *mut *const Handle,
        count: *mut usize,
    ) {
        require(nodes.is_null() && count.is_null(), INVALID_VALUE)?;
        let mut streams = Streams::lock();
        let key = streams.resolve(stream)?;
        let Some(capture) = streams.capture_of(key) else { return store(status, CAPTURE_STATUS_NONE) };
        let is_invalidated = streams.captures[&capture].is_invalidated;
        store(status, if is_invalidated { CAPTURE_STATUS_INVALIDATED } else { CAPTURE_STATUS_ACTIVE })?;
        store(id, capture as u64)?;
        store(graph, capture)
    }

    fn cuStreamEndCapture(stream: Handle, graph: *mut Handle) {
        store(graph, end_capture(stream)?)
    }

    fn cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, _flags: u64) {
        let copy = with_graph(graph, |graph| graph.clone())?;
        let handle = new_handle();
        graphs().insert(handle, copy);
        store(executable, handle)
    }

    fn cuGraphLaunch(executable: Handle, stream: Handle) {
        let _submission = Device::current()?.lock_for_submission()?;
        let mut streams = Streams::lock();
        let key = streams.resolve(stream)?;
        with_graph(executable, |graph| streams.launch_graph(key, graph))
    }

    fn cuGraphDestroy(graph: Handle) {
        destroy_graph(graph)
    }

    fn cuGraphExecDestroy(executable: Handle) {
        destroy_graph(executable)
    }

    fn cuUserObjectCreate(object: *mut Handle, data: *mut c_void, destructor: Destructor, count: u32, flags: u32) {
        require(count == 1 && flags == NO_DESTRUCTOR_SYNC, INVALID_VALUE)?;
        let handle = new_handle();
        USER_OBJECTS.lock().unwrap().insert(handle, Arc::new(UserObject { destructor, data: data as usize }));
        store(object, handle)
    }

    fn cuUserObjectRelease(object: Handle, count: u32) {
        require(count == 1, INVALID_VALUE)?;
        let removed = USER_OBJECTS.lock().unwrap().remove(&object);
        require(removed.is_some(), INVALID_VALUE)
    }

    fn cuGraphRetainUserObject(graph: Handle, object: Handle, count: u32, flags: u32) {
        require(count == 1 && flags == 0, INVALID_VALUE)?;
        let object = USER_OBJECTS.lock().unwrap().get(&object).cloned().ok_or(INVALID_VALUE)?;
        with_graph(graph, |graph| graph.user_objects.push(object))
    }
}
