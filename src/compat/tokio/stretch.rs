//! Timing tokio's part of the thread, for the stall monitor and for `Stats::idle`.
//!
//! Stable tokio has no hook around a task's poll. So what is timed is a *stretch*: all that tokio
//! does from the end of a turn or a sleep to the start of the next one.

use std::cell::Cell;
use std::time::Instant;

use super::driver;
use crate::event_loop::Handle;
use crate::insight::Work;
use crate::tables::tasks::Origin;

/// Tells the bridge that tokio is about to sleep. Pass it to `on_thread_park` of a runtime for
/// [`block_on_with`](super::block_on_with), which has an example, or call it from your own hook.
///
/// Outside the bridge it does nothing.
pub fn before_park() {
    if let Some(driver) = driver::current() {
        let stretch = &driver.stretch;
        stretch.has_park_hooks.set(true);
        driver.el.end_timing(stretch.busy_since.take(), Work::Tokio, stretch.origin);
        stretch.asleep_since.set(Some(Instant::now()));
    }
}

/// Tells the bridge that tokio has woken. It is the twin of [`before_park`], for
/// `on_thread_unpark`.
pub fn after_unpark() {
    if let Some(driver) = driver::current() {
        if let Some(since) = driver.stretch.asleep_since.take() {
            driver.el.count_idle(since.elapsed());
        }
        driver.stretch.begin(&driver.el);
    }
}

pub(super) struct StretchTimer {
    /// The caller of the bridge.
    origin: Origin,
    /// The start of the stretch, if the stall monitor is on.
    busy_since: Cell<Option<Instant>>,
    /// When tokio went to sleep. Without the park hooks, this is when the loop ran out of work.
    asleep_since: Cell<Option<Instant>>,
    has_park_hooks: Cell<bool>,
    /// Without the park hooks: the `park_count` at `asleep_since`.
    parks_before: Cell<Option<u64>>,
}

impl StretchTimer {
    pub(super) fn new(el: &Handle, origin: Origin) -> Self {
        Self {
            origin,
            busy_since: Cell::new(el.start_timing()),
            asleep_since: Cell::new(None),
            has_park_hooks: Cell::new(false),
            parks_before: Cell::new(None),
        }
    }

    pub(super) fn begin(&self, el: &Handle) {
        self.busy_since.set(el.start_timing());
    }

    /// From now until the next turn, tokio may sleep.
    pub(super) fn note_loop_is_idle(&self) {
        if !self.has_park_hooks.get() {
            self.asleep_since.set(Some(Instant::now()));
            self.parks_before.set(park_count());
        }
    }

    /// If tokio slept and no hook said for how long, the whole stretch counts as sleep.
    pub(super) fn end(&self, el: &Handle) {
        let busy_since = self.busy_since.take();
        let has_slept = || park_count().is_none_or(|now| Some(now) != self.parks_before.get());
        match self.asleep_since.take() {
            Some(since) if has_slept() => el.count_idle(since.elapsed()),
            _ => el.end_timing(busy_since, Work::Tokio, self.origin),
        }
    }
}

/// How often tokio has run out of tasks. It keeps this count only where there are 64-bit atomics.
pub(super) fn park_count() -> Option<u64> {
    #[cfg(target_has_atomic = "64")]
    return Some(tokio::runtime::Handle::current().metrics().worker_park_count(0));
    #[cfg(not(target_has_atomic = "64"))]
    None
}
