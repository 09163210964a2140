//! Directions of readiness, and waiting for one descriptor apart from any loop.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use crate::sys::{self, Events};

bitflags::bitflags! {
    /// A set of directions: those to watch, or those that are ready.
    ///
    /// An error or a hang-up makes a descriptor ready in both. A peer's half-close
    /// makes it only readable.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Ready: u8 {
        /// A read would not block.
        const READABLE = Events::READ.bits();
        /// A write would not block.
        const WRITABLE = Events::WRITE.bits();
    }
}

impl Ready {
    pub(super) fn from_events(events: Events) -> Self {
        Self::from_bits_truncate(events.bits())
    }

    pub(super) fn events(self) -> Events {
        Events::from_bits_truncate((self & Self::all()).bits())
    }
}

/// Blocks the thread until `fd` is ready in one of the directions of `interest`,
/// apart from any loop. Returns those directions, or none after `timeout`.
///
/// # Errors
///
/// If `poll(2)` fails. A signal does not interrupt the wait.
///
/// ```
/// use aeloop::Ready;
/// use std::time::Duration;
///
/// let (reader, _writer) = std::io::pipe()?;
/// assert!(aeloop::wait(&reader, Ready::READABLE, Duration::from_millis(1))?.is_empty());
/// # std::io::Result::Ok(())
/// ```
pub fn wait(fd: impl AsFd, interest: Ready, timeout: Duration) -> io::Result<Ready> {
    sys::fd::wait(fd.as_fd(), interest.events(), timeout).map(Ready::from_events)
}
