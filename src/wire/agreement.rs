//! The rule by which a relay lets a collective go ahead: every rank has submitted it once, with the same descriptor.

use super::frame::{Header, Opcode};
use crate::types::ElementType;

/// What the ranks' requests for one collective must have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallDescriptor {
    pub opcode: Opcode,
    pub element: Option<ElementType>,
    pub root: u32,
    pub count: u64,
    /// A hash of whatever else must agree; it travels as the tag.
    pub layout: u64,
}

impl From<&Header> for CallDescriptor {
    fn from(header: &Header) -> Self {
        let Header { opcode, element, root, count, tag, .. } = *header;
        // Each rank of an AllToAllV has its own counts, so neither they nor their hash are compared.
        let (count, layout) = if opcode == Opcode::AllToAllV { (0, 0) } else { (count, tag) };
        Self { opcode, element, root, count, layout }
    }
}

/// Why a submission is rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AgreementError {
    #[error("rank {0} is outside the world")]
    RankOutOfRange(u32),
    #[error("rank {rank} submitted collective {got}, but the next is {expected}")]
    WrongSequence { rank: u32, expected: u64, got: u64 },
    #[error("rank {0} submitted the same collective twice")]
    DuplicateSubmission(u32),
    #[error("rank {rank} submitted {got:?}, but the others {expected:?}")]
    DescriptorMismatch { rank: u32, expected: CallDescriptor, got: CallDescriptor },
    #[error("the sequence numbers are used up")]
    SequenceOverflow,
}

/// Collects the ranks' submissions, one collective at a time. A rejected submission changes nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Agreement {
    /// The sequence number of the collective that is being collected.
    sequence: u64,
    /// Whether each rank has submitted that collective.
    has_submitted: Vec<bool>,
    submissions: usize,
    /// The descriptor of the first submission, which the others must match.
    descriptor: Option<CallDescriptor>,
}

impl Agreement {
    /// Starts at collective 0, among `world` ranks.
    pub fn new(world: u32) -> Self {
        Self { sequence: 0, has_submitted: vec![false; world as usize], submissions: 0, descriptor: None }
    }

    /// Records a rank's submission. Returns true if it was the last one missing, so that the collective can go ahead.
    pub fn submit(&mut self, rank: u32, sequence: u64, got: CallDescriptor) -> Result<bool, AgreementError> {
        let Some(&has_submitted) = self.has_submitted.get(rank as usize) else {
            return Err(AgreementError::RankOutOfRange(rank));
        };
        if sequence != self.sequence {
            return Err(AgreementError::WrongSequence { rank, expected: self.sequence, got: sequence });
        }
        if has_submitted {
            return Err(AgreementError::DuplicateSubmission(rank));
        }
        if let Some(expected) = self.descriptor
            && got != expected
        {
            return Err(AgreementError::DescriptorMismatch { rank, expected, got });
        }

        if self.submissions + 1 < self.has_submitted.len() {
            self.has_submitted[rank as usize] = true;
            self.submissions += 1;
            self.descriptor = Some(got);
            return Ok(false);
        }
        self.sequence = self.sequence.checked_add(1).ok_or(AgreementError::SequenceOverflow)?;
        self.has_submitted.fill(false);
        self.submissions = 0;
        self.descriptor = None;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::AgreementError::*;
    use super::*;

    #[test]
    fn each_fault_has_its_error_and_changes_nothing() {
        const LAST: u64 = u64::MAX;
        let call = CallDescriptor::from(&Header::new(Opcode::Barrier, [0; 16], 0, 2));
        let other = CallDescriptor { layout: 1, ..call };
        let mut agreement = Agreement { sequence: LAST - 1, ..Agreement::new(2) };
        assert_eq!(agreement.submit(0, LAST - 1, other), Ok(false));
        assert_eq!(agreement.submit(1, LAST - 1, other), Ok(true));
        assert_eq!(agreement.submit(1, LAST, call), Ok(false));

        let before = agreement.clone();
        assert_eq!(agreement.submit(2, LAST, call), Err(RankOutOfRange(2)));
        assert_eq!(agreement.submit(0, 5, call), Err(WrongSequence { rank: 0, expected: LAST, got: 5 }));
        assert_eq!(agreement.submit(1, LAST, call), Err(DuplicateSubmission(1)));
        assert_eq!(agreement.submit(0, LAST, other), Err(DescriptorMismatch { rank: 0, expected: call, got: other }));
        assert_eq!(agreement.submit(0, LAST, call), Err(SequenceOverflow));
        assert_eq!(agreement, before);
    }
}
