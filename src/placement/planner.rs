//! The best placement in which each device has one run of entries, and the runs are in device order.
//!
//! Entries outside the runs are on the CPU. Best means the fewest bytes there; then, since the CPU is taken to be the
//! slowest stage, the least cost there; then the shortest slowest stage on a device.
//!
//! Under a limit on a stage's time, a device that starts at an entry does best to take all that it can, so one pass over
//! the entries for each device gives the least that is left to the CPU. A bisection over the bits of an f64 finds the
//! lowest limit that leaves no more than no limit does. Most of its limits cut the entries as an earlier one did, and
//! need no pass, so it takes about log(devices x entries) of them.

use super::Tier;
use crate::error::{Result, ensure, error};
use crate::sys::heap;
use std::ops::RangeInclusive;

/// Of (entries + 1) x (devices + 1). The table then takes 64 MiB.
const MOST_CELLS: usize = 1 << 22;

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub bytes: usize,
    /// The work of running it, in any unit.
    pub cost: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Device {
    pub budget: usize,
    /// A stage takes its cost divided by this.
    pub speed: f64,
}

/// Bytes in the high half and cost in the low one, so that they add and compare together.
type Load = u128;

struct Table<'a> {
    devices: &'a [Device],
    /// The load of the entries before each, and of all.
    before: Vec<Load>,
    /// By device and entry: the least that goes to the CPU of the entries from that on, given the devices from that on.
    left_over: Vec<Load>,
}

fn cost_limit(device: Device, time: f64) -> u64 {
    (time * device.speed) as u64
}

/// Whether a device can hold a load, and run it within a time.
fn capacity(device: Device, time: f64) -> impl Fn(Load) -> bool {
    let cost = cost_limit(device, time);
    move |load| (load >> 64) as usize <= device.budget && load as u64 <= cost
}

struct Pass {
    /// To the CPU, in all.
    left_over: Load,
    /// For each device, from the last, limits of cost under which the pass would have gone the same way.
    alike: Vec<RangeInclusive<u64>>,
}

impl Pass {
    fn covers(&self, devices: &[Device], time: f64) -> bool {
        self.alike.iter().zip(devices.iter().rev()).all(|(limits, &device)| limits.contains(&cost_limit(device, time)))
    }
}

impl Table<'_> {
    fn fill(&mut self, time: f64) -> Pass {
        let mut alike = Vec::with_capacity(self.devices.len());
        let (before, entries) = (&self.before, self.before.len() - 1);
        let mut rows = self.left_over.chunks_exact_mut(entries + 1).rev();
        let mut later = rows.next().expect("there is a row for no device");
        later.iter_mut().zip(before).for_each(|(cell, load)| *cell = before[entries] - load);
        for (row, &device) in rows.zip(self.devices.iter().rev()) {
            let (limit, mut end, mut lowest, mut highest) = (cost_limit(device, time), entries, 0, u64::MAX);
            for start in (0..entries).rev() {
                loop {
                    let load = before[end] - before[start];
                    let (is_held, cost) = ((load >> 64) as usize <= device.budget, load as u64);
                    if is_held && cost <= limit {
                        lowest = lowest.max(cost);
                        break;
                    }
                    (highest, end) = (if is_held { highest.min(cost - 1) } else { highest }, end - 1);
                }
                row[start] = later[end].min(row[start + 1] + (before[start + 1] - before[start]));
            }
            alike.push(lowest..=highest);
            later = row;
        }
        Pass { left_over: later[0], alike }
    }

    /// Follows the last fill. Of equal placements it gives the one that uses the first devices for the first entries.
    fn trace(&self, time: f64) -> Vec<Tier> {
        let (before, entries) = (&self.before, self.before.len() - 1);
        let cell = |device: usize, entry: usize| self.left_over[device * (entries + 1) + entry];
        let mut tiers = Vec::with_capacity(entries);
        for (index, &device) in self.devices.iter().enumerate() {
            let fits = capacity(device, time);
            for start in tiers.len()..entries {
                let end = start + before[start + 1..].partition_point(|load| fits(load - before[start]));
                let may_skip = cell(index, start) == cell(index, start + 1) + (before[start + 1] - before[start]);
                if !may_skip || (end > start && cell(index, start) == cell(index + 1, end)) {
                    tiers.resize(end, Some(index));
                    break;
                }
                tiers.push(None);
            }
        }
        tiers.resize(entries, None);
        tiers
    }
}

pub fn plan(entries: impl ExactSizeIterator<Item = Entry>, devices: &[Device]) -> Result<Vec<Tier>> {
    let (count, cells) = (entries.len(), (entries.len() + 1).saturating_mul(devices.len() + 1));
    ensure!(
        cells <= MOST_CELLS,
        InvalidArgument,
        "{count} entries on {} devices are too many: (entries + 1) x (devices + 1) may be 2^22",
        devices.len()
    );
    if let Some(index) = devices.iter().position(|device| !(1e-100..=1e100).contains(&device.speed)) {
        let speed = devices[index].speed;
        return Err(error!(InvalidArgument, "the speed of device {index} is {speed:?}; give one from 1e-100 to 1e100"));
    }
    let (mut table, mut total) = (Table { devices, before: Vec::new(), left_over: Vec::new() }, (0usize, 0u64));
    heap::make_room(&mut table.before, count + 1)?;
    heap::make_room(&mut table.left_over, cells)?;
    table.left_over.resize(cells, 0);
    table.before.push(0);
    for Entry { bytes, cost } in entries {
        let sums = total.0.checked_add(bytes).zip(total.1.checked_add(cost));
        total = sums.ok_or_else(|| error!(InvalidArgument, "the entries' bytes or costs add up to 2^64 or more"))?;
        table.before.push((total.0 as Load) << 64 | Load::from(total.1));
    }
    // Positive floats are in the order of their bits.
    let (mut low, mut high) = (0, f64::INFINITY.to_bits());
    let (mut enough, mut short) = (table.fill(f64::INFINITY), None::<Pass>);
    while low < high {
        let middle = low.midpoint(high);
        let time = f64::from_bits(middle);
        if enough.covers(devices, time) {
            high = middle;
        } else if short.as_ref().is_some_and(|pass| pass.covers(devices, time)) {
            low = middle + 1;
        } else {
            match table.fill(time) {
                pass if pass.left_over == enough.left_over => (enough, high) = (pass, middle),
                pass => (short, low) = (Some(pass), middle + 1),
            }
        }
    }
    table.fill(f64::from_bits(high));
    Ok(table.trace(f64::from_bits(high)))
}
