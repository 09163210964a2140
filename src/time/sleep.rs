//! Waiting for a deadline.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_core::FusedFuture;

use crate::event_loop::{Cost, Handle};
use crate::tables::clock::Nanos;
use crate::tables::timers::Key;

/// How many turns a timeout gives a busy loop to catch up with the deadline.
const CATCH_UP_TURNS: u8 = 8;

/// Waits until `duration` from this call has passed. Even a zero sleep waits for
/// the timer pass of the next turn.
///
/// # Panics
///
/// If there is no [current](Handle::current) loop.
///
/// ```
/// # let el = aeloop::EventLoop::new()?;
/// el.block_on(aeloop::time::sleep(std::time::Duration::from_micros(500)));
/// # std::io::Result::Ok(())
/// ```
#[track_caller]
#[inline]
pub fn sleep(duration: Duration) -> Sleep {
    sleep_on(Handle::current(), duration)
}

#[inline]
pub(crate) fn sleep_on(el: Handle, duration: Duration) -> Sleep {
    Sleep::new(el.clock().after(duration), el)
}

/// Waits until `deadline`.
///
/// # Panics
///
/// If there is no [current](Handle::current) loop.
#[track_caller]
pub fn sleep_until(deadline: Instant) -> Sleep {
    let el = Handle::current();
    Sleep::new(el.clock().nanos_at(deadline), el)
}

/// The future of [`sleep`] and [`sleep_until`]. It is `Unpin`.
///
/// # Cancel safety
///
/// Dropping it frees its timer at once.
///
/// # Panics
///
/// If it is polled before its deadline, and its loop has been dropped.
#[must_use = "a sleep does nothing unless it is awaited"]
pub struct Sleep {
    pub(super) el: Handle,
    pub(super) deadline: Nanos,
    timer: Option<Key>,
    has_ended: bool,
    is_timeout: bool,
    /// For a timeout, the number of turns in which it has been polled since its timer fired.
    turns_waited: u8,
    /// The last turn that `turns_waited` counted, cut to 32 bits.
    last_turn: u32,
}

impl Sleep {
    #[inline]
    fn new(deadline: Nanos, el: Handle) -> Self {
        Self {
            el,
            deadline,
            timer: None,
            has_ended: false,
            is_timeout: false,
            turns_waited: 0,
            last_turn: 0,
        }
    }

    /// Makes the sleep wait past its deadline until the loop has seen all that arrived in time.
    #[inline]
    pub(crate) fn into_timeout(mut self) -> Self {
        self.is_timeout = true;
        self
    }

    /// Returns when the sleep ends.
    #[must_use]
    pub fn deadline(&self) -> Instant {
        self.el.clock().instant_at(self.deadline)
    }

    /// Moves the deadline, whether or not the sleep has ended. Pushing it back is cheaper than
    /// making a new sleep.
    ///
    /// ```
    /// use aeloop::time::{now, sleep};
    /// use std::time::Duration;
    ///
    /// aeloop::run(async {
    ///     let mut idle = sleep(Duration::from_secs(60));
    ///     idle.reset(now() + Duration::from_millis(1));
    ///     idle.await;
    /// });
    /// ```
    #[inline]
    pub fn reset(&mut self, deadline: Instant) {
        self.reset_to(self.el.clock().nanos_at(deadline));
    }

    #[inline]
    pub(super) fn reset_to(&mut self, deadline: Nanos) {
        (self.deadline, self.has_ended, self.turns_waited) = (deadline, false, 0);
        self.timer = self.timer.filter(|&key| self.el.timers().reset(key, deadline));
    }

    /// Polls a sleep whose timer has fired. A timeout ends only once the loop has caught up.
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.has_ended {
            // It is ready for ever, so a task that loops on it must be made to yield.
            return self.el.tasks().budgeted(cx, Cost::Buffered, |_| Poll::Ready(()));
        }
        let turn = self.el.turns() as u32;
        self.turns_waited = self.turns_waited.saturating_add(u8::from(turn != self.last_turn));
        self.last_turn = turn;
        self.has_ended = !self.is_timeout
            || self.turns_waited > CATCH_UP_TURNS
            || self.el.tasks().has_caught_up(self.deadline)
            || self.el.is_closed();
        if self.has_ended {
            return Poll::Ready(());
        }
        self.el.tasks().check_again_next_turn(cx);
        Poll::Pending
    }
}

impl Future for Sleep {
    type Output = ();

    // Even a deadline in the past goes through the table. That keeps the order, and
    // makes a task that loops on such sleeps or timeouts yield.
    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(key) = self.timer {
            if self.el.timers().set_waker(key, cx.waker()) {
                return Poll::Pending;
            }
            if self.deadline <= self.el.clock().latest() {
                return self.poll_end(cx);
            }
        }
        assert!(!self.el.is_closed(), "a sleep was polled after its event loop had been dropped");
        self.timer = Some(self.el.timers().arm(self.deadline, cx.waker().clone()));
        Poll::Pending
    }
}

impl FusedFuture for Sleep {
    fn is_terminated(&self) -> bool {
        self.has_ended
    }
}

impl Drop for Sleep {
    #[inline]
    fn drop(&mut self) {
        if let Some(key) = self.timer {
            self.el.timers().cancel(key);
        }
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep").field("deadline", &self.deadline()).finish()
    }
}
