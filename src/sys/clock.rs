//! Real time as a count of nanoseconds. On Linux this reads the clock directly, as converting from
//! an `Instant` would be a sixth of the cost of arming a timer.

use std::time::{Duration, Instant};

/// A stopwatch shows this much when it starts, so that earlier instants have a number too.
const HEAD_START: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

/// Counts nanoseconds since `origin`.
#[derive(Clone, Copy)]
pub(crate) struct Stopwatch {
    pub(crate) origin: Instant,
    #[cfg(target_os = "linux")]
    origin_nanos: u64,
}

impl Stopwatch {
    /// The reading at the moment of `start`.
    pub(crate) const AT_START: u64 = HEAD_START.as_nanos() as u64;
}

/// The clock that `Instant` reads.
#[cfg(target_os = "linux")]
#[inline]
fn monotonic_nanos() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[cfg(target_os = "linux")]
impl Stopwatch {
    /// An `Instant` does not show its nanoseconds, so read the clock just before and after making
    /// one, and take the midpoint. The error of the best of eight tries is less than the time that
    /// one reading takes.
    pub(crate) fn start() -> Self {
        let bracket = |_| {
            let (before, origin, after) = (monotonic_nanos(), Instant::now(), monotonic_nanos());
            (after - before, origin, before.midpoint(after))
        };
        let (_, origin, origin_nanos) = (0..8).map(bracket).min().expect("there are eight");
        let origin_nanos = origin_nanos.wrapping_sub(Self::AT_START);
        Self { origin: origin - HEAD_START, origin_nanos }
    }

    #[inline]
    pub(crate) fn nanos(&self) -> u64 {
        monotonic_nanos().wrapping_sub(self.origin_nanos)
    }
}

#[cfg(not(target_os = "linux"))]
impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self { origin: Instant::now() - HEAD_START }
    }

    #[inline]
    pub(crate) fn nanos(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }
}
