//! Awaiting any descriptor.

mod readiness;
#[cfg(feature = "process")]
mod stdin;
mod wait_queue;

use std::fmt;
use std::future::poll_fn;
use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_io::{AsyncRead, AsyncWrite};

use crate::event_loop::{Handle, Registration};
use crate::sys::{self, Events};
use readiness::Readiness;
pub(crate) use readiness::{Direction, Waiter};
#[cfg(feature = "process")]
pub use stdin::{Stdin, stdin};
pub(crate) use wait_queue::{Ticket, WaitQueue};

/// A descriptor that tasks can wait on: a pipe, a terminal, a socket of any family.
///
/// Any number of tasks may wait through a shared reference. All of those in
/// [`readable`](Self::readable) wake together; those in [`read_with`](Self::read_with) wake
/// one after another, for as long as the descriptor is ready. Writing is alike.
///
/// Writes go straight to the descriptor: batching and the output barrier belong to the sockets in
/// [`net`](crate::net). `close` only flushes. The peer sees end-of-file when the `Async` is
/// dropped, or when a socket is shut down through [`get_ref`](Self::get_ref).
///
/// # The descriptor must stay the same
///
/// The loop knows the descriptor by its number. Until the `Async` is dropped or
/// [taken apart](Self::into_inner), nothing may close it, replace it (`dup2` included) or make it
/// blocking. Otherwise waits may never end, and whichever descriptor takes the number next may lose
/// its events. That is why there is no `get_mut`. `T`'s own `Read` and `Write` do get `&mut T`, and
/// must keep the same rule.
///
/// # Not for standard input
///
/// `Async::new(std::io::stdin())` sets `O_NONBLOCK` on the terminal, which standard output
/// and the shell share. `println!` then panics with `EAGAIN`, and the shell is left broken
/// after the program ends. Use `aeloop::io::stdin`, from the feature `process`.
///
/// # Cancel safety
///
/// Every method is cancel safe.
///
/// ```
/// use aeloop::io::Async;
/// use futures::{AsyncReadExt, AsyncWriteExt};
///
/// let el = aeloop::EventLoop::new()?;
/// let (reader, writer) = std::io::pipe()?;
/// let (mut reader, mut writer) = (Async::new(reader)?, Async::new(writer)?);
/// el.spawn(async move { writer.write_all(b"hello").await });
/// let mut text = String::new();
/// el.block_on(reader.read_to_string(&mut text))?;
/// assert_eq!(text, "hello");
/// # std::io::Result::Ok(())
/// ```
pub struct Async<T> {
    // These two serve the `poll_` methods, which have no future to keep a waiter in.
    pub(crate) reader: Waiter,
    pub(crate) writer: Waiter,
    // Declared before `io`, so that it leaves the loop before the descriptor closes.
    readiness: Readiness,
    io: T,
}

impl<T: AsFd> Async<T> {
    /// Makes `io` non-blocking, and puts it on the [current](Handle::current) loop.
    ///
    /// # Errors
    ///
    /// As for [`Handle::watch`], or if the system cannot poll the descriptor.
    ///
    /// # Panics
    ///
    /// If there is no current loop.
    #[track_caller]
    pub fn new(io: T) -> io::Result<Self> {
        sys::fd::check_pollable(io.as_fd().as_raw_fd())?;
        let this = Self::register(&Handle::current(), io)?;
        // Asking for input now makes `new` fail if the descriptor cannot be polled. Most
        // descriptors are read first, so the call is seldom wasted.
        this.registration().set_interest(Events::READ)?;
        sys::fd::set_nonblocking(this.as_fd())?;
        Ok(this)
    }

    /// Like `new`, for a descriptor that is non-blocking already. It makes no system call.
    pub(crate) fn register(el: &Handle, io: T) -> io::Result<Self> {
        let readiness = Readiness::new(el, io.as_fd().as_raw_fd())?;
        let (reader, writer) =
            (readiness.waiter(Direction::Read), readiness.waiter(Direction::Write));
        Ok(Self { reader, writer, readiness, io })
    }
}

impl<T> Async<T> {
    /// Returns what is being watched.
    pub fn get_ref(&self) -> &T {
        &self.io
    }

    /// Takes the descriptor off the loop and returns it, still non-blocking.
    pub fn into_inner(self) -> T {
        self.io
    }

    /// Waits for a poll to report the descriptor readable. Readiness is
    /// level-triggered, so there is nothing to drain and no flag to clear.
    ///
    /// An error counts as readable. If the error stays, as an unread error queue does, the loop
    /// does not spin. After the first few times, this then completes only on a change, and at
    /// intervals that grow to a quarter of a second.
    ///
    /// # Errors
    ///
    /// If the loop has shut down.
    ///
    /// ```
    /// use std::io::{Read, Write};
    ///
    /// let el = aeloop::EventLoop::new()?;
    /// let (reader, mut writer) = std::io::pipe()?;
    /// let reader = aeloop::io::Async::new(reader)?;
    /// writer.write_all(b"x")?;
    /// el.block_on(reader.readable())?;
    /// assert_eq!(reader.get_ref().read(&mut [0; 8])?, 1);
    /// # std::io::Result::Ok(())
    /// ```
    pub async fn readable(&self) -> io::Result<()> {
        let waiter = self.waiter(Direction::Read);
        poll_fn(|cx| waiter.poll_event(cx)).await
    }

    /// Waits for a poll to report the descriptor writable.
    ///
    /// A write may still block, and the loop cannot see that. To retry a write without spinning,
    /// use [`write_with`](Self::write_with).
    ///
    /// # Errors
    ///
    /// If the loop has shut down.
    pub async fn writable(&self) -> io::Result<()> {
        let waiter = self.waiter(Direction::Write);
        poll_fn(|cx| waiter.poll_event(cx)).await
    }

