//! One memory file holds a hall that all ranks write, a seat and tiles for each rank, and a lane for each pair.
//! Zero is the initial state of everything in it.
#![allow(unsafe_code)]

use super::activity::{Activity, Pulse};
use super::fate::Fate;
use super::journal::Journal;
use super::lane;
use super::order::{Done, Stamp};
use crate::plan::board::{Geometry, INLINE_BYTES, POSTS};
use crate::sys::{Lifeline, PAGE, ViewMut, cache};
use crate::types::MAX_RANKS;
use std::cell::UnsafeCell;
use std::ops::Deref;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// A value on cache lines of its own. Two lines, since CPUs fetch them in pairs.
#[repr(C, align(128))]
pub struct Apart<T>(T);

impl<T> Deref for Apart<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

#[repr(C)]
pub(super) struct Hall {
    /// Set once any rank has seen a mismatch.
    pub(super) alarm: Apart<AtomicU32>,
    pub(super) sleepers: Apart<AtomicU32>,
    pub(super) awaited: [AtomicU32; MAX_RANKS],
}

/// A rank's word for one step.
#[repr(C, align(128))]
pub struct Post {
    pub stamp: Stamp,
    payload: UnsafeCell<[u8; INLINE_BYTES]>,
    /// For a pre-multiplied sum.
    pub scalar: AtomicU64,
}

impl Post {
    #[inline(always)]
    pub fn payload(&self) -> ViewMut<'_> {
        // SAFETY: the bytes are in a cell, and stamps order their use.
        unsafe { ViewMut::from_raw(self.payload.get().cast(), INLINE_BYTES) }
    }

    /// Takes the lines that a payload of `bytes` would fill, so that writing it need not wait for them.
    #[inline(always)]
    pub fn claim(&self, bytes: usize) {
        cache::prefetch_for_write(std::ptr::from_ref(self).cast());
        self.second_line(bytes).into_iter().for_each(cache::prefetch_for_write);
    }

    /// Starts to fetch what did not come with the stamp.
    #[inline(always)]
    pub fn fetch_rest(&self, bytes: usize) {
        self.second_line(bytes).into_iter().for_each(cache::prefetch);
    }

    #[inline(always)]
    fn second_line(&self, bytes: usize) -> Option<*const u8> {
        let is_reached = std::mem::offset_of!(Self, payload) + bytes > cache::LINE;
        is_reached.then_some(std::ptr::from_ref(self).cast::<u8>().wrapping_add(cache::LINE))
    }
}

#[repr(C)]
pub struct Seat {
    posts: [Post; POSTS as usize],
    /// Where collectives run over links, it counts whole calls.
    pub done: Apart<Done>,
    pub fate: Apart<Fate>,
    pub journal: Apart<Journal>,
    pub activity: Apart<Activity>,
    pub(super) pulse: Apart<Pulse>,
    pub(super) lifeline: Apart<Lifeline>,
    /// Where the rank's `gxclHostAlloc` memory can be opened, once it has used some.
    pub arena: [AtomicU64; 3],
    /// The peers that have been able to open it.
    pub arena_readers: AtomicU32,
    /// A bit for each peer that has opened its lane to this rank.
    pub(super) callers: [AtomicU64; MAX_RANKS / 64],
}

impl Seat {
    #[inline(always)]
    pub fn post(&self, step: u64) -> &Post {
        &self.posts[(step % POSTS) as usize]
    }
}

/// Where the parts of the file begin.
pub(super) struct Offsets {
    pub(super) tiles: usize,
    pub(super) lanes: usize,
    pub(super) end: u64,
}

impl Offsets {
    pub(super) fn new(geometry: &Geometry) -> Self {
        let ranks = geometry.ranks;
        // Starting mid-page keeps copies clear of 4 KiB aliasing with page-aligned buffers.
        let tiles = (size_of::<Hall>() + ranks * size_of::<Seat>()).next_multiple_of(PAGE) + 1024;
        let lanes = (tiles + ranks * geometry.share()).next_multiple_of(PAGE);
        Self { tiles, lanes, end: (lanes + ranks * (ranks - 1) * lane::pair_bytes(ranks)) as u64 }
    }
}
