//! The calls that the tests make on a rank, whichever library it belongs to. All elements are f32.

pub const RANKS: usize = 3;
pub const ID: [u8; 16] = *b"beside each othr";

/// A failure is compared by its message, since the two libraries share no error type.
pub type Failure = String;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Collective {
    Broadcast,
    Reduce,
    AllReduce,
    AllReduceMax,
    AllGather,
    ReduceScatter,
    Gather,
    Scatter,
    AllToAll,
    AllToAllV,
}

impl Collective {
    pub const ALL: [Self; 10] = {
        use Collective::*;
        [Broadcast, Reduce, AllReduce, AllReduceMax, AllGather, ReduceScatter, Gather, Scatter, AllToAll, AllToAllV]
    };
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub collective: Collective,
    /// The number of elements in one block.
    pub count: usize,
    pub root: usize,
}

/// How many elements rank `from` sends to each rank in an AllToAllV.
pub fn varied_counts(from: usize, count: usize) -> [usize; RANKS] {
    std::array::from_fn(|to| [count, 0, count / 2, 1][(from + 2 * to) % 4])
}

/// One rank of a relay session. Dropping it leaves the session.
pub trait Rank {
    /// Runs a collective and returns its output. `input` has a block for each rank, of which a call may need only the
    /// first.
    fn call(&self, call: Call, input: &[f32]) -> Result<Vec<f32>, Failure>;
    fn barrier(&self) -> Result<(), Failure>;
    fn send(&self, values: &[f32], to: usize, tag: u64) -> Result<(), Failure>;
    /// Returns the values and their sender. Without `from`, any rank may be the sender.
    fn receive(&self, count: usize, from: Option<usize>, tag: u64) -> Result<(Vec<f32>, usize), Failure>;
    /// Does what a program must do to stay in the session while it makes no calls.
    fn stay_alive(&self) -> Result<(), Failure>;
    fn set_timeout(&self, millis: u64) -> Result<(), Failure>;
    fn abort(&self);
}
