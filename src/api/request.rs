//! Running a group in the background, while its buffers stay out of the program's reach.
//!
//! A request that merely borrowed its buffers could be leaked, and would then outlive them. So it either belongs to a
//! scope, which waits for it, or owns its buffers.
#![allow(unsafe_code)]

use super::group::Group;
use crate::error::Result;
use crate::raw::Request;
use std::cell::RefCell;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::time::Duration;

/// Starts requests whose buffers are borrowed for `'env`. [`scope`] makes it.
pub struct Scope<'env> {
    requests: RefCell<Vec<Request>>,
    /// Invariant, as in a group.
    buffers: PhantomData<fn(&'env ()) -> &'env ()>,
}

/// Runs `body`, which may start requests on borrowed buffers, and then waits for all of them, also if it panics.
///
/// It returns the error of `body`, or else the first error of a request.
///
/// ```
/// use gxcl::{Communicator, Group, Operator};
///
/// let comm = Communicator::init_all(1)?.remove(0);
/// let mut gradients = vec![1.0f32; 1024];
/// let answer = gxcl::scope(|scope| {
///     let mut group = Group::new();
///     group.on(&comm).all_reduce_in_place(&mut gradients, Operator::Average)?;
///     scope.start(group)?;
///     Ok(6 * 7) // This is computed while the all-reduce runs.
/// })?;
/// assert_eq!((answer, gradients[0]), (42, 1.0));
/// # Ok::<(), gxcl::Error>(())
/// ```
///
/// A buffer must outlive the scope:
///
/// ```compile_fail,E0597
/// # let comm = gxcl::Communicator::init_all(1).unwrap().remove(0);
/// gxcl::scope(|scope| {
///     let mut values = [1];
///     let mut group = gxcl::Group::new();
///     group.on(&comm).broadcast(&mut values, 0)?;
///     scope.start(group)?;
///     Ok(())
/// });
/// ```
pub fn scope<'env, R>(body: impl FnOnce(&Scope<'env>) -> Result<R>) -> Result<R> {
    let mut scope = Scope { requests: RefCell::default(), buffers: PhantomData };
    let value = body(&scope);
    let requests = scope.wait_for_all();
    let value = value?;
    requests.map(|()| value)
}

impl<'env> Scope<'env> {
    /// Starts the group's calls, which must be on host communicators. The result can be tested, waited for or ignored.
    pub fn start(&self, mut group: Group<'env>) -> Result<Request> {
        let mut requests = self.requests.borrow_mut();
        if requests.len() == requests.capacity() {
            // A long scope forgets the requests that have succeeded.
            requests.retain(|request| !matches!(request.test(), Some(Ok(()))));
            // The room is made first, since nothing may fail between starting a request and noting it.
            let room = requests.len() + 1;
            requests.reserve(room);
        }
        let request = group.raw.end_async()?;
        requests.push(request.clone());
        Ok(request)
    }

    fn wait_for_all(&mut self) -> Result<()> {
        let mut first_error = Ok(());
        for request in self.requests.get_mut().drain(..) {
            first_error = first_error.and(request.wait());
        }
        first_error
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        // Requests are left only if the body has panicked, which is the error that counts.
        let _ = self.wait_for_all();
    }
}

/// A request that owns its buffers, and so can be kept, or sent to another thread, for as long as the program likes.
///
/// Dropping it waits for it.
///
/// ```
/// use gxcl::{Communicator, OwnedRequest};
///
/// let comms = Communicator::init_all(2)?;
/// let request = OwnedRequest::start(vec![0u8; 5], |group, buffer| group.on(&comms[1]).recv(buffer, 0, 7))?;
/// assert!(request.test().is_none());
/// comms[0].send(b"hello", 1, 7)?;
/// let (buffer, result) = request.wait();
/// result?;
/// assert_eq!(buffer, b"hello");
/// # Ok::<(), gxcl::Error>(())
/// ```
#[derive(Debug)]
pub struct OwnedRequest<B> {
    request: Request,
    buffers: RawBox<B>,
}

/// A box whose contents gxcl is using. It is a raw pointer, since moving a `Box` would assert that nothing aliases
/// them.
#[derive(Debug)]
struct RawBox<B>(NonNull<B>);

// SAFETY: it owns a `B`, as a box does.
unsafe impl<B: Send> Send for RawBox<B> {}
// SAFETY: a shared reference gives no access to the contents.
unsafe impl<B> Sync for RawBox<B> {}

impl<B> Drop for RawBox<B> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and its owner has waited for the request, or never started it.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl<B: 'static> OwnedRequest<B> {
    /// Lets `add_calls` fill a group with calls on parts of `buffers`, and starts it. The calls must be on host
    /// communicators. After an error nothing has run, and the buffers are dropped.
    pub fn start(buffers: B, add_calls: impl for<'a> FnOnce(&mut Group<'a>, &'a mut B) -> Result<()>) -> Result<Self> {
        let mut buffers = RawBox(NonNull::from(Box::leak(Box::new(buffers))));
        let mut group = Group::new();
        // SAFETY: nothing else touches the buffers until the request is done. The closure works for every lifetime, so
        // the group can borrow only from them, or what lives for ever.
        add_calls(&mut group, unsafe { buffers.0.as_mut() })?;
        Ok(Self { request: group.raw.end_async()?, buffers })
    }
}

impl<B> OwnedRequest<B> {
    /// The result, if the request is done. It never waits.
    pub fn test(&self) -> Option<Result<()>> {
        self.request.test()
    }

    /// The result, if the request is done within `limit`.
    pub fn wait_timeout(&self, limit: Duration) -> Option<Result<()>> {
        self.request.wait_timeout(limit)
    }

    /// Runs `callback` with the result once the request is done; see [`Request::on_completion`].
    pub fn on_completion(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        self.request.on_completion(callback)
    }

    /// Waits until the request is done, and gives the buffers back, with its result.
    pub fn wait(self) -> (B, Result<()>) {
        let result = self.request.wait();
        let mut done = std::mem::ManuallyDrop::new(self);
        // SAFETY: the request is done, so the buffers are ours. Each field is taken once, and `done` is never dropped.
        unsafe {
            std::ptr::drop_in_place(&raw mut done.request);
            (*Box::from_raw(done.buffers.0.as_ptr()), result)
        }
    }
}

impl<B> Drop for OwnedRequest<B> {
    fn drop(&mut self) {
        let _ = self.request.wait();
    }
}
