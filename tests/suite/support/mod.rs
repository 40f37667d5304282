pub mod call;
pub mod cases;
mod comm;
pub mod lab;
pub mod malloc;
mod process;

pub use comm::*;
pub use gxcl::capi::gxclResult_t::*;
pub use gxcl::capi::*;
pub use process::*;
pub use std::ptr::{null, null_mut};
pub use std::time::Duration;

pub fn sleep_ms(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}
