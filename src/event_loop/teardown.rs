//! The end of a loop: graceful shutdown, and drop.

use std::time::Duration;
use std::{io, mem};

use super::outbox::{PeerWait, deadline_after};
use super::{EventLoop, Flags, Handle, current};
use crate::unwind::FirstPanic;

/// How long a plain drop may block for output.
const DROP_TIMEOUT: Duration = Duration::from_secs(1);
/// A shutdown closes its sockets once their peers have been silent this long.
const QUIET_PERIOD: Duration = Duration::from_millis(50);
/// At the end of `run`, a peer that keeps sending holds up the exit for at most this long.
const LONGEST_PEER_WAIT: Duration = Duration::from_secs(1);

impl EventLoop {
    /// Shuts down gracefully within `timeout`, and returns how many accepted bytes
    /// could not be sent.
    ///
    /// Listeners stop first, and a pending `accept` fails. The loop goes on running while output
    /// flows. It also runs while output is [held](Handle::hold_output), as long as a timer, a task
    /// or a [`Remote`](crate::Remote) is left that could lead to a commit. Then it drops its tasks,
    /// timers and handlers, and closes each connection once the peer has its last byte. It does not
    /// wait for slow requests or [blocking jobs](crate::task::spawn_blocking): await those before
    /// this call. Connections are still open after `run` returns, so that is also the time to write
    /// a goodbye to each.
    ///
    /// # Errors
    ///
    /// If the poll fails.
    ///
    /// ```
    /// # let el = aeloop::EventLoop::new()?;
    /// el.run()?; // until a signal handler calls `stop`
    /// let unsent = el.shutdown(std::time::Duration::from_secs(5))?;
    /// assert_eq!(unsent, 0);
    /// # std::io::Result::Ok(())
    /// ```
    pub fn shutdown(self, timeout: Duration) -> io::Result<usize> {
        let deadline = deadline_after(timeout);
        let _running = self.start_running();
        let lost_before = self.outbox().lost.get();
        for source in self.sources() {
            if source.registration().is_listener.get() {
                source.abort();
            }
        }
        self.outbox().drain(&self, Flags::FULL_TURN, deadline)?;
        let peers = PeerWait { quiet_period: QUIET_PERIOD, longest: timeout };
        self.tear_down(|| self.outbox().drain_and_linger(&self, deadline, peers))?;
        Ok(self.outbox().lost.get().wrapping_sub(lost_before))
    }

    /// Ends the loop of [`run`](super::run()). Unlike `shutdown`, it runs no task or handler again.
    pub(crate) fn finish_run(self) {
        let peers = PeerWait { quiet_period: QUIET_PERIOD, longest: LONGEST_PEER_WAIT };
        self.end(|| self.outbox().drain_within_timeouts(&self, peers));
    }

    fn end(&self, drain: impl FnOnce() -> io::Result<()>) {
        // A forked child must not send, close or unregister for its parent.
        if !self.is_inherited() && !self.core.is_torn_down.get() {
            let _running = self.start_running();
            // If the poll fails, whatever was left unsent has been reported.
            let _ = self.tear_down(drain);
        }
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        current::remove_loop(self);
        if self.is_inherited() {
            // Leaking the copy keeps its destructors away from the parent's descriptors.
            mem::forget(self.handle());
        }
        let deadline = deadline_after(DROP_TIMEOUT);
        let peers = PeerWait { quiet_period: Duration::ZERO, longest: DROP_TIMEOUT };
        self.end(|| self.outbox().drain_and_linger(self, deadline, peers));
    }
}

impl Handle {
    /// Closes the loop to new work, and drops its tasks, timers and handlers. Sockets go on
    /// sending. Nothing can be added to a closed loop, so one pass over each table is enough.
    pub(super) fn close(&self, panics: &mut FirstPanic) {
        if self.core.is_closed.replace(true) {
            return;
        }
        self.core.dont_wait.set(false);
        self.tasks().close();
        self.timers().close();

        self.drop_tasks(panics);
        self.timers().clear(panics);
        for source in self.sources() {
            panics.catch(move || source.detach());
        }
    }

    /// Closes the loop, calls `drain` to send what is left, and releases every descriptor.
    fn tear_down(&self, drain: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let mut panics = FirstPanic::default();
        self.core.is_torn_down.set(true);
        self.close(&mut panics);

        let mut result = Ok(());
        panics.catch(|| result = drain());
        for source in self.sources() {
            panics.catch(move || source.abort());
        }
        // The hooks go last, because output behind the barrier needed their commit.
        self.drop_hooks(&mut panics);
        self.wake_deferred(&mut panics);
        self.outbox().wake_commit_waiters(&mut panics);

        panics.resume();
        result
    }
}
