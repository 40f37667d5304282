//! Thin wrappers of the C calls for requests.

use super::results::{last_error, ok};
use gxcl::capi::gxclResult_t::gxclSuccess;
use gxcl::capi::*;
use std::ffi::c_void;

/// The handle of an asynchronous group. It can be copied, so that a test can use it after it has been freed.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub raw: gxclRequest_t,
}

// SAFETY: The handle is opaque, and the library checks it on every call from any thread.
unsafe impl Send for Request {}
// SAFETY: As for `Send`.
unsafe impl Sync for Request {}

type Callback = Box<dyn FnOnce(gxclResult_t) + Send>;

impl Request {
    /// Makes `calls` inside a group, and ends that with `gxclGroupEndAsync`.
    pub fn try_start(calls: impl FnOnce()) -> Result<Self, gxclResult_t> {
        ok(gxclGroupStart());
        calls();
        let mut raw = std::ptr::null_mut();
        let result = unsafe { gxclGroupEndAsync(&mut raw) };
        if result != gxclSuccess {
            assert!(raw.is_null());
            return Err(result);
        }
        assert!(!raw.is_null());
        Ok(Self { raw })
    }

    #[track_caller]
    pub fn start(calls: impl FnOnce()) -> Self {
        match Self::try_start(calls) {
            Ok(request) => request,
            Err(failure) => panic!("{failure:?}: {}", last_error()),
        }
    }

    /// Starts a request that holds one call, and asserts that the group accepts the call.
    #[track_caller]
    pub fn of(call: impl FnOnce() -> gxclResult_t) -> Self {
        Self::start(|| ok(call()))
    }

    #[track_caller]
    pub fn is_done(self) -> bool {
        let mut done = -1;
        ok(unsafe { gxclRequestTest(self.raw, &mut done) });
        assert!(done == 0 || done == 1, "{done}");
        done == 1
    }

    /// Tests the request every millisecond until it is done. It is never waited for, and stays valid.
    #[track_caller]
    pub fn poll_until_done(self) {
        while !self.is_done() {
            super::time::sleep_ms(1);
        }
    }

    pub fn wait(self) -> gxclResult_t {
        gxclRequestWait(self.raw)
    }

    pub fn wait_at_most_ms(self, milliseconds: i64) -> gxclResult_t {
        gxclRequestWaitTimeout(self.raw, milliseconds)
    }

    /// Adds a completion callback. Running it twice would be a double free.
    pub fn set_callback(self, callback: impl FnOnce(gxclResult_t) + Send + 'static) -> gxclResult_t {
        unsafe extern "C" fn run(result: gxclResult_t, user: *mut c_void) {
            let callback = unsafe { Box::from_raw(user.cast::<Callback>()) };
            callback(result);
        }
        let user: *mut Callback = Box::into_raw(Box::new(Box::new(callback)));
        unsafe { gxclRequestSetCallback(self.raw, Some(run), user.cast()) }
    }
}

/// Waits for these requests in this order, and asserts that all succeed.
#[track_caller]
pub fn wait_all(requests: impl IntoIterator<Item = Request>) {
    for request in requests {
        ok(request.wait());
    }
}

/// Runs `calls` as a request and waits for it. An error may come from ending the group or from the wait.
pub fn group_as_request(calls: impl FnOnce()) -> gxclResult_t {
    match Request::try_start(calls) {
        Ok(request) => request.wait(),
        Err(failure) => failure,
    }
}
