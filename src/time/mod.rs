//! Timers for callbacks, and sleeps for tasks.
//!
//! Both share one table. They fire in the order of their deadlines, then of their
//! creation, and never early. Deadlines are exact, not rounded to a tick, and one
//! too far off to represent, such as `Duration::MAX`, never comes.

mod cron;
mod interval;
mod manual;
mod sleep;
mod timeout;
mod timer;

use std::time::Instant;

pub use cron::Cron;
pub use interval::{Interval, interval, interval_at};
pub use manual::ClockGuard;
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

/// # The time
impl Handle {
    /// Reads the loop's clock: `Instant::now()`, unless the clock is
    /// [manual](crate::Builder::manual_clock).
    #[must_use]
    pub fn now(&self) -> Instant {
        self.clock().instant_at(self.clock().now())
    }

    /// Returns the time at which the last poll ended, without reading the clock.
    /// Timers do not use it.
    #[must_use]
    pub fn cached_now(&self) -> Instant {
        self.clock().instant_at(self.clock().cached())
    }
}
