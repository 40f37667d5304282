//! Order in a group: where one call writes bytes that another reads or writes, the earlier takes effect first, and
//! calls that share nothing advance together.
//!
//! Most tests run on shared memory and again on TCP. A missing order shows as wrong data. A needless order shows as a
//! deadlock, because the peer makes the matching calls the other way round. Cycles between ranks are in
//! `timed/order_cycles.rs`. Read `chains.rs` first.

mod chains;
mod hazards;
mod local_ranks;
mod refusals;
mod unordered;
