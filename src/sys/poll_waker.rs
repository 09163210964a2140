//! Ending a loop's wait from another thread.

use std::io;
use std::sync::{Arc, PoisonError, RwLock};

use super::Process;

/// Wakes a poller from any thread. It does nothing until a poller connects it, and all its clones
/// wake the same poller.
#[derive(Clone, Default)]
pub(crate) struct PollWaker(Arc<RwLock<Option<(mio::Waker, Process)>>>);

impl PollWaker {
    pub(super) fn connect(&self, waker: mio::Waker, process: Process) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Some((waker, process));
    }

    pub(crate) fn wake(&self) -> io::Result<()> {
        match &*self.0.read().unwrap_or_else(PoisonError::into_inner) {
            // A forked child must not use the waker, as that would wake the parent's loop.
            Some((waker, process)) if process.is_current() => waker.wake(),
            _ => Ok(()),
        }
    }
}
