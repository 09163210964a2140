//! The two directions of a stream socket, for tasks.

use std::fmt;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use futures_io::{AsyncRead, AsyncWrite};

use super::Writer;
use crate::event_loop::Cost;
use crate::stream::Conn;

pub(super) fn split(conn: Rc<Conn>) -> (OwnedReadHalf, OwnedWriteHalf) {
    (OwnedReadHalf { conn: Rc::clone(&conn) }, OwnedWriteHalf { conn })
}

/// The reading side of a [`TcpStream`](super::TcpStream) or [`UnixStream`](super::UnixStream).
pub struct OwnedReadHalf {
    pub(crate) conn: Rc<Conn>,
}

/// The writing side of a [`TcpStream`](super::TcpStream) or [`UnixStream`](super::UnixStream).
///
/// Dropping it shuts down the sending side, after the output accepted so far. That ends sending
/// for every duplicate of the descriptor too.
pub struct OwnedWriteHalf {
    conn: Rc<Conn>,
}

impl OwnedReadHalf {
    /// See [`TcpStream::consume_with`](super::TcpStream::consume_with).
    ///
    /// # Errors
    ///
    /// If `consume` or the connection fails, or it ends with input unconsumed.
    pub fn consume_with(
        &mut self,
        mut consume: impl FnMut(&[u8]) -> io::Result<usize>,
    ) -> impl Future<Output = io::Result<usize>> {
        self.conn.begin_consuming();
        poll_fn(move |cx| self.conn.poll_consume_with(cx, &mut consume))
    }

    /// See [`TcpStream::peek`](super::TcpStream::peek).
    ///
    /// # Errors
    ///
    /// If the connection fails.
    pub async fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.conn.peek(buf).await
    }

    /// See [`TcpStream::peer_closed`](super::TcpStream::peer_closed).
    pub fn peer_closed(&mut self) -> impl Future<Output = ()> {
        poll_fn(|cx| self.conn.poll_peer_closed(cx))
    }
}

impl OwnedWriteHalf {
    /// See [`TcpStream::writer`](super::TcpStream::writer).
    #[must_use]
    pub fn writer(&self) -> Writer {
        Writer::new(&self.conn)
    }

    /// See [`TcpStream::drained`](super::TcpStream::drained).
    ///
    /// # Errors
    ///
    /// If the connection has closed or failed.
    pub fn drained(&mut self) -> impl Future<Output = io::Result<()>> {
        poll_fn(|cx| {
            self.conn.el().tasks().budgeted(cx, Cost::Buffered, |cx| self.conn.poll_room(cx))
        })
    }
}

impl AsyncRead for OwnedReadHalf {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.conn.poll_read(cx, buf)
    }
}

impl AsyncWrite for OwnedWriteHalf {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.conn.poll_write(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.conn.poll_write(cx, bufs)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.conn.poll_flush(cx)
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.conn.check_writable().is_ok() {
            self.conn.shutdown_write();
        }
        self.conn.poll_flush_now(cx)
    }
}

impl Drop for OwnedReadHalf {
    fn drop(&mut self) {
        self.conn.drop_half(false);
    }
}

impl Drop for OwnedWriteHalf {
    fn drop(&mut self) {
        self.conn.drop_half(true);
    }
}

impl fmt::Debug for OwnedReadHalf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OwnedReadHalf").field(&self.conn.socket).finish()
    }
}

impl fmt::Debug for OwnedWriteHalf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OwnedWriteHalf").field(&self.conn.socket).finish()
    }
}
