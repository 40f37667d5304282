//! A kernel as the interpreter runs it.

use std::sync::Arc;

pub const WARP_SIZE: usize = 32;

/// One value for each lane of a warp. A value of fewer than 64 bits is extended with zeros.
pub type LaneValues = [u64; WARP_SIZE];

/// Computes a result in every lane from up to three inputs.
pub type Computation = Box<dyn Fn(&mut LaneValues, [&LaneValues; 3]) + Send + Sync>;

pub struct Kernel {
    pub name: String,
    /// All sizes are multiples of 8, so no parameter is padded.
    pub parameter_sizes: Vec<usize>,
    pub max_threads: u32,
    pub code: Vec<Instruction>,
    pub register_count: usize,
    pub shared_bytes: usize,
}

pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub grid_x: u32,
    pub grid_y: u32,
    /// The number of threads in each block.
    pub threads: u32,
    /// The bytes of all parameters, one after another.
    pub arguments: Vec<u8>,
}

impl Launch {
    pub fn blocks(&self) -> usize {
        (self.grid_x * self.grid_y) as usize
    }
}

pub struct Instruction {
    pub guard: Option<Guard>,
    pub operation: Operation,
    pub operands: Vec<Operand>,
    /// The line of PTX, for error messages.
    pub text: String,
}

/// Only the lanes in which the predicate register has the wanted value take part in the instruction.
#[derive(Clone, Copy)]
pub struct Guard {
    pub predicate: usize,
    pub wanted: bool,
}

#[derive(Clone, Copy)]
pub enum Operand {
    Register(usize),
    Constant(u64),
    ThreadIdxX,
    BlockDimX,
    BlockIdxX,
    BlockIdxY,
    GridDimX,
}

pub enum Operation {
    /// The first operand gets the result, and the others are the inputs.
    Compute(Computation),
    /// The first operand is the address, and the others get the elements.
    Load(Access),
    /// The first operand is the address, and the others are the elements.
    Store(Access),
    /// The operands are the address, the register for the old value, and the new value.
    Exchange(Access),
    /// Goes to the instruction with this index.
    Branch(usize),
    /// If there are operands, the first gets whether the last is true in any thread of the block.
    Barrier,
    SystemFence,
    Nothing,
    Return,
}

#[derive(Clone, Copy)]
pub struct Access {
    pub space: Space,
    pub strength: Strength,
    pub element_bytes: usize,
    /// This is added to the address operand.
    pub offset: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Global,
    Shared,
    Parameters,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strength {
    /// An ordinary access, which goes through the block's cache.
    Weak,
    /// The access goes past the cache, and orders nothing that another device or the host could see.
    Relaxed,
    /// The access goes past the cache, and is an acquire or a release of system scope.
    Synchronizing,
}
