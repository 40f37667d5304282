//! Running one block. A thread runs until it meets a barrier or uses a word that others share. Those of a warp that have
//! gone different ways take turns, those that are furthest back first, and join again where they meet.

use super::cache::Cache;
use super::{Access, Instruction, Launch, Operand, Operation, Space, Strength, Values};
use crate::device::Device;
use crate::entry::*;
use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

thread_local! {
    /// Register files are large, and need no clearing.
    static SPARE: RefCell<Vec<Vec<Values>>> = const { RefCell::new(Vec::new()) };
}

struct Warp {
    first_thread: u64,
    registers: Vec<Values>,
    /// Instructions, each with a mask of the threads that are there.
    running: Vec<(usize, u32)>,
    at_barrier: Vec<(usize, u32)>,
}

/// What the warps share.
struct Common {
    launch: Arc<Launch>,
    position: [u64; 2],
    shared: Vec<u8>,
    cache: Cache,
    /// Of the barrier that is filling.
    any_is_true: bool,
    has_moved: bool,
}

pub struct Block {
    warps: Vec<Warp>,
    common: Common,
}

fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || (mask != 0).then(|| (mask.trailing_zeros() as usize, mask &= mask - 1).0))
}

impl Block {
    pub fn new(launch: Arc<Launch>, index: usize, device: &'static Device) -> Self {
        let warp = |first: u32| {
            let mut registers = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
            registers.resize(registers.len().max(launch.kernel.registers), [0; 32]);
            let mask = u32::MAX >> (32 - (launch.threads - first).min(32));
            Warp { first_thread: first.into(), registers, running: vec![(0, mask)], at_barrier: Vec::new() }
        };
        let (warps, width) = ((0..launch.threads).step_by(32).map(warp).collect(), u64::from(launch.grid[0]));
        let (position, shared) = ([index as u64 % width, index as u64 / width], vec![0xcd; launch.kernel.shared_bytes]);
        Self {
            warps,
            common: Common {
                launch,
                position,
                shared,
                cache: Cache::new(device),
                any_is_true: false,
                has_moved: false,
            },
        }
    }

    pub fn has_ended(&self) -> bool {
        self.warps.iter().all(|warp| warp.running.is_empty() && warp.at_barrier.is_empty())
    }

    /// Gives most warps a turn. Returns whether any did more than wait.
    pub fn step(&mut self) -> Outcome<bool> {
        let (launch, common) = (self.common.launch.clone(), &mut self.common);
        fastrand::shuffle(&mut self.warps);
        self.warps
            .iter_mut()
            .filter(|_| fastrand::u8(..4) > 0)
            .try_for_each(|warp| warp.run(&launch.kernel.code, common))?;
        if self.warps.iter().all(|warp| warp.running.is_empty()) {
            let mut places = self.warps.iter().flat_map(|warp| &warp.at_barrier).map(|it| it.0);
            let place = places.next();
            if places.any(|other| Some(other) != place) {
                eprintln!("test driver: threads of {} wait at different barriers", launch.kernel.name);
                return Err(ILLEGAL_STATE);
            }
            let answer = std::mem::take(&mut common.any_is_true);
            for warp in &mut self.warps {
                for (place, mask) in std::mem::take(&mut warp.at_barrier) {
                    launch.kernel.code[place]
                        .operands
                        .first()
                        .inspect(|&&result| warp.set(result, mask, &[answer.into(); 32]));
                    warp.go_to(place + 1, mask);
                }
            }
            if place.is_none() {
                common.cache.release();
            }
            common.has_moved = true;
        }
        Ok(std::mem::take(&mut common.has_moved))
    }
}

impl Drop for Warp {
    fn drop(&mut self) {
        SPARE.with_borrow_mut(|spare| spare.push(std::mem::take(&mut self.registers)));
    }
}

impl Warp {
    /// Keeps `running` in descending order.
    fn go_to(&mut self, place: usize, mask: u32) {
        match self.running.binary_search_by(|other| place.cmp(&other.0)) {
            _ if mask == 0 => {}
            Ok(index) => self.running[index].1 |= mask,
            Err(index) => self.running.insert(index, (place, mask)),
        }
    }

    fn get(&self, operand: Operand, common: &Common) -> Values {
        match operand {
            Operand::Register(register) => self.registers[register],
            Operand::Constant(value) => [value; 32],
            Operand::Thread => std::array::from_fn(|lane| self.first_thread + lane as u64),
            Operand::Threads => [common.launch.threads.into(); 32],
            Operand::Block(axis) => [common.position[axis]; 32],
            Operand::Blocks => [common.launch.grid[0].into(); 32],
        }
    }

    fn register(&mut self, operand: Operand) -> &mut Values {
        let Operand::Register(register) = operand else { panic!("only a register takes a result") };
        &mut self.registers[register]
    }

    fn set(&mut self, operand: Operand, mask: u32, values: &Values) {
        let register = self.register(operand);
        if mask == u32::MAX { *register = *values } else { lanes(mask).for_each(|lane| register[lane] = values[lane]) }
    }

