//! The layer exchange, and the pools of its payloads.

use super::boundary::{Output, array, call, check_not_null, groupable};
use super::handles::Handles;
use super::types::*;
use crate::error::ensure;
use crate::raw::{ExchangeArgs, Pool, RawPart, RawPayload, Status};
use std::ffi::{c_int, c_void};
use std::sync::Arc;

/// Some bytes of a payload, in host memory.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct gxclPart_t {
    /// In a received part it is aligned to 64 bytes, and the caller may write to it once the exchange has ended.
    pub data: *const c_void,
    pub bytes: usize,
    /// For a bulk part, the offset at which each chunk ends. They never fall, and the last is `bytes`.
    pub chunkEnds: *const usize,
    /// That of the map for a bulk part, and 0 for an early one.
    pub nChunks: usize,
}

/// What one rank gives another, or nothing if `parts` is NULL. It has up to 2^20 parts, and 2^22 / (chunks + 1).
#[repr(C)]
#[derive(Clone, Copy)]
pub struct gxclPayload_t {
    pub parts: *const gxclPart_t,
    pub nParts: usize,
}

/// cbindgen:ignore
const _: () =
    assert!(size_of::<gxclPart_t>() == size_of::<RawPart>() && size_of::<gxclPayload_t>() == size_of::<RawPayload>());

pub struct gxclSparePool(());
/// Owns the memory of received payloads. Any threads and communicators may share one.
pub type gxclSparePool_t = *mut gxclSparePool;

/// cbindgen:ignore
static POOLS: Handles<Arc<Pool>> = Handles::new("spare pool");

/// Makes a pool, which the caller owns, with nSpares buffers for payloads of `bytes`. Both may be 0: a pool allocates what
/// it lacks. It does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclSparePoolCreate(pool: *mut gxclSparePool_t, nSpares: usize, bytes: usize) -> gxclResult_t {
    call("SparePoolCreate", || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = unsafe { Output::new("pool", pool) }?;
        output.set(std::ptr::null_mut());
        output.set(POOLS.insert(Arc::new(Pool::with_spares(nSpares, bytes)?)));
        Ok(())
    })
}

/// Returns count received payloads to their pool, after the end of their exchange, and sets each to nothing. Those that
/// are nothing are skipped. It does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclSparePoolRecycle(
    pool: gxclSparePool_t,
    payloads: *mut gxclPayload_t,
    count: usize,
) -> gxclResult_t {
    call("SparePoolRecycle", || {
        let pool = POOLS.get(pool)?;
        // SAFETY: the caller's array is NULL, or has `count` payloads.
        let returned = unsafe { array("payloads", payloads, count) }?;
        pool.recycle(returned.iter().map(|payload| payload.parts.addr()))?;
        for index in 0..count {
            // SAFETY: as above.
            unsafe { payloads.add(index).cast::<RawPayload>().write(RawPayload::NOTHING) };
        }
        Ok(())
    })
}

/// Frees a pool, which may be NULL, and with it every payload that it has lent. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclSparePoolDestroy(pool: gxclSparePool_t) -> gxclResult_t {
    call("SparePoolDestroy", || POOLS.remove(pool))
}

fn exchange_args<'a>(
    sends: *const gxclPayload_t,
    received: *mut gxclPayload_t,
    pool: gxclSparePool_t,
) -> ExchangeArgs<'a> {
    ExchangeArgs { sends: sends.cast(), root: None, chunk_map: &[], pool: POOLS.get(pool), received: received.cast() }
}

/// Begins a collective in which rank r gets sends[r], which is nothing for the rank itself, and stores what it gives in
/// received[r]. chunkMap has the position at which each of up to 4096 chunks ends, and is the same on all ranks.
/// It blocks, even on a non-blocking communicator, until all early parts have arrived; the bulk parts then move in the background.
/// The arrays may be reused at once, but the data that is sent stays untouched until gxclExchangeEnd. Until then other
/// communication is invalid usage. The received payloads are the pool's, lent until they are recycled. If it fails,
/// there are none, and no exchange to end. It cannot be in a group. Like the calls below, it is refused where any
/// rank is on a GPU, and in a relay session.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclExchangeBegin(
    sends: *const gxclPayload_t,
    received: *mut gxclPayload_t,
    chunkMap: *const usize,
    nChunks: usize,
    pool: gxclSparePool_t,
    comm: gxclComm_t,
) -> gxclResult_t {
    groupable("ExchangeBegin", |group| {
        let chunk_map = check_arguments(comm, || {
            ensure!(
                group.is_none(),
                InvalidUsage,
                "an exchange cannot begin in a group; end the group, or use gxclExchange"
            );
            // SAFETY: the caller's array is NULL, or has `nChunks` values.
            unsafe { array("chunkMap", chunkMap, nChunks) }
        })?;
        let args = ExchangeArgs { chunk_map, ..exchange_args(sends, received, pool) };
        // SAFETY: the caller's pointers are NULL or valid.
        unsafe { handle(comm).begin_exchange(args) }?;
        Ok(Status::Done)
    })
}

/// Blocks until a chunk of the open exchange has arrived from all partners; only then may it be read. Any thread may
/// wait, in any order, twice or never. After any error but a refusal of `chunk`, the library has let go of all buffers.
#[unsafe(no_mangle)]
pub extern "C" fn gxclExchangeWait(chunk: usize, comm: gxclComm_t) -> gxclResult_t {
    call("ExchangeWait", || handle(comm).wait_for_chunk(chunk))
}

/// Blocks until everything has been sent and received, and closes the exchange, also if that has failed. The data that was
/// sent is the caller's again.
#[unsafe(no_mangle)]
pub extern "C" fn gxclExchangeEnd(comm: gxclComm_t) -> gxclResult_t {
    call("ExchangeEnd", || handle(comm).end_exchange())
}

/// The exchange with no map and only early parts. It blocks as any collective does, and fills `received` when it is
/// complete. The received payloads are the pool's, lent until they are recycled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclExchange(
    sends: *const gxclPayload_t,
    received: *mut gxclPayload_t,
    pool: gxclSparePool_t,
    comm: gxclComm_t,
) -> gxclResult_t {
    // SAFETY: the caller's pointers are NULL or valid.
    groupable("Exchange", |group| unsafe { handle(comm).exchange(exchange_args(sends, received, pool), group) })
}

/// Collects every rank's early parts, of any number and lengths, on root: received[r] gets those of rank r, the root's
/// own too. They are the pool's, lent until they are recycled. Off the root, `received` and `pool` are ignored. It blocks
/// as any collective does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclGatherParts(
    parts: *const gxclPart_t,
    nParts: usize,
    received: *mut gxclPayload_t,
    root: c_int,
    pool: gxclSparePool_t,
    comm: gxclComm_t,
) -> gxclResult_t {
    groupable("GatherParts", |group| {
        if nParts != 0 {
            check_arguments(comm, || check_not_null("parts", parts))?;
        }
        // NULL parts would mean no payload, which differs from an empty one.
        let parts = if nParts == 0 { std::ptr::dangling() } else { parts };
        let payload = gxclPayload_t { parts, nParts };
        let args = ExchangeArgs { root: Some(root), ..exchange_args(&payload, received, pool) };
        // SAFETY: the caller's pointers are NULL or valid.
        unsafe { handle(comm).exchange(args, group) }
    })
}
