//! The best placement in which each device has one run of entries, and the runs are in device order.
//!
//! Entries outside the runs are on the CPU. Best means the fewest bytes there; then, since the CPU is taken to be the
//! slowest stage, the least cost there; then the shortest slowest stage on a device.
//!
//! Under a limit on a stage's time, a device that starts at an entry does best to take all that it can, so one pass over
//! the entries for each device gives the least that is left to the CPU. A bisection over the bits of an f64 finds the
//! lowest limit that leaves no more than no limit does. That is 64 x devices x entries steps.

use super::Tier;
use crate::error::{Result, ensure, error};
use crate::sys::heap;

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

/// Whether a device can hold a load, and run it within a time.
fn capacity(device: Device, time: f64) -> impl Fn(Load) -> bool {
    let cost = (time * device.speed) as u64;
    move |load| (load >> 64) as usize <= device.budget && load as u64 <= cost
}

impl Table<'_> {
    /// Returns what is left to the CPU in all.
    fn fill(&mut self, time: f64) -> Load {
        let (before, entries) = (&self.before, self.before.len() - 1);
        let mut rows = self.left_over.chunks_exact_mut(entries + 1).rev();
        let mut later = rows.next().expect("there is a row for no device");
        later.iter_mut().zip(before).for_each(|(cell, load)| *cell = before[entries] - load);
        for (row, &device) in rows.zip(self.devices.iter().rev()) {
            let (fits, mut end) = (capacity(device, time), entries);
            for start in (0..entries).rev() {
                while !fits(before[end] - before[start]) {
                    end -= 1;
                }
                row[start] = later[end].min(row[start + 1] + (before[start + 1] - before[start]));
            }
            later = row;
        }
        later[0]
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
    let (least, mut low, mut high) = (table.fill(f64::INFINITY), 0, f64::INFINITY.to_bits());
    while low < high {
        let middle = low.midpoint(high);
        if table.fill(f64::from_bits(middle)) == least { high = middle } else { low = middle + 1 }
    }
    table.fill(f64::from_bits(high));
    Ok(table.trace(f64::from_bits(high)))
}
