//! Running one warp.
//!
//! In its turn, a thread runs until it meets a barrier, or loads or stores a word past the cache. Threads that have
//! branched apart run one group at a time, the group at the earliest instruction first, and join where they meet.

use super::cache::Cache;
use super::program::{Access, Guard, Instruction, LaneValues, Launch, Operand, Operation, Space, Strength, WARP_SIZE};
use crate::status::*;
use std::cell::RefCell;
use std::sync::Arc;

/// The most elements that one vector load or store has.
const MAX_ELEMENTS: usize = 4;

thread_local! {
    /// Register files are large and need no clearing, so those of ended warps are used again.
    static SPARE_REGISTER_FILES: RefCell<Vec<Vec<LaneValues>>> = const { RefCell::new(Vec::new()) };
}

/// What the warps of a block share.
pub struct BlockState {
    pub launch: Arc<Launch>,
    pub index_x: u64,
    pub index_y: u64,
    pub shared_memory: Vec<u8>,
    pub cache: Cache,
    /// Whether any thread has brought a true predicate to the barrier at which the threads are gathering.
    pub barrier_vote: bool,
    /// Whether a thread has stored anything in this step, which a thread that only spins does not.
    pub has_stored: bool,
}

/// The threads of a warp that are at the same instruction.
#[derive(Clone, Copy)]
struct LaneGroup {
    /// The index of the instruction.
    pc: usize,
    /// A bit for each lane.
    mask: u32,
}

pub struct Warp {
    first_thread: u64,
    registers: Vec<LaneValues>,
    /// These are in descending order of `pc`, so the last is the next to run.
    runnable: Vec<LaneGroup>,
    at_barrier: Vec<LaneGroup>,
}

/// Returns the lanes whose bits are set.
fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        if mask == 0 {
            return None;
        }
        let lane = mask.trailing_zeros() as usize;
        mask &= mask - 1;
        Some(lane)
    })
}

impl Warp {
    pub fn new(launch: &Launch, first_thread: u32) -> Self {
        let mut registers = SPARE_REGISTER_FILES.with_borrow_mut(Vec::pop).unwrap_or_default();
        registers.resize(registers.len().max(launch.kernel.register_count), [0; WARP_SIZE]);
        let threads = (launch.threads - first_thread).min(u32::BITS);
        let all = LaneGroup { pc: 0, mask: u32::MAX >> (u32::BITS - threads) };
        Self { first_thread: first_thread.into(), registers, runnable: vec![all], at_barrier: Vec::new() }
    }

    pub fn can_run(&self) -> bool {
        !self.runnable.is_empty()
    }

    pub fn has_ended(&self) -> bool {
        self.runnable.is_empty() && self.at_barrier.is_empty()
    }

    /// Returns the indices of the barrier instructions at which threads wait.
    pub fn barriers(&self) -> impl Iterator<Item = usize> {
        self.at_barrier.iter().map(|group| group.pc)
    }

    /// Lets the waiting threads go on. A barrier that has a result gives them `vote`.
    pub fn pass_barrier(&mut self, code: &[Instruction], vote: bool) {
        for LaneGroup { pc, mask } in std::mem::take(&mut self.at_barrier) {
            if let Some(&result) = code[pc].operands.first() {
                self.set(result, mask, &[vote.into(); WARP_SIZE]);
            }
            self.go_to(pc + 1, mask);
        }
    }

    /// Makes lanes runnable at an instruction, where they join any that are there already.
    fn go_to(&mut self, pc: usize, mask: u32) {
        if mask == 0 {
            return;
        }
        match self.runnable.binary_search_by(|group| pc.cmp(&group.pc)) {
            Ok(index) => self.runnable[index].mask |= mask,
            Err(index) => self.runnable.insert(index, LaneGroup { pc, mask }),
        }
    }

