//! Runs the library's lock-free protocols under every interleaving and reordering that loom explores.
//!
//! The protocols are the library's own files. Each takes its atomics from `super::atomic`, which here is loom's.

use loom::sync::atomic;

#[path = "../src/comm/handover/protocol.rs"]
mod handover;
#[path = "../src/health/status/ring.rs"]
mod ring;
#[path = "../src/transport/shm/order/sleepers.rs"]
mod sleepers;
#[expect(dead_code, reason = "only the counters use one of its methods")]
#[path = "../src/transport/shm/order/steps.rs"]
mod steps;

#[path = "loom/communicator.rs"]
mod communicator;
#[path = "loom/model.rs"]
mod model;
#[path = "loom/segment.rs"]
mod segment;
