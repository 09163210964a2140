//! mio's poll(2) selector, which has no kernel queue: only re-arming works on it.

use std::io::{self, ErrorKind};
use std::os::fd::{BorrowedFd, RawFd};
use std::time::Duration;

use mio::Registry;

use super::{EventList, Events, Token};

pub(super) const NAME: &str = "poll";
pub(super) const REARM_NAME: &str = "poll re-arm";
pub(super) const HAS_QUEUE: bool = false;
pub(super) const ROUNDS_TIMEOUTS: bool = true;
pub(crate) const SPLITS_HANG_UP: bool = false;

fn no_queue() -> io::Error {
    io::Error::new(
        ErrorKind::Unsupported,
        "this needs epoll or kqueue, but mio was built to use poll(2)",
    )
}

pub(super) fn queue(_: &Registry) -> io::Result<BorrowedFd<'_>> {
    Err(no_queue())
}

pub(crate) fn update(
    _: BorrowedFd<'_>,
    _: RawFd,
    _: Token,
    _: Events,
    _: Events,
) -> io::Result<()> {
    Err(no_queue())
}

pub(super) fn merge(_: &mut EventList) {}

/// This selector has no alarm, so waits round up to a millisecond. A timerfd would have to be
/// registered again inside the wait, and on this selector that can swallow a wake-up.
pub(super) enum Alarm {}

impl Alarm {
    pub(super) fn new(_: &Registry, _: mio::Token) -> io::Result<Option<Self>> {
        Ok(None)
    }

    pub(super) fn set(&self, _: &Registry, _: Duration) -> io::Result<()> {
        match *self {}
    }
}