    /// [`readable`](Self::readable) for hand-written futures. Each `Ready` stands for one
    /// report, and the call after it waits for the next. Only the latest caller's waker is kept.
    ///
    /// # Errors
    ///
    /// If the loop has shut down.
    ///
    /// ```
    /// use std::io::{self, ErrorKind};
    /// use std::os::unix::net::UnixDatagram;
    /// use std::task::{Context, Poll, ready};
    ///
    /// fn poll_recv(
    ///     socket: &aeloop::io::Async<UnixDatagram>,
    ///     cx: &mut Context<'_>,
    ///     buf: &mut [u8],
    /// ) -> Poll<io::Result<usize>> {
    ///     loop {
    ///         ready!(socket.poll_readable(cx))?;
    ///         match socket.get_ref().recv(buf) {
    ///             Err(error) if error.kind() == ErrorKind::WouldBlock => {}
    ///             result => return Poll::Ready(result),
    ///         }
    ///     }
    /// }
    /// ```
    pub fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.reader.poll_event(cx)
    }

    /// Like [`poll_readable`](Self::poll_readable), for the write direction.
    ///
    /// # Errors
    ///
    /// If the loop has shut down.
    pub fn poll_writable(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer.poll_event(cx)
    }

    /// Calls `operation` now, and again whenever the descriptor is readable, until it
    /// returns something other than [`WouldBlock`](io::ErrorKind::WouldBlock).
    ///
    /// If it keeps saying `WouldBlock` while the descriptor stays ready and its input does
    /// not shrink, the loop does not spin: `operation` is then called on each change, and
    /// at intervals that grow to a quarter of a second.
    ///
    /// It is called again at once after [`Interrupted`](io::ErrorKind::Interrupted). On a terminal
    /// it is also called once more after `EIO`, which Linux can give before the last bytes.
    ///
    /// # Errors
    ///
    /// If `operation` fails or the loop has shut down.
    ///
    /// ```
    /// use std::os::unix::net::UnixDatagram;
    ///
    /// let el = aeloop::EventLoop::new()?;
    /// let (ours, theirs) = UnixDatagram::pair()?;
    /// let ours = aeloop::io::Async::new(ours)?;
    /// theirs.send(b"hello")?;
    /// let mut buffer = [0; 16];
    /// let length = el.block_on(ours.read_with(|socket| socket.recv(&mut buffer)))?;
    /// assert_eq!(&buffer[..length], b"hello");
    /// # std::io::Result::Ok(())
    /// ```
    pub async fn read_with<R>(
        &self,
        mut operation: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        let waiter = self.waiter(Direction::Read);
        poll_fn(|cx| waiter.poll_io(cx, || operation(&self.io))).await
    }

    /// Like [`read_with`](Self::read_with), for the write direction.
    ///
    /// Some descriptors count as writable while a send would block, and each failed send counts as
    /// a change. An unconnected Unix datagram socket with a stalled receiver is one. `operation` is
    /// then called only at the growing intervals.
    ///
    /// # Errors
    ///
    /// If `operation` fails or the loop has shut down.
    ///
    /// ```
    /// use std::os::unix::net::UnixDatagram;
    ///
    /// let el = aeloop::EventLoop::new()?;
    /// let (ours, _theirs) = UnixDatagram::pair()?;
    /// let ours = aeloop::io::Async::new(ours)?;
    /// assert_eq!(el.block_on(ours.write_with(|socket| socket.send(b"hello")))?, 5);
    /// # std::io::Result::Ok(())
    /// ```
    pub async fn write_with<R>(
        &self,
        mut operation: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        let waiter = self.waiter(Direction::Write);
        poll_fn(|cx| waiter.poll_io(cx, || operation(&self.io))).await
    }

    pub(crate) fn poll_read_with<R>(
        &mut self,
        cx: &mut Context<'_>,
        mut operation: impl FnMut(&mut T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        self.reader.poll_io(cx, || operation(&mut self.io))
    }

    fn poll_write_with<R>(
        &mut self,
        cx: &mut Context<'_>,
        mut operation: impl FnMut(&mut T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        self.writer.poll_io(cx, || operation(&mut self.io))
    }

    pub(crate) fn waiter(&self, direction: Direction) -> Waiter {
        self.readiness.waiter(direction)
    }

    pub(crate) fn registration(&self) -> &Registration {
        self.readiness.registration()
    }

    /// Says whether `T`'s owner holds input that it has read ahead, for which readers must wake.
    pub(crate) fn set_read_ahead(&self, has_some: bool) {
        self.readiness.set_read_ahead(has_some);
    }
}

impl<T> Unpin for Async<T> {}

impl<T: Read> AsyncRead for Async<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_read_with(cx, |io| io.read(buf))
    }
}

/// Closing only flushes, so the peer sees no end-of-file. Drop the `Async` to close the descriptor.
impl<T: Write> AsyncWrite for Async<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_with(cx, |io| io.write(buf))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_with(cx, |io| io.write_vectored(bufs))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_write_with(cx, Write::flush)
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}

impl<T: AsFd> AsFd for Async<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.io.as_fd()
    }
}

impl<T: AsRawFd> AsRawFd for Async<T> {
    fn as_raw_fd(&self) -> RawFd {
        self.io.as_raw_fd()
    }
}

impl<T: fmt::Debug> fmt::Debug for Async<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Async").field(&self.io).finish()
    }
}
