//! Thin wrappers of the C calls. Those that return a `gxclResult_t` leave it to the test; the others assert success.

use super::data::assert_all;
use super::results::{last_error, ok};
use gxcl::capi::gxclResult_t::*;
use gxcl::capi::*;
use std::ffi::c_int;
use std::ptr::{null, null_mut};

pub const F32: c_int = gxclDataType_t::gxclFloat32 as c_int;
pub const I32: c_int = gxclDataType_t::gxclInt32 as c_int;
pub const U8: c_int = gxclDataType_t::gxclUint8 as c_int;
pub const SUM: c_int = gxclRedOp_t::gxclSum as c_int;
pub const MAX: c_int = gxclRedOp_t::gxclMax as c_int;

/// Makes `calls` inside a group, and returns the result of `gxclGroupEnd`.
pub fn group(calls: impl FnOnce()) -> gxclResult_t {
    ok(gxclGroupStart());
    calls();
    gxclGroupEnd()
}

pub fn unique_id() -> gxclUniqueId {
    let mut id = gxclUniqueId { internal: [0; 128] };
    ok(unsafe { gxclGetUniqueId(&mut id) });
    id
}

/// Converts an id to bytes that can be sent to another process.
pub fn id_to_bytes(id: gxclUniqueId) -> [u8; 128] {
    id.internal.map(|byte| byte as _)
}

pub fn id_from_bytes(bytes: [u8; 128]) -> gxclUniqueId {
    gxclUniqueId { internal: bytes.map(|byte| byte as _) }
}

/// Makes a config that sets only the `blocking` field.
pub fn config(blocking: c_int) -> gxclConfig_t {
    gxclConfig_t { size: size_of::<gxclConfig_t>(), magic: GXCL_API_MAGIC, blocking, ..unsafe { std::mem::zeroed() } }
}

/// A communicator's handle, with its rank and size. Nothing is destroyed when it is dropped.
#[derive(Clone, Copy, Debug)]
pub struct Comm {
    pub raw: gxclComm_t,
    pub rank: usize,
    pub ranks: usize,
}

// SAFETY: The handle is opaque, and the library checks it on every call from any thread.
unsafe impl Send for Comm {}
// SAFETY: As for `Send`.
unsafe impl Sync for Comm {}

impl Comm {
    #[track_caller]
    pub fn of(raw: gxclComm_t) -> Self {
        let mut rank = -1;
        let mut ranks = -1;
        ok(unsafe { gxclCommUserRank(raw, &mut rank) });
        ok(unsafe { gxclCommCount(raw, &mut ranks) });
        Self { raw, rank: rank as usize, ranks: ranks as usize }
    }

    #[track_caller]
    pub fn from_env() -> Self {
        let mut raw = null_mut();
        ok(unsafe { gxclCommInitFromEnv(&mut raw) });
        Self::of(raw)
    }

    #[track_caller]
    pub fn init(id: gxclUniqueId, rank: usize, ranks: usize) -> Self {
        let mut raw = null_mut();
        ok(unsafe { gxclCommInitRank(&mut raw, ranks as c_int, id, rank as c_int) });
        Self::of(raw)
    }

    /// Starts the init of a non-blocking communicator, and does not wait for the other ranks.
    pub fn begin(id: gxclUniqueId, rank: usize, ranks: usize) -> Self {
        let mut raw = null_mut();
        let result = unsafe { gxclCommInitRankConfig(&mut raw, ranks as c_int, id, rank as c_int, &mut config(0)) };
        assert!(!raw.is_null(), "{result:?}: {}", last_error());
        Self::of(raw)
    }

    /// Makes all ranks of a communicator in this process.
    #[track_caller]
    pub fn all(ranks: usize) -> Vec<Self> {
        let mut handles = vec![null_mut(); ranks];
        ok(unsafe { gxclCommInitAll(handles.as_mut_ptr(), ranks as c_int, null()) });
        handles.into_iter().map(Self::of).collect()
    }

