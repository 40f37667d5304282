//! Finds out from a crate's source text which file imports what from which, for tests/layers.rs.
//!
//! `modules.rs` parses the crate into a tree of modules; read it first. `resolve.rs` follows each path to the file that
//! defines its name, and `cycles.rs` looks for cycles among the results. Nothing here knows types, so a method call is
//! not an import, even if the `impl` block is in another file.

mod cycles;
mod modules;
mod resolve;

pub use cycles::{file_cycles, folder_cycles};
pub use modules::{Crate, Sources};
pub use resolve::{Import, imports, paths_from_root};
