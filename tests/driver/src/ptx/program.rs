//! A module as the interpreter runs it.

use std::sync::Arc;

pub const WARP_SIZE: usize = 32;
/// A generic address from here on is in the block's shared memory.
pub const SHARED_WINDOW: u64 = 1 << 61;

/// One value for each lane of a warp. A value of fewer than 64 bits is extended with zeros.
pub type LaneValues = [u64; WARP_SIZE];

/// A bit for each lane of a warp.
pub type LaneMask = u32;

/// Returns the lanes whose bits are set.
pub fn lanes(mut mask: LaneMask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        if mask == 0 {
            return None;
        }
        let lane = mask.trailing_zeros() as usize;
        mask &= mask - 1;
        Some(lane)
    })
}

/// An index into a warp's registers. Constants and special registers such as `%tid.x` are among those.
pub type Register = usize;

/// The first registers of every warp, in this order.
pub const SPECIAL_REGISTERS: [&str; 5] = ["%tid.x", "%ntid.x", "%ctaid.x", "%ctaid.y", "%nctaid.x"];

/// A function of up to three inputs.
pub trait Computation: Send + Sync {
    fn of_one_lane(&self, inputs: [u64; 3]) -> u64;
    fn of_all_lanes(&self, inputs: [&LaneValues; 3]) -> LaneValues;
}

/// The code of all kernels and functions of a module. No function is recursive, so each has registers of its own.
#[derive(Default)]
pub struct Program {
    pub code: Vec<Instruction>,
    /// The first value of each register, which matters for those that stand for constants.
    pub initial_values: Vec<u64>,
    pub shared_bytes: usize,
}

pub struct Kernel {
    pub name: String,
    /// All sizes are multiples of 8, so no parameter is padded.
    pub parameter_sizes: Vec<usize>,
    pub max_threads: u32,
    pub program: Arc<Program>,
    /// The index of the kernel's first instruction.
    pub start: usize,
}

pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub grid_x: u32,
    pub grid_y: u32,
    /// The number of threads in each block.
    pub threads: u32,
    /// The bytes of the parameters, one after another.
    pub arguments: Vec<u8>,
    /// The most blocks that can run at once.
    pub multiprocessors: usize,
}

impl Launch {
    pub fn blocks(&self) -> usize {
        (self.grid_x * self.grid_y) as usize
    }
}

pub struct Instruction {
    pub guard: Option<Guard>,
    pub operation: Operation,
    pub operands: Vec<Register>,
    /// The line of PTX, for error messages.
    pub text: String,
}

/// Only the lanes in which the predicate register has the wanted value take part in the instruction.
#[derive(Clone, Copy)]
pub struct Guard {
    pub predicate: Register,
    pub wanted: bool,
}

pub enum Operation {
    /// The first operand gets the result, and the other three are the inputs.
    Compute(Box<dyn Computation>),
    /// The first operand is the address, and the others get the elements.
    Load(Access),
    /// The first operand is the address, and the others are the elements.
    Store(Access),
    /// The operands are the address, the register for the old value, and the inputs.
    Atomic(Access, Update),
    /// Goes to the instruction with this index.
    Branch(usize),
    /// Goes to a function. The operands are pairs of a register of the function and its value, starting with the one
    /// that takes the place to return to, which has no value here.
    Call(usize),
    /// Goes to the instruction whose index is in the only operand.
    Return,
    /// If there are operands, the first gets whether the last is true in any thread of the block.
    Barrier,
    /// The first operand gets the lanes in which the second is true. All lanes of the warp must take part.
    Ballot,
    Fence,
    Exit,
}

#[derive(Clone, Copy)]
pub enum Update {
    Exchange,
    CompareAndSwap,
    Add,
    Or,
}

#[derive(Clone, Copy)]
pub struct Access {
    pub space: Space,
    /// A strong access goes past the block's cache. Only 64-bit words in global memory can.
    pub is_strong: bool,
    pub acquires: bool,
    pub releases: bool,
    pub element_bytes: usize,
    /// This is added to the address operand.
    pub offset: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    /// The address says whether it is global or shared.
    Generic,
    Global,
    Shared,
    Parameters,
}
