//! A rank of ruCCL. Its host calls return every rank's contribution, which it would fold from left to right.

use crate::session::{Case, Failure, ID, RANKS, Rank, Step, varied_counts};
use ruccl::rank::ElementType::F32;
use ruccl::rank::host::exchange::HostStagedExchange;
use ruccl::rank::{
    ANY_RANK, ExchangeOptions, FLAG_COUNTS_PREFIX, Opcode, ReductionOperation, TcpRankSession, UniqueId,
};
use std::net::SocketAddr;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Theirs(TcpRankSession, usize);

pub fn join(address: SocketAddr, rank: usize) -> Theirs {
    Theirs(
        TcpRankSession::connect(address, UniqueId::from_bytes(ID), rank as u32, RANKS as u32, PATIENCE).unwrap(),
        rank,
    )
}

fn text(failure: impl ToString) -> Failure {
    failure.to_string()
}

fn bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect()
}

impl Rank for Theirs {
    fn call(&self, Case { step, count, root }: Case, input: &[f32]) -> Result<Vec<f32>, Failure> {
        let (host, sum) = (HostStagedExchange::new(&self.0), ReductionOperation::Sum);
        let (block, whole, at_root, root) = (bytes(&input[..count]), bytes(input), self.1 == root, root as u32);
        let exchange = |opcode, root, blocks: usize, payload| {
            self.0.exchange(opcode, F32, root, (blocks * count) as u64, payload).map(|it| it.payload).map_err(text)
        };
        let from_root = |payload| if at_root { payload } else { Vec::new() };
        let reply = floats(&match step {
            Step::Broadcast => exchange(Opcode::Broadcast, root, 1, from_root(block))?,
            Step::Scatter => exchange(Opcode::Scatter, root, RANKS, from_root(whole))?,
            Step::Gather => exchange(Opcode::Gather, root, 1, block)?,
            Step::AllToAll => exchange(Opcode::AllToAll, ANY_RANK, RANKS, whole)?,
            Step::AllGather => host.all_gather_host_staged(F32, count, block).map_err(text)?.0,
            Step::AllReduce => host.all_reduce_host_staged(F32, count, block, sum).map_err(text)?.0,
            Step::AllReduceMax => {
                host.all_reduce_host_staged(F32, count, block, ReductionOperation::Maximum).map_err(text)?.0
            }
            Step::Reduce => host.reduce_host_staged(F32, count, block, root, sum).map_err(text)?.0.unwrap_or_default(),
            Step::ReduceScatter => host.reduce_scatter_host_staged(F32, RANKS * count, whole, sum).map_err(text)?.0,
            Step::AllToAllV => {
                let (counts, total) = (varied_counts(self.1, count), varied_counts(self.1, count).iter().sum());
                let payload = [counts.map(usize::to_le_bytes).concat(), bytes(&input[..total])].concat();
                let options =
                    ExchangeOptions { flags: FLAG_COUNTS_PREFIX, ..ExchangeOptions::new(ANY_RANK, total as u64) };
                self.0.exchange_with_options(Opcode::AllToAllV, F32, options, payload).map_err(text)?.payload
                    [8 * RANKS..]
                    .to_vec()
            }
        });
        let with: fn(f32, f32) -> f32 = match step {
            Step::AllReduceMax => f32::max,
            Step::AllReduce | Step::Reduce | Step::ReduceScatter => |a, b| a + b,
            _ => return Ok(reply),
        };
        Ok((0..reply.len() / RANKS)
            .map(|at| reply[at..].iter().step_by(count).copied().reduce(with).unwrap())
            .collect())
    }

    fn barrier(&self) -> Result<(), Failure> {
        self.0.barrier().map_err(text)
    }

    fn send(&self, values: &[f32], to: usize, tag: u64) -> Result<(), Failure> {
        self.0.send(to as u32, tag, F32, values.len() as u64, bytes(values)).map_err(text)
    }

    fn receive(&self, count: usize, from: Option<usize>, tag: u64) -> Result<(Vec<f32>, usize), Failure> {
        let frame = self.0.receive(from.map(|it| it as u32), tag, F32, count as u64).map_err(text)?;
        Ok((floats(&frame.payload), frame.header.source_rank as usize))
    }

    fn idle(&self) -> Result<(), Failure> {
        self.0.heartbeat(PATIENCE).map(drop).map_err(text)
    }

    fn set_timeout(&self, millis: u64) -> Result<(), Failure> {
        self.0.set_timeout(Duration::from_millis(millis)).map_err(text)
    }

    fn abort(&self) {
        self.0.abort("a test's abort").unwrap();
    }
}
