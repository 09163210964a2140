//! The pipes to a child's standard streams.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::pin::Pin;
use std::process::{self, Stdio};
use std::task::{Context, Poll};

use futures_io::{AsyncRead, AsyncWrite};

use crate::io::Async;
use crate::sys::sigpipe;

/// Writes to a child's standard input. Writes go straight to the pipe, and are cancel safe.
///
/// Drop it to end the child's input: `close` only flushes. Once the child has closed its end,
/// a write fails with [`BrokenPipe`](io::ErrorKind::BrokenPipe), and raises no SIGPIPE.
///
/// ```
/// use aeloop::process::Command;
/// use futures::AsyncWriteExt;
/// use std::process::Stdio;
///
/// let output = aeloop::run(async {
///     let mut child = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
///     let mut input = child.stdin.take().unwrap();
///     input.write_all(b"hello").await?;
///     drop(input);
///     child.wait_with_output().await
/// })?;
/// assert_eq!(output.stdout, b"hello");
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct ChildStdin(Async<NoSigpipe>);

/// Reads a child's standard output. Reads are cancel safe.
///
/// Convert it to [`Stdio`] to make a pipeline:
///
/// ```
/// use aeloop::process::Command;
/// use std::process::Stdio;
///
/// let output = aeloop::run(async {
///     let mut echo = Command::new("echo").arg("hello").stdout(Stdio::piped()).spawn()?;
///     let pipe = Stdio::try_from(echo.stdout.take().unwrap())?;
///     Command::new("tr").args(["a-z", "A-Z"]).stdin(pipe).output().await
/// })?;
/// assert_eq!(output.stdout, b"HELLO\n");
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct ChildStdout(Async<process::ChildStdout>);

/// Reads a child's standard error. Reads are cancel safe.
#[derive(Debug)]
pub struct ChildStderr(Async<process::ChildStderr>);

/// A pipe whose writes raise no SIGPIPE.
#[derive(Debug)]
struct NoSigpipe(OwnedFd);

impl From<process::ChildStdin> for NoSigpipe {
    fn from(pipe: process::ChildStdin) -> Self {
        Self(pipe.into())
    }
}

impl From<NoSigpipe> for OwnedFd {
    fn from(pipe: NoSigpipe) -> Self {
        pipe.0
    }
}

impl AsFd for NoSigpipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl io::Write for NoSigpipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let length = slices.iter().map(|slice| slice.len()).fold(0, usize::saturating_add);
        Ok(sigpipe::suppress(self.as_fd(), length, || rustix::io::writev(&self.0, slices))?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

macro_rules! conversions {
    ($($pipe:ident),*) => {$(
        impl $pipe {
            /// Makes std's pipe non-blocking, and puts it on the
            /// [current](crate::Handle::current) loop.
            ///
            /// # Errors
            ///
            /// As for [`Async::new`].
            ///
            /// # Panics
            ///
            /// If there is no current loop.
            #[track_caller]
            pub fn from_std(pipe: process::$pipe) -> io::Result<Self> {
                Async::new(pipe.into()).map(Self)
            }

            /// Takes the pipe off the loop, and returns it in blocking mode.
            ///
            /// # Errors
            ///
            /// If the system refuses to change the mode.
            pub fn into_owned_fd(self) -> io::Result<OwnedFd> {
                let pipe = OwnedFd::from(self.0.into_inner());
                rustix::io::ioctl_fionbio(&pipe, false)?;
                Ok(pipe)
            }
        }

        /// Hands the pipe to another child, to make a pipeline.
        impl TryFrom<$pipe> for Stdio {
            type Error = io::Error;

            fn try_from(pipe: $pipe) -> io::Result<Self> {
                pipe.into_owned_fd().map(Self::from)
            }
        }

        impl AsFd for $pipe {
            fn as_fd(&self) -> BorrowedFd<'_> {
                self.0.as_fd()
            }
        }

        impl AsRawFd for $pipe {
            fn as_raw_fd(&self) -> RawFd {
                self.as_fd().as_raw_fd()
            }
        }
    )*};
}

conversions!(ChildStdin, ChildStdout, ChildStderr);

macro_rules! readers {
    ($($pipe:ident),*) => {$(
        impl AsyncRead for $pipe {
            fn poll_read(
                mut self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buf: &mut [u8],
            ) -> Poll<io::Result<usize>> {
                Pin::new(&mut self.0).poll_read(cx, buf)
            }
        }
    )*};
}

readers!(ChildStdout, ChildStderr);

impl AsyncWrite for ChildStdin {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, bufs)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // There is nothing to flush, so this cannot fail. The call only spends the task's budget.
        Pin::new(&mut self.0).poll_flush(cx).map(|_| Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
