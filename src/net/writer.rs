//! Writing to a connection from anywhere on its loop.

use std::fmt;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::rc::{Rc, Weak};
use std::task::Poll;

use crate::event_loop::{Cost, Handle};
use crate::limits::Limits;
use crate::stream::{Conn, Fault};

/// Appends to a connection's output without waiting, in order with its other writes.
///
/// Any callback or task on the loop may hold a clone. Writers do not keep the
/// connection open, and compare equal if they write to the same one. They get no
/// back-pressure: the [hard](Limits::hard) and [soft](Limits::soft) limits bound them.
///
/// ```
/// use aeloop::net::{UnixStream, Writer};
/// use futures::AsyncReadExt;
///
/// let el = aeloop::EventLoop::new()?;
/// let (ours, mut theirs) = UnixStream::pair()?;
/// let mut subscribers: Vec<Writer> = vec![ours.writer()];
/// for message in ["one", "two"] {
///     subscribers.retain(|subscriber| subscriber.write_all(message.as_bytes()).is_ok());
/// }
/// el.block_on(theirs.read_exact(&mut [0; 6]))?;
/// assert_eq!((el.stats().writes, el.stats().sends), (2, 1));
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct Writer {
    conn: Weak<Conn>,
}

impl Writer {
    pub(super) fn new(conn: &Rc<Conn>) -> Self {
        Self { conn: Rc::downgrade(conn) }
    }

    #[inline]
    pub(super) fn conn(&self) -> io::Result<Rc<Conn>> {
        self.conn
            .upgrade()
            .ok_or_else(|| io::Error::new(ErrorKind::NotConnected, "the connection is closed"))
    }

    pub(super) fn with<R>(&self, f: impl FnOnce(&Conn) -> R) -> Option<R> {
        self.conn.upgrade().map(|conn| f(&conn))
    }

    /// Accepts all of `bytes`, or none.
    ///
    /// # Errors
    ///
    /// If the connection has closed or failed. The kind is [`ErrorKind::QuotaExceeded`] if the
    /// write itself closes the connection: because `bytes` would pass the hard limit, or to stay
    /// within [`max_buffered`](crate::Builder::max_buffered).
    #[inline]
    pub fn write_all(&self, bytes: &[u8]) -> io::Result<()> {
        self.conn()?.write_all(&[IoSlice::new(bytes)])
    }

