//! The callback face of a stream socket.

use std::io;
use std::rc::Rc;

use super::{CloseCause, Writer};
use crate::event_loop::{Callback, Handle};
use crate::stream::Conn;

/// A stream socket that calls back, from [`TcpStream::on_data`](super::TcpStream::on_data)
/// or [`UnixStream::on_data`](super::UnixStream::on_data).
///
/// The loop owns the socket until it closes; this is a cheap reference to it. Its
/// handlers run with the file handlers, never from inside one of these methods.
/// Once it has closed, or moved to a task, setting a handler does nothing.
///
/// ```
/// use aeloop::net::TcpListener;
///
/// # let el = aeloop::EventLoop::new()?;
/// TcpListener::bind("127.0.0.1:0")?.on_accept(|_, stream, peer| {
///     let conn = stream.on_data(|_, conn, data| {
///         // Take one whole line, or wait for the rest of it.
///         let Some(end) = data.iter().position(|&byte| byte == b'\n') else { return 0 };
///         let _ = conn.write_all(&data[..=end]);
///         if conn.writer().is_full() {
///             conn.pause_reading();
///         }
///         end + 1
///     });
///     conn.on_drain(|_, conn| conn.resume_reading());
///     conn.on_close(move |_, cause| println!("{peer}: {cause}"));
/// })?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Connection {
    pub(super) writer: Writer,
}

impl Connection {
    pub(super) fn start(conn: &Rc<Conn>) -> Self {
        conn.start_callbacks();
        Self { writer: Writer::new(conn) }
    }

    /// Replaces the data handler.
    ///
    /// The handler sees all unconsumed input, and returns how many bytes it consumed.
    /// It is called again at once while it makes progress. After it returns zero the
    /// connection keeps the rest, and shows it again with the next input, or on
    /// [`resume_reading`](Self::resume_reading). The loop reads once per turn, through
    /// a buffer that it shares among all connections.
    ///
    /// A handler that panics, or claims more than it was given, aborts the connection.
    #[track_caller]
    pub fn on_data(&self, mut handler: impl FnMut(&Handle, &Self, &[u8]) -> usize + 'static) {
        let this = self.clone();
        let handler = Callback::new(move |el: &Handle, data: &[u8]| handler(el, &this, data));
        self.writer
            .with(|conn| conn.with_handlers(|handlers| handlers.on_data.replace(handler.clone())));
    }

    /// Sets what happens when the output, having reached the
    /// [high mark](crate::Limits::marks), has fallen to the low one.
    #[track_caller]
    pub fn on_drain(&self, mut handler: impl FnMut(&Handle, &Self) + 'static) {
        let this = self.clone();
        let handler = Callback::new(move |el: &Handle| handler(el, &this));
        self.writer
            .with(|conn| conn.with_handlers(|handlers| handlers.on_drain.replace(handler.clone())));
    }

    /// Sets what happens when the peer has finished sending. With a handler, the
    /// connection stays open for writing until it is [closed](Self::close). Without
    /// one, it closes after the output accepted so far.
    #[track_caller]
    pub fn on_eof(&self, handler: impl FnOnce(&Handle, &Self) + 'static) {
        let (this, mut handler) = (self.clone(), Some(handler));
        let handler = Callback::new(move |el: &Handle| {
            handler.take().into_iter().for_each(|once| once(el, &this))
        });
        self.writer
            .with(|conn| conn.with_handlers(|handlers| handlers.on_eof.replace(handler.clone())));
    }

    /// Sets what happens when the connection has sent its last byte, or failed. All
    /// its handlers are dropped then. If the loop is dropped first, this is not called.
    #[track_caller]
    pub fn on_close(&self, handler: impl FnOnce(&Handle, CloseCause) + 'static) {
        let mut handler = Some(handler);
        let handler = Callback::new(move |el: &Handle, cause| {
            if let Some(handler) = handler.take() {
                handler(el, cause);
            }
        });
        self.writer
            .with(|conn| conn.with_handlers(|handlers| handlers.on_close.replace(handler.clone())));
    }

    /// Stops calling the data handler, and leaves new input with the kernel.
    pub fn pause_reading(&self) {
        self.writer.with(|conn| conn.set_paused(true));
    }

    /// Undoes [`pause_reading`](Self::pause_reading), starting with the unconsumed input.
    pub fn resume_reading(&self) {
        self.writer.with(|conn| conn.set_paused(false));
    }

    /// Returns a writer, which also has the limits, the cork and `abort`.
    #[must_use]
    pub fn writer(&self) -> Writer {
        self.writer.clone()
    }

    /// Accepts all of `bytes`, or none. See [`Writer::write_all`].
    ///
    /// # Errors
    ///
    /// If the connection has closed or failed, or this would pass the hard limit.
    /// The [close handler](Self::on_close) is told of a failure too.
    #[inline]
    pub fn write_all(&self, bytes: &[u8]) -> io::Result<()> {
        self.writer.write_all(bytes)
    }

    /// Closes after the reply. See [`Writer::close`].
    pub fn close(&self) {
        self.writer.close();
    }
}
