//! Relay sessions.

use super::boundary::{groupable, text};
use super::comm::handle_output;
use super::types::*;
use crate::error::ensure;
use crate::raw::{Blocking, CommHandle};
use std::ffi::{c_char, c_int};

/// gxclCommInitRank for a relay session, in which all traffic goes through a coordinator: `gxcl coordinator`, or
/// ruCCL's. address is its host:port, and id the session's, as 32 hexadecimal digits; neither is kept. It blocks until
/// all ranks have joined, and makes a host communicator. Calls that a session lacks return gxclInvalidUsage.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclCommInitRelay(
    comm: *mut gxclComm_t,
    nranks: c_int,
    address: *const c_char,
    id: *const c_char,
    rank: c_int,
) -> gxclResult_t {
    groupable("CommInitRelay", |group| {
        // SAFETY: the caller's pointers are NULL or valid.
        let output = unsafe { handle_output("comm", comm) }?;
        // SAFETY: the caller's pointers are NULL, or to strings.
        let (address, id) = unsafe { (text("address", address)?, text("id", id)?) };
        let blocking = Blocking::Configured(true);
        CommHandle::init_relay(address, id.parse()?, rank.into(), nranks.into(), blocking, output, group)
    })
}

/// Sets how long the coordinator lets each later collective wait for a rank. It is itself a collective: all ranks of the
/// session call it, with the same value above 0, and it blocks until they have. ruCCL's ranks call set_timeout.
#[unsafe(no_mangle)]
pub extern "C" fn gxclCommSetRelayTimeout(comm: gxclComm_t, milliseconds: i64) -> gxclResult_t {
    groupable("CommSetRelayTimeout", |group| {
        check_arguments(comm, || {
            ensure!(milliseconds > 0, InvalidArgument, "{milliseconds} ms are out of range: give 1 or more");
            Ok(())
        })?;
        handle(comm).set_relay_timeout(milliseconds as u64, group)
    })
}
