//! A stream socket that calls back.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::ops::Deref;
use std::rc::Rc;

use super::{CloseCause, Writer};
use crate::event_loop::{Callback, Handle};
use crate::stream::{Conn, Handlers, Socket};

/// A stream socket that calls back, from [`TcpStream::on_data`](super::TcpStream::on_data)
/// or [`UnixStream::on_data`](super::UnixStream::on_data).
///
/// The loop owns the socket until it closes; this is a cheap reference to it. It writes
/// and closes with the methods of [`Writer`].
///
/// Its handlers run with the file handlers, never from inside one of these methods.
/// Once it has closed, or moved to a task, setting a handler does nothing.
///
/// ```
/// use aeloop::net::TcpListener;
///
/// # let el = aeloop::EventLoop::new()?;
/// TcpListener::bind("127.0.0.1:0")?.on_accept(|_, stream, peer| {
///     let conn = stream.on_data(|_, conn, data| {
///         // Take one whole line, or wait for the rest of it.
///         let Some(end) = data.iter().position(|&byte| byte == b'\n') else { return Ok(0) };
///         conn.write_all(&data[..=end]).map(|()| end + 1)
///     });
///     conn.pause_when_full(true);
///     conn.on_close(move |_, _, cause| println!("{peer}: {cause}"));
/// })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Connection {
    pub(super) writer: Writer,
}

impl Connection {
    #[track_caller]
    pub(super) fn start(
        conn: &Rc<Conn>,
        mut handler: impl FnMut(&Handle, &Self, &[u8]) -> io::Result<usize> + 'static,
    ) -> Self {
        let this = Self { writer: Writer::new(conn) };
        conn.start_callbacks(Callback::new(move |el: &Handle, data: &[u8]| {
            handler(el, &this, data)
        }));
        Self { writer: Writer::new(conn) }
    }

    /// Replaces the data handler.
    ///
    /// The handler sees all unconsumed input, and returns how many bytes it consumed.
    /// It is called again at once while it makes progress. After it returns zero the
    /// connection keeps the rest, and shows it again with the next input, after a
    /// pause, or to a new handler. If a handler replaces itself and consumes nothing, the new
    /// one is called at once, for up to four handlers in a row. The loop reads once per turn,
    /// into one buffer that serves all its connections.
    ///
    /// A failed send does not end the input: the handler still gets all that had arrived, and
    /// the close handler then gets the cause.
    ///
    /// An error [closes](Writer::close) the connection after the output accepted so far,
    /// and goes to the [close handler](Self::on_close). A handler that panics, or claims
    /// more than it was given, aborts the connection.
    #[track_caller]
    pub fn on_data(
        &self,
        mut handler: impl FnMut(&Handle, &Self, &[u8]) -> io::Result<usize> + 'static,
    ) {
        let this = self.clone();
        let handler = Callback::new(move |el: &Handle, data: &[u8]| handler(el, &this, data));
        self.writer.with(|conn| conn.set_data_handler(handler));
    }

    /// Sets what happens when the output, having reached the [high mark](crate::Limits::marks), has
    /// fallen to the low one. After [`pause_reading`](Self::pause_reading), the handler is also
    /// called when a failure empties a full buffer, so that it can resume and read the input that
    /// is left.
    ///
    /// ```
    /// /// Sends an endless stream, no faster than the peer takes it.
    /// fn produce(conn: &aeloop::net::Connection) {
    ///     while !conn.is_full() && conn.write_all(&[b'y'; 4096]).is_ok() {}
    /// }
    ///
    /// fn serve(stream: aeloop::net::TcpStream) {
    ///     let conn = stream.on_data(|_, _, data| Ok(data.len()));
    ///     conn.on_drain(|_, conn| produce(conn));
    ///     produce(&conn);
    /// }
    /// ```
    #[track_caller]
    pub fn on_drain(&self, mut handler: impl FnMut(&Handle, &Self) + 'static) {
        let this = self.clone();
        let handler = Callback::new(move |el: &Handle| handler(el, &this));
        if let Some(handlers) = self.handlers() {
            handlers.on_drain.set(Some(handler));
        }
    }