    /// Accepts all of `slices`, or none.
    ///
    /// # Errors
    ///
    /// As for [`write_all`](Self::write_all).
    pub fn write_all_vectored(&self, slices: &[IoSlice<'_>]) -> io::Result<()> {
        self.conn()?.write_all(slices)
    }

    /// Like [`write_all`](Self::write_all), but keeps `bytes` until they are sent, and makes no
    /// copy of them unless they are under 2 KiB. Give each of many connections a clone of one
    /// `Rc<[u8]>` or `Bytes`.
    ///
    /// `as_ref` is called for each send, and must give the same bytes each time. If it panics, or
    /// gives fewer, the connection is reset and its lost output is
    /// [reported](crate::Report::Unsent).
    ///
    /// # Errors
    ///
    /// As for [`write_all`](Self::write_all). The bytes count against the limits in full.
    ///
    /// ```
    /// # let el = aeloop::EventLoop::new()?;
    /// # let (ours, _theirs) = aeloop::net::UnixStream::pair()?;
    /// # let subscribers = [ours.writer()];
    /// let frame: std::rc::Rc<[u8]> = vec![0; 64 << 10].into();
    /// for subscriber in &subscribers {
    ///     subscriber.write_shared(frame.clone())?;
    /// }
    /// # std::io::Result::Ok(())
    /// ```
    pub fn write_shared(&self, bytes: impl AsRef<[u8]> + 'static) -> io::Result<()> {
        self.conn()?.write_shared(bytes)
    }

    /// Makes `write!` work on a shared reference. Each piece is appended by itself, so an
    /// error can leave a part of the text accepted.
    ///
    /// # Errors
    ///
    /// As for [`write_all`](Self::write_all).
    pub fn write_fmt(&self, text: fmt::Arguments<'_>) -> io::Result<()> {
        io::Write::write_fmt(&mut self.clone(), text)
    }

    /// Half-closes: refuses further writes, and shuts down the sending side after what
    /// was accepted. Reading goes on. `AsyncWriteExt::close` does this, and waits for it.
    pub fn shutdown_write(&self) {
        self.with(Conn::shutdown_write);
    }

    /// Closes after the reply: refuses further writes, sends what was accepted, shuts
    /// down, and discards input until the peer closes or falls silent. A task that
    /// reads the connection sees its end. To go on reading, use
    /// [`shutdown_write`](Self::shutdown_write).
    ///
    /// ```
    /// fn refuse(stream: aeloop::net::TcpStream) {
    ///     stream.on_data(|_, conn, data| {
    ///         conn.write_all(b"-ERR too many clients\r\n")?;
    ///         conn.close(); // the reply still leaves
    ///         Ok(data.len())
    ///     });
    /// }
    /// ```
    pub fn close(&self) {
        self.with(Conn::close);
    }

    /// Closes at once. Buffered output is dropped and [reported](crate::Report::Unsent). The peer
    /// gets what the kernel had taken, and then what looks like a clean end. But if input is left
    /// unread, the kernel may send a reset instead.
    pub fn abort(&self) {
        self.with(|conn| conn.fail_and_close(Fault::Aborted));
    }

    /// Like [`abort`](Self::abort), but a TCP peer gets a reset, and the kernel drops what it has
    /// not delivered. On Linux that happens at once. Elsewhere it happens when the descriptor
    /// closes, so if a task has the stream, not until the task drops it.
    pub fn reset(&self) {
        self.with(|conn| conn.fail_and_close(Fault::Reset));
    }

    /// Waits, without reading or writing, until the connection has ended: it has
    /// failed, both sides have finished sending, or this side has [closed](Self::close)
    /// it and sent the last byte. A half-close alone is not the end.
    ///
    /// The wait begins with this call. If the connection is gone by then, the
    /// result is `Ok`, however it ended.
    ///
    /// # Errors
    ///
    /// If the connection fails, as it does on a reset.
    ///
    /// # Cancel safety
    ///
    /// It consumes nothing, so it is cancel safe.
    ///
    /// ```
    /// # let el = aeloop::EventLoop::new()?;
    /// let (ours, _theirs) = aeloop::net::UnixStream::pair()?;
    /// let closed = ours.writer().closed();
    /// ours.writer().abort();
    /// assert!(el.block_on(closed).is_err());
    /// # std::io::Result::Ok(())
    /// ```
    pub fn closed(&self) -> impl Future<Output = io::Result<()>> + use<> {
        let end = self.with(Conn::closed);
        async {
            spend_budget().await;
            if let Some(end) = end { end.await } else { Ok(()) }
        }
    }

    /// Waits until the kernel has taken all that was accepted before this call, whether or not
    /// flushes are [deferred](Self::set_defer_flush). It does not make the bytes leave sooner.
    ///
    /// # Errors
    ///
    /// If the connection fails first, or is gone by this call.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing, so it is cancel safe.
    ///
    /// ```
    /// # let el = aeloop::EventLoop::new()?;
    /// let (ours, _theirs) = aeloop::net::UnixStream::pair()?;
    /// let writer = ours.writer();
    /// writer.write_all(b"event")?;
    /// el.block_on(writer.flushed())?;
    /// assert_eq!(writer.buffered(), 0);
    /// # std::io::Result::Ok(())
    /// ```
    pub fn flushed(&self) -> impl Future<Output = io::Result<()>> + use<> {
        let sent = self.conn().and_then(|conn| conn.flushed());
        async {
            spend_budget().await;
            if let Some(sent) = sent? { sent.await } else { Ok(()) }
        }
    }

    /// Returns whether writes are refused.
    #[must_use]
    pub fn is_closed(&self) -> bool {
        self.with(|conn| conn.check_writable().is_err()).unwrap_or(true)
    }

    /// Returns whether the peer has finished sending, or the connection has ended.
    ///
    /// This asks the kernel, so it is right even before the loop's next poll. On
    /// macOS, unread input hides a close that no poll has reported yet.
    #[must_use]
    pub fn is_peer_closed(&self) -> bool {
        self.with(Conn::is_peer_closed).unwrap_or(true)
    }

    /// Returns how many accepted bytes the kernel has yet to take.
    #[must_use]
    pub fn buffered(&self) -> usize {
        self.with(Conn::buffered).unwrap_or(0)
    }

    /// Returns whether the buffer has reached the [high mark](Limits::marks), and not
    /// yet fallen to the low one.
    #[must_use]
    pub fn is_full(&self) -> bool {
        self.with(Conn::is_full).unwrap_or(false)
    }

    /// Returns this connection's limits, or the defaults once it is gone.
    pub fn limits(&self) -> Limits {
        self.with(Conn::limits).unwrap_or_default()
    }

    /// Replaces all of this connection's limits. To change one, start from
    /// [`limits`](Self::limits).
    ///
    /// ```
    /// fn subscribe(writer: &aeloop::net::Writer) {
    ///     writer.set_limits(writer.limits().soft(8 << 20, std::time::Duration::from_secs(60)));
    /// }
    /// ```
    pub fn set_limits(&self, limits: Limits) {
        self.with(|conn| conn.set_limits(limits));
    }

    /// Turns batching on or off. It is on by default. Uncorked, a write is sent at once, unless
    /// earlier bytes are waiting, the barrier is on, or [`bytes_per_turn`](Limits::bytes_per_turn)
    /// is used up.
    ///
    /// ```
    /// let el = aeloop::EventLoop::new()?;
    /// let (ours, _theirs) = aeloop::net::UnixStream::pair()?;
    /// ours.writer().set_corked(false);
    /// ours.writer().write_all(b"now")?;
    /// assert_eq!(el.stats().sends, 1);
    /// # std::io::Result::Ok(())
    /// ```
    pub fn set_corked(&self, corked: bool) {
        self.with(|conn| conn.set_corked(corked));
    }

    /// Sets [`Builder::defer_flush`](crate::Builder::defer_flush) for this connection alone.
    pub fn set_defer_flush(&self, on: bool) {
        self.with(|conn| conn.set_defer_flush(on));
    }

    /// Gives a closure the socket, for its addresses and options. Reading or writing it bypasses
    /// the buffers, so bytes written here overtake buffered ones. A task can use
    /// [`write_with`](super::TcpStream::write_with) instead.
    ///
    /// # Errors
    ///
    /// If `f` fails, or the connection is gone.
    ///
    /// ```
    /// # let el = aeloop::EventLoop::new()?;
    /// let (ours, _theirs) = aeloop::net::UnixStream::pair()?;
    /// ours.writer().with_fd(|fd| socket2::SockRef::from(&fd).set_send_buffer_size(8192))?;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn with_fd<R>(&self, f: impl FnOnce(BorrowedFd<'_>) -> io::Result<R>) -> io::Result<R> {
        f(self.conn()?.expose_fd())
    }
}

/// For serializers. `flush` does nothing, because the loop flushes.
impl io::Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Self::write_all(self, bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl PartialEq for Writer {
    fn eq(&self, other: &Self) -> bool {
        self.conn.ptr_eq(&other.conn)
    }
}

impl Eq for Writer {}

impl std::hash::Hash for Writer {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.conn.as_ptr().hash(state);
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer")
            .field("fd", &self.with(|conn| conn.socket.as_fd().as_raw_fd()))
            .field("buffered", &self.buffered())
            .field("closed", &self.is_closed())
            .finish()
    }
}

/// Makes a task yield that loops on a wait which is over already. The connection may be gone, so
/// this charges the current loop. It holds no `Handle` while it waits, so that it is `Send`.
async fn spend_budget() {
    poll_fn(|cx| match Handle::try_current() {
        Some(el) => el.tasks().budgeted(cx, Cost::Buffered, |_| Poll::Ready(())),
        None => Poll::Ready(()),
    })
    .await;
}
