//! Waiting for a task's outcome.

use std::any::Any;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, ready};
use std::{error, fmt, io, ptr};

use futures_core::FusedFuture;

use crate::event_loop::Handle;
use crate::insight::panic_message;
use crate::tables::tasks::{BoxTask, Outcome, Payload};

/// The slot of a handle whose outcome has been taken. An `Option` would make the handle larger.
const JOINED: usize = usize::MAX;

/// The right to await or abort a task. Dropping it detaches the task, which goes
/// on; a panic that nobody awaits is [reported](crate::Report::TaskPanicked).
///
/// # Cancel safety
///
/// Awaiting `&mut JoinHandle` is cancel safe.
///
/// ```
/// let el = aeloop::EventLoop::new()?;
/// let task = el.spawn(std::future::pending::<()>());
/// task.abort();
/// assert!(el.block_on(task).unwrap_err().is_cancelled());
/// # std::io::Result::Ok(())
/// ```
pub struct JoinHandle<T> {
    el: Handle,
    pub(super) slot: usize,
    output: PhantomData<fn() -> T>,
}

impl<T> JoinHandle<T> {
    /// The task in `slot` must have the output type `T`. `take_output` relies on that.
    #[inline]
    pub(super) fn new(el: Handle, slot: usize) -> Self {
        Self { el, slot, output: PhantomData }
    }

    /// `task` is this handle's own. A downcast would not do, because the handle may have been
    /// coerced to a supertype of the output, which has another `TypeId`.
    #[inline]
    #[allow(unsafe_code)]
    fn take_output(&self, mut task: BoxTask) -> T {
        let stored = ptr::from_mut(task.as_mut().output()).cast::<Option<T>>();
        // SAFETY: a slot is not reused while it has a handle, so this is the task that was spawned
        // with this handle. Its output type is therefore `T` or a subtype, with the same layout.
        let output = unsafe { &mut *stored }.take();
        self.el.tasks().recycle(task);
        output.expect("the task holds its output")
    }

    /// Cancels the task: it is not polled again, and the loop drops its future in
    /// place of the next poll. A task that has finished keeps its outcome.
    pub fn abort(&self) {
        self.abort_handle().abort();
    }

    /// Returns a handle that can abort the task, but not await it.
    #[must_use]
    pub fn abort_handle(&self) -> AbortHandle {
        AbortHandle {
            el: self.el.clone(),
            slot: self.slot,
            serial: self.el.tasks().unfinished_serial(self.slot),
        }
    }

    /// Returns whether the task has returned, panicked or been cancelled.
    #[must_use]
    pub fn is_finished(&self) -> bool {
        self.el.tasks().unfinished_serial(self.slot).is_none()
    }
}

impl<T: 'static> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        assert!(self.slot != JOINED, "`JoinHandle` polled after completion");
        let outcome = ready!(self.el.tasks().poll_join(self.slot, cx.waker()));
        self.slot = JOINED;
        Poll::Ready(match outcome {
            Outcome::Returned(task) => Ok(self.take_output(task)),
            Outcome::Panicked(payload) => Err(JoinError { panic: Some(Mutex::new(payload)) }),
            Outcome::Cancelled => Err(JoinError { panic: None }),
        })
    }
}

impl<T: 'static> FusedFuture for JoinHandle<T> {
    fn is_terminated(&self) -> bool {
        self.slot == JOINED
    }
}

impl<T> Drop for JoinHandle<T> {
    #[inline]
    fn drop(&mut self) {
        if self.slot != JOINED {
            self.el.tasks().detach(self.slot, &self.el);
        }
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").field("finished", &self.is_finished()).finish()
    }
}

/// The right to abort a task, from the loop's thread. Dropping it does nothing, and it
/// may outlive the task.
///
/// ```
/// let el = aeloop::EventLoop::new()?;
/// let task = el.spawn(std::future::pending::<()>());
/// let handle = task.abort_handle();
/// el.spawn(async move { handle.abort() });
/// assert!(el.block_on(task).unwrap_err().is_cancelled());
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct AbortHandle {
    el: Handle,
    slot: usize,
    /// Tells the task from later ones in its slot. `None` if it had finished already.
    serial: Option<u64>,
}

impl AbortHandle {
    /// Cancels the task, as [`JoinHandle::abort`] does.
    pub fn abort(&self) {
        if !self.is_finished() {
            self.el.tasks().abort(self.slot);
        }
    }

    /// Returns whether the task has returned, panicked or been cancelled.
    #[must_use]
    pub fn is_finished(&self) -> bool {
        self.serial.is_none() || self.serial != self.el.tasks().unfinished_serial(self.slot)
    }
}

/// Why a task has no output: it panicked, or it was cancelled.
pub struct JoinError {
    // The lock only makes the error `Sync`.
    panic: Option<Mutex<Payload>>,
}

impl JoinError {
    /// Returns whether the task was aborted, or dropped with its loop.
    #[must_use]
    pub fn is_cancelled(&self) -> bool {
        self.panic.is_none()
    }

    /// Returns whether the task panicked.
    #[must_use]
    pub fn is_panic(&self) -> bool {
        self.panic.is_some()
    }

    /// Returns the panic's payload, for [`std::panic::resume_unwind`].
    ///
    /// # Errors
    ///
    /// Gives the error back if the task was cancelled.
    pub fn try_into_panic(self) -> Result<Box<dyn Any + Send>, Self> {
        match self.panic {
            Some(payload) => Ok(payload.into_inner().unwrap_or_else(PoisonError::into_inner)),
            None => Err(self),
        }
    }
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(payload) = &self.panic else { return f.write_str("the task was cancelled") };
        let payload = payload.lock().unwrap_or_else(PoisonError::into_inner);
        write!(f, "the task panicked: {}", panic_message(&**payload))
    }
}

impl fmt::Debug for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JoinError({self})")
    }
}

impl error::Error for JoinError {}

impl From<JoinError> for io::Error {
    fn from(error: JoinError) -> Self {
        Self::other(error)
    }
}
