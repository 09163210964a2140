//! Calls on a single descriptor of any kind.

use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::{BorrowedFd, RawFd};
use std::time::{Duration, Instant};
use std::{error, fmt};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FileType;
use rustix::io::{Errno, retry_on_intr};

use super::Events;

/// A longer wait is made of several, as poll(2) takes an `int` of milliseconds on some systems.
const LONGEST_POLL: Duration = Duration::from_secs(60 * 60);

/// An error that explains why a descriptor cannot be watched, with the system's as its source.
#[derive(Debug)]
struct Refusal(String, io::Error);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl error::Error for Refusal {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        Some(&self.1)
    }
}

fn refuse(fd: RawFd, reason: &str, source: io::Error) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, Refusal(format!("descriptor {fd} {reason}"), source))
}

pub(super) fn not_pollable(fd: RawFd, source: io::Error) -> io::Error {
    let reason = "has no readiness to wait for (a regular file, a directory or a device such as \
                  /dev/null): use it through `spawn_blocking`";
    refuse(fd, reason, source)
}

/// Refuses the files that epoll rejects, and that kqueue and poll(2) would report as ready
/// for ever.
pub(crate) fn check_pollable(fd: RawFd) -> io::Result<()> {
    let not_open = || refuse(fd, "is not open", Errno::BADF.into());
    if fd < 0 {
        return Err(not_open());
    }
    // SAFETY: the number is not negative. The borrow lasts for calls that change nothing
    // about the descriptor, the first of which rejects a closed one.
    let borrowed = unsafe { BorrowedFd::borrow_raw(fd) };
    let status = retry_on_intr(|| rustix::fs::fstat(borrowed));
    let kind = status.map(|status| FileType::from_raw_mode(status.st_mode));
    let verdict = match kind {
        Ok(FileType::RegularFile | FileType::Directory | FileType::BlockDevice) => {
            try_file(borrowed)
        }
        other => other.map(drop),
    };
    verdict.map_err(|error| match error {
        Errno::BADF => not_open(),
        Errno::PERM | Errno::OPNOTSUPP => not_pollable(fd, error.into()),
        _ => error.into(),
    })
}

/// Asks a temporary epoll instance whether it takes the file. The file's type is not enough:
/// message queues and parts of /proc and /sys look like regular files, but can be polled.
#[cfg(target_os = "linux")]
fn try_file(fd: BorrowedFd<'_>) -> Result<(), Errno> {
    use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
    epoll::add(epoll::create(CreateFlags::CLOEXEC)?, fd, EventData::new_u64(0), EventFlags::IN)
}

#[cfg(not(target_os = "linux"))]
fn try_file(_: BorrowedFd<'_>) -> Result<(), Errno> {
    Err(Errno::OPNOTSUPP)
}

pub(crate) fn set_nonblocking(fd: BorrowedFd<'_>) -> io::Result<()> {
    // On illumos, FIONBIO is not enough to make a socket non-blocking.
    if cfg!(target_os = "illumos") {
        return socket2::SockRef::from(&fd).set_nonblocking(true);
    }
    Ok(rustix::io::ioctl_fionbio(fd, true)?)
}

/// Whether `error` says that a terminal's other side has closed. The caller must then read once
/// more: Linux checks for input before it checks for the close, and misses what came in between.
#[cold]
pub(crate) fn is_terminal_end(fd: RawFd, error: &io::Error) -> bool {
    // SAFETY: the number is of a registered descriptor, and the call changes nothing about it.
    Errno::from_io_error(error) == Some(Errno::IO)
        && unsafe { BorrowedFd::borrow_raw(fd) }.is_terminal()
}

/// Whether a read of `fd` would return at once.
#[cfg(all(feature = "process", not(target_os = "macos")))]
pub(crate) fn is_readable(fd: BorrowedFd<'_>) -> io::Result<bool> {
    Ok(!wait(fd, Events::READ, Duration::ZERO)?.is_empty())
}

#[cfg(all(feature = "process", target_os = "macos"))]
pub(crate) use is_readable_by_select as is_readable;

/// macOS needs select(2): its poll(2) refuses `/dev/tty`, and misses the end of a named pipe.
#[cfg(any(all(feature = "process", target_os = "macos"), all(test, target_os = "linux")))]
pub(crate) fn is_readable_by_select(fd: BorrowedFd<'_>) -> io::Result<bool> {
    use rustix::event::{FdSetElement, fd_set_insert, fd_set_num_elements, select};
    use std::os::fd::AsRawFd;

    let bound = fd.as_raw_fd() + 1;
    let count = retry_on_intr(|| {
        let mut set = vec![FdSetElement::default(); fd_set_num_elements(1, bound)];
        fd_set_insert(&mut set, fd.as_raw_fd());
        // SAFETY: the one descriptor in the set is open.
        unsafe { select(bound, Some(&mut set), None, None, Some(&Timespec::default())) }
    })?;
    Ok(count > 0)
}

/// Blocks until `fd` is ready for some of `interest`. Empty on timeout.
pub(crate) fn wait(fd: BorrowedFd<'_>, interest: Events, timeout: Duration) -> io::Result<Events> {
    let mut flags = PollFlags::empty();
    flags.set(PollFlags::IN, interest.contains(Events::READ));
    flags.set(PollFlags::OUT, interest.contains(Events::WRITE));
    let start = Instant::now();
    loop {
        let left = timeout.saturating_sub(start.elapsed());
        let step = Timespec::try_from(left.min(LONGEST_POLL)).map_err(io::Error::other)?;
        let mut fds = [PollFd::from_borrowed_fd(fd, flags)];
        match rustix::event::poll(&mut fds, Some(&step)) {
            Ok(0) if start.elapsed() >= timeout => return Ok(Events::empty()),
            Ok(0) | Err(Errno::INTR) => continue,
            Ok(_) => {}
            Err(error) => return Err(error.into()),
        }
        let reported = fds[0].revents();
        if reported.contains(PollFlags::HUP) && interest == Events::READ | Events::WRITE {
            // macOS raises POLLHUP for the end of either direction that was asked about.
            return Ok(Events::READ | wait(fd, Events::WRITE, Duration::ZERO)?);
        }
        if reported.intersects(PollFlags::ERR | PollFlags::HUP | PollFlags::NVAL) {
            return Ok(interest);
        }
        let mut ready = Events::empty();
        ready.set(Events::READ, reported.contains(PollFlags::IN));
        ready.set(Events::WRITE, reported.contains(PollFlags::OUT));
        return Ok(ready);
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn select_finds_input_and_its_end() {
        let (mut reader, mut writer) = UnixStream::pair().unwrap();
        let is_readable =
            |reader: &UnixStream| is_readable_by_select(std::os::fd::AsFd::as_fd(reader)).unwrap();
        assert!(!is_readable(&reader));
        writer.write_all(b"x").unwrap();
        assert!(is_readable(&reader));
        reader.read_exact(&mut [0]).unwrap();
        assert!(!is_readable(&reader));
        drop(writer);
        assert!(is_readable(&reader));
    }
}
