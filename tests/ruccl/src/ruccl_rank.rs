//! Implements a rank with ruCCL. Its reducing calls return every rank's contribution, which this file reduces from left
//! to right, as ruCCL would.

use crate::rank::{Call, Collective, Failure, ID, RANKS, Rank, varied_counts};
use ruccl::rank::ElementType::F32;
use ruccl::rank::host::exchange::HostStagedExchange;
use ruccl::rank::{
    ANY_RANK, ExchangeOptions, FLAG_COUNTS_PREFIX, Opcode, ReductionOperation, TcpRankSession, UniqueId,
};
use std::net::SocketAddr;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct RucclRank {
    session: TcpRankSession,
    rank: usize,
}

pub fn join(address: SocketAddr, rank: usize) -> RucclRank {
    let id = UniqueId::from_bytes(ID);
    RucclRank { session: TcpRankSession::connect(address, id, rank as u32, RANKS as u32, TIMEOUT).unwrap(), rank }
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

impl Rank for RucclRank {
    fn call(&self, Call { collective, count, root }: Call, input: &[f32]) -> Result<Vec<f32>, Failure> {
        let host = HostStagedExchange::new(&self.session);
        let sum = ReductionOperation::Sum;
        let block = bytes(&input[..count]);
        let whole = bytes(input);
        let is_root = self.rank == root;
        let root = root as u32;
        let exchange = |opcode, root, blocks: usize, payload| {
            self.session
                .exchange(opcode, F32, root, (blocks * count) as u64, payload)
                .map(|frame| frame.payload)
                .map_err(text)
        };
        let from_root = |payload| if is_root { payload } else { Vec::new() };
        let reply = floats(&match collective {
            Collective::Broadcast => exchange(Opcode::Broadcast, root, 1, from_root(block))?,
            Collective::Scatter => exchange(Opcode::Scatter, root, RANKS, from_root(whole))?,
            Collective::Gather => exchange(Opcode::Gather, root, 1, block)?,
            Collective::AllToAll => exchange(Opcode::AllToAll, ANY_RANK, RANKS, whole)?,
            Collective::AllGather => host.all_gather_host_staged(F32, count, block).map_err(text)?.0,
            Collective::AllReduce => host.all_reduce_host_staged(F32, count, block, sum).map_err(text)?.0,
            Collective::AllReduceMax => {
                host.all_reduce_host_staged(F32, count, block, ReductionOperation::Maximum).map_err(text)?.0
            }
            Collective::Reduce => {
                host.reduce_host_staged(F32, count, block, root, sum).map_err(text)?.0.unwrap_or_default()
            }
            Collective::ReduceScatter => {
                host.reduce_scatter_host_staged(F32, RANKS * count, whole, sum).map_err(text)?.0
            }
            Collective::AllToAllV => {
                let counts = varied_counts(self.rank, count);
                let total = counts.iter().sum();
                let payload = [counts.map(usize::to_le_bytes).concat(), bytes(&input[..total])].concat();
                let options =
                    ExchangeOptions { flags: FLAG_COUNTS_PREFIX, ..ExchangeOptions::new(ANY_RANK, total as u64) };
                let reply =
                    self.session.exchange_with_options(Opcode::AllToAllV, F32, options, payload).map_err(text)?;
                // The reply starts with a count for each rank.
                reply.payload[8 * RANKS..].to_vec()
            }
        });
        let operator: fn(f32, f32) -> f32 = match collective {
            Collective::AllReduceMax => f32::max,
            Collective::AllReduce | Collective::Reduce | Collective::ReduceScatter => |a, b| a + b,
            _ => return Ok(reply),
        };
        let reduce_at = |at: usize| reply[at..].iter().step_by(count).copied().reduce(operator).unwrap();
        Ok((0..reply.len() / RANKS).map(reduce_at).collect())
    }

    fn barrier(&self) -> Result<(), Failure> {
        self.session.barrier().map_err(text)
    }

    fn send(&self, values: &[f32], to: usize, tag: u64) -> Result<(), Failure> {
        self.session.send(to as u32, tag, F32, values.len() as u64, bytes(values)).map_err(text)
    }

    fn receive(&self, count: usize, from: Option<usize>, tag: u64) -> Result<(Vec<f32>, usize), Failure> {
        let frame = self.session.receive(from.map(|rank| rank as u32), tag, F32, count as u64).map_err(text)?;
        Ok((floats(&frame.payload), frame.header.source_rank as usize))
    }

    fn stay_alive(&self) -> Result<(), Failure> {
        self.session.heartbeat(TIMEOUT).map(drop).map_err(text)
    }

    fn set_timeout(&self, millis: u64) -> Result<(), Failure> {
        self.session.set_timeout(Duration::from_millis(millis)).map_err(text)
    }

    fn abort(&self) {
        self.session.abort("a test's abort").unwrap();
    }
}
