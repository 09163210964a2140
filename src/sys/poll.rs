//! mio's poll(2) selector, which has no kernel queue: only re-arming works on it.

use std::io::{self, ErrorKind};
use std::os::fd::{BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use mio::{Registry, Token};

use super::Events;

pub(super) const NAME: &str = "poll";
pub(super) const REARM_NAME: &str = "poll re-arm";
pub(super) const HAS_QUEUE: bool = false;

fn no_queue() -> io::Error {
    io::Error::new(
        ErrorKind::Unsupported,
        "this needs epoll or kqueue, but mio was built to use poll(2)",
    )
}

pub(super) fn queue(_: &Registry) -> io::Result<BorrowedFd<'_>> {
    Err(no_queue())
}

pub(super) fn update(
    _: BorrowedFd<'_>,
    _: RawFd,
    _: usize,
    _: Events,
    _: Events,
) -> io::Result<()> {
    Err(no_queue())
}

pub(super) fn merge<I>(events: I) -> I {
    events
}

/// Waits round up to a millisecond. A timerfd would have to be registered again
/// inside the wait, and on this selector that can swallow a wake-up.
pub(super) struct Alarm;

impl Alarm {
    pub(super) fn new(_: &Registry, _: Token) -> io::Result<Self> {
        Ok(Self)
    }

    pub(super) fn timeout_for(&mut self, deadline: Instant) -> io::Result<Option<Duration>> {
        Ok(Some(deadline.saturating_duration_since(Instant::now())))
    }
}
