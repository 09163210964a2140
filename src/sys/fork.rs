//! Telling a forked child from its parent, without a system call.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

/// How many forks lie between the first process and this one. A fork adds one in the child, and
/// nothing in the parent.
static FORKS: AtomicU32 = AtomicU32::new(0);
static IS_COUNTING: AtomicBool = AtomicBool::new(false);

extern "C" fn count_fork() {
    FORKS.fetch_add(1, Relaxed);
}

/// Identifies the process that created a loop, so that a forked child can tell that it did not.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Process(u32);

impl Process {
    pub(crate) fn current() -> io::Result<Self> {
        // This is not a `Once`, which a fork could leave locked. Two threads may both install the
        // handler, which is harmless.
        if !IS_COUNTING.load(Relaxed) {
            // SAFETY: the handler only adds to an atomic, which is async-signal-safe.
            match unsafe { libc::pthread_atfork(None, None, Some(count_fork)) } {
                0 => IS_COUNTING.store(true, Relaxed),
                code => return Err(io::Error::from_raw_os_error(code)),
            }
        }
        Ok(Self(FORKS.load(Relaxed)))
    }

    /// False in a forked child of that process.
    #[inline]
    pub(crate) fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }

    #[inline]
    pub(crate) fn check(self) -> io::Result<()> {
        if self.is_current() { Ok(()) } else { Err(inherited_error()) }
    }
}

#[cold]
fn inherited_error() -> io::Error {
    io::Error::other(
        "this event loop belongs to the parent process: a forked child must create its own",
    )
}
