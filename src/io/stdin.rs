//! Standard input, whose blocking mode is shared with the shell and so is not ours to change.

use std::ffi::CString;
use std::fmt;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_io::AsyncRead;
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags};

use super::readiness::{Direction, Readiness, Waiter};
use crate::event_loop::{Cost, Handle};
use crate::sys::{self, Events};

/// Bounds the time that one read of a file takes.
const LONGEST_READ: usize = 64 << 10;

/// Returns a reader of this process's standard input. See [`Stdin`].
///
/// ```no_run
/// use futures::{AsyncBufReadExt, TryStreamExt, io::BufReader};
///
/// let el = aeloop::EventLoop::new()?;
/// let mut lines = BufReader::new(aeloop::io::stdin()).lines();
/// while let Some(line) = el.block_on(lines.try_next())? {
///     println!("you said {line}");
/// }
/// # std::io::Result::Ok(())
/// ```
#[must_use]
pub fn stdin() -> Stdin {
    Stdin { waiting: None, input: None }
}

/// Reads standard input, be it a terminal, a pipe, a socket, a file or `/dev/null`.
///
/// It uses no thread, so it never delays the program's exit, and it leaves `O_NONBLOCK` alone,
/// so `println!` and the shell go on working. It has no buffer, and does not see what
/// [`std::io::stdin`] has buffered. A file is read on the loop, at most 64 KiB at a time.
///
/// A read waits on the loop until there is input. If another process takes that input first,
/// it goes on waiting there. The exception is a terminal or pipe that cannot be opened a second
/// time (another user's, or a pipe outside Linux): losing that race blocks until more comes.
///
/// # Panics
///
/// The first read panics if there is no [current](Handle::current) loop.
///
/// # Cancel safety
///
/// Input is taken only by the poll that returns it, so dropping a read, or this, loses none.
pub struct Stdin {
    /// Set once a read has had to wait, which no file makes it do. Dropped before `input`.
    waiting: Option<(Waiter, Readiness)>,
    input: Option<(Input, Handle)>,
}

impl AsyncRead for Stdin {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let (input, el) = match &mut this.input {
            Some(open) => open,
            unopened => unopened.insert((Input::open()?, Handle::current())),
        };
        loop {
            if let Some((waiter, _)) = &mut this.waiting {
                return waiter.poll_io(cx, || input.read(buf));
            }
            match el.tasks().budgeted(cx, Cost::SystemCall, |_| Poll::Ready(input.read(buf))) {
                Poll::Ready(Err(error)) if error.kind() == ErrorKind::WouldBlock => {
                    let readiness = Readiness::new(el, input.shared.as_raw_fd())?;
                    this.waiting = Some((readiness.waiter(Direction::Read), readiness));
                }
                result => return result,
            }
        }
    }
}

struct Input {
    /// A duplicate, so that several readers can be on one loop.
    shared: OwnedFd,
    /// The same terminal or pipe opened again, with a blocking mode of its own.
    reopened: Option<OwnedFd>,
    is_socket: bool,
}

impl Input {
    fn open() -> io::Result<Self> {
        let shared = rustix::stdio::stdin().try_clone_to_owned()?;
        let kind = FileType::from_raw_mode(fs::fstat(&shared)?.st_mode);
        let path = match kind {
            _ if fs::fcntl_getfl(&shared)?.contains(OFlags::WRONLY) => None,
            FileType::Fifo if cfg!(target_os = "linux") => {
                CString::new(format!("/proc/thread-self/fd/{}", shared.as_raw_fd())).ok()
            }
            // Opening a pseudo-terminal's master would make a new terminal.
            _ => rustix::termios::ttyname(&shared, [])
                .ok()
                .filter(|name| !name.to_bytes().ends_with(b"ptmx")),
        };
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let reopened = path.and_then(|path| fs::open(path, flags, Mode::empty()).ok());
        Ok(Self { shared, reopened, is_socket: kind == FileType::Socket })
    }

    fn read(&self, buf: &mut [u8]) -> io::Result<usize> {
        let length = buf.len().min(LONGEST_READ);
        if length == 0 {
            return Ok(0);
        }
        // Even a read that would not block stops a background job, so always ask first.
        if sys::fd::wait(self.shared.as_fd(), Events::READ, Duration::ZERO)?.is_empty() {
            return Err(ErrorKind::WouldBlock.into());
        }
        let (fd, buf) = (self.reopened.as_ref().unwrap_or(&self.shared), &mut buf[..length]);
        let result = rustix::io::retry_on_intr(|| match self.is_socket {
            true => net::recv(fd, &mut *buf, RecvFlags::DONTWAIT).map(|(length, _)| length),
            false => rustix::io::read(fd, &mut *buf),
        });
        // `nohup` leaves standard input open for writing only. std reads that as empty too.
        if result == Err(Errno::BADF) { Ok(0) } else { Ok(result?) }
    }
}

impl AsFd for Stdin {
    fn as_fd(&self) -> BorrowedFd<'_> {
        rustix::stdio::stdin()
    }
}

impl AsRawFd for Stdin {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl fmt::Debug for Stdin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stdin").finish_non_exhaustive()
    }
}
