use super::boundary::{array, call};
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
        let (entries, devices) = (nEntries as usize, nDevices as usize);
        // SAFETY: the caller's arrays are NULL, or have a value for each entry or device.
        unsafe {
            let (bytes, budgets) =
                (array("entryBytes", entryBytes, entries)?, array("deviceBudgets", deviceBudgets, devices)?);
            let costs = (!entryCosts.is_null()).then(|| array("entryCosts", entryCosts, entries)).transpose()?;
            let speeds = (!deviceSpeeds.is_null()).then(|| array("deviceSpeeds", deviceSpeeds, devices)).transpose()?;
            ensure!(
                entries == 0 || !deviceForEntry.is_null(),
                InvalidArgument,
                "the argument `deviceForEntry` is NULL"
            );
            let entry = |at: usize| Entry { bytes: bytes[at], cost: costs.map_or(bytes[at] as u64, |costs| costs[at]) };
            let device = |at: usize| Device { budget: budgets[at], speed: speeds.map_or(1.0, |speeds| speeds[at]) };
            let tiers = placement::plan((0..entries).map(entry), &Vec::from_iter((0..devices).map(device)))?;
            for (entry, tier) in tiers.into_iter().enumerate() {
                deviceForEntry.add(entry).write(tier.map_or(GXCL_PLACEMENT_CPU, |device| device as c_int));
            }
        }
        Ok(())
    })
}
