//! The planner of layer placement.

use super::boundary::{array, call, check_not_null, optional_array};
use super::types::gxclResult_t;
use crate::error::ensure;
use crate::placement::{self, Device, Entry};
use std::ffi::c_int;

/// The device of an entry that stays on the CPU.
pub const GXCL_PLACEMENT_CPU: c_int = -1;

/// Gives each device one run of entries, in device order and within its budget of bytes, and the rest to the CPU. Of all
/// such placements it finds one with the fewest bytes on the CPU, then the least cost there, then the shortest slowest
/// stage, where a stage takes its entries' costs divided by its device's speed. Costs are in any unit; NULL means the
/// bytes. NULL speeds are equal. (nEntries + 1) x (nDevices + 1) may be 2^22, and nDevices 4096. It fills the caller's
/// deviceForEntry, keeps nothing and waits for no rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclPlanPlacement(
    entryBytes: *const usize,
    entryCosts: *const u64,
    nEntries: c_int,
    deviceBudgets: *const usize,
    deviceSpeeds: *const f64,
    nDevices: c_int,
    deviceForEntry: *mut c_int,
) -> gxclResult_t {
    call("PlanPlacement", || {
        ensure!(nEntries >= 0, InvalidArgument, "the count of entries is {nEntries}");
        ensure!((0..=4096).contains(&nDevices), InvalidArgument, "{nDevices} devices are out of range: give 0 to 4096");
        let entry_count = nEntries as usize;
        let device_count = nDevices as usize;
        // SAFETY: the caller's array is NULL, or has a value for each entry.
        let bytes = unsafe { array("entryBytes", entryBytes, entry_count) }?;
        // SAFETY: the caller's array is NULL, or has a value for each device.
        let budgets = unsafe { array("deviceBudgets", deviceBudgets, device_count) }?;
        // SAFETY: the caller's array is NULL, or has a value for each entry.
        let costs = unsafe { optional_array("entryCosts", entryCosts, entry_count) }?;
        // SAFETY: the caller's array is NULL, or has a value for each device.
        let speeds = unsafe { optional_array("deviceSpeeds", deviceSpeeds, device_count) }?;
        if entry_count != 0 {
            check_not_null("deviceForEntry", deviceForEntry)?;
        }

        let entries = (0..entry_count).map(|index| {
            let cost = costs.map_or(bytes[index] as u64, |costs| costs[index]);
            Entry { bytes: bytes[index], cost }
        });
        let mut devices = Vec::with_capacity(device_count);
        for (index, &budget) in budgets.iter().enumerate() {
            let speed = speeds.map_or(1.0, |speeds| speeds[index]);
            devices.push(Device { budget, speed });
        }
        for (entry, device) in placement::plan(entries, &devices)?.into_iter().enumerate() {
            let device = device.map_or(GXCL_PLACEMENT_CPU, |device| device as c_int);
            // SAFETY: the caller's array has room for each entry.
            unsafe { deviceForEntry.add(entry).write(device) };
        }
        Ok(())
    })
}
