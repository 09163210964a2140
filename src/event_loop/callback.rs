//! Calling user code: never re-entered, and timed if the stall monitor is on.

use std::cell::RefCell;
use std::panic::Location;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::Handle;
use crate::insight::{Report, Work};
use crate::tables::tasks::Origin;

/// A user's closure. Whoever calls it holds a clone of the `Rc`. So the closure may remove or
/// replace itself, and is then dropped as soon as it returns.
pub(crate) struct Callback<F: ?Sized> {
    origin: Origin,
    /// Borrowed for exactly as long as the closure runs, which is how a nested call is detected.
    closure: RefCell<F>,
}

impl<F> Callback<F> {
    #[track_caller]
    pub(crate) fn new(closure: F) -> Rc<Self> {
        Rc::new(Self { origin: Location::caller(), closure: RefCell::new(closure) })
    }
}

impl<F: ?Sized> Callback<F> {
    pub(crate) fn is_running(&self) -> bool {
        self.closure.try_borrow_mut().is_err()
    }

    /// Returns `None`, without calling, if the closure is running further up the stack.
    #[inline]
    pub(crate) fn call<R>(
        &self,
        el: &Handle,
        kind: Work,
        invoke: impl FnOnce(&mut F) -> R,
    ) -> Option<R> {
        let mut closure = self.closure.try_borrow_mut().ok()?;
        let started = el.start_timing();
        let result = invoke(&mut closure);
        el.end_timing(started, kind, self.origin);
        Some(result)
    }
}

impl Handle {
    #[inline]
    pub(crate) fn start_timing(&self) -> Option<Instant> {
        self.config().stall_threshold.map(|_| Instant::now())
    }

    #[inline]
    pub(crate) fn end_timing(&self, started: Option<Instant>, kind: Work, origin: Origin) {
        if let Some(started) = started {
            self.check_for_stall(started.elapsed(), kind, origin);
        }
    }

    #[cold]
    fn check_for_stall(&self, duration: Duration, kind: Work, origin: Origin) {
        if Some(duration) > self.config().stall_threshold {
            self.report(Report::Stall { kind, duration, origin, function: None });
        }
    }
}
