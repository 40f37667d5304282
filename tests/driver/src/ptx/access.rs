//! Carries out the instructions that access memory, for the lanes of one warp.

use super::cache::Cache;
use super::page::PAGE_BYTES;
use super::program::{Access, LaneMask, LaneValues, Launch, Register, SHARED_WINDOW, Space, Update, WARP_SIZE, lanes};
use super::registers::Registers;
use crate::status::*;
use std::ops::Range;
use std::sync::Arc;

/// The most elements that one vector load or store has.
const MAX_ELEMENTS: usize = 4;

/// The memory that the warps of a block see.
pub struct BlockMemory {
    pub launch: Arc<Launch>,
    pub shared: Vec<u8>,
    pub cache: Cache,
    /// Whether a thread has written global memory in this step, apart from the reports of a thread that only spins.
    pub has_stored: bool,
}

/// Returns where an access of `len` bytes goes. Its address must be a multiple of `len`.
#[inline]
fn locate(base: u64, access: Access, len: usize) -> Outcome<(Space, u64)> {
    let address = base.wrapping_add(access.offset);
    require(address & (len as u64 - 1) == 0, MISALIGNED_ADDRESS)?;
    Ok(match access.space {
        Space::Generic if address >= SHARED_WINDOW => (Space::Shared, address - SHARED_WINDOW),
        Space::Generic => (Space::Global, address),
        space => (space, address),
    })
}

/// Splits the lanes into runs that access consecutive bytes of one page. A run is much faster than its lanes one by one.
fn runs(bases: &[u64], mut mask: LaneMask, access: Access, len: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let first = lanes(mask).next()?;
        let room = PAGE_BYTES - bases[first].wrapping_add(access.offset) as usize % PAGE_BYTES;
        let limit = if access.is_strong { 1 } else { ((mask >> first).trailing_ones() as usize).min(room / len) };
        let is_next = |&count: &usize| bases[first + count] == bases[first] + (count * len) as u64;
        let end = first + 1 + (1..limit).take_while(is_next).count();
        mask &= LaneMask::MAX.checked_shl(end as u32).unwrap_or(0);
        Some(first..end)
    })
}

impl BlockMemory {
    pub fn load(
        &mut self,
        access: Access,
        operands: &[Register],
        registers: &mut Registers,
        mask: LaneMask,
    ) -> Outcome {
        let results = &operands[1..];
        if let Some(base) = registers.common_value(operands[0], mask) {
            // One lane loads for all.
            let mut elements = [[0]; MAX_ELEMENTS];
            self.read(access, &[base], 1, &mut elements[..results.len()])?;
            for (&result, [element]) in results.iter().zip(elements) {
                registers.set_common(result, mask, element);
            }
        } else {
            let mut elements = [[0; WARP_SIZE]; MAX_ELEMENTS];
            self.read(access, registers.values(operands[0]), mask, &mut elements[..results.len()])?;
            for (&result, values) in results.iter().zip(&elements) {
                registers.set(result, mask, values);
            }
        }
        if access.acquires {
            self.cache.acquire();
        }
        Ok(())
    }

    /// Fills each of `elements` in the lanes of `mask`.
    fn read<const LANES: usize>(
        &mut self,
        access: Access,
        bases: &[u64; LANES],
        mask: LaneMask,
        elements: &mut [[u64; LANES]],
    ) -> Outcome {
        let len = access.element_bytes * elements.len();
        for run in runs(bases, mask, access, len) {
            let lane = run.start;
            let (space, address) = locate(bases[lane], access, len)?;
            let range = address as usize..address as usize + len * run.len();
            let source = match space {
                Space::Shared => self.shared.get(range).ok_or(ILLEGAL_ADDRESS)?,
                Space::Parameters => self.launch.arguments.get(range).ok_or(ILLEGAL_ADDRESS)?,
                _ if access.is_strong => {
                    for (index, values) in elements.iter_mut().enumerate() {
                        values[lane] = self.cache.load_word(address + 8 * index as u64)?;
                    }
                    continue;
                }
                _ => self.cache.page(address)?.read(address, range.len())?,
            };
            match access.element_bytes {
                1 => decode::<1, _>(source, elements, run),
                2 => decode::<2, _>(source, elements, run),
                4 => decode::<4, _>(source, elements, run),
                _ => decode::<8, _>(source, elements, run),
            }
        }
        Ok(())
    }

