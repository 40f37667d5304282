//! The map that gxcl uses wherever the order of the keys does not matter.

/// A map with a fast hash function. Its seed is fixed, so that a simulation repeats exactly. Prefer it to a `BTreeMap`,
/// each type of which adds a noticeable time to the build.
pub type FastMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
