//! Graphs, and the user objects that they keep alive.

use crate::handle::Handle;
use crate::job::{Completion, Work};
use crate::status::*;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, MutexGuard};

#[derive(Clone)]
pub enum Action {
    Work(Work),
    /// Waits for an event outside the graph.
    WaitForEvent(Handle),
    /// Records an event for work outside the graph.
    RecordEvent(Handle),
}

#[derive(Clone)]
pub struct Node {
    pub action: Action,
    /// The indices of the nodes that this one follows.
    pub dependencies: Vec<usize>,
}

pub type Destructor = Option<unsafe extern "C" fn(*mut c_void)>;

/// When the last reference to this is gone, its destructor runs on a thread of the driver.
pub struct UserObject {
    pub destructor: Destructor,
    pub data: usize,
}

impl Drop for UserObject {
    fn drop(&mut self) {
        let data = self.data;
        if let Some(destructor) = self.destructor {
            // SAFETY: the program gave this destructor for this data, and it is called once.
            std::thread::spawn(move || unsafe { destructor(data as *mut c_void) });
        }
    }
}

/// A graph or an executable graph. The latter is a copy of the former.
#[derive(Clone, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub user_objects: Vec<Arc<UserObject>>,
    /// Each launch of an executable graph waits for the one before.
    pub last_launch: Option<Completion>,
}

impl Graph {
    /// Returns whether every node is one of `ends`, or comes before one.
    pub fn is_joined_at(&self, ends: Vec<usize>) -> bool {
        let mut is_reached = vec![false; self.nodes.len()];
        let mut unvisited = ends;
        while let Some(node) = unvisited.pop() {
            if !is_reached[node] {
                is_reached[node] = true;
                unvisited.extend(&self.nodes[node].dependencies);
            }
        }
        !is_reached.contains(&false)
    }
}

/// Locks the table of all graphs.
pub fn graphs() -> MutexGuard<'static, BTreeMap<Handle, Graph>> {
    static GRAPHS: Mutex<BTreeMap<Handle, Graph>> = Mutex::new(BTreeMap::new());
    GRAPHS.lock().unwrap()
}

pub fn with_graph<T>(handle: Handle, action: impl FnOnce(&mut Graph) -> T) -> Outcome<T> {
    graphs().get_mut(&handle).map(action).ok_or(INVALID_VALUE)
}
