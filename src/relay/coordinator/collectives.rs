//! Collecting the ranks' requests for a collective, and dealing out the replies.

use super::seat::Seats;
use crate::error::{Error, Result, Subject, ensure, error, name_ranks};
use crate::relay::line::{Frame, Meter, Piece};
use crate::types::Operator;
use crate::wire::{ANY_RANK, Agreement, AgreementError, Flags, Header, MAX_PAYLOAD, Opcode};
use std::time::Duration;

pub struct Collectives {
    agreement: Agreement,
    number: u64,
    requests: Vec<Option<Frame>>,
    /// When the first of them came.
    since: Option<Duration>,
    timeout: Option<Duration>,
    meter: Meter,
}

fn describe(request: &Header) -> String {
    let Header { opcode, element, count, root, tag, source, .. } = *request;
    let data = element.map(|element| format!("count {count}, {element}"));
    let reduces = matches!(opcode, Opcode::Reduce | Opcode::AllReduce | Opcode::ReduceScatter);
    let operator = Operator::ALL.get((tag as usize).wrapping_sub(1)).filter(|_| reduces).map(Operator::to_string);
    let (tag, root) =
        (operator.or((tag != 0).then(|| format!("tag {tag}"))), (root != ANY_RANK).then(|| format!("root {root}")));
    format!(
        "rank {source} called {opcode:?}({})",
        [data, tag, root].into_iter().flatten().collect::<Vec<_>>().join(", ")
    )
}

fn width(header: &Header) -> usize {
    header.element.map_or(0, |element| element.bytes())
}

/// The counts of an AllToAllV.
fn counts(request: &Frame) -> impl Iterator<Item = u64> {
    request.payload.as_chunks().0.iter().take(request.header.world as usize).map(|&word| u64::from_le_bytes(word))
}

/// The decoder has checked that a payload, if there is one, fits its count.
fn check(request: &Frame) -> Result<()> {
    use Opcode::*;
    let header @ Header { opcode, count, root, source, world, tag, flags, .. } = request.header;
    let has_data = |should: bool| request.payload.is_empty() != (should && count > 0);
    let divides = count % u64::from(world) == 0;
    let is_valid = match opcode {
        Barrier => count == 0,
        SetTimeout => count == 0 && tag != 0,
        AllGather | AllReduce => has_data(true),
        Gather | Reduce => root != ANY_RANK && has_data(true),
        Broadcast => root != ANY_RANK && has_data(root == source),
        Scatter => root != ANY_RANK && has_data(root == source) && divides,
        ReduceScatter | AllToAll => has_data(true) && divides,
        AllToAllV => {
            flags & Flags::COUNTS_PREFIX != 0
                && !request.payload.is_empty()
                && counts(request).try_fold(0, u64::checked_add) == Some(count)
        }
        PeerEndpoint => {
            return Err(error!(
                InvalidUsage,
                "rank {source} asks for ruCCL's mesh; set GX1_COLLECTIVE_TRANSPORT=coordinator"
            ));
        }
        _ => false,
    };
    ensure!(is_valid, Remote, "{}, which is no valid request for a collective", describe(&header));
    Ok(())
}

