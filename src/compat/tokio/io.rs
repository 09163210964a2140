//! tokio's I/O traits, on top of those of `futures-io`.

use std::io::{self, IoSlice, Read, Write};
use std::os::fd::BorrowedFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::RecvFlags;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::compat::ThreadBound;
use crate::io::Async;
use crate::net::{OwnedReadHalf, OwnedWriteHalf, TcpStream, UnixStream};
use crate::stream::input::ReadTarget;

/// The kernel writes straight into the buffer, initialised or not.
impl ReadTarget for ReadBuf<'_> {
    #[inline]
    fn room(&self) -> usize {
        self.remaining()
    }

    #[inline]
    #[allow(unsafe_code)]
    fn recv(&mut self, socket: BorrowedFd<'_>) -> Result<usize, Errno> {
        // SAFETY: only `recv` writes to this, so no initialised byte becomes uninitialised.
        let room = unsafe { self.unfilled_mut() };
        let length = retry_on_intr(|| {
            rustix::net::recv(socket, &mut *room, RecvFlags::empty())
                .map(|((read, _), _)| read.len())
        })?;
        // SAFETY: `recv` has written that many bytes at the start of the unfilled part.
        unsafe { self.assume_init(length) };
        self.advance(length);
        Ok(length)
    }

    fn copy_from(&mut self, data: &[u8]) -> usize {
        let length = data.len().min(self.remaining());
        self.put_slice(&data[..length]);
        length
    }
}

#[inline]
fn read_socket(
    half: &OwnedReadHalf,
    cx: &mut Context<'_>,
    buf: &mut ReadBuf<'_>,
) -> Poll<io::Result<()>> {
    half.conn.poll_read(cx, buf).map_ok(drop)
}

/// For a reader that takes only initialised memory.
#[cfg(feature = "process")]
fn read_and_copy(
    reader: Pin<&mut impl futures_io::AsyncRead>,
    cx: &mut Context<'_>,
    buf: &mut ReadBuf<'_>,
) -> Poll<io::Result<()>> {
    if buf.initialized().len() < buf.capacity()
        && let Some(el) = crate::Handle::try_current()
    {
        return crate::compat::scratch::with_buffer(&el, buf.remaining(), |buffer| {
            let length = std::task::ready!(reader.poll_read(cx, buffer))?;
            buf.put_slice(&buffer[..length]);
            Poll::Ready(Ok(()))
        });
    }
    zero_and_read(reader, cx, buf)
}

fn zero_and_read(
    reader: Pin<&mut impl futures_io::AsyncRead>,
    cx: &mut Context<'_>,
    buf: &mut ReadBuf<'_>,
) -> Poll<io::Result<()>> {
    reader.poll_read(cx, buf.initialize_unfilled()).map_ok(|length| buf.advance(length))
}

macro_rules! impl_read {
    ($reader:ty, |$this:ident| $source:expr, $read:ident) => {
        impl AsyncRead for $reader {
            #[inline]
            fn poll_read(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buf: &mut ReadBuf<'_>,
            ) -> Poll<io::Result<()>> {
                let $this = self;
                $read($source, cx, buf)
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

impl_read!(TcpStream, |stream| &stream.read, read_socket);
impl_read!(UnixStream, |stream| &stream.read, read_socket);
impl_read!(OwnedReadHalf, |half| &half, read_socket);

/// It zeroes the whole buffer and reads into that. The descriptor may carry messages, and a
/// read with less room would cut one short.
impl<T: Read> AsyncRead for Async<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        zero_and_read(self, cx, buf)
    }
}

write_through_futures_io!(TcpStream, vectored: true);
write_through_futures_io!(UnixStream, vectored: true);
write_through_futures_io!(OwnedWriteHalf, vectored: true);
write_through_futures_io!(Async<T> where T: Write, vectored: false);

#[cfg(feature = "process")]
const _: () = {
    impl_read!(crate::io::Stdin, |pipe| pipe, read_and_copy);
    impl_read!(crate::process::ChildStdout, |pipe| pipe, read_and_copy);
    impl_read!(crate::process::ChildStderr, |pipe| pipe, read_and_copy);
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
