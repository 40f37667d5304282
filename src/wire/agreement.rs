//! The protocol's rule for when a collective may go ahead.

use super::{Header, Opcode};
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
        // Each rank of an AllToAllV has its own counts.
        let (count, layout) = if opcode == Opcode::AllToAllV { (0, 0) } else { (count, tag) };
        Self { opcode, element, root, count, layout }
    }
}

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
    next: u64,
    submitted: Vec<bool>,
    pending: Option<(CallDescriptor, usize)>,
}

impl Agreement {
    pub fn new(world: u32) -> Self {
        Self { next: 0, submitted: vec![false; world as usize], pending: None }
    }

    /// Returns whether this submission made the collective ready.
    pub fn submit(&mut self, rank: u32, sequence: u64, got: CallDescriptor) -> Result<bool, AgreementError> {
        let again = *self.submitted.get(rank as usize).ok_or(AgreementError::RankOutOfRange(rank))?;
        let (expected, count) = self.pending.unwrap_or((got, 0));
        if sequence != self.next {
            return Err(AgreementError::WrongSequence { rank, expected: self.next, got: sequence });
        } else if again {
            return Err(AgreementError::DuplicateSubmission(rank));
        } else if got != expected {
            return Err(AgreementError::DescriptorMismatch { rank, expected, got });
        }
        let is_ready = count + 1 == self.submitted.len();
        if is_ready {
            self.next = self.next.checked_add(1).ok_or(AgreementError::SequenceOverflow)?;
            self.submitted.fill(false);
            self.pending = None;
        } else {
            self.submitted[rank as usize] = true;
            self.pending = Some((expected, count + 1));
        }
        Ok(is_ready)
    }
}

#[test]
fn each_fault_has_its_error_and_changes_nothing() {
    use AgreementError::*;
    let call = CallDescriptor::from(&Header::new(Opcode::Barrier, [0; 16], 0, 2));
    let other = CallDescriptor { layout: 1, ..call };
    let mut agreement = Agreement { next: u64::MAX - 1, ..Agreement::new(2) };
    assert_eq!([0, 1].map(|rank| agreement.submit(rank, u64::MAX - 1, other)), [Ok(false), Ok(true)]);
    assert_eq!(agreement.submit(1, u64::MAX, call), Ok(false));
    let before = agreement.clone();
    assert_eq!(agreement.submit(2, u64::MAX, call), Err(RankOutOfRange(2)));
    assert_eq!(agreement.submit(0, 5, call), Err(WrongSequence { rank: 0, expected: u64::MAX, got: 5 }));
    assert_eq!(agreement.submit(1, u64::MAX, call), Err(DuplicateSubmission(1)));
    assert_eq!(agreement.submit(0, u64::MAX, other), Err(DescriptorMismatch { rank: 0, expected: call, got: other }));
    assert_eq!(agreement.submit(0, u64::MAX, call), Err(SequenceOverflow));
    assert_eq!(agreement, before);
}
