//! The three things that hyper 1.x asks of a runtime: I/O, an executor and a timer.
//!
//! Pass [`Io::new(stream)`](Io::new) where hyper takes a connection, [`Timer`] to its
//! builders' `timer`, and [`Executor`] to its HTTP/2 builders. `examples/interop` in
//! the repository has whole servers and clients.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_io::{AsyncRead, AsyncWrite};
use hyper::rt::{self, ReadBuf, ReadBufCursor};

use super::{ThreadBound, scratch};
use crate::event_loop::Handle;
use crate::time::{self, Sleep};

/// Adapts between `futures-io` and hyper's I/O traits, in both directions: a socket
/// or TLS stream for hyper, or hyper's `Upgraded` for a WebSocket library.
///
/// It is `Send`, as upgrades demand, with the check of [`ThreadBound`].
///
/// ```
/// # #[cfg(feature = "axum")] // This turns on hyper's server.
/// # mod example {
/// use aeloop::compat::hyper::Io;
/// use hyper::{Response, server::conn::http1, service::service_fn};
///
/// async fn serve(stream: aeloop::net::TcpStream) -> hyper::Result<()> {
///     let hello = service_fn(async |_| hyper::Result::Ok(Response::new("hello".to_owned())));
///     http1::Builder::new().serve_connection(Io::new(stream), hello).await
/// }
/// # }
/// ```
#[derive(Debug)]
pub struct Io<T> {
    inner: ThreadBound<(T, Handle)>,
}

impl<T> Io<T> {
    /// Wraps `io`.
    ///
    /// # Panics
    ///
    /// If there is no [current](Handle::current) loop.
    #[track_caller]
    pub fn new(io: T) -> Self {
        Self { inner: ThreadBound::new((io, Handle::current())) }
    }

    /// Returns what is wrapped.
    pub fn get_ref(&self) -> &T {
        &self.inner.0
    }

    /// Unwraps it.
    pub fn into_inner(self) -> T {
        self.inner.into_inner().0
    }
}

impl<T: Unpin> Io<T> {
    fn io(self: Pin<&mut Self>) -> Pin<&mut T> {
        Pin::new(&mut self.get_mut().inner.0)
    }
}

impl<T: AsyncRead + Unpin> rt::Read for Io<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut cursor: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let (io, el) = &mut *self.get_mut().inner;
        scratch::with_buffer(el, cursor.remaining(), |buffer| {
            let length = ready!(Pin::new(io).poll_read(cx, buffer))?;
            cursor.put_slice(&buffer[..length]);
            Poll::Ready(Ok(()))
        })
    }
}

impl<T: AsyncWrite + Unpin> rt::Write for Io<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.io().poll_write(cx, buf)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.io().poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io().poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io().poll_close(cx)
    }
}

impl<T: rt::Read + Unpin> AsyncRead for Io<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let mut buf = ReadBuf::new(buf);
        self.io().poll_read(cx, buf.unfilled()).map_ok(|()| buf.filled().len())
    }
}

impl<T: rt::Write + Unpin> AsyncWrite for Io<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.io().poll_write(cx, buf)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io().poll_flush(cx)
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.io().poll_shutdown(cx)
    }
}

/// Spawns hyper's background futures on the [current](Handle::current) loop. They
/// need not be `Send`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Executor;

impl Executor {
    /// Creates the executor.
    #[must_use]
    pub fn new() -> Self {
        Self
    }
}

impl<F: Future + 'static> rt::Executor<F> for Executor {
    fn execute(&self, future: F) {
        crate::spawn(future);
    }
}

/// Runs hyper's timeouts on the [current](Handle::current) loop and its clock.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Timer;

impl Timer {
    /// Creates the timer.
    #[must_use]
    pub fn new() -> Self {
        Self
    }
}

impl rt::Sleep for ThreadBound<Sleep> {}

impl rt::Timer for Timer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(ThreadBound::new(time::sleep(duration).into_timeout()))
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(ThreadBound::new(time::sleep_until(deadline).into_timeout()))
    }

    fn now(&self) -> Instant {
        time::now()
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn rt::Sleep>>, deadline: Instant) {
        match sleep.as_mut().downcast_mut_pin::<ThreadBound<Sleep>>() {
            Some(mut ours) => ours.reset(deadline),
            None => *sleep = self.sleep_until(deadline),
        }
    }
}
