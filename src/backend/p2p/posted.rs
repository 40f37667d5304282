//! The receives that no message has matched yet.

use crate::backend::keyed_queues::{KeyedQueues, Position};
use crate::backend::queue::OperationId;

/// A rank, or `None` for any source.
type Source = Option<usize>;

#[derive(Clone, Copy)]
struct Posted {
    operation: OperationId,
    /// Grows with each receive. It decides between one that names the sender and one that takes any.
    number: u64,
    position_by_source: Position,
}

/// The receive that a message would match.
#[derive(Clone, Copy)]
pub struct Match {
    pub operation: OperationId,
    position: Position,
}

#[derive(Default)]
pub struct PostedReceives {
    by_source_and_tag: KeyedQueues<(Source, u64), Posted>,
    by_source: KeyedQueues<Source, OperationId>,
    posted_so_far: u64,
}

impl PostedReceives {
    pub fn post(&mut self, source: Source, tag: u64, operation: OperationId) {
        let position_by_source = self.by_source.push(source, operation);
        self.by_source_and_tag
            .push((source, tag), Posted { operation, number: self.posted_so_far, position_by_source });
        self.posted_so_far += 1;
    }

    /// The oldest receive that takes this message. It stays posted until [`Self::remove`].
    pub fn find(&self, sender: usize, tag: u64) -> Option<Match> {
        let candidates = [Some(sender), None].map(|source| self.by_source_and_tag.front((source, tag)));
        let (position, posted) = candidates.into_iter().flatten().min_by_key(|(_, posted)| posted.number)?;
        Some(Match { operation: posted.operation, position })
    }

    pub fn remove(&mut self, found: Match) {
        let posted = self.by_source_and_tag.remove(found.position);
        self.by_source.remove(posted.position_by_source);
    }

    /// The oldest receive that names exactly this source.
    #[inline]
    pub fn oldest_from(&self, source: Source) -> Option<OperationId> {
        self.by_source.front(source).map(|(_, operation)| operation)
    }

    /// Whether any receive could match a message from `sender`.
    #[inline]
    pub fn expects(&self, sender: usize) -> bool {
        self.oldest_from(Some(sender)).is_some() || self.oldest_from(None).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.by_source.is_empty()
    }

    /// Lists the receives in no particular order.
    pub fn operations(&self) -> impl Iterator<Item = OperationId> {
        self.by_source.values()
    }

    pub fn remove_all(&mut self) -> Vec<OperationId> {
        let operations = self.operations().collect();
        self.by_source.clear();
        self.by_source_and_tag.clear();
        operations
    }
}
