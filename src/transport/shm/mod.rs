//! Shared memory: the board that the ranks of one host map, and the lanes and loans that hang off it.

mod activity;
pub mod arena;
mod board;
mod fate;
mod journal;
mod lane;
mod layout;
mod loans;
mod order;
mod presence;

pub use board::{Board, Chart};
pub use fate::Departure;
pub use journal::{Entry, Journal};
pub use lane::LaneLink;
pub use layout::Seat;
pub use loans::{Borrower, Role};
pub use order::{Awaited, Floor};
pub use presence::HeldLifeline;
