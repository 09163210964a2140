//! The loop's time, real or manual, in nanoseconds since an origin long before the loop.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::sys::Stopwatch;

pub(crate) type Nanos = u64;

/// A deadline that never comes. Any that is more than five centuries away becomes this.
pub(crate) const NEVER: Nanos = Nanos::MAX;

#[inline]
pub(crate) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(NEVER)
}

pub(crate) struct Clock {
    pub(crate) real: Stopwatch,
    manual: bool,
    latest: Cell<Nanos>,
    cached: Cell<Nanos>,
}

impl Clock {
    pub(crate) fn new(manual: bool) -> Self {
        let start = Cell::new(Stopwatch::AT_START);
        Self { real: Stopwatch::start(), manual, latest: start.clone(), cached: start }
    }

    pub(crate) fn is_manual(&self) -> bool {
        self.manual
    }

    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        if self.manual { self.latest.get() } else { self.note(self.real.nanos()) }
    }

    /// Like `now`, for a caller that has just read the real time.
    #[inline]
    pub(crate) fn note(&self, real: Nanos) -> Nanos {
        if !self.manual {
            self.latest.set(real);
        }
        self.latest.get()
    }

    /// The last reading. It costs nothing, and is never ahead of the time.
    #[inline]
    pub(crate) fn latest(&self) -> Nanos {
        self.latest.get()
    }

    /// When the last poll ended.
    #[inline]
    pub(crate) fn cached(&self) -> Nanos {
        self.cached.get()
    }

    #[inline]
    pub(crate) fn cache_latest(&self) {
        self.cached.set(self.latest.get());
    }

    #[inline]
    pub(crate) fn after(&self, delay: Duration) -> Nanos {
        self.now().saturating_add(nanos(delay))
    }

    /// Moves a manual clock forward.
    pub(crate) fn advance_to(&self, time: Nanos) {
        self.latest.set(time.clamp(self.latest.get(), NEVER - 1));
    }

    #[inline]
    pub(crate) fn nanos_at(&self, instant: Instant) -> Nanos {
        nanos(instant.saturating_duration_since(self.real.origin))
    }

    pub(crate) fn instant_at(&self, time: Nanos) -> Instant {
        self.real.origin + Duration::from_nanos(time)
    }
}
