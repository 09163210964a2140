//! The loop's time, real or manual, as nanoseconds since the loop was made.

use std::cell::Cell;
use std::time::{Duration, Instant};

pub(crate) type Nanos = u64;

/// Where deadlines saturate: 584 years on.
pub(crate) const NEVER: Nanos = Nanos::MAX;

#[inline]
pub(crate) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(NEVER)
}

pub(crate) struct Clock {
    origin: Instant,
    manual: bool,
    latest: Cell<Nanos>,
}

impl Clock {
    pub(crate) fn new(manual: bool) -> Self {
        Self { origin: Instant::now(), manual, latest: Cell::new(0) }
    }

    pub(crate) fn is_manual(&self) -> bool {
        self.manual
    }

    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        if self.manual { self.latest.get() } else { self.note(Instant::now()) }
    }

    /// Like `now`, for a caller that has just read the real time.
    #[inline]
    pub(crate) fn note(&self, now: Instant) -> Nanos {
        if !self.manual {
            self.latest.set(self.nanos_at(now));
        }
        self.latest.get()
    }

    /// The last reading: free, and never ahead of the time.
    #[inline]
    pub(crate) fn latest(&self) -> Nanos {
        self.latest.get()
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
        nanos(instant.saturating_duration_since(self.origin))
    }

    pub(crate) fn instant_at(&self, time: Nanos) -> Instant {
        self.origin + Duration::from_nanos(time)
    }
}
