//! The layer exchange, and gather-to-root: collectives whose receivers do not know the sizes in advance.
//!
//! Each rank has a *payload* for each peer, which is a list of *parts*. An *early* part travels whole, before any bulk
//! data. A *bulk* part is divided into as many *chunks* as the call's chunk map has, so that a receiver can work on one
//! chunk while the next is on its way.
//!
//! First an ordinary all-to-all, or gather, carries a summary of each payload. It is recorded under the exchange's
//! descriptor, so it is where the ranks agree. Each receiver then takes its buffers from a pool, and each payload flows
//! down the pair's link for collectives: its table of sizes, its early parts, and its bulk parts chunk by chunk,
//! straight to their places. A link keeps order, so how far each link has come says which chunks are complete. Nothing
//! waits for the caller's work on the chunks.
//!
//! The code runs on whichever thread drives the call. Read `engine.rs` first, and then `outgoing.rs` and `incoming.rs`.

mod cursor;
mod engine;
mod incoming;
mod layout;
mod outgoing;
mod pool;
mod raw;

pub use engine::Exchange;
pub use pool::Pool;
pub use raw::{RawPart, RawPayload};
