//! Finds the best placement in which each device has one run of consecutive entries, and the runs are in device order.
//!
//! Entries outside the runs are on the CPU. The best placement has the fewest bytes on the CPU. Among equals it has the least
//! cost there, because the CPU is taken to be the slowest stage. Among those, its slowest device takes the shortest time.
//!
//! Suppose that no device may take longer than some time limit. A device that starts at a given entry then does best to take
//! all the entries that it can. So one pass of dynamic programming, of O(devices x entries), gives the least load that is left
//! for the CPU. A bisection over the bits of an f64 finds the lowest time limit that leaves no more than having no limit does.
//! Most limits that it tries cut the entries as an earlier one did and need no pass, so it makes about
//! log(devices x entries) passes.

use super::tier::Tier;
use crate::error::{Result, ensure, error};
use crate::sys::heap;
use std::ops::{Add, RangeInclusive, Sub};

/// The table has (entries + 1) x (devices + 1) cells. With this many it takes 64 MiB.
const MAX_CELLS: usize = 1 << 22;
const VALID_SPEEDS: RangeInclusive<f64> = 1e-100..=1e100;

/// One part of a model.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub bytes: usize,
    /// The work of running the entry, in any unit.
    pub cost: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Device {
    /// The device can hold this many bytes.
    pub budget: usize,
    /// The device's time is the cost of its entries divided by this.
    pub speed: f64,
}

impl Device {
    /// Returns the largest cost that the device can run within a time limit.
    fn cost_limit(self, time_limit: f64) -> u64 {
        (time_limit * self.speed) as u64
    }

    fn can_take(self, load: Load, time_limit: f64) -> bool {
        load.bytes <= self.budget && load.cost <= self.cost_limit(time_limit)
    }
}

/// The sum of some entries. Loads are ordered by their bytes first, and then by their cost.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    bytes: usize,
    cost: u64,
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, cost: self.cost + other.cost }
    }
}

impl Sub for Load {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { bytes: self.bytes - other.bytes, cost: self.cost - other.cost }
    }
}

/// The outcome of filling the table for one time limit.
struct Pass {
    /// The least load that is left for the CPU.
    cpu_load: Load,
    /// For each device, the limits on its cost under which the pass would have gone the same way.
    equivalent_cost_limits: Vec<RangeInclusive<u64>>,
}

impl Pass {
    /// Whether a pass with this time limit would have the same outcome.
    fn also_holds_for(&self, time_limit: f64, devices: &[Device]) -> bool {
        let mut limits_and_devices = self.equivalent_cost_limits.iter().zip(devices);
        limits_and_devices.all(|(limits, device)| limits.contains(&device.cost_limit(time_limit)))
    }
}

struct Table<'a> {
    devices: &'a [Device],
    /// Item `e` is the load of the entries before entry `e`. The last item is the load of all entries.
    prefix_sums: Vec<Load>,
    /// The cell for device `d` and entry `e` holds the least load that the entries from `e` on leave for the CPU, if only the
    /// devices from `d` on take any. There is a last row for no devices, and a last column for no entries.
    cells: Vec<Load>,
}

impl<'a> Table<'a> {
    fn new(entries: impl ExactSizeIterator<Item = Entry>, devices: &'a [Device]) -> Result<Self> {
        let columns = entries.len() + 1;
        let cell_count = columns * (devices.len() + 1);
        let mut prefix_sums = Vec::new();
        heap::make_room(&mut prefix_sums, columns)?;
        let mut cells = Vec::new();
        heap::make_room(&mut cells, cell_count)?;
        cells.resize(cell_count, Load::default());

        let overflow = || error!(InvalidArgument, "the entries' bytes or costs add up to 2^64 or more");
        let mut total = Load::default();
        prefix_sums.push(total);
        for entry in entries {
            total.bytes = total.bytes.checked_add(entry.bytes).ok_or_else(overflow)?;
            total.cost = total.cost.checked_add(entry.cost).ok_or_else(overflow)?;
            prefix_sums.push(total);
        }
        Ok(Self { devices, prefix_sums, cells })
    }

    fn entry_count(&self) -> usize {
        self.prefix_sums.len() - 1
    }

    /// Returns the load of the entries from `start` to just before `end`.
    fn load(&self, start: usize, end: usize) -> Load {
        self.prefix_sums[end] - self.prefix_sums[start]
    }

    fn cell(&self, device: usize, entry: usize) -> Load {
        self.cells[device * self.prefix_sums.len() + entry]
    }

    fn set_cell(&mut self, device: usize, entry: usize, cpu_load: Load) {
        self.cells[device * self.prefix_sums.len() + entry] = cpu_load;
    }

    /// Returns what a cell would hold if its entry went to the CPU.
    fn cell_if_skipped(&self, device: usize, entry: usize) -> Load {
        self.load(entry, entry + 1) + self.cell(device, entry + 1)
    }

