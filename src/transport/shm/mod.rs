//! Shared memory: the board that the ranks of one host map, and the lanes and loans that hang off it.

pub mod arena;
mod board;
mod fate;
mod journal;
mod lane;
mod loans;

pub use board::{Awaited, Board, HeldLifeline};
pub use fate::Departure;
pub use journal::History;
pub use lane::LaneLink;
pub use loans::{Borrower, Role};