    pub fn store(
        &mut self,
        access: Access,
        operands: &[Register],
        registers: &mut Registers,
        mask: LaneMask,
    ) -> Outcome {
        if access.is_strong {
            return self.store_words(access, operands, registers, mask);
        }
        let len = access.element_bytes * (operands.len() - 1);
        let [bases, elements @ ..] = registers.values_of_all::<{ 1 + MAX_ELEMENTS }>(operands);
        let elements = &elements[..operands.len() - 1];
        for run in runs(bases, mask, access, len) {
            let (space, address) = locate(bases[run.start], access, len)?;
            let range = address as usize..address as usize + len * run.len();
            let target = match space {
                Space::Shared => self.shared.get_mut(range).ok_or(ILLEGAL_ADDRESS)?,
                Space::Parameters => return Err(ILLEGAL_ADDRESS),
                _ => {
                    self.has_stored = true;
                    self.cache.page(address)?.write(address, range.len())?
                }
            };
            match access.element_bytes {
                1 => encode::<1>(elements, run, target),
                2 => encode::<2>(elements, run, target),
                4 => encode::<4>(elements, run, target),
                _ => encode::<8>(elements, run, target),
            }
        }
        Ok(())
    }

    fn store_words(&mut self, access: Access, operands: &[Register], registers: &Registers, mask: LaneMask) -> Outcome {
        let inputs = &operands[1..];
        if access.releases {
            self.cache.release();
        }
        // One strong store in eight holds one of its words back.
        let mut words_before_late_one = fastrand::usize(..8 * mask.count_ones() as usize * inputs.len());
        for lane in lanes(mask) {
            let (_, address) = locate(registers.of_lane(operands[0], lane), access, 8 * inputs.len())?;
            for (index, &input) in inputs.iter().enumerate() {
                let is_late = words_before_late_one == 0;
                self.cache.store_word(address + 8 * index as u64, registers.of_lane(input, lane), is_late)?;
                words_before_late_one = words_before_late_one.wrapping_sub(1);
            }
        }
        Ok(())
    }

    pub fn update(
        &mut self,
        access: Access,
        update: Update,
        operands: &[Register],
        registers: &mut Registers,
        mask: LaneMask,
    ) -> Outcome {
        if access.releases {
            self.cache.release();
        }
        let mut old_values = [0; WARP_SIZE];
        for lane in lanes(mask) {
            let operand = |index: usize| registers.of_lane(operands[index], lane);
            let (_, address) = locate(operand(0), access, 8)?;
            old_values[lane] = self.cache.update_word(address, |old| match update {
                Update::Exchange => operand(2),
                Update::CompareAndSwap if old == operand(2) => operand(3),
                Update::CompareAndSwap => old,
                Update::Add => old.wrapping_add(operand(2)),
                Update::Or => old | operand(2),
            })?;
        }
        registers.set(operands[1], mask, &old_values);
        if access.acquires {
            self.cache.acquire();
        }
        Ok(())
    }
}

/// Reads the little-endian elements of `SIZE` bytes for a run of lanes.
fn decode<const SIZE: usize, const LANES: usize>(source: &[u8], elements: &mut [[u64; LANES]], run: Range<usize>) {
    let (source, _) = source.as_chunks::<SIZE>();
    let count = elements.len();
    for (index, values) in elements.iter_mut().enumerate() {
        for (lane, value) in values[run.clone()].iter_mut().enumerate() {
            let mut word = [0; 8];
            word[..SIZE].copy_from_slice(&source[lane * count + index]);
            *value = u64::from_le_bytes(word);
        }
    }
}

/// Writes the little-endian elements of `SIZE` bytes for a run of lanes.
fn encode<const SIZE: usize>(elements: &[&LaneValues], run: Range<usize>, target: &mut [u8]) {
    let (target, _) = target.as_chunks_mut::<SIZE>();
    for (index, values) in elements.iter().enumerate() {
        for (lane, value) in values[run.clone()].iter().enumerate() {
            target[lane * elements.len() + index].copy_from_slice(&value.to_le_bytes()[..SIZE]);
        }
    }
}
