//! An interpreter for as much of PTX as gxcl's kernels use. Anything else is refused when a module is loaded.

mod arithmetic;
mod block;
mod cache;
mod parse;

pub use block::Block;
pub use parse::parse;

use std::sync::Arc;

/// A value for each thread of a warp, extended with zeros.
type Values = [u64; 32];

pub struct Kernel {
    pub name: String,
    /// Their sizes. All are multiples of 8, so none is padded.
    pub parameters: Vec<usize>,
    pub most_threads: u32,
    code: Vec<Instruction>,
    registers: usize,
    shared_bytes: usize,
}

pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub grid: [u32; 2],
    pub threads: u32,
    pub arguments: Vec<u8>,
}

impl Launch {
    pub fn blocks(&self) -> usize {
        (self.grid[0] * self.grid[1]) as usize
    }
}

#[derive(Clone, Copy)]
enum Operand {
    Register(usize),
    Constant(u64),
    Thread,
    Threads,
    Block(usize),
    Blocks,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Space {
    Global,
    Shared,
    Parameters,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Strength {
    Weak,
    /// It goes past the cache, and orders nothing that another device or the host could see.
    Relaxed,
    /// An acquire or a release of system scope.
    Ordering,
}

#[derive(Clone, Copy)]
struct Access {
    space: Space,
    strength: Strength,
    /// Of each element.
    bytes: usize,
    offset: u64,
}

enum Operation {
    /// Of the operands after the first, which gets the result.
    Compute(arithmetic::Function),
    /// The address is the first operand, and the elements follow.
    Load(Access),
    Store(Access),
    /// The address, the old value and the new one.
    Exchange(Access),
    Branch(usize),
    /// With operands, the first gets whether any thread's last is true.
    Barrier,
    SystemFence,
    Nothing,
    Return,
}

struct Instruction {
    /// A predicate, and the value that lets a thread take part.
    guard: Option<(usize, bool)>,
    operation: Operation,
    operands: Vec<Operand>,
    text: String,
}
