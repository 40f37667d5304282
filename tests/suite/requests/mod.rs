//! Requests: groups that are ended with `gxclGroupEndAsync`, and advance while the program does something else.
//!
//! Most tests run on shared memory and again on TCP. Ranks order their steps with a shared `Counter`, so a request that
//! fails to advance, or that holds up another call, shows as a hang. Read `support/request.rs` first, and then
//! `progress.rs`.

mod callbacks;
mod contents;
mod destroy;
mod failures;
mod handles;
mod independence;
mod progress;
mod resources;
mod threads;
