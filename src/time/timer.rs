//! Time events for callbacks.

use std::time::Duration;

use crate::event_loop::{Action, Callback, Handle};
use crate::tables::timers::Key;

/// Identifies a timer for as long as it repeats. Ids are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimerId {
    key: Key,
    serial: u32,
}

impl TimerId {
    /// Returns the timer's number. A loop's numbers start at zero and grow, with gaps
    /// where sleeps and sockets have used timers.
    #[must_use]
    pub fn as_u64(self) -> u64 {
        self.key.id
    }
}

/// # Timers
impl Handle {
    /// Calls `callback` after `delay`. It returns `None` to end the timer, or the next
    /// delay, which counts from its return.
    ///
    /// A timer added or repeated during the timer pass waits for the next turn, even
    /// if it is due. The callback is dropped as soon as the timer has ended and the
    /// callback is not running: that drop is the finalizer. A panic ends the timer.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let el = aeloop::EventLoop::new()?;
    /// let mut left = 3;
    /// el.add_timer(Duration::ZERO, move |_, _| {
    ///     left -= 1;
    ///     (left > 0).then_some(Duration::from_millis(1))
    /// });
    /// el.run()?;
    /// # std::io::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn add_timer(
        &self,
        delay: Duration,
        mut callback: impl FnMut(&Handle, TimerId) -> Option<Duration> + 'static,
    ) -> TimerId {
        let callback = Callback::new(move |el: &Handle, key| callback(el, el.timer_id(key)));
        self.timer_id(self.timers().arm(self.clock().after(delay), Action::Call(callback)))
    }

    /// Ends a timer at once. Called from the timer's own callback, it overrides what that
    /// returns. Returns whether it was a live timer of this loop.
    pub fn cancel_timer(&self, id: TimerId) -> bool {
        id == self.timer_id(id.key) && self.timers().cancel(id.key)
    }

    /// Moves a timer's deadline to `delay` from now. Called from the timer's own callback, it
    /// overrides what that returns. Returns whether it was a live timer of this loop.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let el = aeloop::EventLoop::new()?;
    /// let idle = el.add_timer(Duration::from_secs(60), |_, _| None);
    /// assert!(el.reset_timer(idle, Duration::from_secs(60))); // on each request
    /// assert!(el.cancel_timer(idle));
    /// # std::io::Result::Ok(())
    /// ```
    pub fn reset_timer(&self, id: TimerId, delay: Duration) -> bool {
        id == self.timer_id(id.key) && self.timers().reset(id.key, self.clock().after(delay))
    }

    fn timer_id(&self, key: Key) -> TimerId {
        TimerId { key, serial: self.serial() }
    }

    /// Like `Timers::arm_for_socket`, for a caller that keeps a `TimerId`.
    #[track_caller]
    pub(crate) fn add_socket_timer(
        &self,
        delay: Duration,
        call: impl FnMut() -> Option<Duration> + 'static,
    ) -> TimerId {
        self.timer_id(self.timers().arm_for_socket(delay, call))
    }
}
