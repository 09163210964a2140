//! Waking a host: another event loop that takes this loop's turns, and sleeps between them.

use std::cell::Cell;
use std::sync::Arc;
use std::task::Waker;

use crate::registry::Inbox;

/// A host chooses its timeout and then sleeps, so it must be told of work that is added later.
pub(crate) struct Host {
    inbox: Arc<Inbox>,
    /// True while a host waits for `poll_fd` to turn readable.
    pub(crate) is_waiting: Cell<bool>,
    /// The host's waker, while the host is a sleeping tokio task. Waking a task needs no system
    /// call.
    pub(crate) task: Cell<Option<Waker>>,
}

impl Host {
    pub(crate) fn new(inbox: Arc<Inbox>) -> Self {
        Self { inbox, is_waiting: Cell::new(false), task: Cell::new(None) }
    }

    /// Tells a sleeping host, of either kind, that the loop has new work.
    #[inline]
    pub(crate) fn wake(&self) {
        self.wake_task();
        if self.is_waiting.get() {
            self.is_waiting.set(false);
            self.inbox.interrupt();
        }
    }

    #[inline]
    pub(crate) fn wake_task(&self) {
        if cfg!(feature = "tokio")
            && let Some(task) = self.task.take()
        {
            task.wake();
        }
    }
}
