//! First-in, first-out queues by key, for matching sends with receives in constant time.

use crate::types::FastMap;
use slab::Slab;
use std::collections::hash_map::Entry;
use std::hash::Hash;

/// The queues are linked lists in one slab. So an empty queue takes no memory, and the steady state allocates nothing.
pub struct KeyedQueues<K, V> {
    ends: FastMap<K, Ends>,
    nodes: Slab<Node<K, V>>,
}

struct Ends {
    first: usize,
    last: usize,
}

struct Node<K, V> {
    key: K,
    value: V,
    previous: Option<usize>,
    next: Option<usize>,
}

/// Names a value for as long as it is queued.
#[derive(Clone, Copy)]
pub struct Position(usize);

impl<K, V> Default for KeyedQueues<K, V> {
    fn default() -> Self {
        Self { ends: FastMap::default(), nodes: Slab::new() }
    }
}

impl<K: Copy + Eq + Hash, V: Copy> KeyedQueues<K, V> {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn clear(&mut self) {
        self.ends.clear();
        self.nodes.clear();
    }

    /// The values of all queues, in no particular order.
    pub fn values(&self) -> impl Iterator<Item = V> {
        self.nodes.iter().map(|(_, node)| node.value)
    }

    pub fn push(&mut self, key: K, value: V) -> Position {
        let index = self.nodes.insert(Node { key, value, previous: None, next: None });
        match self.ends.entry(key) {
            Entry::Vacant(vacant) => {
                vacant.insert(Ends { first: index, last: index });
            }
            Entry::Occupied(mut occupied) => {
                let ends = occupied.get_mut();
                self.nodes[ends.last].next = Some(index);
                self.nodes[index].previous = Some(ends.last);
                ends.last = index;
            }
        }
        Position(index)
    }

    /// The oldest value with this key.
    #[inline]
    pub fn front(&self, key: K) -> Option<(Position, V)> {
        let first = self.ends.get(&key)?.first;
        Some((Position(first), self.nodes[first].value))
    }

    pub fn pop(&mut self, key: K) -> Option<V> {
        let (position, _) = self.front(key)?;
        Some(self.remove(position))
    }

    pub fn remove(&mut self, position: Position) -> V {
        let Node { key, value, previous, next } = self.nodes.remove(position.0);
        if let Some(previous) = previous {
            self.nodes[previous].next = next;
        }
        if let Some(next) = next {
            self.nodes[next].previous = previous;
        }
        if let Entry::Occupied(mut ends) = self.ends.entry(key) {
            match (previous, next) {
                (None, None) => drop(ends.remove()),
                (None, Some(next)) => ends.get_mut().first = next,
                (Some(previous), None) => ends.get_mut().last = previous,
                (Some(_), Some(_)) => {}
            }
        }
        value
    }
}

#[test]
fn each_key_keeps_its_order_through_removals() {
    let mut queues = KeyedQueues::default();
    let positions: Vec<_> = (0..10).map(|value| queues.push(value % 2, value)).collect();
    for removed in [0, 4, 8, 3] {
        assert_eq!(queues.remove(positions[removed]), removed);
    }
    queues.push(0, 10);
    let mut drain = |key| std::iter::from_fn(|| queues.pop(key)).collect::<Vec<_>>();
    assert_eq!(drain(0), [2, 6, 10]);
    assert_eq!(drain(1), [1, 5, 7, 9]);
    assert!(queues.is_empty());
}
