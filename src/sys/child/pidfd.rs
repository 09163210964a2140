//! Linux's descriptors for processes. Elsewhere none can be opened.

use std::ffi::c_int;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::{Pid, Resource, getpid, getrlimit};

/// No pidfd is opened within this many descriptors of the process's limit. Those are left for
/// pipes and sockets.
const RESERVED_DESCRIPTORS: u64 = 16;

/// Set once the system has said that it has no pidfds. No further attempt is made, because Valgrind
/// prints a warning for each.
static IS_UNSUPPORTED: AtomicBool = AtomicBool::new(false);

pub(crate) fn is_available() -> bool {
    if IS_UNSUPPORTED.load(Relaxed) {
        return false;
    }
    match open(getpid()) {
        // A new descriptor gets the lowest free number, which tells how many are in use.
        Ok(trial) => getrlimit(Resource::Nofile)
            .current
            .is_none_or(|limit| trial.as_raw_fd() as u64 + RESERVED_DESCRIPTORS < limit),
        Err(error) => {
            IS_UNSUPPORTED.store(error.kind() == ErrorKind::Unsupported, Relaxed);
            false
        }
    }
}

pub(super) fn is_reaped(pidfd: &OwnedFd) -> bool {
    signal(pidfd, 0).is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
}

#[cfg(target_os = "linux")]
pub(super) fn open(pid: Pid) -> io::Result<OwnedFd> {
    Ok(rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty())?)
}

/// Makes the system call itself, because rustix's takes neither zero nor the real-time signals.
#[cfg(target_os = "linux")]
pub(super) fn signal(pidfd: &OwnedFd, signal: c_int) -> io::Result<()> {
    let (pidfd, no_info) = (pidfd.as_raw_fd(), std::ptr::null::<libc::siginfo_t>());
    // SAFETY: the descriptor is open, and the call allows its one pointer to be null.
    super::check(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd, signal, no_info, 0) })
}

#[cfg(not(target_os = "linux"))]
pub(super) fn open(_: Pid) -> io::Result<OwnedFd> {
    Err(ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
pub(super) fn signal(_: &OwnedFd, _: c_int) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}