    fn get(&self, operand: Operand, block: &BlockState) -> LaneValues {
        match operand {
            Operand::Register(register) => self.registers[register],
            Operand::Constant(value) => [value; WARP_SIZE],
            Operand::ThreadIdxX => std::array::from_fn(|lane| self.first_thread + lane as u64),
            Operand::BlockDimX => [block.launch.threads.into(); WARP_SIZE],
            Operand::BlockIdxX => [block.index_x; WARP_SIZE],
            Operand::BlockIdxY => [block.index_y; WARP_SIZE],
            Operand::GridDimX => [block.launch.grid_x.into(); WARP_SIZE],
        }
    }

    fn set(&mut self, operand: Operand, mask: u32, values: &LaneValues) {
        let Operand::Register(register) = operand else { panic!("only a register takes a result") };
        let register = &mut self.registers[register];
        if mask == u32::MAX {
            *register = *values;
            return;
        }
        for lane in lanes(mask) {
            register[lane] = values[lane];
        }
    }

    /// Returns the lanes that a guard lets take part.
    fn lanes_passing(&self, guard: Option<Guard>) -> u32 {
        let Some(Guard { predicate, wanted }) = guard else { return u32::MAX };
        let mut mask = 0;
        for (lane, &value) in self.registers[predicate].iter().enumerate() {
            mask |= u32::from((value != 0) == wanted) << lane;
        }
        mask
    }

    /// Gives each runnable thread one turn.
    pub fn run(&mut self, code: &[Instruction], block: &mut BlockState) -> Outcome {
        let mut next_turn = Vec::new();
        while let Some(group) = self.runnable.pop() {
            let instruction = &code[group.pc];
            let mask = group.mask & self.lanes_passing(instruction.guard);
            let next_pc = group.pc + 1;
            self.go_to(next_pc, group.mask & !mask);
            self.execute(instruction, mask, block).inspect_err(|code| {
                eprintln!("test driver: error {code} in {} at `{}`", block.launch.kernel.name, instruction.text);
            })?;
            match instruction.operation {
                Operation::Load(access) | Operation::Store(access) if access.strength != Strength::Weak => {
                    next_turn.push(LaneGroup { pc: next_pc, mask });
                }
                Operation::Branch(target) => self.go_to(target, mask),
                Operation::Barrier if mask != 0 => self.at_barrier.push(LaneGroup { pc: group.pc, mask }),
                Operation::Return => {}
                _ => self.go_to(next_pc, mask),
            }
        }
        for LaneGroup { pc, mask } in next_turn {
            self.go_to(pc, mask);
        }
        Ok(())
    }

    /// Has an instruction's effect on registers and memory, in the lanes of `mask`.
    fn execute(&mut self, instruction: &Instruction, mask: u32, block: &mut BlockState) -> Outcome {
        let operands = &instruction.operands[..];
        match instruction.operation {
            Operation::Compute(ref computation) => {
                let input =
                    |index: usize| operands.get(index).map_or([0; WARP_SIZE], |&operand| self.get(operand, block));
                let mut result = [0; WARP_SIZE];
                computation(&mut result, [&input(1), &input(2), &input(3)]);
                self.set(operands[0], mask, &result);
            }
            Operation::Load(access) => self.load(access, operands, mask, block)?,
            Operation::Store(access) => self.store(access, operands, mask, block)?,
            Operation::Exchange(access) => self.exchange(access, operands, mask, block)?,
            Operation::Barrier => {
                if let Some(&predicate) = operands.last() {
                    let votes = self.get(predicate, block);
                    block.barrier_vote |= lanes(mask).any(|lane| votes[lane] != 0);
                }
            }
            Operation::SystemFence => {
                block.cache.release();
                block.cache.acquire();
            }
            Operation::Branch(_) | Operation::Nothing | Operation::Return => {}
        }
        Ok(())
    }

