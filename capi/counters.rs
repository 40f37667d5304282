//! A rank's counters, and the ranges of its timeline.

use super::boundary::{call, check_not_null, null_argument};
use super::types::*;
use super::versioned::Versioned;
use crate::error::{Result, error};
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::mem::offset_of;
use std::time::Duration;

/// What a rank has done on a communicator. Start from GXCL_COUNTERS_INITIALIZER. A call is timed from its first wait,
/// and a wait of a few microseconds may be missed.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct gxclCounters_t {
    pub size: usize,
    pub magic: c_uint,
    pub version: c_uint,
    /// The time since the init.
    pub elapsedNs: u64,
    /// The collectives, sends and receives that have completed.
    pub calls: u64,
    /// How many of the calls were collectives.
    pub collectives: u64,
    /// The size of each call's larger buffer, summed over the calls.
    pub bytes: u64,
    pub timeInCallsNs: u64,
    /// The part of the time in calls in which the rank could do nothing but wait.
    pub timeWaitingNs: u64,
    /// How often a connection to a peer has been replaced.
    pub reconnects: u64,
}

/// What a rank has done with one peer. Start from GXCL_PEER_COUNTERS_INITIALIZER.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct gxclPeerCounters_t {
    pub size: usize,
    pub magic: c_uint,
    pub version: c_uint,
    /// The sends to the peer and the receives from it that have completed.
    pub calls: u64,
    /// The bytes of those sends, and of the collectives of a communicator that spans hosts.
    pub bytesSent: u64,
    pub bytesReceived: u64,
    /// How long the rank has waited for the first sign of the peer in a call.
    pub arrivalWaitNs: u64,
    /// How long it has waited for the peer after that.
    pub transferWaitNs: u64,
    /// The calls in which it has waited 0.1 ms or more for the peer to arrive.
    pub lateCalls: u64,
    pub reconnects: u64,
    /// Over TCP, for how much of the last half second data has been on its way to the peer.
    pub linkBusyPercent: u64,
    /// Over TCP, the shortest round trip to the peer. It is 0 until data has been sent.
    pub roundTripNs: u64,
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}

/// Zeroes the caller's struct after its head. The pointer must be NULL or valid.
unsafe fn cleared<T>(counters: *mut T, initializer: &str) -> Result<Versioned> {
    // SAFETY: this function's caller guarantees the same.
    let output = unsafe { Versioned::new(counters, Versioned::HEAD, initializer) }?;
    let output = output.ok_or_else(|| null_argument("counters"))?;
    output.clear();
    Ok(output)
}

/// Fills *counters. It is safe from any thread at any time, also after a failure, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommGetCounters(comm: gxclComm_t, counters: *mut gxclCounters_t) -> gxclResult_t {
    call("CommGetCounters", || {
        let values = handle(comm).counters()?;
        // SAFETY: the caller's pointer is NULL or valid.
        let output = check_arguments(comm, || unsafe { cleared(counters, "GXCL_COUNTERS_INITIALIZER") })?;
        output.set(offset_of!(gxclCounters_t, elapsedNs), nanos(values.elapsed));
        output.set(offset_of!(gxclCounters_t, calls), values.calls);
        output.set(offset_of!(gxclCounters_t, collectives), values.collectives);
        output.set(offset_of!(gxclCounters_t, bytes), values.bytes);
        output.set(offset_of!(gxclCounters_t, timeInCallsNs), nanos(values.time_in_calls));
        output.set(offset_of!(gxclCounters_t, timeWaitingNs), nanos(values.time_waiting));
        output.set(offset_of!(gxclCounters_t, reconnects), values.reconnects);
        Ok(())
    })
}

/// Fills *counters for one peer. It is safe from any thread at any time, also after a failure, and does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommGetPeerCounters(
    comm: gxclComm_t,
    peer: c_int,
    counters: *mut gxclPeerCounters_t,
) -> gxclResult_t {
    call("CommGetPeerCounters", || {
        let values = check_arguments(comm, || {
            let peer = usize::try_from(peer).map_err(|_| error!(InvalidArgument, "peer {peer} is negative"))?;
            handle(comm).peer_counters(peer)
        })?;
        // SAFETY: the caller's pointer is NULL or valid.
        let output = check_arguments(comm, || unsafe { cleared(counters, "GXCL_PEER_COUNTERS_INITIALIZER") })?;
        output.set(offset_of!(gxclPeerCounters_t, calls), values.calls);
        output.set(offset_of!(gxclPeerCounters_t, bytesSent), values.bytes_sent);
        output.set(offset_of!(gxclPeerCounters_t, bytesReceived), values.bytes_received);
        output.set(offset_of!(gxclPeerCounters_t, arrivalWaitNs), nanos(values.arrival_wait));
        output.set(offset_of!(gxclPeerCounters_t, transferWaitNs), nanos(values.transfer_wait));
        output.set(offset_of!(gxclPeerCounters_t, lateCalls), values.late_calls);
        output.set(offset_of!(gxclPeerCounters_t, reconnects), values.reconnects);
        output.set(offset_of!(gxclPeerCounters_t, linkBusyPercent), values.link_busy_percent);
        output.set(offset_of!(gxclPeerCounters_t, roundTripNs), nanos(values.round_trip));
        Ok(())
    })
}

/// Starts a range of the calling thread in this rank's timeline. Ranges nest. The name is UTF-8, and its first 128 bytes
/// are kept. Without GXCL_TIMELINE it does nothing. It is safe from any thread, and blocks for the file system alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclRangePush(name: *const c_char, comm: gxclComm_t) -> gxclResult_t {
    call("RangePush", || {
        check_arguments(comm, || check_not_null("name", name))?;
        // SAFETY: the caller's pointer is to a string.
        handle(comm).push_range(&unsafe { CStr::from_ptr(name) }.to_string_lossy())
    })
}

/// Ends the calling thread's innermost range, if it has one. It is safe from any thread, and does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclRangePop(comm: gxclComm_t) -> gxclResult_t {
    call("RangePop", || handle(comm).pop_range())
}
