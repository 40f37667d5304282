//! Copies bytes by the method that is fastest here and now.
//!
//! Which method that is depends on the CPU, and even more on how near the core is that last held the bytes. On one
//! machine streaming stores take twice as long as ordinary ones between two cores of a chiplet, and a third as long
//! between chiplets. A hypervisor can move a core at any time. So gxcl times the methods while it runs, and goes on doing
//! so. The choice is local to a rank, and changes no bits.
//!
//! Read `method.rs` first, which has the methods. `tuner.rs` decides when to time which candidate, and
//! `sys::tuned_copier` joins the two for a caller that makes one kind of copy again and again.

mod method;
mod tuner;

pub use method::CopyMethod;
pub(super) use method::copy;
pub use tuner::{Choice, MIN_TUNED_BYTES, STREAMING_PENALTY, Tuner, exceeds_caches};
