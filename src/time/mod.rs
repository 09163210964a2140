//! Timers for callbacks, and sleeps for tasks.
//!
//! Both share one table. They fire in the order of their deadlines, then of their
//! creation, and never early. Deadlines are exact, not rounded to a tick, and one
//! too far off to represent, such as `Duration::MAX`, never comes.

mod cron;
mod interval;
mod sleep;
mod timeout;
mod timer;

use std::time::{Duration, Instant};

pub use cron::Cron;
pub use interval::{Interval, interval};
pub(crate) use sleep::sleep_on;
pub use sleep::{Sleep, sleep, sleep_until};
pub use timeout::{Elapsed, Timeout, timeout, timeout_at};
pub use timer::TimerId;

use crate::event_loop::Handle;

/// Reads the clock of the [current](Handle::current) loop. See [`Handle::now`].
///
/// # Panics
///
/// If there is no current loop.
#[must_use]
#[track_caller]
pub fn now() -> Instant {
    Handle::current().now()
}

impl Handle {
    /// Reads the loop's clock: `Instant::now()`, unless the clock is
    /// [manual](crate::Builder::manual_clock).
    #[must_use]
    pub fn now(&self) -> Instant {
        self.core.clock.instant_at(self.core.clock.now())
    }

    /// Returns the time at which the last poll ended, without reading the clock.
    /// Timers do not use it.
    #[must_use]
    pub fn cached_now(&self) -> Instant {
        self.core.clock.instant_at(self.core.cached_time.get())
    }

    /// Moves a [manual clock](crate::Builder::manual_clock) forward. The timers that
    /// come due run in the next turn.
    ///
    /// # Panics
    ///
    /// If the loop runs on real time.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let el = aeloop::EventLoop::builder().manual_clock(true).build()?;
    /// let task = el.spawn(aeloop::time::sleep(Duration::from_secs(60)));
    /// el.advance(Duration::from_secs(60));
    /// el.run_until_idle()?;
    /// assert!(task.is_finished());
    /// # std::io::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn advance(&self, duration: Duration) {
        let clock = &self.core.clock;
        assert!(clock.is_manual(), "`advance` needs `Builder::manual_clock(true)`");
        clock.advance_to(clock.after(duration));
        self.alert_host();
    }
}
