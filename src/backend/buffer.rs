//! Memory that an operation borrows from its caller.
#![allow(unsafe_code)]

use crate::sys::{View, ViewMut};

/// A caller's buffer, which is valid for as long as this value lives.
///
/// It cannot be copied, and its views borrow from it. An operation is dropped before its caller learns that it is
/// complete, so no view survives the call.
pub struct Buffer(ViewMut<'static>);

impl Buffer {
    pub const EMPTY: Self = Self(ViewMut::EMPTY);

    /// # Safety
    /// The memory must stay valid for as long as the result lives. It need be writable only if the call writes it.
    #[inline(always)]
    pub unsafe fn new(view: View) -> Self {
        // SAFETY: the caller keeps the memory valid, and the view leaves this type only under a borrow of it.
        Self(unsafe { ViewMut::from_raw(view.as_ptr().cast_mut(), view.len()) })
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub fn view(&self) -> View<'_> {
        *self.0
    }

    #[inline(always)]
    pub fn view_mut(&self) -> ViewMut<'_> {
        self.0
    }
}
