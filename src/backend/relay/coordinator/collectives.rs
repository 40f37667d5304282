//! Collects the ranks' requests for one collective at a time, checks that they agree, and sends the replies.

use super::members::Members;
use super::routing::Router;
use crate::backend::relay::connection::Frame;
use crate::backend::relay::payload::MemoryQuota;
use crate::backend::relay::protocol::COLLECTIVE_CONNECTION;
use crate::error::{Blame, Error, Result, ensure, error, name_ranks};
use crate::sys::Deadline;
use crate::types::Operator;
use crate::wire::{ANY_RANK, Agreement, AgreementError, CallDescriptor, Flags, Header, MAX_PAYLOAD, Opcode};
use std::time::Duration;

pub struct Collectives {
    agreement: Agreement,
    /// The sequence number of the collective that is next or under way.
    sequence: u64,
    /// Each rank's request for that collective, once it has come.
    requests: Vec<Option<Frame>>,
    /// Runs from the first of those requests. It is `None` while no collective is under way.
    arrival: Option<Deadline>,
    /// How long a collective may wait for a rank.
    timeout: Option<Duration>,
    quota: MemoryQuota,
}

impl Collectives {
    pub fn new(ranks: usize, timeout: Option<Duration>, quota: MemoryQuota) -> Self {
        let requests = (0..ranks).map(|_| None).collect();
        Self { agreement: Agreement::new(ranks as u32), sequence: 0, requests, arrival: None, timeout, quota }
    }

    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// The ranks that the collective under way is waiting for.
    pub fn awaited_ranks(&self) -> impl Iterator<Item = usize> {
        let is_under_way = self.arrival.is_some();
        (0..self.requests.len()).filter(move |&rank| is_under_way && self.requests[rank].is_none())
    }

    /// Fails if the collective under way waits for a rank that is lost, or has waited too long.
    pub fn check_wait(&mut self, members: &Members) -> Result<()> {
        for rank in self.awaited_ranks() {
            members.check_alive(rank)?;
        }
        if let Some(timeout) = self.timeout
            && self.arrival.as_mut().is_some_and(Deadline::has_passed)
        {
            let sequence = self.sequence;
            let millis = timeout.as_millis();
            let awaited = name_ranks(self.awaited_ranks());
            return Err(error!(
                Timeout,
                "collective call {sequence} has waited {millis} ms for a call of {awaited}; check the control flow \
                 there, or raise the session's timeout"
            ));
        }
        Ok(())
    }

    /// Stores a request. If it is the last one missing, every rank gets its reply.
    pub fn on_request(&mut self, request: Frame, members: &mut Members) -> Result<()> {
        check_request(&request)?;
        let header = request.header;
        let is_last = self
            .agreement
            .submit(header.source, header.sequence, CallDescriptor::from(&header))
            .map_err(|fault| self.explain_disagreement(fault, &header))?;
        self.requests[header.source as usize] = Some(request);
        if !is_last {
            self.arrival.get_or_insert_with(|| Deadline::after(self.timeout));
            return Ok(());
        }
        self.send_replies(&header, members)?;
        if header.opcode == Opcode::SetTimeout {
            self.timeout = Some(Duration::from_millis(header.tag));
        }
        self.sequence += 1;
        self.arrival = None;
        Ok(())
    }

    fn send_replies(&mut self, last_request: &Header, members: &mut Members) -> Result<()> {
        let requests: Vec<Frame> = self.requests.iter_mut().filter_map(Option::take).collect();
        // No reply goes out unless all can. They are built twice, since all at once would take memory for ranks² blocks.
        let all_fit = Router::new(&requests, &self.quota).all(|reply| reply.payload_bytes() as u64 <= MAX_PAYLOAD);
        ensure!(
            all_fit,
            InvalidUsage,
            "{}, and a reply would not fit in a frame of 2^30 bytes; cut it into smaller calls",
            describe_request(last_request)
        );
        for (rank, reply) in Router::new(&requests, &self.quota).enumerate() {
            let header = Header { sequence: self.sequence, ..members.header_to(rank, last_request.opcode) };
            let header = reply.describe_in(header);
            members[rank].send_parts(COLLECTIVE_CONNECTION, header, &reply.into_parts());
        }
        Ok(())
    }

