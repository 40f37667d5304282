//! Links the `gxcl` crate into `libgxcl.so` and `libgxcl.a`.
//!
//! These libraries hold all the Rust code that they run, so they can set Rust's global allocator, and the manifest turns
//! on the `allocator` feature for them. As a package of their own, they force neither that allocator nor their link
//! settings on a Rust program that depends on `gxcl`.

pub use gxcl::capi::*;
