//! Gives work to the blocks of a proxied launch that work with peers, and serves their requests.
//!
//! The kernel has room for one collective, and for one message in each direction. The next may be posted once that is
//! complete.
#![allow(unsafe_code)]

use super::area::StagingArea;
use super::reports::StartedLaunch;
use super::sizes::TRANSFER_WORDS;
use crate::sys::ViewMut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

fn store_all(places: &[AtomicU64], words: &[u64]) {
    for (place, &word) in places.iter().zip(words) {
        place.store(word, Relaxed);
    }
}

impl StagingArea {
    /// A launch's calls are numbered from 1. `history_hash` includes the call.
    pub fn post_call(&self, launch: StartedLaunch, number: u64, words: &[u64], history_hash: u64) {
        let control = self.control();
        store_all(&control.posted_call, words);
        control.posted_history_hash.store(history_hash, Relaxed);
        control.call_posted.store(launch.name_of_post(number), Release);
    }

    pub fn has_completed_call(&self, launch: StartedLaunch, number: u64) -> bool {
        let blocks = &self.control().call_completed[..launch.collective_blocks];
        blocks.iter().all(|completed| completed.load(Acquire) == launch.name_of_post(number))
    }

    pub fn post_transfer(&self, direction: usize, words: [u64; TRANSFER_WORDS]) {
        store_all(&self.control().posted_transfers[direction], &words);
        let posted = &self.control().transfers_posted[direction];
        posted.store(posted.load(Relaxed) + 1, Release);
    }

    pub fn has_completed_transfer(&self, direction: usize) -> bool {
        let control = self.control();
        control.transfers_completed[direction].load(Acquire) == control.transfers_posted[direction].load(Relaxed)
    }

    /// Returns whether a message from a member waits for the next receive that is posted.
    pub fn has_unmatched_message(&self, launch: StartedLaunch, member: usize) -> bool {
        let next_post = self.control().transfers_posted[member].load(Relaxed) + 1;
        self.control().unmatched_messages[member].load(Relaxed) == launch.name_of_post(next_post)
    }

    /// Ends the blocks of a launch that work with peers. All that has been posted must be complete.
    pub fn end_peer_blocks(&self, launch: StartedLaunch) {
        self.control().end.store(launch.number, Release);
    }

    /// Makes the copies to and from pageable memory that the kernel has asked for, and returns whether there were any.
    ///
    /// # Safety
    /// The buffers of all that has been posted and is not complete must be valid.
    pub unsafe fn serve_host_copies(&self) -> bool {
        let mut has_copied = false;
        for request in &self.control().host_copies {
            let number = request.requested.load(Acquire);
            if number == request.completed.load(Relaxed) {
                continue;
            }
            let len_and_target = request.len_and_target.load(Relaxed);
            let len = (len_and_target >> 1) as usize;
            let bounce = self.bounce_buffers().slice(request.bounce_offset.load(Relaxed) as usize, len);
            // SAFETY: the kernel names only parts of the buffers that it has been given, which the caller keeps valid.
            let pageable = unsafe { ViewMut::from_raw(request.address.load(Relaxed) as *mut u8, len) };
            if len_and_target & 1 != 0 {
                bounce.copy_from(*pageable);
            } else {
                pageable.copy_from(*bounce);
            }
            request.completed.store(number, Release);
            has_copied = true;
        }
        has_copied
    }
}
