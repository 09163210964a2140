//! Asks the kernel about a descriptor whose reports cannot be trusted.

use std::os::fd::{BorrowedFd, RawFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{ioctl_fionread, retry_on_intr};

use super::Events;

/// Whether `fd` has a pending error, such as an entry in its error queue, and is not otherwise
/// ready for `interest`.
pub(crate) fn has_only_error(fd: RawFd, interest: Events) -> bool {
    let flags = if interest == Events::READ { PollFlags::IN } else { PollFlags::OUT };
    // SAFETY: the number is that of a registered descriptor, and `poll` changes nothing.
    let mut fds = [PollFd::from_borrowed_fd(unsafe { BorrowedFd::borrow_raw(fd) }, flags)];
    let polled = retry_on_intr(|| poll(&mut fds, Some(&Timespec::default())));
    polled.is_ok() && fds[0].revents() == PollFlags::ERR
}

/// How much input waits, or zero if the descriptor does not tell.
pub(crate) fn unread_bytes(fd: RawFd) -> usize {
    // SAFETY: the number is that of a registered descriptor, and FIONREAD changes nothing.
    ioctl_fionread(unsafe { BorrowedFd::borrow_raw(fd) }).unwrap_or(0) as usize
}

/// Whether the descriptor is ready for `interest` now, or has an error.
#[cold]
pub(crate) fn is_ready(fd: RawFd, interest: Events) -> bool {
    // SAFETY: the number is of a registered descriptor, and the call changes nothing about it.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) };
    super::fd::wait(fd, interest, Duration::ZERO).is_ok_and(|events| !events.is_empty())
}
