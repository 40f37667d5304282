//! Copies of the inputs that a later call of the group overwrites.
//!
//! The later call could simply wait for the reader, but that would make correct programs hang. If two ranks each send a
//! buffer and then receive into it, neither send could end before the peer's receive had begun. So the reader gets a
//! private copy of its input, and the writer waits only for the copying. This is the one case in which gxcl's memory
//! grows with a message.
#![allow(unsafe_code)]

use super::access::{AccessMode, for_each_access};
use super::group::{GroupCall, GroupMember};
use crate::backend::buffer::Buffer;
use crate::backend::operation::{Call, Operation};
use crate::backend::transfer::LocalCopy;
use crate::error::Result;
use crate::sys::{View, ViewMut, heap};
use crate::types::{CollectiveKind, FastMap};

/// Calls that read the same bytes, with no write between them, share one snapshot.
#[derive(PartialEq, Eq, Hash)]
struct Contents {
    member: usize,
    address: usize,
    len: usize,
    last_writer: Option<usize>,
}

#[derive(Default)]
pub struct Snapshots(FastMap<Contents, Vec<u8>>);

impl Snapshots {
    /// Makes `call` read a snapshot, if it can. Returns the copy that must run before it, unless an earlier one serves.
    /// `last_writer` is the latest call before it that writes its input.
    ///
    /// # Safety
    /// The result of [`Self::into_memory`] must outlive every use of `call` and of the copy.
    pub unsafe fn redirect(
        &mut self,
        call: &mut GroupCall,
        members: &[GroupMember],
        last_writer: Option<usize>,
    ) -> Result<Option<GroupCall>> {
        let member = &members[call.member];
        let Some(input) = replaceable_input(&call.operation.call, member) else { return Ok(None) };
        // SAFETY: the input is valid until the call is complete, and the call waits for the copy.
        let input = unsafe { Buffer::new(input) };
        let contents = Contents { member: call.member, address: input.view().address(), len: input.len(), last_writer };
        let is_shared = self.0.contains_key(&contents);
        let memory = self.0.entry(contents).or_default();
        if !is_shared {
            *memory = heap::zeroed(input.len()).map_err(|error| member.shared.with_rank_context(error))?;
        }
        // SAFETY: the caller keeps the memory, and moving a vector does not move its bytes.
        let snapshot = unsafe { Buffer::new(*ViewMut::from_raw(memory.as_mut_ptr(), memory.len())) };
        match &mut call.operation.call {
            // SAFETY: the caller keeps the snapshot.
            Call::Send(send) => send.buffer = unsafe { Buffer::new(snapshot.view()) },
            Call::Collective(original) => {
                let collective = original.get();
                // The root of a broadcast in place stays in place, so that it still writes nothing of the caller's.
                let is_in_place = collective.send.overlaps(*collective.recv);
                let recv = if is_in_place { snapshot.view_mut() } else { collective.recv };
                // SAFETY: the caller keeps the snapshot, and the rest is the original call's, which this replaces.
                *original = unsafe { original.with_buffers(snapshot.view(), recv) };
            }
            _ => {}
        }
        if is_shared {
            return Ok(None);
        }
        let copy = Call::Copy(LocalCopy { from: input, to: snapshot, source: Buffer::EMPTY });
        Ok(Some(GroupCall::new(call.member, Operation::new(copy, call.operation.stream))))
    }

    pub fn into_memory(self) -> Vec<Vec<u8>> {
        self.0.into_values().collect()
    }
}

/// The call's input, if a copy of it would do as well. The call must read all of it, and write none of it.
fn replaceable_input<'a>(call: &'a Call, member: &GroupMember) -> Option<View<'a>> {
    match call {
        Call::Send(send) => Some(send.buffer.view()),
        Call::Collective(collective) => {
            let collective = collective.get();
            let mut bytes_read = 0;
            for_each_access(call, &member.shared, &mut |mode, memory| {
                if mode == AccessMode::Read && memory.overlaps(collective.send) {
                    bytes_read += memory.len();
                }
            });
            let is_broadcast = collective.descriptor.kind == CollectiveKind::Broadcast;
            let writes_input = collective.send.overlaps(*collective.recv) && !is_broadcast;
            (bytes_read > 0 && bytes_read == collective.send.len() && !writes_input).then_some(collective.send)
        }
        _ => None,
    }
}
