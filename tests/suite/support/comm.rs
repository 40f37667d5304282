//! Thin wrappers that leave results for the test to judge.

use super::*;
use std::ffi::{CStr, c_int};

pub const F32: c_int = gxclDataType_t::gxclFloat32 as c_int;
pub const I32: c_int = gxclDataType_t::gxclInt32 as c_int;
pub const U8: c_int = gxclDataType_t::gxclUint8 as c_int;
pub const SUM: c_int = gxclRedOp_t::gxclSum as c_int;
pub const MAX: c_int = gxclRedOp_t::gxclMax as c_int;

pub fn last_error() -> String {
    unsafe { CStr::from_ptr(gxclGetLastError(null_mut())) }.to_str().unwrap().to_owned()
}

#[track_caller]
pub fn ok(result: gxclResult_t) {
    assert_eq!(result, gxclSuccess, "{}", last_error());
}

/// The call failed in this way, and its message has all these words.
#[track_caller]
pub fn fails(result: gxclResult_t, expected: gxclResult_t, words: &[&str]) {
    let message = last_error();
    assert_eq!(result, expected, "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
}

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

pub fn config(blocking: c_int) -> gxclConfig_t {
    gxclConfig_t { size: size_of::<gxclConfig_t>(), magic: GXCL_API_MAGIC, blocking, ..unsafe { std::mem::zeroed() } }
}

#[derive(Clone, Copy, Debug)]
pub struct Comm {
    pub raw: gxclComm_t,
    pub rank: usize,
    pub ranks: usize,
}

unsafe impl Send for Comm {}
unsafe impl Sync for Comm {}

impl Comm {
    #[track_caller]
    pub fn of(raw: gxclComm_t) -> Self {
        let (mut rank, mut ranks) = (-1, -1);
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

    /// Starts a non-blocking init.
    pub fn begin(id: gxclUniqueId, rank: usize, ranks: usize) -> Self {
        let mut raw = null_mut();
        let result = unsafe { gxclCommInitRankConfig(&mut raw, ranks as c_int, id, rank as c_int, &mut config(0)) };
        assert!(!raw.is_null(), "{result:?}: {}", last_error());
        Self::of(raw)
    }

    #[track_caller]
    pub fn all(ranks: usize) -> Vec<Self> {
        let mut raw = vec![null_mut(); ranks];
        ok(unsafe { gxclCommInitAll(raw.as_mut_ptr(), ranks as c_int, null()) });
        raw.into_iter().map(Self::of).collect()
    }

    #[track_caller]
    pub fn split(self, color: c_int, key: c_int) -> Option<Self> {
        let mut raw = null_mut();
        ok(unsafe { gxclCommSplit(self.raw, color, key, &mut raw, null_mut()) });
        (!raw.is_null()).then(|| Self::of(raw))
    }

    pub fn failed_ranks(self) -> Vec<c_int> {
        let (mut ranks, mut count) = (vec![-1; self.ranks], -1);
        ok(unsafe { gxclCommGetFailedRanks(self.raw, ranks.as_mut_ptr(), self.ranks as c_int, &mut count) });
        ranks.truncate(count as usize);
        ranks
    }

    pub fn try_shrink(self, excluded: &[c_int], flags: c_int) -> Result<Self, gxclResult_t> {
        let (mut raw, list) = (null_mut(), excluded.as_ptr().cast_mut());
        match unsafe { gxclCommShrink(self.raw, list, excluded.len() as c_int, &mut raw, null_mut(), flags) } {
            gxclSuccess => Ok(Self::of(raw)),
            failure => Err((assert!(raw.is_null()), failure).1),
        }
    }

    #[track_caller]
    pub fn shrink(self, excluded: &[c_int]) -> Self {
        self.try_shrink(excluded, GXCL_SHRINK_DEFAULT).unwrap_or_else(|_| panic!("{}", last_error()))
    }

    #[track_caller]
    pub fn destroy(self) {
        ok(gxclCommDestroy(self.raw));
    }

    pub fn status(self) -> gxclResult_t {
        let mut status = gxclNumResults;
        ok(unsafe { gxclCommGetAsyncError(self.raw, &mut status) });
        status
    }

    /// The status once it is no longer `other_than`.
    pub fn status_after(self, other_than: gxclResult_t) -> gxclResult_t {
        std::iter::repeat_with(|| (std::thread::yield_now(), self.status()).1)
            .find(|&status| status != other_than)
            .unwrap()
    }

    pub fn barrier(self) -> gxclResult_t {
        unsafe { gxclBarrier(self.raw, null_mut()) }
    }

    pub fn sum(self, values: &mut [f32]) -> gxclResult_t {
        let buffer = values.as_mut_ptr().cast();
        unsafe { gxclAllReduce(buffer, buffer, values.len(), F32, SUM, self.raw, null_mut()) }
    }

    /// An all-reduce of `count` elements works.
    #[track_caller]
    pub fn assert_sums(self, count: usize) {
        let mut values = vec![self.rank as f32 + 1.0; count];
        ok(self.sum(&mut values));
        assert!(values.iter().all(|&sum| sum == (self.ranks * (self.ranks + 1) / 2) as f32));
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

    pub fn recv_any(self, bytes: &mut [u8], tag: u64, source: &mut c_int) -> gxclResult_t {
        let buffer = bytes.as_mut_ptr().cast();
        unsafe { gxclRecvTagged(buffer, bytes.len(), U8, GXCL_ANY_SOURCE, tag, source, self.raw, null_mut()) }
    }
}

/// `gxclHostAlloc` memory that is never freed.
pub fn host_alloc<T>(count: usize) -> &'static mut [T] {
    let mut start = null_mut();
    ok(unsafe { gxclHostAlloc(&mut start, count * size_of::<T>()) });
    unsafe { std::slice::from_raw_parts_mut(start.cast(), count) }
}

/// Bytes that differ with the seed and do not repeat soon.
pub fn message(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (((at + 1) * (2 * seed + 1)).wrapping_mul(0x9e37_79b9) >> 15) as u8).collect()
}