    /// Makes all ranks of a non-blocking communicator in this process, and waits until they are ready.
    #[track_caller]
    pub fn all_non_blocking(ranks: usize) -> Vec<Self> {
        let id = unique_id();
        let comms: Vec<_> = (0..ranks).map(|rank| Self::begin(id, rank, ranks)).collect();
        for comm in &comms {
            ok(comm.status_after(gxclInProgress));
        }
        comms
    }

    /// Returns the rank after this one in a ring. Of two ranks, that is the other one.
    pub fn next(self) -> usize {
        (self.rank + 1) % self.ranks
    }

    /// Returns the rank before this one in a ring.
    pub fn previous(self) -> usize {
        (self.rank + self.ranks - 1) % self.ranks
    }

    /// Returns `None` on a rank whose color is `GXCL_SPLIT_NOCOLOR`.
    #[track_caller]
    pub fn split(self, color: c_int, key: c_int) -> Option<Self> {
        let mut raw = null_mut();
        ok(unsafe { gxclCommSplit(self.raw, color, key, &mut raw, null_mut()) });
        if raw.is_null() { None } else { Some(Self::of(raw)) }
    }

    /// Makes a second communicator of the same ranks.
    #[track_caller]
    pub fn duplicate(self) -> Self {
        self.split(0, 0).unwrap()
    }

    pub fn failed_ranks(self) -> Vec<c_int> {
        let mut ranks = vec![-1; self.ranks];
        let mut count = -1;
        ok(unsafe { gxclCommGetFailedRanks(self.raw, ranks.as_mut_ptr(), self.ranks as c_int, &mut count) });
        ranks.truncate(count as usize);
        ranks
    }

    pub fn try_shrink(self, excluded: &[c_int], flags: c_int) -> Result<Self, gxclResult_t> {
        let mut raw = null_mut();
        let list = excluded.as_ptr().cast_mut();
        let result = unsafe { gxclCommShrink(self.raw, list, excluded.len() as c_int, &mut raw, null_mut(), flags) };
        if result != gxclSuccess {
            assert!(raw.is_null());
            return Err(result);
        }
        Ok(Self::of(raw))
    }

    #[track_caller]
    pub fn shrink(self, excluded: &[c_int]) -> Self {
        self.try_shrink(excluded, GXCL_SHRINK_DEFAULT).unwrap_or_else(|_| panic!("{}", last_error()))
    }

    #[track_caller]
    pub fn shrink_to_survivors(self) -> Result<Self, gxclResult_t> {
        let mut raw = null_mut();
        let result = unsafe { gxclCommShrinkToSurvivors(self.raw, &mut raw, null_mut()) };
        if result == gxclSuccess { Ok(Self::of(raw)) } else { Err(result) }
    }

    pub fn destroy(self) {
        ok(gxclCommDestroy(self.raw));
    }

    #[track_caller]
    pub fn abort(self) {
        ok(gxclCommAbort(self.raw));
    }

    #[track_caller]
    pub fn revoke(self) {
        ok(gxclCommRevoke(self.raw, GXCL_REVOKE_DEFAULT));
    }

    /// Sets the arrival timeout.
    #[track_caller]
    pub fn set_timeout_ms(self, milliseconds: i64) {
        ok(gxclCommSetTimeout(self.raw, milliseconds));
    }

    #[track_caller]
    pub fn set_hop_budget_ms(self, milliseconds: i64) {
        ok(gxclCommSetHopBudget(self.raw, milliseconds));
    }

    /// Returns what `gxclCommGetAsyncError` reports.
    pub fn status(self) -> gxclResult_t {
        let mut status = gxclNumResults;
        ok(unsafe { gxclCommGetAsyncError(self.raw, &mut status) });
        status
    }

    /// Polls the status until it differs from `earlier`, and returns it.
    pub fn status_after(self, earlier: gxclResult_t) -> gxclResult_t {
        loop {
            std::thread::yield_now();
            let status = self.status();
            if status != earlier {
                return status;
            }
        }
    }

