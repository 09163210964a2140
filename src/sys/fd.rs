//! Calls on a single descriptor of any kind.

use std::io::{self, ErrorKind};
use std::os::fd::{BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::Events;

/// poll(2) takes an `int` of milliseconds on some systems.
const LONGEST_POLL: Duration = Duration::from_secs(60 * 60);

pub(super) fn not_pollable(fd: RawFd) -> io::Error {
    let message = format!(
        "descriptor {fd} has no readiness to wait for (a regular file, a directory or a device \
         such as /dev/null): use it through `spawn_blocking`"
    );
    io::Error::new(ErrorKind::InvalidInput, message)
}

/// Refuses files on every platform alike: epoll rejects them, but kqueue and
/// poll(2) would report them as ready for ever.
pub(crate) fn check_pollable(fd: RawFd) -> io::Result<()> {
    let not_open =
        || io::Error::new(ErrorKind::InvalidInput, format!("descriptor {fd} is not open"));
    if fd < 0 {
        return Err(not_open());
    }
    // SAFETY: the number is not negative. The borrow lasts for one `fstat`, which
    // changes nothing and rejects a closed descriptor.
    let status = rustix::fs::fstat(unsafe { BorrowedFd::borrow_raw(fd) });
    match status.map(|status| FileType::from_raw_mode(status.st_mode)) {
        Ok(FileType::RegularFile | FileType::Directory | FileType::BlockDevice) => {
            Err(not_pollable(fd))
        }
        Ok(_) => Ok(()),
        Err(Errno::BADF) => Err(not_open()),
        Err(error) => Err(error.into()),
    }
}

pub(crate) fn set_nonblocking(fd: BorrowedFd<'_>) -> io::Result<()> {
    Ok(rustix::io::ioctl_fionbio(fd, true)?)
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
        if reported.intersects(PollFlags::ERR | PollFlags::HUP | PollFlags::NVAL) {
            return Ok(interest);
        }
        let mut ready = Events::empty();
        ready.set(Events::READ, reported.contains(PollFlags::IN));
        ready.set(Events::WRITE, reported.contains(PollFlags::OUT));
        return Ok(ready);
    }
}
