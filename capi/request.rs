//! Testing and waiting for requests. `group.rs` makes them.

use super::boundary::{Output, call, null_argument};
use super::handles::Handles;
use super::types::gxclResult_t;
use crate::error::{Result, error};
use crate::raw::{Request, Status};
use std::ffi::{c_int, c_void};
use std::time::Duration;

pub struct gxclRequest(());
/// A group that is under way. It is a number that gxcl checks, not a pointer to follow. Any thread may use it.
pub type gxclRequest_t = *mut gxclRequest;

/// cbindgen:ignore
pub(super) static REQUESTS: Handles<Request> = Handles::new("request");

/// Frees a request that is done, and returns its result.
fn free(handle: gxclRequest_t, request: Request, result: Result<()>) -> Result<Status> {
    // The table then has the last reference, and can give the request's memory back for reuse.
    drop(request);
    REQUESTS.remove(handle)?;
    result.map(|()| Status::Done)
}

/// Stores 1 in *done if the request's calls have all ended, well or not, and else 0. It does not block, and does not
/// free the request: gxclRequestWait does, and gives the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclRequestTest(request: gxclRequest_t, done: *mut c_int) -> gxclResult_t {
    call("RequestTest", || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = unsafe { Output::new("done", done) }?;
        output.set(REQUESTS.get(request)?.test().is_some().into());
        Ok(())
    })
}

/// Blocks until the request is done, frees it, and returns the first error of its calls. The buffers are then the
/// caller's again. If several threads wait for one request, one gets the result, and the others an invalid argument.
#[unsafe(no_mangle)]
pub extern "C" fn gxclRequestWait(request: gxclRequest_t) -> gxclResult_t {
    call("RequestWait", || {
        let found = REQUESTS.get(request)?;
        let result = found.wait();
        free(request, found, result)
    })
}

/// gxclRequestWait with a limit: it blocks for at most so many milliseconds. If it is not done by then, it returns
/// gxclInProgress, and the request goes on and stays the caller's.
#[unsafe(no_mangle)]
pub extern "C" fn gxclRequestWaitTimeout(request: gxclRequest_t, milliseconds: i64) -> gxclResult_t {
    call("RequestWaitTimeout", || {
        let limit = u64::try_from(milliseconds);
        let limit = limit.map_err(|_| error!(InvalidArgument, "{milliseconds} ms are out of range: give 0 or more"))?;
        let found = REQUESTS.get(request)?;
        match found.wait_timeout(Duration::from_millis(limit)) {
            Some(result) => free(request, found, result),
            None => Ok(Status::InProgress),
        }
    })
}

/// Has callback run once, with the request's result and with user, when the request is done or if it is already. All
/// callbacks run on one thread of gxcl's, in turn, and may call gxcl. A request can have several. It must still be
/// freed with gxclRequestWait, in the callback or elsewhere; that does not wait for the callback, so user must stay
/// valid until the callback has run. It does not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclRequestSetCallback(
    request: gxclRequest_t,
    callback: Option<unsafe extern "C" fn(result: gxclResult_t, user: *mut c_void)>,
    user: *mut c_void,
) -> gxclResult_t {
    call("RequestSetCallback", || {
        let callback = callback.ok_or_else(|| null_argument("callback"))?;
        let user = user.expose_provenance();
        REQUESTS.get(request)?.on_completion(move |result| {
            // This also leaves the message for gxclGetLastError.
            let result = call("a request", || result);
            // SAFETY: the caller has given a function that takes these arguments, on any thread.
            unsafe { callback(result, std::ptr::with_exposed_provenance_mut(user)) }
        })
    })
}
