//! Steering the manual clock.

use std::time::Duration;

use crate::event_loop::Handle;

/// # The manual clock
impl Handle {
    /// Moves a [manual clock](crate::Builder::manual_clock) forward. The timers that come due run
    /// in the next turn, each once, as after a stall. To run each timer at its own deadline
    /// instead, `block_on` a sleep.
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
        assert!(self.clock().is_manual(), "`advance` needs `Builder::manual_clock(true)`");
        self.timers().advance_clock(duration);
    }

    /// Keeps a [manual clock](crate::Builder::manual_clock) from jumping until the guard
    /// is dropped, so that a test can wait for another thread or process without its
    /// timeouts firing. On real time it has no effect.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let el = aeloop::EventLoop::builder().manual_clock(true).build()?;
    /// let (sender, answer) = futures::channel::oneshot::channel();
    /// std::thread::spawn(|| sender.send(42));
    /// let _hold = el.hold_clock();
    /// assert_eq!(el.block_on(aeloop::time::timeout(Duration::from_secs(1), answer))?, Ok(42));
    /// # std::io::Result::Ok(())
    /// ```
    pub fn hold_clock(&self) -> ClockGuard {
        self.timers().add_clock_holds(1);
        ClockGuard { el: self.clone() }
    }
}

/// Keeps a manual clock from jumping. See [`Handle::hold_clock`].
#[derive(Debug)]
#[must_use = "the clock is held only until this is dropped"]
pub struct ClockGuard {
    el: Handle,
}

impl Drop for ClockGuard {
    fn drop(&mut self) {
        self.el.timers().add_clock_holds(-1);
    }
}