    fn explain_disagreement(&self, fault: AgreementError, request: &Header) -> Error {
        if let AgreementError::DescriptorMismatch { .. } = fault
            && let Some(earlier) = self.requests.iter().flatten().next()
        {
            let sequence = self.sequence;
            let earlier_call = describe_request(&earlier.header);
            let later_call = describe_request(request);
            let mismatch = error!(
                InvalidUsage,
                "collective call {sequence} differs: {earlier_call}, but {later_call}; every rank must make the same \
                 collective calls in the same order"
            );
            return mismatch.blaming(Blame::MismatchedCall(sequence));
        }
        error!(Remote, "{fault}")
    }
}

/// Refuses a request that makes no sense by itself. The frame's decoder has checked that any payload fits the count.
fn check_request(request: &Frame) -> Result<()> {
    let Header { opcode, count, root, source, world, tag, flags, .. } = request.header;
    let has_payload = !request.payload.is_empty();
    let payload_matches_count = has_payload == (count > 0);
    let only_root_has_payload = has_payload == (count > 0 && source == root);
    let has_root = root != ANY_RANK;
    let has_equal_blocks = count.is_multiple_of(u64::from(world));
    let is_valid = match opcode {
        Opcode::Barrier => count == 0,
        Opcode::SetTimeout => count == 0 && tag != 0,
        Opcode::AllGather | Opcode::AllReduce => payload_matches_count,
        Opcode::Gather | Opcode::Reduce => has_root && payload_matches_count,
        Opcode::Broadcast => has_root && only_root_has_payload,
        Opcode::Scatter => has_root && only_root_has_payload && has_equal_blocks,
        Opcode::ReduceScatter | Opcode::AllToAll => payload_matches_count && has_equal_blocks,
        Opcode::AllToAllV => {
            let has_counts = flags & Flags::COUNTS_PREFIX != 0 && has_payload;
            has_counts && request.counts().try_fold(0, u64::checked_add) == Some(count)
        }
        Opcode::PeerEndpoint => {
            return Err(error!(
                InvalidUsage,
                "rank {source} asks for ruCCL's mesh; set GX1_COLLECTIVE_TRANSPORT=coordinator"
            ));
        }
        _ => false,
    };
    ensure!(is_valid, Remote, "{}, which is no valid request for a collective", describe_request(&request.header));
    Ok(())
}

/// Words a request for a message, as in `rank 2 called AllReduce(count 5, float32, sum)`.
fn describe_request(request: &Header) -> String {
    let Header { element, count, root, tag, source, .. } = *request;
    let is_compressed_sum = operator_of(request).is_some_and(Operator::is_compressed);
    let opcode = if is_compressed_sum { Opcode::AllReduce } else { request.opcode };
    let mut arguments = Vec::new();
    if let Some(element) = element {
        arguments.push(format!("count {count}, {element}"));
    }
    if let Some(operator) = operator_of(request) {
        arguments.push(operator.to_string());
    } else if tag != 0 {
        arguments.push(format!("tag {tag}"));
    }
    if root != ANY_RANK {
        arguments.push(format!("root {root}"));
    }
    format!("rank {source} called {opcode:?}({})", arguments.join(", "))
}

/// The operator of a reduction, which is in its tag. A compressed sum travels as an all-gather.
fn operator_of(request: &Header) -> Option<Operator> {
    let operator = Operator::decode(request.tag)?;
    let fits_opcode = match request.opcode {
        Opcode::Reduce | Opcode::AllReduce | Opcode::ReduceScatter => !operator.is_compressed(),
        Opcode::AllGather => operator.is_compressed(),
        _ => false,
    };
    fits_opcode.then_some(operator)
}
