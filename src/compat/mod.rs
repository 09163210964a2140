//! Glue for libraries that were written with a multi-threaded runtime in mind.

#[cfg(feature = "axum")]
pub mod axum;
#[cfg(feature = "hyper")]
pub mod hyper;
#[cfg(any(feature = "hyper", all(feature = "tokio", feature = "process")))]
mod scratch;
#[cfg(feature = "tokio")]
pub mod tokio;

use std::io::{self, IoSlice};
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;
use futures_io::{AsyncRead, AsyncWrite};
use send_wrapper::SendWrapper;

/// Makes a future, stream or socket `Send` and `Sync` for a library that demands
/// it, by checking the thread at run time.
///
/// # Panics
///
/// If it is used or dropped on another thread than the one that made it. The value is
/// then leaked, with its memory.
///
/// ```
/// use aeloop::{compat::ThreadBound, time::sleep};
/// use std::time::Duration;
///
/// fn demands_send<F: Future + Send>(handler: F) -> F { handler }
///
/// let el = aeloop::EventLoop::new()?;
/// el.block_on(demands_send(async {
///     ThreadBound::new(sleep(Duration::from_millis(1))).await;
/// }));
/// # std::io::Result::Ok(())
/// ```
///
/// It is `Unpin` only if the value is:
///
/// ```compile_fail,E0277
/// std::pin::Pin::new(&mut aeloop::compat::ThreadBound::new(async {}));
/// ```
#[derive(Clone, Debug)]
pub struct ThreadBound<T> {
    place: Place<T>,
}

#[derive(Clone, Debug)]
enum Place<T> {
    /// For a value with a destructor. Another thread must not run the destructor, and `Pin` forbids
    /// freeing the memory without running it. So a drop on another thread leaks the box.
    Boxed(SendWrapper<Box<T>>),
    /// For a value with no destructor. This variant also makes `ThreadBound<T>` `Unpin` only if `T`
    /// is, which a box alone would not.
    Inline(SendWrapper<T>),
}

impl<T> ThreadBound<T> {
    /// Binds `value` to this thread.
    pub fn new(value: T) -> Self {
        let place = if std::mem::needs_drop::<T>() {
            Place::Boxed(SendWrapper::new(Box::new(value)))
        } else {
            Place::Inline(SendWrapper::new(value))
        };
        Self { place }
    }

    /// Returns the value.
    ///
    /// # Panics
    ///
    /// On another thread than the one that made it.
    #[track_caller]
    pub fn into_inner(self) -> T {
        match self.place {
            Place::Boxed(value) => *value.take(),
            Place::Inline(value) => value.take(),
        }
    }

    #[allow(unsafe_code)]
    #[track_caller]
    fn project(self: Pin<&mut Self>) -> Pin<&mut T> {
        // SAFETY: `Self` is `Unpin` only if `T` is, and moving the value takes `self` or
        // `&mut self`, which a pin withholds. On its own thread the value is dropped in place. On
        // another, it either has no destructor or is in a box that is never freed.
        unsafe { self.map_unchecked_mut(|this| &mut **this) }
    }
}

impl<T> Deref for ThreadBound<T> {
    type Target = T;

    #[track_caller]
    fn deref(&self) -> &T {
        match &self.place {
            Place::Boxed(value) => value,
            Place::Inline(value) => value,
        }
    }
}

impl<T> DerefMut for ThreadBound<T> {
    #[track_caller]
    fn deref_mut(&mut self) -> &mut T {
        match &mut self.place {
            Place::Boxed(value) => value,
            Place::Inline(value) => value,
        }
    }
}

impl<T: Future> Future for ThreadBound<T> {
    type Output = T::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T::Output> {
        self.project().poll(cx)
    }
}

impl<T: Stream> Stream for ThreadBound<T> {
    type Item = T::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T::Item>> {
        self.project().poll_next(cx)
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for ThreadBound<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut **self).poll_read(cx, buf)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for ThreadBound<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut **self).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut **self).poll_write_vectored(cx, bufs)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut **self).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut **self).poll_close(cx)
    }
}
