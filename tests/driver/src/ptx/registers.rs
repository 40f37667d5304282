//! The registers of one warp.
//!
//! Most values are the same in all active lanes. Such a value is kept once, so that an instruction on it costs as much
//! as one lane.

use super::program::{Computation, LaneMask, LaneValues, Register, WARP_SIZE, lanes};
use std::cell::RefCell;

thread_local! {
    /// These arrays are large and need no clearing, so those of ended warps are used again.
    static SPARE_ARRAYS: RefCell<Vec<Vec<LaneValues>>> = const { RefCell::new(Vec::new()) };
}

/// The value that some lanes of a register have in common. The register's array has those of the other lanes.
#[derive(Clone, Copy)]
struct CommonValue {
    value: u64,
    lanes: LaneMask,
    /// Whether the array has the value too.
    is_in_array: bool,
}

pub struct Registers {
    common: Vec<CommonValue>,
    arrays: Vec<LaneValues>,
}

fn fill(array: &mut LaneValues, mask: LaneMask, value: u64) {
    if mask == LaneMask::MAX {
        array.fill(value);
        return;
    }
    for lane in lanes(mask) {
        array[lane] = value;
    }
}

impl Registers {
    pub fn new(initial_values: &[u64]) -> Self {
        let mut arrays = SPARE_ARRAYS.with_borrow_mut(Vec::pop).unwrap_or_default();
        if arrays.len() < initial_values.len() {
            // Zeroed pages cost nothing until they are used, and most never are.
            arrays = vec![[0; WARP_SIZE]; initial_values.len()];
        }
        let in_all_lanes = |&value| CommonValue { value, lanes: LaneMask::MAX, is_in_array: false };
        Self { common: initial_values.iter().map(in_all_lanes).collect(), arrays }
    }

    /// Returns the register's value, if it is known to be the same in all lanes of `mask`, which is not empty.
    pub fn common_value(&self, register: Register, mask: LaneMask) -> Option<u64> {
        let common = self.common[register];
        if mask & !common.lanes == 0 {
            return Some(common.value);
        }
        mask.is_power_of_two().then(|| self.arrays[register][mask.trailing_zeros() as usize])
    }

    pub fn of_lane(&self, register: Register, lane: usize) -> u64 {
        let common = self.common[register];
        if common.lanes & 1 << lane != 0 { common.value } else { self.arrays[register][lane] }
    }

    pub fn values(&mut self, register: Register) -> &LaneValues {
        let common = &mut self.common[register];
        if !common.is_in_array {
            fill(&mut self.arrays[register], common.lanes, common.value);
            common.is_in_array = true;
        }
        &self.arrays[register]
    }

    /// Returns the values of several registers. If there are fewer than `N`, the first stands for the rest.
    pub fn values_of_all<const N: usize>(&mut self, registers: &[Register]) -> [&LaneValues; N] {
        for &register in registers {
            self.values(register);
        }
        std::array::from_fn(|index| &self.arrays[*registers.get(index).unwrap_or(&registers[0])])
    }

    /// Returns the lanes of `mask` in which the register is not 0.
    pub fn lanes_where(&mut self, register: Register, mask: LaneMask) -> LaneMask {
        if let Some(value) = self.common_value(register, mask) {
            return if value != 0 { mask } else { 0 };
        }
        let mut found = 0;
        for (lane, &value) in self.values(register).iter().enumerate() {
            found |= LaneMask::from(value != 0) << lane;
        }
        found & mask
    }

    pub fn set_common(&mut self, register: Register, mask: LaneMask, value: u64) {
        let old = self.common[register];
        let mut lanes = mask;
        if old.value == value {
            lanes |= old.lanes;
        } else if !old.is_in_array {
            fill(&mut self.arrays[register], old.lanes & !mask, old.value);
        }
        self.common[register] = CommonValue { value, lanes, is_in_array: false };
    }

    pub fn set(&mut self, register: Register, mask: LaneMask, values: &LaneValues) {
        let first = values[mask.trailing_zeros() as usize];
        if lanes(mask).all(|lane| values[lane] == first) {
            return self.set_common(register, mask, first);
        }
        self.common[register].lanes &= !mask;
        let array = &mut self.arrays[register];
        if mask == LaneMask::MAX {
            *array = *values;
            return;
        }
        for lane in lanes(mask) {
            array[lane] = values[lane];
        }
    }

    pub fn copy(&mut self, to: Register, from: Register, mask: LaneMask) {
        match self.common_value(from, mask) {
            Some(value) => self.set_common(to, mask, value),
            None => {
                let values = *self.values(from);
                self.set(to, mask, &values);
            }
        }
    }

    pub fn compute(&mut self, computation: &dyn Computation, result: Register, inputs: [Register; 3], mask: LaneMask) {
        if let [Some(a), Some(b), Some(c)] = inputs.map(|input| self.common_value(input, mask)) {
            return self.set_common(result, mask, computation.of_one_lane([a, b, c]));
        }
        let values = computation.of_all_lanes(self.values_of_all(&inputs));
        self.set(result, mask, &values);
    }
}

impl Drop for Registers {
    fn drop(&mut self) {
        let arrays = std::mem::take(&mut self.arrays);
        SPARE_ARRAYS.with_borrow_mut(|spare| spare.push(arrays));
    }
}
