//! What a launcher has arranged for this process.

use super::boundary::{Output, call};
use super::types::gxclResult_t;
use std::ffi::c_int;

/// Tells what gxclCommInitFromEnv would join, without joining it. *nranks is 0 if no launcher has started the process.
/// *canSpanHosts is 1 if the ranks would meet at an address that other hosts can reach. It keeps nothing, and may block
/// to look up a host's name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclQueryLaunch(
    rank: *mut c_int,
    nranks: *mut c_int,
    canSpanHosts: *mut c_int,
) -> gxclResult_t {
    call("QueryLaunch", || {
        // SAFETY: the caller's pointers are NULL or valid.
        let (rank, ranks, can_span_hosts) = unsafe {
            (Output::new("rank", rank)?, Output::new("nranks", nranks)?, Output::new("canSpanHosts", canSpanHosts)?)
        };
        let launch = crate::query_launch()?;
        rank.set(launch.map_or(0, |launch| launch.rank as c_int));
        ranks.set(launch.map_or(0, |launch| launch.ranks as c_int));
        can_span_hosts.set(launch.is_some_and(|launch| launch.can_span_hosts).into());
        Ok(())
    })
}
