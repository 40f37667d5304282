//! The layer placement API of ds4. `include/ds4_layer_pack.h` is generated from this module.

use crate::placement::ds4::{Report, pack};
use libc::FILE;
use std::ffi::c_int;
use std::fmt::Write;
use std::slice::from_raw_parts;

pub const DS4_LAYER_PACK_MAX_GPUS: usize = 16;
/// The device of an entry that fits no GPU.
pub const DS4_LAYER_PACK_CPU: c_int = -1;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ds4_layer_pack_config {
    pub gpu_budget_bytes: [usize; DS4_LAYER_PACK_MAX_GPUS],
    pub n_gpus: c_int,
}

/// Fills the caller's device_for_entry. Entries are taken in order; one that does not fit what is left of a GPU moves on
/// to the next, never back, and after the last to the CPU. It returns 1 for a NULL pointer, else 2 for a negative count,
/// else 3 for n_gpus outside 0 to 16, else 0. It keeps nothing and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ds4_compute_layer_placement(
    entry_bytes: *const usize,
    n_entries: c_int,
    cfg: *const ds4_layer_pack_config,
    device_for_entry: *mut c_int,
) -> c_int {
    if entry_bytes.is_null() || cfg.is_null() || device_for_entry.is_null() {
        return 1;
    }
    let Ok(count) = usize::try_from(n_entries) else { return 2 };
    // SAFETY: the caller's pointer is valid, since it is not NULL.
    let config = unsafe { cfg.read() };
    let Some(budgets) = config.gpu_budget_bytes.get(..config.n_gpus as usize) else { return 3 };
    // SAFETY: the caller's array has `count` values.
    let sizes = (0..count).map(|entry| unsafe { entry_bytes.add(entry).read() });
    for (entry, gpu) in pack(sizes, budgets).enumerate() {
        let device = gpu.map_or(DS4_LAYER_PACK_CPU, |gpu| gpu as c_int);
        // SAFETY: the caller's array has room for `count` values.
        unsafe { device_for_entry.add(entry).write(device) };
    }
    0
}

struct Stdio(*mut FILE);

impl Write for Stdio {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        // SAFETY: the stream is the caller's, and open.
        unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), self.0) };
        Ok(())
    }
}

/// Writes a line for each GPU to out, and one for the CPU if it has entries. Usage is left out if gpu_used_bytes or
/// gpu_budget_bytes is NULL, and entry_bytes is ignored. It does nothing if out or device_for_entry is NULL. It keeps
/// nothing, and blocks only as fwrite does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ds4_layer_pack_print(
    out: *mut FILE,
    device_for_entry: *const c_int,
    n_entries: c_int,
    n_layers: c_int,
    entry_bytes: *const usize,
    gpu_used_bytes: *const usize,
    gpu_budget_bytes: *const usize,
    n_gpus: c_int,
) {
    let _ = entry_bytes;
    if out.is_null() || device_for_entry.is_null() {
        return;
    }
    // SAFETY: the caller's array has a value for each entry.
    let placement = unsafe { from_raw_parts(device_for_entry, n_entries.max(0) as usize) };
    let mut usage = None;
    if !gpu_used_bytes.is_null() && !gpu_budget_bytes.is_null() {
        let gpu_count = n_gpus.max(0) as usize;
        // SAFETY: the caller's arrays have a value for each GPU.
        usage =
            Some(unsafe { [from_raw_parts(gpu_used_bytes, gpu_count), from_raw_parts(gpu_budget_bytes, gpu_count)] });
    }
    let report = Report { placement, layers: n_layers, gpus: n_gpus, usage };
    let _ = std::panic::catch_unwind(|| write!(Stdio(out), "{report}"));
}
