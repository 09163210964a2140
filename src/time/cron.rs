//! One timer for all of a server's periodic jobs, like Redis's `serverCron`.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Duration;

use super::TimerId;
use crate::event_loop::Handle;

const MAX_HZ: u32 = 500;

/// Controls a timer made by [`Handle::cron`]. Dropping it leaves the timer running.
#[derive(Clone, Debug)]
pub struct Cron {
    state: Rc<State>,
}

#[derive(Debug)]
struct State {
    el: Handle,
    timer: Cell<Option<TimerId>>,
    hz: Cell<u32>,
    ticks: Cell<u64>,
}

/// # Periodic work
impl Handle {
    /// Calls `callback` in the next timer pass, and then `hz` times a second. Each
    /// period counts from the callback's return.
    ///
    /// # Errors
    ///
    /// If `hz` is not between 1 and 500.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let el = aeloop::EventLoop::builder().manual_clock(true).build()?;
    /// el.cron(10, |_, cron| {
    ///     if cron.every(Duration::from_secs(1)) {
    ///         println!("ticks 0, 10 and 20");
    ///     }
    ///     if cron.ticks() == 25 {
    ///         cron.cancel();
    ///     }
    /// })?;
    /// el.run()?;
    /// # std::io::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn cron(
        &self,
        hz: u32,
        mut callback: impl FnMut(&Handle, &Cron) + 'static,
    ) -> io::Result<Cron> {
        let state = State {
            el: self.clone(),
            timer: Cell::new(None),
            hz: Cell::new(0),
            ticks: Cell::new(0),
        };
        let cron = Cron { state: Rc::new(state) };
        cron.set_hz(hz)?;
        let own = cron.clone();
        let timer = self.add_timer(Duration::ZERO, move |el, _| {
            callback(el, &own);
            own.state.ticks.set(own.ticks() + 1);
            Some(Duration::from_secs(1) / own.hz())
        });
        cron.state.timer.set(Some(timer));
        Ok(cron)
    }
}

impl Cron {
    /// Returns the ticks per second.
    #[must_use]
    pub fn hz(&self) -> u32 {
        self.state.hz.get()
    }

    /// Changes the rate. The new period applies once the callback next returns.
    ///
    /// # Errors
    ///
    /// If `hz` is not between 1 and 500.
    pub fn set_hz(&self, hz: u32) -> io::Result<()> {
        if !(1..=MAX_HZ).contains(&hz) {
            let message = format!("hz must be between 1 and {MAX_HZ}, not {hz}");
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        self.state.hz.set(hz);
        Ok(())
    }

    /// Returns how many calls of the callback have finished.
    #[must_use]
    pub fn ticks(&self) -> u64 {
        self.state.ticks.get()
    }

    /// Returns whether a job with this period is due in the current tick.
    ///
    /// It counts ticks, not time: the period is rounded down to whole ticks, at least one, and
    /// every job is due in the first tick.
    #[must_use]
    pub fn every(&self, period: Duration) -> bool {
        let ticks_per_period = period.as_nanos() * u128::from(self.hz()) / 1_000_000_000;
        u128::from(self.ticks()) % ticks_per_period.max(1) == 0
    }

    /// Ends the timer and drops its callback.
    pub fn cancel(&self) {
        if let Some(timer) = self.state.timer.take() {
            self.state.el.cancel_timer(timer);
        }
    }
}
