//! Finding out what is wrong. It is given the time, and reaches peers only through the fabric.

mod cycle;
mod escort;
mod mismatch;
mod monitor;
mod probe;
mod roll;
mod stopwatch;
mod survey;
mod wait;

pub use escort::Escort;
pub use mismatch::{audit, canvass, compare, mismatch};
pub use monitor::Monitor;
pub use roll::{Farewell, call_roll, departure_before_call, lost_ranks};
pub use stopwatch::Stopwatch;
pub use survey::Survey;
pub use wait::{Need, Reason, Wait};
