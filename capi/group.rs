//! Opening and ending groups.

use super::boundary::{Output, call};
use super::open_group;
use super::request::{REQUESTS, gxclRequest_t};
use super::types::gxclResult_t;
use crate::error::{Result, ensure};
use crate::raw::{Group, Status};

fn check_group_is_open() -> Result<()> {
    ensure!(open_group::depth() > 0, InvalidUsage, "no group is open on this thread; call gxclGroupStart first");
    Ok(())
}

/// Closes the outermost group, and lets `end` run its calls. After a panic the group is dropped, with its locks.
fn end_outermost<T>(end: impl FnOnce(&mut Group) -> Result<T>) -> Result<T> {
    open_group::set_depth(0);
    let mut group = open_group::take();
    let result = end(&mut group);
    open_group::put_back(group);
    result
}

/// Opens a group on this thread; groups nest. Until the outermost one ends, calls are checked and collected, and their
/// buffers must stay valid. A group holds either inits or other calls, on any number of communicators, which are
/// all blocking or all non-blocking. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclGroupStart() -> gxclResult_t {
    open_group::set_depth(open_group::depth() + 1);
    gxclResult_t::gxclSuccess
}

/// Closes a group. The outermost end runs its calls together, and blocks until they are complete unless the
/// communicators are non-blocking. Where one call writes bytes that another reads or writes, the earlier takes effect
/// first. If any call in the group was refused, none runs, and that error is returned.
#[unsafe(no_mangle)]
pub extern "C" fn gxclGroupEnd() -> gxclResult_t {
    call("GroupEnd", || {
        check_group_is_open()?;
        if open_group::depth() > 1 {
            open_group::set_depth(open_group::depth() - 1);
            return Ok(Status::Done);
        }
        end_outermost(Group::end)
    })
}

/// Ends the outermost group as gxclGroupEnd does, but does not block: the calls go on in the background, and their
/// buffers are gxcl's until the request is done. The caller owns *request, and frees it with gxclRequestWait. If the
/// group is refused, *request is NULL. The communicators must be host ones. A NULL argument, and a group that is not
/// the outermost, are refused and leave the group open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gxclGroupEndAsync(request: *mut gxclRequest_t) -> gxclResult_t {
    call("GroupEndAsync", || {
        // SAFETY: the caller's pointer is NULL or valid.
        let output = unsafe { Output::new("request", request) }?;
        output.set(std::ptr::null_mut());
        check_group_is_open()?;
        ensure!(
            open_group::depth() == 1,
            InvalidUsage,
            "only the outermost group can become a request; end the inner ones with gxclGroupEnd"
        );
        output.set(REQUESTS.insert(end_outermost(Group::end_async)?));
        Ok(())
    })
}
