//! Running one warp.
//!
//! In its turn, a thread runs until it meets a barrier, or accesses a word past the cache. Threads that have branched
//! apart run one group at a time, the group at the earliest instruction first, and join where they meet.

use super::access::BlockMemory;
use super::program::{Guard, Instruction, LaneMask, Launch, Operation, WARP_SIZE, lanes};
use super::registers::Registers;
use crate::status::*;

/// The threads of a warp that are at the same instruction.
#[derive(Clone, Copy)]
struct LaneGroup {
    /// The index of the instruction.
    pc: usize,
    mask: LaneMask,
}

pub struct Warp {
    registers: Registers,
    /// These are in descending order of `pc`, so the last is the next to run.
    runnable: Vec<LaneGroup>,
    /// These have had their turn, and run again in the next.
    next_turn: Vec<LaneGroup>,
    at_barrier: Vec<LaneGroup>,
    /// Whether any thread has brought a true predicate to the barrier.
    pub barrier_vote: bool,
}

impl Warp {
    /// `block` counts the launch's blocks row by row.
    pub fn new(launch: &Launch, block: u32, first_thread: u32) -> Self {
        let mut registers = Registers::new(&launch.kernel.program.initial_values);
        // These are the `SPECIAL_REGISTERS`.
        registers.set(0, LaneMask::MAX, &std::array::from_fn(|lane| u64::from(first_thread) + lane as u64));
        for (register, value) in
            (1..).zip([launch.threads, block % launch.grid_x, block / launch.grid_x, launch.grid_x])
        {
            registers.set_common(register, LaneMask::MAX, value.into());
        }
        let threads = (launch.threads - first_thread).min(WARP_SIZE as u32);
        let all = LaneGroup { pc: launch.kernel.start, mask: LaneMask::MAX >> (LaneMask::BITS - threads) };
        Self { registers, runnable: vec![all], next_turn: Vec::new(), at_barrier: Vec::new(), barrier_vote: false }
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
        self.barrier_vote = false;
        while let Some(LaneGroup { pc, mask }) = self.at_barrier.pop() {
            if let Some(&result) = code[pc].operands.first() {
                self.registers.set_common(result, mask, vote.into());
            }
            self.go_to(pc + 1, mask);
        }
    }

    /// Makes lanes runnable at an instruction, where they join any that are there already.
    fn go_to(&mut self, pc: usize, mask: LaneMask) {
        if mask == 0 {
            return;
        }
        match self.runnable.binary_search_by(|group| pc.cmp(&group.pc)) {
            Ok(index) => self.runnable[index].mask |= mask,
            Err(index) => self.runnable.insert(index, LaneGroup { pc, mask }),
        }
    }

    /// Gives each runnable thread one turn.
    pub fn run(&mut self, code: &[Instruction], memory: &mut BlockMemory) -> Outcome {
        let mut lanes_at_ballots = 0;
        while let Some(mut group) = self.runnable.pop() {
            // The group runs on by itself for as long as no other is due first.
            let next_group = self.runnable.last().map_or(usize::MAX, |next| next.pc);
            loop {
                let instruction = &code[group.pc];
                if matches!(instruction.operation, Operation::Ballot) && group.mask != LaneMask::MAX {
                    lanes_at_ballots |= group.mask;
                    self.next_turn.push(group);
                    break;
                }
                let goes_straight_on = self.execute(instruction, group, memory).inspect_err(|code| {
                    eprintln!("test driver: error {code} in {} at `{}`", memory.launch.kernel.name, instruction.text);
                })?;
                if !goes_straight_on {
                    break;
                }
                group.pc += 1;
                if group.pc >= next_group {
                    self.go_to(group.pc, group.mask);
                    break;
                }
            }
        }
        while let Some(LaneGroup { pc, mask }) = self.next_turn.pop() {
            self.go_to(pc, mask);
        }
        if self.runnable.len() > 1 && lanes_at_ballots == LaneMask::MAX {
            eprintln!("test driver: threads of {} wait at different ballots", memory.launch.kernel.name);
            return Err(ILLEGAL_STATE);
        }
        Ok(())
    }

    /// Runs one instruction. Returns true if the whole group goes on to the next, and otherwise places its lanes.
    fn execute(&mut self, instruction: &Instruction, group: LaneGroup, memory: &mut BlockMemory) -> Outcome<bool> {
        let registers = &mut self.registers;
        let operands = &instruction.operands[..];
        let next_pc = group.pc + 1;
        let mask = match instruction.guard {
            None => group.mask,
            Some(Guard { predicate, wanted: true }) => registers.lanes_where(predicate, group.mask),
            Some(Guard { predicate, wanted: false }) => group.mask & !registers.lanes_where(predicate, group.mask),
        };
        if mask == 0 {
            return Ok(true);
        }
        match instruction.operation {
            Operation::Compute(ref computation) => {
                registers.compute(&**computation, operands[0], [operands[1], operands[2], operands[3]], mask);
            }
            Operation::Load(access) => memory.load(access, operands, registers, mask)?,
            Operation::Store(access) => memory.store(access, operands, registers, mask)?,
            Operation::Atomic(access, update) => memory.update(access, update, operands, registers, mask)?,
            Operation::Ballot => {
                let votes = registers.lanes_where(operands[1], mask);
                registers.set_common(operands[0], mask, votes.into());
            }
            Operation::Fence => {
                memory.cache.release();
                memory.cache.acquire();
            }
            _ => {
                self.change_course(instruction, LaneGroup { pc: group.pc, mask });
                self.go_to(next_pc, group.mask & !mask);
                return Ok(false);
            }
        }
        match instruction.operation {
            Operation::Load(access) | Operation::Store(access) | Operation::Atomic(access, _) if access.is_strong => {
                self.next_turn.push(LaneGroup { pc: next_pc, mask: group.mask });
                Ok(false)
            }
            _ => Ok(true),
        }
    }

    /// Places the lanes that take part in a branch, a call, a return or a barrier.
    fn change_course(&mut self, instruction: &Instruction, LaneGroup { pc, mask }: LaneGroup) {
        let operands = &instruction.operands[..];
        match instruction.operation {
            Operation::Branch(target) => self.go_to(target, mask),
            Operation::Call(start) => {
                self.registers.set_common(operands[0], mask, pc as u64 + 1);
                for pair in operands[1..].chunks_exact(2) {
                    self.registers.copy(pair[0], pair[1], mask);
                }
                self.go_to(start, mask);
            }
            Operation::Return => match self.registers.common_value(operands[0], mask) {
                Some(target) => self.go_to(target as usize, mask),
                None => {
                    for lane in lanes(mask) {
                        self.go_to(self.registers.of_lane(operands[0], lane) as usize, 1 << lane);
                    }
                }
            },
            Operation::Barrier => {
                if let Some(&predicate) = operands.last() {
                    self.barrier_vote |= self.registers.lanes_where(predicate, mask) != 0;
                }
                self.at_barrier.push(LaneGroup { pc, mask });
            }
            _ => {}
        }
    }
}
