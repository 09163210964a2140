//! Driving the loop from another event loop.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use super::{Flags, Handle};

/// # Turns without a wait, for another loop or a test
impl Handle {
    /// Takes one whole turn without blocking, and returns what
    /// [`process_events`](Self::process_events) would.
    ///
    /// # Errors
    ///
    /// If the poll fails or the loop has been dropped.
    pub fn turn(&self) -> io::Result<usize> {
        self.process_events(Flags::FULL_TURN | Flags::DONT_WAIT)
    }

    /// Takes turns without blocking, until one finds nothing to do. Timers that are
    /// not due and tasks that are waiting stay on the loop.
    ///
    /// # Errors
    ///
    /// If the poll fails or the loop has been dropped.
    ///
    /// ```
    /// let el = aeloop::EventLoop::new()?;
    /// let finishes = el.spawn(aeloop::task::yield_now());
    /// let waits = el.spawn(std::future::pending::<()>());
    /// el.run_until_idle()?;
    /// assert!(finishes.is_finished() && !waits.is_finished());
    /// # std::io::Result::Ok(())
    /// ```
    pub fn run_until_idle(&self) -> io::Result<()> {
        while self.turn()? > 0
            || self.outbox().is_flush_requested()
            || self.timers().has_batch_due()
        {}
        Ok(())
    }

    /// Returns a descriptor that turns readable when the loop needs a turn.
    ///
    /// A host loop repeats three steps: call [`turn`](Self::turn), call
    /// [`next_timeout`](Self::next_timeout), and wait that long for the descriptor.
    /// Work added during that wait makes the descriptor readable. The host may be
    /// edge-triggered.
    ///
    /// # Errors
    ///
    /// If the process is out of descriptors, or mio was built to use `poll(2)`.
    ///
    /// ```
    /// use aeloop::Ready;
    /// use std::time::Duration;
    ///
    /// let el = aeloop::EventLoop::new()?;
    /// let task = el.spawn(aeloop::time::sleep(Duration::from_millis(2)));
    /// # if el.backend_name().starts_with("poll") { return Ok(()) }
    /// let fd = el.poll_fd()?;
    /// while !task.is_finished() {
    ///     let timeout = el.next_timeout().unwrap_or(Duration::MAX);
    ///     aeloop::wait(&fd, Ready::READABLE, timeout)?; // the host's own wait
    ///     el.turn()?;
    /// }
    /// # std::io::Result::Ok(())
    /// ```
    pub fn poll_fd(&self) -> io::Result<OwnedFd> {
        self.core.files.borrow().poller.queue()?.try_clone_to_owned()
    }

    /// Prepares for a host's wait on [`poll_fd`](Self::poll_fd), and returns how long
    /// that wait may last. `None` means without limit.
    ///
    /// It is zero after a turn that ran anything, so that the before-sleep hooks
    /// and the flush come before the host sleeps.
    #[must_use]
    pub fn next_timeout(&self) -> Option<Duration> {
        self.rearm(true);
        self.tasks().inbox().listen();
        if self.core.was_busy.get() || self.has_ready_work(Flags::FULL_TURN) {
            return Some(Duration::ZERO);
        }
        self.core.host.is_waiting.set(true);
        Some(Duration::from_nanos(self.next_deadline()?.saturating_sub(self.clock().now())))
    }

    /// Call this before turns that the host did not ask for. They may change the loop's
    /// timeout, so a host that was waiting is woken when the guard is dropped.
    pub(super) fn wake_host_afterwards(&self) -> impl Drop {
        scopeguard::guard(self.core.host.is_waiting.get(), |was_waiting| {
            if was_waiting {
                self.tasks().inbox().interrupt();
            }
        })
    }
}
