//! Keeps SIGPIPE from the program, for the writes that have no `MSG_NOSIGNAL`: those to a pipe,
//! and `splice`.

use std::os::fd::BorrowedFd;

use rustix::io::Errno;

/// Runs `write`, which offers `length` bytes to `fd`, so that it raises no SIGPIPE.
///
/// The signal is blocked on this thread during the call, and discarded if the call raised it.
#[cfg(not(target_os = "macos"))]
pub(crate) fn suppress(
    _fd: BorrowedFd<'_>,
    length: usize,
    write: impl FnOnce() -> Result<usize, Errno>,
) -> Result<usize, Errno> {
    let was_blocked = mask::change(libc::SIG_BLOCK);
    // A SIGPIPE that was pending before the write is the program's own, and must stay.
    let was_pending = was_blocked && mask::is_pending();
    let result = write();
    let may_have_raised = match result {
        // A splice can send a part, and then find the connection broken.
        Ok(written) => written < length,
        Err(errno) => errno == Errno::PIPE,
    };
    if may_have_raised && !was_pending {
        mask::discard_pending();
    }
    if !was_blocked {
        mask::change(libc::SIG_UNBLOCK);
    }
    result
}

/// Runs `write` so that it raises no SIGPIPE.
///
/// macOS sends the signal to any thread, so a mask is no use. This sets `F_SETNOSIGPIPE` on the
/// descriptor instead.
#[cfg(target_os = "macos")]
pub(crate) fn suppress(
    fd: BorrowedFd<'_>,
    _length: usize,
    write: impl FnOnce() -> Result<usize, Errno>,
) -> Result<usize, Errno> {
    use std::os::fd::AsRawFd;
    // SAFETY: the descriptor is open, and this command takes an integer.
    if unsafe { libc::fcntl(fd.as_raw_fd(), libc::F_SETNOSIGPIPE, 1) } < 0 {
        return Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO));
    }
    write()
}

/// SIGPIPE's place in this thread's signal mask.
#[cfg(not(target_os = "macos"))]
mod mask {
    use std::mem;

    fn only_sigpipe() -> libc::sigset_t {
        // SAFETY: a set is plain integers, for which zero is valid, and the calls only fill it.
        unsafe {
            let mut set = mem::zeroed();
            libc::sigemptyset(&raw mut set);
            libc::sigaddset(&raw mut set, libc::SIGPIPE);
            set
        }
    }

    /// Blocks or unblocks the signal. Returns whether it was blocked before.
    pub(super) fn change(how: libc::c_int) -> bool {
        // SAFETY: zero is valid for a set, and each pointer is to a live one.
        unsafe {
            let mut old = mem::zeroed();
            libc::pthread_sigmask(how, &only_sigpipe(), &raw mut old);
            libc::sigismember(&raw const old, libc::SIGPIPE) == 1
        }
    }

    pub(super) fn is_pending() -> bool {
        // SAFETY: zero is valid for a set, and each pointer is to a live one.
        unsafe {
            let mut pending = mem::zeroed();
            libc::sigpending(&raw mut pending);
            libc::sigismember(&raw const pending, libc::SIGPIPE) == 1
        }
    }

    /// Takes the signal if it is pending, without waiting.
    #[cfg(not(any(target_os = "openbsd", target_os = "illumos")))]
    pub(super) fn discard_pending() {
        // SAFETY: all zeros is a valid time, and the call allows a null pointer for its details.
        unsafe { libc::sigtimedwait(&only_sigpipe(), std::ptr::null_mut(), &mem::zeroed()) };
    }

    /// OpenBSD has no `sigtimedwait`, and the `libc` crate does not declare that of illumos.
    #[cfg(any(target_os = "openbsd", target_os = "illumos"))]
    pub(super) fn discard_pending() {
        if is_pending() {
            // SAFETY: both pointers are to live values.
            unsafe { libc::sigwait(&only_sigpipe(), &mut 0) };
        }
    }
}