    /// Sets what happens when the peer has finished sending. With a handler, the
    /// connection stays open for writing until it is [closed](Writer::close) or
    /// [half-closed](Writer::shutdown_write). Without one, it closes after the output
    /// accepted so far.
    ///
    /// ```
    /// use std::{cell::Cell, rc::Rc};
    ///
    /// /// Answers an upload with its length.
    /// fn serve(stream: aeloop::net::TcpStream) {
    ///     let total = Rc::new(Cell::new(0));
    ///     let count = Rc::clone(&total);
    ///     let conn = stream.on_data(move |_, _, data| {
    ///         count.set(count.get() + data.len());
    ///         Ok(data.len())
    ///     });
    ///     conn.on_eof(move |_, conn| {
    ///         let _ = writeln!(conn, "{}", total.get()); // a failure goes to `on_close`
    ///         conn.close();
    ///     });
    /// }
    /// ```
    #[track_caller]
    pub fn on_eof(&self, handler: impl FnOnce(&Handle, &Self) + 'static) {
        let (this, mut handler) = (self.clone(), Some(handler));
        let handler = Callback::new(move |el: &Handle| {
            if let Some(handler) = handler.take() {
                handler(el, &this);
            }
        });
        if let Some(handlers) = self.handlers() {
            handlers.on_eof.set(Some(handler));
        }
    }

    /// Sets what happens when the connection has sent its last byte, or failed. All
    /// its handlers are dropped then. If the loop is dropped first, this is not called.
    ///
    /// ```
    /// use aeloop::net::{CloseCause, Connection};
    ///
    /// fn log_failure(conn: &Connection) {
    ///     conn.on_close(|_, _, cause| match cause {
    ///         CloseCause::Local | CloseCause::Peer => {}
    ///         failure => eprintln!("lost a client: {failure}"),
    ///     });
    /// }
    /// ```
    #[track_caller]
    pub fn on_close(&self, handler: impl FnOnce(&Handle, &Self, CloseCause) + 'static) {
        let (this, mut handler) = (self.clone(), Some(handler));
        let handler = Callback::new(move |el: &Handle, cause| {
            if let Some(handler) = handler.take() {
                handler(el, &this, cause);
            }
        });
        if let Some(handlers) = self.handlers() {
            handlers.on_close.set(Some(handler));
        }
    }

    /// Stops calling the data handler, and leaves new input with the kernel.
    ///
    /// A reset closes a paused connection at once. After a failed send, input that has arrived
    /// waits to be read for as long as the [drain timeout](crate::Limits::drain_timeout).
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// /// Echoes at most one read every 10 ms.
    /// fn serve(stream: aeloop::net::TcpStream) {
    ///     stream.on_data(|el, conn, data| {
    ///         conn.write_all(data)?;
    ///         conn.pause_reading();
    ///         let conn = conn.clone();
    ///         el.add_timer(Duration::from_millis(10), move |_, _| {
    ///             conn.resume_reading();
    ///             None
    ///         });
    ///         Ok(data.len())
    ///     });
    /// }
    /// ```
    pub fn pause_reading(&self) {
        self.writer.with(|conn| conn.set_paused(true));
    }

    /// Undoes [`pause_reading`](Self::pause_reading), starting with the unconsumed input.
    /// On a connection that is not paused it does nothing.
    pub fn resume_reading(&self) {
        self.writer.with(|conn| conn.set_paused(false));
    }

    /// Back-pressure: stops reading whenever the output [is full](Writer::is_full), and goes on
    /// when it no longer is. It is off at first, and independent of
    /// [`pause_reading`](Self::pause_reading): either one pauses.
    ///
    /// When a send ends such a pause, the connection is read before the other file handlers of that
    /// turn. So the requests of a subscriber that keeps up are still read, even if a publisher
    /// fills its output in every turn.
    pub fn pause_when_full(&self, on: bool) {
        self.writer.with(|conn| conn.pause_when_full(on));
    }

    /// Returns this end's address.
    ///
    /// # Errors
    ///
    /// If the connection is gone, or is not TCP. [`with_fd`](Writer::with_fd) reaches a Unix
    /// socket's addresses.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.address(std::net::TcpStream::local_addr)
    }

    /// Returns the peer's address.
    ///
    /// # Errors
    ///
    /// As for [`local_addr`](Self::local_addr), or if the connection has ended.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.address(std::net::TcpStream::peer_addr)
    }

    fn address(
        &self,
        get: fn(&std::net::TcpStream) -> io::Result<SocketAddr>,
    ) -> io::Result<SocketAddr> {
        match &self.writer.conn()?.socket {
            Socket::Tcp(socket) => get(socket),
            Socket::Unix(_) => {
                Err(io::Error::new(ErrorKind::Unsupported, "a Unix socket has no IP address"))
            }
        }
    }

    fn handlers(&self) -> Option<Rc<Handlers>> {
        self.writer.with(Conn::handlers)?
    }

    /// Returns a writer to keep, which compares equal to the stream's.
    #[must_use]
    pub fn writer(&self) -> Writer {
        self.writer.clone()
    }
}

impl Deref for Connection {
    type Target = Writer;

    #[inline]
    fn deref(&self) -> &Writer {
        &self.writer
    }
}