    pub fn barrier(self) -> gxclResult_t {
        unsafe { gxclBarrier(self.raw, null_mut()) }
    }

    /// All-reduces `values` in place.
    pub fn sum(self, values: &mut [f32]) -> gxclResult_t {
        let buffer = values.as_mut_ptr().cast();
        unsafe { gxclAllReduce(buffer, buffer, values.len(), F32, SUM, self.raw, null_mut()) }
    }

    /// All-reduces `input` into `output`.
    pub fn sum_into(self, input: &[f32], output: &mut [f32]) -> gxclResult_t {
        assert_eq!(input.len(), output.len());
        let send = input.as_ptr().cast();
        let recv = output.as_mut_ptr().cast();
        unsafe { gxclAllReduce(send, recv, input.len(), F32, SUM, self.raw, null_mut()) }
    }

    /// Returns the value that this rank puts into sums, which is its rank plus one. Among two ranks the sum is 3.
    pub fn own_value(self) -> f32 {
        self.rank as f32 + 1.0
    }

    pub fn own_values(self, count: usize) -> Vec<f32> {
        vec![self.own_value(); count]
    }

    /// Returns the sum of all ranks' own values.
    pub fn sum_of_values(self) -> f32 {
        (self.ranks * (self.ranks + 1) / 2) as f32
    }

    /// Asserts that an all-reduce of `count` elements succeeds with the right sums.
    #[track_caller]
    pub fn assert_sums(self, count: usize) {
        let mut values = self.own_values(count);
        ok(self.sum(&mut values));
        assert_all(&values, self.sum_of_values());
    }

    pub fn broadcast(self, bytes: &mut [u8], root: usize) -> gxclResult_t {
        unsafe { gxclBcast(bytes.as_mut_ptr().cast(), bytes.len(), U8, root as c_int, self.raw, null_mut()) }
    }

    pub fn send(self, bytes: &[u8], to: usize, tag: u64) -> gxclResult_t {
        unsafe { gxclSendTagged(bytes.as_ptr().cast(), bytes.len(), U8, to as c_int, tag, self.raw, null_mut()) }
    }

    pub fn recv(self, bytes: &mut [u8], from: usize, tag: u64) -> gxclResult_t {
        let buffer = bytes.as_mut_ptr().cast();
        unsafe { gxclRecvTagged(buffer, bytes.len(), U8, from as c_int, tag, null_mut(), self.raw, null_mut()) }
    }

    pub fn send_values(self, values: &[f32], to: usize, tag: u64) -> gxclResult_t {
        unsafe { gxclSendTagged(values.as_ptr().cast(), values.len(), F32, to as c_int, tag, self.raw, null_mut()) }
    }

    pub fn recv_values(self, values: &mut [f32], from: usize, tag: u64) -> gxclResult_t {
        let buffer = values.as_mut_ptr().cast();
        unsafe { gxclRecvTagged(buffer, values.len(), F32, from as c_int, tag, null_mut(), self.raw, null_mut()) }
    }

    /// Receives from any rank, and writes that rank to `source`.
    pub fn recv_any(self, bytes: &mut [u8], tag: u64, source: &mut c_int) -> gxclResult_t {
        let buffer = bytes.as_mut_ptr().cast();
        unsafe { gxclRecvTagged(buffer, bytes.len(), U8, GXCL_ANY_SOURCE, tag, source, self.raw, null_mut()) }
    }

    /// Sends `bytes` on rank `from`, receives them on rank `to`, and does nothing on other ranks.
    pub fn transfer(self, bytes: &mut [u8], from: usize, to: usize) -> gxclResult_t {
        if self.rank == from {
            self.send(bytes, to, 0)
        } else if self.rank == to {
            self.recv(bytes, from, 0)
        } else {
            gxclSuccess
        }
    }
}
