//! Running, timing and checking one call.

use super::library::{Buffer, Call, Rank};
use super::options::{Collective, Kind, Memory, Options};
use super::pattern::Pattern;
use anyhow::Result;
use gxcl::{ElementType, Operator, oracle};
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Case {
    pub collective: Collective,
    pub element: ElementType,
    pub operator: Option<Operator>,
    pub memory: Memory,
    /// As the collective takes it.
    pub count: usize,
    /// Of the larger buffer.
    pub bytes: usize,
    in_place: bool,
}

impl Case {
    /// Out of place, then in place. Send and receive have no in-place form, and are measured twice.
    pub fn pair(options: &Options, ranks: usize, size: usize, (element, operator, memory): Kind) -> [Self; 2] {
        let (collective, blocks) = (options.collective, options.collective.blocks(ranks));
        let stride = blocks.0.max(blocks.1) * element.bytes();
        let (count, bytes) = (size / stride, size - size % stride);
        [false, collective != Collective::Sendrecv].map(|in_place| Self {
            collective,
            element,
            operator,
            memory,
            count,
            bytes,
            in_place,
        })
    }

    fn block(&self) -> usize {
        self.count * self.element.bytes()
    }
}

pub struct Bench<'a> {
    pub rank: &'a Rank,
    pub options: &'a Options,
    pub buffers: Vec<(Memory, [Buffer; 2])>,
    /// Varies the inputs, so that a stale result shows.
    pub checks: u64,
}

impl Bench<'_> {
    fn input(&self, case: &Case, rank: usize) -> Pattern {
        Pattern::new(case.element, self.checks << 16 | rank as u64)
    }

    fn call<'a>(&self, case: &Case, input: &'a Pattern) -> Call<'a> {
        let Case { collective, count, element, operator, .. } = *case;
        let blocks = collective.blocks(self.rank.ranks);
        let own = |smaller: bool| (0, if smaller { self.rank.rank * case.block() } else { 0 });
        let (send, recv) =
            if case.in_place { (own(blocks.0 < blocks.1), own(blocks.1 < blocks.0)) } else { ((0, 0), (1, 0)) };
        Call { collective, count, element, operator, scalar: &input.bytes, root: self.options.root, send, recv }
    }

    fn buffers(&mut self, case: &Case) -> &mut [Buffer; 2] {
        &mut self.buffers.iter_mut().find(|it| it.0 == case.memory).expect("made for each memory").1
    }

    /// Seconds a call, averaged over the ranks.
    pub fn time(&mut self, case: &Case, calls: u32) -> Result<f64> {
        let (rank, rewrites, input) = (self.rank, self.options.rewrite, self.input(case, self.rank.rank));
        let (call, buffers) = (self.call(case, &input), self.buffers(case));
        let send_bytes = case.collective.blocks(rank.ranks).0 * case.block();
        let (batches, batch) = if rewrites { (calls, 1) } else { (1, calls) };
        let elapsed = rank.with_call(&call, |make_call| {
            let mut elapsed = Duration::ZERO;
            // Brings the caches from the previous case's state to this one's.
            make_call(buffers)?;
            for _ in 0..batches {
                if rewrites {
                    input.fill(&mut buffers[call.send.0].bytes()[call.send.1..][..send_bytes]);
                    buffers[call.send.0].publish(case.bytes)?;
                }
                rank.barrier()?;
                let start = Instant::now();
                (0..batch).try_for_each(|_| make_call(buffers))?;
                rank.complete()?;
                elapsed += start.elapsed();
            }
            Ok(elapsed)
        })?;
        Ok(rank.total(elapsed.as_secs_f64())? / (f64::from(calls) * rank.ranks as f64))
    }

    /// Makes the call on fresh inputs, and returns how many elements are wrong on all ranks together.
    pub fn check(&mut self, case: &Case) -> Result<u64> {
        self.checks += 1;
        let (rank, root, block) = (self.rank, self.options.root, case.block());
        let (me, blocks) = (rank.rank, case.collective.blocks(rank.ranks));
        let inputs: Vec<Pattern> = (0..rank.ranks).map(|rank| self.input(case, rank)).collect();
        let (call, buffers) = (self.call(case, &inputs[me]), self.buffers(case));
        buffers[call.recv.0].bytes()[..case.bytes].fill(0xa5);
        inputs[me].fill(&mut buffers[call.send.0].bytes()[call.send.1..][..blocks.0 * block]);
        buffers.iter_mut().try_for_each(|buffer| buffer.publish(case.bytes))?;
        rank.with_call(&call, |make_call| make_call(buffers))?;
        rank.complete()?;

        let reduced = case.operator.map(|operator| {
            let inputs: Vec<&[u8]> = inputs.iter().map(|input| &input.bytes[..]).collect();
            Pattern { bytes: oracle::reduce(case.element, operator, &inputs, &inputs) }
        });
        let output = &buffers[call.recv.0].fetch(case.bytes)?[call.recv.1..];
        let receives = me == root || !matches!(case.collective, Collective::Reduce | Collective::Gather);
        let wrong = (0..if receives { blocks.1 } else { 0 }).map(|index| {
            let sender = match case.collective {
                Collective::Broadcast | Collective::Scatter => root,
                Collective::Sendrecv => (me + rank.ranks - 1) % rank.ranks,
                _ => index,
            };
            let offset = if blocks.0 > 1 { me * block } else { 0 };
            reduced.as_ref().unwrap_or(&inputs[sender]).count_wrong(&output[index * block..][..block], offset)
        });
        Ok(rank.total(wrong.sum::<u64>() as f64)? as u64)
    }
}
