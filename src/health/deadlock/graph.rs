//! The wait-for graph of the events that some roots depend on, and the search for cycles in it.
//!
//! An event that waits for nothing can happen. So can one whose awaited events all can, or one of them if that is
//! enough. All other events are *stuck*. Each stuck event waits for another, so a walk among them
//! ends in a cycle. Both steps take time in proportion to the edges.

use super::rules::{Event, Rules};
use std::collections::{HashMap, HashSet, VecDeque};

/// An index into [`WaitGraph::events`].
type Node = usize;

#[derive(Default)]
pub struct WaitGraph {
    /// The roots come first, and the rest follow in the order of their distance from them.
    events: Vec<Event>,
    nodes: HashMap<Event, Node>,
    awaited: Vec<Vec<Node>>,
    waiters: Vec<Vec<Node>>,
}

/// Which threads may make a rank's next call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Callers {
    /// Any thread may, so no program can end a cycle that is found.
    AnyThread,
    /// Only the thread that made the last call may.
    UsualThread,
}

impl WaitGraph {
    pub fn new(rules: &Rules, roots: impl IntoIterator<Item = Event>) -> Self {
        let mut graph = Self::default();
        for root in roots {
            graph.node_for(root);
        }
        let mut node = 0;
        while let Some(&event) = graph.events.get(node) {
            for awaited_event in rules.awaited_by(event) {
                let awaited = graph.node_for(awaited_event);
                graph.awaited[node].push(awaited);
                graph.waiters[awaited].push(node);
            }
            node += 1;
        }
        graph
    }

    fn node_for(&mut self, event: Event) -> Node {
        *self.nodes.entry(event).or_insert_with(|| {
            self.events.push(event);
            self.awaited.push(Vec::new());
            self.waiters.push(Vec::new());
            self.events.len() - 1
        })
    }

    pub fn events(&self) -> &[Event] {
        &self.events
    }

    pub fn cycle_finder(&self, callers: Callers) -> CycleFinder<'_> {
        CycleFinder {
            graph: self,
            is_stuck: self.find_stuck(callers),
            leads_to: vec![None; self.events.len()],
            cycles: Vec::new(),
        }
    }

    fn find_stuck(&self, callers: Callers) -> Vec<bool> {
        // For each event, how many more of its awaited events must be found able to happen.
        let mut missing = Vec::with_capacity(self.events.len());
        for (event, awaited) in self.events.iter().zip(&self.awaited) {
            missing.push(match event {
                Event::ThreadReturn { .. } if callers == Callers::AnyThread => 0,
                _ if event.needs_only_one() => awaited.len().min(1),
                _ => awaited.len(),
            });
        }
        let mut can_happen: Vec<Node> = (0..missing.len()).filter(|&node| missing[node] == 0).collect();
        while let Some(node) = can_happen.pop() {
            for &waiter in &self.waiters[node] {
                if missing[waiter] == 1 {
                    can_happen.push(waiter);
                }
                missing[waiter] = missing[waiter].saturating_sub(1);
            }
        }
        missing.into_iter().map(|count| count > 0).collect()
    }
}

/// Walks from stuck events to the cycles that hold them up. No event is walked twice.
pub struct CycleFinder<'a> {
    graph: &'a WaitGraph,
    is_stuck: Vec<bool>,
    /// Where the walk through each event has ended, if there has been one.
    leads_to: Vec<Option<WalkEnd>>,
    /// The cycles found so far. In each, an event waits for the next, and the last for the first.
    pub cycles: Vec<Vec<Event>>,
}

#[derive(Clone, Copy)]
enum WalkEnd {
    /// The event is at this position of the walk that is under way.
    OnPath(usize),
    /// The walk ended in the cycle with this index.
    Cycle(usize),
    NoCycle,
}

impl CycleFinder<'_> {
    /// Returns the index of a cycle that `root` is on or waits for. The root must be an event of the graph.
    pub fn cycle_behind(&mut self, root: Event) -> Option<usize> {
        let mut path = Vec::new();
        let mut next = Some(self.graph.nodes[&root]).filter(|&node| self.is_stuck[node]);
        let end = loop {
            let Some(node) = next else { break WalkEnd::NoCycle };
            match self.leads_to[node] {
                None => {}
                Some(WalkEnd::OnPath(position)) => {
                    self.cycles.push(path[position..].iter().map(|&node: &Node| self.graph.events[node]).collect());
                    break WalkEnd::Cycle(self.cycles.len() - 1);
                }
                Some(earlier_end) => break earlier_end,
            }
            self.leads_to[node] = Some(WalkEnd::OnPath(path.len()));
            path.push(node);
            next = self.next_stuck(node);
        };
        for node in path {
            self.leads_to[node] = Some(end);
        }
        match end {
            WalkEnd::Cycle(index) => Some(index),
            _ => None,
        }
    }

    /// Returns a stuck event that `node` waits for.
    ///
    /// The ranks of one collective wait for each other's progress in both directions. That is not the cycle that holds
    /// them up, so the walk skips to the nearest event outside the collective.
    fn next_stuck(&self, node: Node) -> Option<Node> {
        let mut skipped = HashSet::new();
        let mut unexplored = VecDeque::from([node]);
        while let Some(waiter) = unexplored.pop_front() {
            for &awaited in self.graph.awaited[waiter].iter().filter(|&&awaited| self.is_stuck[awaited]) {
                if !matches!(self.graph.events[awaited], Event::CollectiveProgress { .. }) {
                    return Some(awaited);
                }
                if skipped.insert(awaited) {
                    unexplored.push_back(awaited);
                }
            }
        }
        None
    }
}
