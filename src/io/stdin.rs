//! Standard input. Its blocking mode is also the shell's, so nothing here changes that mode.

use std::ffi::CString;
use std::fmt;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_io::AsyncRead;
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, RecvFlags};

use super::readiness::{Direction, Readiness, Waiter};
use crate::event_loop::{Cost, Handle};
use crate::sys::{self, Events};
use crate::time::{Sleep, sleep_on};

/// Bounds the time that one read of a file takes.
const LONGEST_READ: usize = 64 << 10;
/// How often a waiting read tries again, where the poller would not wake it.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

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
    Stdin { reader: None }
}

/// Reads standard input, be it a terminal, a pipe, a socket, a file or `/dev/null`.
///
/// It uses no thread, so it never delays the program's exit, and it leaves `O_NONBLOCK` alone,
/// so `println!` and the shell go on working. It has no buffer, and does not see what
/// [`std::io::stdin`] has buffered. A file is read on the loop, at most 64 KiB at a time.
///
/// A read waits on the loop until there is input. If another process takes that input first, it
/// goes on waiting there. The exception is a terminal or pipe that cannot be opened a second time
/// (another user's, or a pipe outside Linux): if another process takes that input first, the read
/// blocks the thread until more comes.
///
/// The first read duplicates descriptor 0. If that descriptor is replaced afterwards, this goes on
/// reading the old file: call [`stdin`] again for the new one.
///
/// macOS has no event for `/dev/tty`, or for the end of a named pipe. A read that waits for
/// either tries again every 20 ms, on a timer of the loop.
///
/// # Panics
///
/// The first read panics if there is no [current](Handle::current) loop.
///
/// # Cancel safety
///
/// Input is taken only by the poll that returns it, so dropping a read, or this, loses none.
pub struct Stdin {
    /// Made by the first read.
    reader: Option<Reader>,
}

impl AsyncRead for Stdin {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let reader = match &mut self.get_mut().reader {
            Some(reader) => reader,
            unopened => {
                let el = Handle::current();
                // Opening spends the budget, so that a task which retries after a failure yields.
                let open = |_: &mut Context<'_>| Poll::Ready(Input::open(rustix::stdio::stdin()));
                let input = ready!(el.tasks().budgeted(cx, Cost::SystemCall, open))?;
                unopened.insert(Reader::new(el, input))
            }
        };
        reader.poll_read(cx, buf)
    }
}

/// Reads an `Input`, and waits on the loop when it has nothing.
struct Reader {
    /// Declared before `input`, so that the descriptor leaves the loop before it closes.
    wakeup: Wakeup,
    retry: Option<Sleep>,
    input: Input,
    el: Handle,
}

/// What wakes a read that has to wait.
enum Wakeup {
    /// No read has had to wait yet. A file, which the poller would refuse, stays in this state.
    Undecided,
    Poller {
        waiter: Waiter,
        _readiness: Readiness,
    },
    /// The poller has refused the device, as macOS refuses `/dev/tty`.
    Timer,
}

impl Reader {
    fn new(el: Handle, input: Input) -> Self {
        Self { wakeup: Wakeup::Undecided, retry: None, input, el }
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        self.retry = None;
        if let Wakeup::Poller { waiter, .. } = &self.wakeup {
            let result = waiter.poll_io(cx, || self.input.read(buf));
            if result.is_pending() && self.input.has_unreported_end {
                return self.retry_later(cx);
            }
            return result;
        }
        let read = |_: &mut Context<'_>| Poll::Ready(self.input.read(buf));
        match ready!(self.el.tasks().budgeted(cx, Cost::SystemCall, read)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            result => return Poll::Ready(result),
        }
        if let Wakeup::Timer = self.wakeup {
            return self.retry_later(cx);
        }
        self.wakeup = self.register()?;
        self.poll_read(cx, buf)
    }

    fn register(&self) -> io::Result<Wakeup> {
        let readiness = Readiness::new(&self.el, self.input.duplicate.as_raw_fd())?;
        match readiness.registration().set_interest(Events::READ) {
            Ok(()) => {
                let waiter = readiness.waiter(Direction::Read);
                Ok(Wakeup::Poller { waiter, _readiness: readiness })
            }
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => Ok(Wakeup::Timer),
            Err(error) => Err(error),
        }
    }

