use super::boundary::call;
use super::types::gxclResult_t;
use crate::comm::group;

/// Opens a group on this thread; groups nest. Until the outermost one ends, calls are checked and collected, and their
/// buffers must stay valid. A group holds either inits or other calls, on any number of communicators, which are
/// all blocking or all non-blocking. It does not block.
#[unsafe(no_mangle)]
pub extern "C" fn gxclGroupStart() -> gxclResult_t {
    group::start();
    gxclResult_t::gxclSuccess
}

/// Closes a group. The outermost end runs its calls together, and blocks until they are complete unless the
/// communicators are non-blocking. If any call in the group was refused, none runs, and that error is returned.
#[unsafe(no_mangle)]
pub extern "C" fn gxclGroupEnd() -> gxclResult_t {
    call("GroupEnd", group::end)
}
