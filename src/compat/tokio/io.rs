//! tokio's I/O traits, on top of those of `futures-io`.

use std::io::{self, IoSlice, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::compat::ThreadBound;
use crate::event_loop::Handle;
use crate::io::Async;
use crate::net::{OwnedReadHalf, OwnedWriteHalf, TcpStream, UnixStream};

fn poll_read_into(
    reader: Pin<&mut impl futures_io::AsyncRead>,
    cx: &mut Context<'_>,
    buf: &mut ReadBuf<'_>,
) -> Poll<io::Result<()>> {
    // Copying what arrived beats zeroing all of a buffer that is not initialised.
    if buf.initialized().len() < buf.capacity()
        && let Some(el) = Handle::try_current()
    {
        return el.outbox().with_read_buffer(|buffer| {
            let room = buf.remaining().min(buffer.len());
            let length = ready!(reader.poll_read(cx, &mut buffer[..room]))?;
            buf.put_slice(&buffer[..length]);
            Poll::Ready(Ok(()))
        });
    }
    poll_read_whole(reader, cx, buf)
}

fn poll_read_whole(
    reader: Pin<&mut impl futures_io::AsyncRead>,
    cx: &mut Context<'_>,
    buf: &mut ReadBuf<'_>,
) -> Poll<io::Result<()>> {
    reader.poll_read(cx, buf.initialize_unfilled()).map_ok(|length| buf.advance(length))
}

macro_rules! read_through_futures_io {
    ($reader:ty) => {
        impl AsyncRead for $reader {
            #[inline]
            fn poll_read(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buf: &mut ReadBuf<'_>,
            ) -> Poll<io::Result<()>> {
                poll_read_into(self, cx, buf)
            }
        }
    };
}

macro_rules! write_through_futures_io {
    ($writer:ty $(where $name:ident: $bound:path)?, vectored: $is_vectored:literal) => {
        /// `shutdown` is the `close` of `futures-io`.
        impl$(<$name: $bound>)? AsyncWrite for $writer {
            #[inline]
            fn poll_write(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buf: &[u8],
            ) -> Poll<io::Result<usize>> {
                futures_io::AsyncWrite::poll_write(self, cx, buf)
            }

            #[inline]
            fn poll_write_vectored(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                bufs: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                futures_io::AsyncWrite::poll_write_vectored(self, cx, bufs)
            }

            fn is_write_vectored(&self) -> bool {
                $is_vectored
            }

            #[inline]
            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                futures_io::AsyncWrite::poll_flush(self, cx)
            }

            fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                futures_io::AsyncWrite::poll_close(self, cx)
            }
        }
    };
}

read_through_futures_io!(TcpStream);
read_through_futures_io!(UnixStream);
read_through_futures_io!(OwnedReadHalf);

/// The descriptor may carry messages, which a read into less room would cut.
impl<T: Read> AsyncRead for Async<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        poll_read_whole(self, cx, buf)
    }
}

write_through_futures_io!(TcpStream, vectored: true);
write_through_futures_io!(UnixStream, vectored: true);
write_through_futures_io!(OwnedWriteHalf, vectored: true);
write_through_futures_io!(Async<T> where T: Write, vectored: false);

#[cfg(feature = "process")]
const _: () = {
    read_through_futures_io!(crate::io::Stdin);
    read_through_futures_io!(crate::process::ChildStdout);
    read_through_futures_io!(crate::process::ChildStderr);
    write_through_futures_io!(crate::process::ChildStdin, vectored: true);
};

impl<T: AsyncRead + Unpin> AsyncRead for ThreadBound<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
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

    fn is_write_vectored(&self) -> bool {
        T::is_write_vectored(self)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut **self).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut **self).poll_shutdown(cx)
    }
}