    /// Fills the table for a time limit, from the last row to the first.
    fn fill(&mut self, time_limit: f64) -> Pass {
        let device_count = self.devices.len();
        for entry in 0..self.entry_count() {
            self.set_cell(device_count, entry, self.load(entry, self.entry_count()));
        }
        let mut equivalent_cost_limits = Vec::with_capacity(device_count);
        for device in (0..device_count).rev() {
            equivalent_cost_limits.push(self.fill_row(device, time_limit));
        }
        equivalent_cost_limits.reverse();
        Pass { cpu_load: self.cell(0, 0), equivalent_cost_limits }
    }

    /// Fills one device's row, and returns the limits on its cost that would have given the same row.
    fn fill_row(&mut self, device: usize, time_limit: f64) -> RangeInclusive<u64> {
        let budget = self.devices[device].budget;
        let cost_limit = self.devices[device].cost_limit(time_limit);
        let mut lowest_limit = 0;
        let mut highest_limit = u64::MAX;
        // The longest run that the device can take from `start` ends just before `end`, which can only fall as `start` does.
        let mut end = self.entry_count();
        for start in (0..self.entry_count()).rev() {
            loop {
                let run = self.load(start, end);
                if run.bytes <= budget {
                    if run.cost <= cost_limit {
                        lowest_limit = lowest_limit.max(run.cost);
                        break;
                    }
                    highest_limit = highest_limit.min(run.cost - 1);
                }
                end -= 1;
            }
            let if_taken = self.cell(device + 1, end);
            self.set_cell(device, start, if_taken.min(self.cell_if_skipped(device, start)));
        }
        lowest_limit..=highest_limit
    }

    /// Returns the lowest time limit that leaves no more for the CPU than having no limit does.
    fn lowest_sufficient_time_limit(&mut self) -> f64 {
        // Positive floats are ordered as their bits are.
        let mut low = 0;
        let mut high = f64::INFINITY.to_bits();
        let mut sufficient_pass = self.fill(f64::INFINITY);
        let mut insufficient_pass: Option<Pass> = None;
        while low < high {
            let middle = u64::midpoint(low, high);
            let time_limit = f64::from_bits(middle);
            if sufficient_pass.also_holds_for(time_limit, self.devices) {
                high = middle;
            } else if insufficient_pass.as_ref().is_some_and(|pass| pass.also_holds_for(time_limit, self.devices)) {
                low = middle + 1;
            } else {
                let pass = self.fill(time_limit);
                if pass.cpu_load == sufficient_pass.cpu_load {
                    sufficient_pass = pass;
                    high = middle;
                } else {
                    insufficient_pass = Some(pass);
                    low = middle + 1;
                }
            }
        }
        f64::from_bits(high)
    }

    /// Returns the best placement under a time limit. Of equal ones, it prefers the first devices for the first entries.
    fn best_placement(&mut self, time_limit: f64) -> Vec<Tier> {
        self.fill(time_limit);
        let mut tiers = Vec::with_capacity(self.entry_count());
        for (index, device) in self.devices.iter().enumerate() {
            for start in tiers.len()..self.entry_count() {
                let can_take_up_to = |&sum: &Load| device.can_take(sum - self.prefix_sums[start], time_limit);
                let end = start + self.prefix_sums[start + 1..].partition_point(can_take_up_to);
                let best = self.cell(index, start);
                let skipping_is_best = best == self.cell_if_skipped(index, start);
                let taking_is_best = end > start && best == self.cell(index + 1, end);
                if taking_is_best || !skipping_is_best {
                    // If the run is empty, the device stays unused and the next one starts at the same entry.
                    tiers.resize(end, Some(index));
                    break;
                }
                tiers.push(None);
            }
        }
        tiers.resize(self.entry_count(), None);
        tiers
    }
}

/// Returns the best place for each entry, where each device gets one run of consecutive entries, in device order.
///
/// It leaves as few bytes as possible to the CPU, then as little cost, and then makes the slowest device as fast as possible.
pub fn plan(entries: impl ExactSizeIterator<Item = Entry>, devices: &[Device]) -> Result<Vec<Tier>> {
    let entry_count = entries.len();
    let device_count = devices.len();
    ensure!(
        entry_count.saturating_add(1).saturating_mul(device_count + 1) <= MAX_CELLS,
        InvalidArgument,
        "{entry_count} entries on {device_count} devices are too many: (entries + 1) x (devices + 1) may be 2^22"
    );
    for (index, Device { speed, .. }) in devices.iter().enumerate() {
        ensure!(
            VALID_SPEEDS.contains(speed),
            InvalidArgument,
            "the speed of device {index} is {speed:?}; give one from 1e-100 to 1e100"
        );
    }
    let mut table = Table::new(entries, devices)?;
    let time_limit = table.lowest_sufficient_time_limit();
    Ok(table.best_placement(time_limit))
}