    fn run(&mut self, code: &[Instruction], common: &mut Common) -> Outcome {
        let mut resting = Vec::new();
        while let Some((place, all)) = self.running.pop() {
            let instruction @ Instruction { guard, operation, operands, .. } = &code[place];
            let mask = guard.map_or(all, |(predicate, wanted)| {
                all & (0..32)
                    .fold(0, |mask, lane| mask | u32::from((self.registers[predicate][lane] != 0) == wanted) << lane)
            });
            let rests =
                matches!(operation, Operation::Load(it) | Operation::Store(it) if it.strength != Strength::Weak);
            let leaves = rests || matches!(operation, Operation::Branch(_) | Operation::Barrier | Operation::Return);
            self.go_to(place + 1, if leaves { all & !mask } else { all });
            match *operation {
                Operation::Compute(ref function) => {
                    let input = |index: usize| operands.get(index).map_or([0; 32], |&it| self.get(it, common));
                    let mut result = [0; 32];
                    function(&mut result, [&input(1), &input(2), &input(3)]);
                    self.set(operands[0], mask, &result);
                }
                Operation::Load(access) | Operation::Store(access) | Operation::Exchange(access) => {
                    self.access(instruction, access, mask, common).inspect_err(|code| {
                        eprintln!(
                            "test driver: error {code} in {} at `{}`",
                            common.launch.kernel.name, instruction.text
                        );
                    })?;
                    resting.extend(rests.then_some((place + 1, mask)));
                }
                Operation::Branch(target) => self.go_to(target, mask),
                Operation::Barrier if mask != 0 => {
                    let votes = operands.last().map_or([0; 32], |&vote| self.get(vote, common));
                    common.any_is_true |= lanes(mask).any(|lane| votes[lane] != 0);
                    self.at_barrier.push((place, mask));
                }
                Operation::SystemFence => (common.cache.release(), common.cache.acquire()).1,
                _ => {}
            }
        }
        resting.into_iter().for_each(|(place, mask)| self.go_to(place, mask));
        Ok(())
    }

    fn access(&mut self, instruction: &Instruction, access: Access, mask: u32, common: &mut Common) -> Outcome {
        let (Access { space, strength, bytes, offset }, elements) = (access, &instruction.operands[1..]);
        let (bases, is_load) =
            (self.get(instruction.operands[0], common), matches!(instruction.operation, Operation::Load(_)));
        let len = if strength == Strength::Weak { bytes * elements.len() } else { bytes };
        let mut values = [[0; 32]; 4];
        if !is_load {
            values.iter_mut().zip(elements).for_each(|(values, &element)| *values = self.get(element, common));
        }
        for lane in lanes(mask) {
            let address = bases[lane].wrapping_add(offset);
            require(address & (len as u64 - 1) == 0, MISALIGNED_ADDRESS)?;
            let within = address as usize..address as usize + len;
            match (&instruction.operation, strength) {
                (Operation::Load(_), Strength::Weak) => {
                    let source = match space {
                        Space::Global => common.cache.read(address, len)?,
                        Space::Shared => common.shared.get(within).ok_or(ILLEGAL_ADDRESS)?,
                        Space::Parameters => common.launch.arguments.get(within).ok_or(ILLEGAL_ADDRESS)?,
                    };
                    values
                        .iter_mut()
                        .zip(source.chunks_exact(bytes))
                        .for_each(|(values, part)| values[lane] = decode(part));
                }
                (Operation::Store(_), Strength::Weak) => {
                    let target = match space {
                        Space::Global => common.cache.write(address, len)?,
                        _ => common.shared.get_mut(within).ok_or(ILLEGAL_ADDRESS)?,
                    };
                    values
                        .iter()
                        .zip(target.chunks_exact_mut(bytes))
                        .for_each(|(values, part)| encode(values[lane], part));
                }
                (Operation::Load(_), _) => {
                    values[0][lane] = common.cache.word(address, false)?.map_or(0, |word| word.load(SeqCst))
                }
                (Operation::Store(_), _) => {
                    (strength == Strength::Ordering).then(|| common.cache.release());
                    common.cache.word(address, true)?.inspect(|word| word.store(values[0][lane], SeqCst));
                }
                _ => {
                    values[0][lane] =
                        common.cache.word(address, true)?.map_or(0, |word| word.swap(values[1][lane], SeqCst))
                }
            }
        }
        match instruction.operation {
            Operation::Load(_) => {
                values.iter().zip(elements).for_each(|(values, &element)| self.set(element, mask, values))
            }
            Operation::Exchange(_) => self.set(elements[0], mask, &values[0]),
            _ => common.has_moved = true,
        }
        if is_load && strength == Strength::Ordering {
            common.cache.acquire();
        }
        Ok(())
    }
}

fn decode(part: &[u8]) -> u64 {
    match *part {
        [a] => a.into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        _ => part.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)),
    }
}

fn encode(value: u64, part: &mut [u8]) {
    match part.len() {
        1 => part[0] = value as u8,
        4 => part.copy_from_slice(&(value as u32).to_le_bytes()),
        len => part.copy_from_slice(&value.to_le_bytes()[..len]),
    }
}