impl Collectives {
    pub fn new(ranks: usize, timeout: Option<Duration>, meter: Meter) -> Self {
        let requests = (0..ranks).map(|_| None).collect();
        Self { agreement: Agreement::new(ranks as u32), number: 0, requests, since: None, timeout, meter }
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    /// The ranks that a collective is waiting for.
    pub fn absent(&self) -> impl Iterator<Item = usize> {
        (0..self.requests.len()).filter(|&rank| self.since.is_some() && self.requests[rank].is_none())
    }

    pub fn check(&self, seats: &Seats, now: Duration) -> Result<()> {
        seats.require(self.absent(), now)?;
        let Some((_, limit)) =
            self.since.zip(self.timeout).filter(|&(since, limit)| now >= since.saturating_add(limit))
        else {
            return Ok(());
        };
        let (number, millis, absent) = (self.number, limit.as_millis(), name_ranks(self.absent()));
        Err(error!(
            Timeout,
            "collective call {number} has waited {millis} ms for a call of {absent}; check the control flow there, or raise the session's timeout"
        ))
    }

    pub fn submit(&mut self, request: Frame, seats: &mut Seats, now: Duration) -> Result<()> {
        check(&request)?;
        let header = request.header;
        let is_ready = self
            .agreement
            .submit(header.source, header.sequence, (&header).into())
            .map_err(|fault| self.explain(fault, &header))?;
        self.requests[header.source as usize] = Some(request);
        self.since.get_or_insert(now);
        if !is_ready {
            return Ok(());
        }
        let requests: Vec<_> = self.requests.iter_mut().filter_map(Option::take).collect();
        // No reply goes out unless all can.
        let mut cursors = vec![8 * requests.len(); requests.len()];
        let largest = (0..requests.len())
            .map(|rank| self.route(&requests, rank, &mut cursors).iter().map(|it| it.len() as u64).sum())
            .max();
        ensure!(
            largest <= Some(MAX_PAYLOAD),
            InvalidUsage,
            "{}, and a reply would not fit in a frame of 2^30 bytes; cut it into smaller calls",
            describe(&header)
        );
        cursors.fill(8 * requests.len());
        for rank in 0..requests.len() {
            let payload = self.route(&requests, rank, &mut cursors);
            let (flags, prefix) = if header.opcode == Opcode::AllToAllV { (Flags::COUNTS_PREFIX, 1) } else { (0, 0) };
            let bytes: usize = payload[prefix..].iter().map(|piece| piece.len()).sum();
            let (element, count) =
                (header.element.filter(|_| !payload.is_empty()), bytes.checked_div(width(&header)).unwrap_or(0) as u64);
            seats.send(
                rank,
                0,
                Header { element, flags, count, sequence: self.number, ..seats.reply(header.opcode, rank) },
                &payload,
            );
        }
        if header.opcode == Opcode::SetTimeout {
            self.timeout = Some(Duration::from_millis(header.tag));
        }
        (self.number, self.since) = (self.number + 1, None);
        Ok(())
    }

    fn explain(&self, fault: AgreementError, late: &Header) -> Error {
        let (AgreementError::DescriptorMismatch { .. }, Some(first)) = (fault, self.requests.iter().flatten().next())
        else {
            return error!(Remote, "{fault}");
        };
        let (number, first, late) = (self.number, describe(&first.header), describe(late));
        error!(InvalidUsage, "collective call {number} differs: {first}, but {late}; every rank must make the same collective calls in the same order")
            .about(Subject::Call(number))
    }

    /// What a rank gets. It is called for each in turn; `cursors` say how far each AllToAllV has been dealt out.
    fn route(&self, requests: &[Frame], rank: usize, cursors: &mut [usize]) -> Vec<Piece> {
        let header @ Header { opcode, root, .. } = requests[0].header;
        let shard = |request: &Frame| {
            let len = request.payload.len() / requests.len();
            request.payload.slice(rank * len, len)
        };
        match opcode {
            Opcode::Broadcast => vec![requests[root as usize].payload.clone()],
            Opcode::Scatter => vec![shard(&requests[root as usize])],
            Opcode::Gather | Opcode::Reduce if rank != root as usize => Vec::new(),
            Opcode::Barrier | Opcode::SetTimeout => Vec::new(),
            Opcode::ReduceScatter | Opcode::AllToAll => requests.iter().map(shard).collect(),
            Opcode::AllToAllV => {
                let words = requests.iter().map(|request| request.payload.as_chunks::<8>().0[rank]);
                let blocks = requests.iter().zip(words.clone()).zip(cursors).map(|((request, word), cursor)| {
                    let len = u64::from_le_bytes(word) as usize * width(&header);
                    request.payload.slice(std::mem::replace(cursor, *cursor + len), len)
                });
                std::iter::once(self.meter.piece(words.flatten().collect())).chain(blocks).collect()
            }
            _ => requests.iter().map(|request| request.payload.clone()).collect(),
        }
    }
}
