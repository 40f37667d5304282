//! Gives a group's calls to a communicator, and checks what happens to their memory.
//!
//! When a group ends, well or badly, its memory is checked and then overwritten. A late read by the library would so
//! spoil some peer's result, and a late write shows in [`ReleasedMemory`].
#![allow(unsafe_code)]

use super::local_group::{LocalCall, LocalGroup, UNUSED};
use crate::backend::{
    Buffer, Call, Collective, CollectiveCall, Completion, GroupCall, GroupMember, GroupPlanner, Operation, ReceiveCall,
    SendCall,
};
use crate::comm::State;
use crate::error::Result;
use crate::sys::ViewMut;
use crate::types::{CollectiveKind, Descriptor, ElementType, Operator};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

/// So many unused words lie on either side of a group's memory.
const GUARD_WORDS: usize = 16;

#[derive(Clone, Copy)]
pub enum Mode {
    Blocking,
    Request,
}

pub struct IssuedGroup {
    /// The group's memory, between two guards. It is empty once the group has ended.
    memory: Vec<u32>,
    expected: Vec<u32>,
    writable: Range<usize>,
    /// A group without one is the communicator's current call.
    completion: Option<Arc<Completion>>,
    /// It is set as soon as the group has ended, whether or not the program has waited for it.
    pub result: Option<Result<()>>,
}

impl IssuedGroup {
    /// Plans the group and queues its operations, as `comm::Group` does.
    ///
    /// # Safety
    /// The result must live until it has ended, or until the communicator has been dropped.
    pub unsafe fn issue(group: LocalGroup, mode: Mode, state: &mut State) -> Self {
        let guard = [UNUSED; GUARD_WORDS];
        let mut memory = [&guard[..], &group.initial, &guard].concat();
        // SAFETY: the vector does not change until the group has ended, and the caller keeps it for that long.
        let view = unsafe { ViewMut::from_raw(memory.as_mut_ptr().cast(), size_of_val(&memory[..])) };
        let mut calls = Vec::new();
        for call in group.calls {
            // SAFETY: the memory stays valid, as above.
            let call = unsafe { checked_call(call, view, state) };
            calls.push(GroupCall::new(0, Operation::new(call, None)));
        }
        let member = GroupMember { shared: state.shared.clone(), ordered_calls_issued: 0 };
        GroupPlanner::default().plan(&mut calls, &[member]).expect("a simulated group is valid");

        let completion = match mode {
            Mode::Blocking => None,
            Mode::Request => Some(completion_of(calls.len())),
        };
        let result = calls.is_empty().then_some(Ok(()));
        for GroupCall { mut operation, .. } in calls {
            operation.request = completion.clone();
            state.queue.push(operation);
        }
        Self { memory, expected: group.expected, writable: group.writable, completion, result }
    }

    /// Notes the result if the group has ended, and then checks its memory and releases it. It must follow every poll.
    pub fn update(&mut self, state: &mut State, released: &mut ReleasedMemory) {
        if self.result.is_some() {
            return;
        }
        let result = match &self.completion {
            Some(completion) if completion.is_done() => completion.result(),
            None if !state.queue.has_current_call() => state.queue.take_call_result(),
            _ => return,
        };
        let memory = std::mem::take(&mut self.memory);
        self.check(&memory, &result);
        released.add(memory, &result);
        self.result = Some(result);
    }

    fn check(&self, memory: &[u32], result: &Result<()>) {
        let (guard_before, rest) = memory.split_at(GUARD_WORDS);
        let (words, guard_after) = rest.split_at(self.expected.len());
        let Range { start, end } = self.writable;
        let is_rest_unchanged = words[..start] == self.expected[..start] && words[end..] == self.expected[end..];
        assert!(is_unused(guard_before) && is_unused(guard_after) && is_rest_unchanged, "a write outside the output");
        assert!(result.is_err() || words == self.expected, "success with wrong data");
    }
}

fn completion_of(operations: usize) -> Arc<Completion> {
    let mut completion = Completion::default();
    completion.reset(operations);
    Arc::new(completion)
}

/// # Safety
/// `memory` must stay valid for as long as the result lives.
unsafe fn checked_call(call: LocalCall, memory: ViewMut, state: &State) -> Call {
    const WORD: usize = size_of::<u32>();
    let element = ElementType::U32;
    let view = |words: Range<usize>| memory.slice(WORD * (GUARD_WORDS + words.start), WORD * words.len());
    // SAFETY: the caller keeps the memory valid.
    let buffer_of = |words| unsafe { Buffer::new(*view(words)) };
    match call {
        LocalCall::Collective { kind, count, root, send, recv } => {
            let reduces =
                matches!(kind, CollectiveKind::Reduce | CollectiveKind::AllReduce | CollectiveKind::ReduceScatter);
            let operator = reduces.then_some(Operator::Sum);
            let descriptor = Descriptor { kind, element, operator, root: root as u32, count, layout_hash: 0 };
            let kernel = operator.and_then(|operator| state.argument_context.kernels.get(element, operator));
            let collective =
                Collective { kernel, ..Collective::without_reduction(descriptor, *view(send), view(recv)) };
            // SAFETY: the caller keeps the memory valid.
            Call::Collective(unsafe { CollectiveCall::new(collective, None) })
        }
        LocalCall::Send { to, tag, buffer } => Call::Send(SendCall { to, tag, element, buffer: buffer_of(buffer) }),
        LocalCall::Receive { from, tag, buffer } => {
            Call::Receive(ReceiveCall { from, tag, element, buffer: buffer_of(buffer), source: Buffer::EMPTY })
        }
    }
}

/// The memory of groups that have ended, which the library must not write any more.
#[derive(Default)]
pub struct ReleasedMemory {
    after_failure: Vec<Vec<u32>>,
    /// Only the latest few are kept, since a program has thousands of groups.
    after_success: VecDeque<Vec<u32>>,
}

impl ReleasedMemory {
    const KEPT_AFTER_SUCCESS: usize = 4;

    fn add(&mut self, mut memory: Vec<u32>, result: &Result<()>) {
        memory.fill(UNUSED);
        if result.is_err() {
            self.after_failure.push(memory);
            return;
        }
        if self.after_success.len() == Self::KEPT_AFTER_SUCCESS {
            assert!(is_unused(&self.after_success[0]), "a write after its group has succeeded");
            self.after_success.pop_front();
        }
        self.after_success.push_back(memory);
    }

    pub fn assert_unwritten(&self) {
        assert!(self.after_failure.iter().all(|memory| is_unused(memory)), "a write after its group has failed");
        assert!(self.after_success.iter().all(|memory| is_unused(memory)), "a write after its group has succeeded");
    }
}

fn is_unused(words: &[u32]) -> bool {
    words.iter().all(|&word| word == UNUSED)
}