    fn retry_later(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.el.check_open()?;
        let retry = self.retry.insert(sleep_on(self.el.clone(), RETRY_INTERVAL));
        // The first poll of a sleep starts its timer, and is always pending.
        let _ = Pin::new(retry).poll(cx);
        Poll::Pending
    }
}

/// The file behind standard input.
struct Input {
    /// A descriptor of its own, so that several readers can be on one loop.
    duplicate: OwnedFd,
    /// The same terminal or pipe opened again, with a blocking mode of its own.
    reopened: Option<OwnedFd>,
    is_socket: bool,
    /// The poller reports this file's input but not its end, as macOS does for a named pipe.
    has_unreported_end: bool,
}

impl Input {
    fn open(fd: BorrowedFd<'_>) -> io::Result<Self> {
        let duplicate = fd.try_clone_to_owned()?;
        let status = retry_on_intr(|| fs::fstat(&duplicate))?;
        let kind = FileType::from_raw_mode(status.st_mode);
        let path = match kind {
            _ if fs::fcntl_getfl(&duplicate)?.contains(OFlags::WRONLY) => None,
            FileType::Fifo if cfg!(target_os = "linux") => {
                CString::new(format!("/proc/thread-self/fd/{}", duplicate.as_raw_fd())).ok()
            }
            // A pseudo-terminal's master is not reopened, as that would make a new terminal.
            _ => rustix::termios::ttyname(&duplicate, [])
                .ok()
                .filter(|name| !name.to_bytes().ends_with(b"ptmx")),
        };
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let reopen = |path: CString| retry_on_intr(|| fs::open(&path, flags, Mode::empty())).ok();
        Ok(Self {
            duplicate,
            reopened: path.and_then(reopen),
            is_socket: kind == FileType::Socket,
            // On macOS an anonymous pipe has an `st_dev` of zero, and a named one does not.
            has_unreported_end: cfg!(target_os = "macos")
                && kind == FileType::Fifo
                && status.st_dev != 0,
        })
    }

    fn read(&self, buf: &mut [u8]) -> io::Result<usize> {
        let length = buf.len().min(LONGEST_READ);
        if length == 0 {
            return Ok(0);
        }
        // A background job that reads its terminal is stopped (SIGTTIN), even if the read would not
        // block. So read only when there is input.
        if !sys::fd::is_readable(self.duplicate.as_fd())? {
            return Err(ErrorKind::WouldBlock.into());
        }
        let (fd, buf) = (self.reopened.as_ref().unwrap_or(&self.duplicate), &mut buf[..length]);
        let result = retry_on_intr(|| {
            if self.is_socket {
                net::recv(fd, &mut *buf, RecvFlags::DONTWAIT).map(|(length, _)| length)
            } else {
                rustix::io::read(fd, &mut *buf)
            }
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

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use super::*;
    use crate::EventLoop;

    /// Models macOS's named pipe: the poller watches another pipe, which stays silent.
    #[test]
    fn an_end_that_the_poller_does_not_report_is_found_by_the_timer() {
        let el = EventLoop::builder().manual_clock(true).build().unwrap();
        let ((pipe, writer), (silent, _open)) = (io::pipe().unwrap(), io::pipe().unwrap());
        let input = Input { has_unreported_end: true, ..Input::open(pipe.as_fd()).unwrap() };
        let mut reader = Reader::new(el.handle(), input);
        let readiness = Readiness::new(&el, silent.as_raw_fd()).unwrap();
        let waiter = readiness.waiter(Direction::Read);
        reader.wakeup = Wakeup::Poller { waiter, _readiness: readiness };

        let read = el.spawn(poll_fn(move |cx| reader.poll_read(cx, &mut [0])));
        el.block_on(crate::time::sleep(10 * RETRY_INTERVAL));
        assert!(!read.is_finished());
        drop(writer);
        el.block_on(crate::time::sleep(2 * RETRY_INTERVAL));
        assert!(read.is_finished());
        assert_eq!(el.block_on(read).unwrap().unwrap(), 0);
    }
}