    fn load(&mut self, access: Access, operands: &[Operand], mask: u32, block: &mut BlockState) -> Outcome {
        let bases = self.get(operands[0], block);
        let results = &operands[1..];
        let len = access.element_bytes * results.len();
        let mut elements = [[0; WARP_SIZE]; MAX_ELEMENTS];
        for lane in lanes(mask) {
            let address = aligned_address(bases[lane], access, len)?;
            if access.strength != Strength::Weak {
                elements[0][lane] = block.cache.load_word(address)?;
                continue;
            }
            let range = address as usize..address as usize + len;
            let source = match access.space {
                Space::Global => block.cache.read(address, len)?,
                Space::Shared => block.shared_memory.get(range).ok_or(ILLEGAL_ADDRESS)?,
                Space::Parameters => block.launch.arguments.get(range).ok_or(ILLEGAL_ADDRESS)?,
            };
            for (element, bytes) in elements.iter_mut().zip(source.chunks_exact(access.element_bytes)) {
                element[lane] = decode(bytes);
            }
        }
        for (element, &result) in elements.iter().zip(results) {
            self.set(result, mask, element);
        }
        if access.strength == Strength::Synchronizing {
            block.cache.acquire();
        }
        Ok(())
    }

    fn store(&self, access: Access, operands: &[Operand], mask: u32, block: &mut BlockState) -> Outcome {
        let bases = self.get(operands[0], block);
        let inputs = &operands[1..];
        let len = access.element_bytes * inputs.len();
        let mut elements = [[0; WARP_SIZE]; MAX_ELEMENTS];
        for (element, &input) in elements.iter_mut().zip(inputs) {
            *element = self.get(input, block);
        }
        for lane in lanes(mask) {
            let address = aligned_address(bases[lane], access, len)?;
            if access.strength == Strength::Synchronizing {
                block.cache.release();
            }
            if access.strength != Strength::Weak {
                block.cache.swap_word(address, elements[0][lane])?;
                continue;
            }
            let range = address as usize..address as usize + len;
            let target = match access.space {
                Space::Global => block.cache.write(address, len)?,
                Space::Shared => block.shared_memory.get_mut(range).ok_or(ILLEGAL_ADDRESS)?,
                Space::Parameters => return Err(ILLEGAL_ADDRESS),
            };
            for (element, bytes) in elements.iter().zip(target.chunks_exact_mut(access.element_bytes)) {
                encode(element[lane], bytes);
            }
        }
        block.has_stored = true;
        Ok(())
    }

    fn exchange(&mut self, access: Access, operands: &[Operand], mask: u32, block: &BlockState) -> Outcome {
        let bases = self.get(operands[0], block);
        let new_values = self.get(operands[2], block);
        let mut old_values = [0; WARP_SIZE];
        for lane in lanes(mask) {
            let address = aligned_address(bases[lane], access, access.element_bytes)?;
            old_values[lane] = block.cache.swap_word(address, new_values[lane])?;
        }
        self.set(operands[1], mask, &old_values);
        Ok(())
    }
}

impl Drop for Warp {
    fn drop(&mut self) {
        let registers = std::mem::take(&mut self.registers);
        SPARE_REGISTER_FILES.with_borrow_mut(|spare| spare.push(registers));
    }
}

/// Returns the address of an access of `len` bytes, which must be a multiple of `len`.
fn aligned_address(base: u64, access: Access, len: usize) -> Outcome<u64> {
    let address = base.wrapping_add(access.offset);
    require(address & (len as u64 - 1) == 0, MISALIGNED_ADDRESS)?;
    Ok(address)
}

/// Reads a little-endian element. The common sizes have cases of their own, for speed.
fn decode(bytes: &[u8]) -> u64 {
    match *bytes {
        [a] => a.into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        _ => bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)),
    }
}

/// Writes a little-endian element. The common sizes have cases of their own, for speed.
fn encode(value: u64, bytes: &mut [u8]) {
    match bytes.len() {
        1 => bytes[0] = value as u8,
        4 => bytes.copy_from_slice(&(value as u32).to_le_bytes()),
        len => bytes.copy_from_slice(&value.to_le_bytes()[..len]),
    }
}
