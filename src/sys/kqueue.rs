//! Level-triggered filters in mio's kqueue.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::time::Duration;

use mio::Registry;
use rustix::event::kqueue::{Event, EventFilter, EventFlags, kevent};
use rustix::io::Errno;

use super::{EventList, Events, Token};

pub(super) const NAME: &str = "kqueue";
pub(super) const REARM_NAME: &str = "kqueue re-arm";
pub(super) const HAS_QUEUE: bool = true;
pub(super) const ROUNDS_TIMEOUTS: bool = false;
pub(crate) const SPLITS_HANG_UP: bool = true;

pub(super) fn queue(registry: &Registry) -> io::Result<BorrowedFd<'_>> {
    Ok(registry.as_fd())
}

pub(crate) fn update(
    queue: BorrowedFd<'_>,
    fd: RawFd,
    Token(token): Token,
    old: Events,
    new: Events,
) -> io::Result<()> {
    set_filter(queue, || EventFilter::Read(fd), token, read_mode(old), read_mode(new))?;
    set_filter(queue, || EventFilter::Write(fd), token, write_mode(old), write_mode(new))
}

fn set_filter(
    queue: BorrowedFd<'_>,
    filter: impl Fn() -> EventFilter,
    token: usize,
    old: Option<EventFlags>,
    new: Option<EventFlags>,
) -> io::Result<()> {
    if old == new {
        return Ok(());
    }
    // Adding a filter that exists may leave its EV_CLEAR as it was, so delete it first.
    if old.is_some() {
        // This fails only if closing the descriptor has removed the filter.
        let _ = change(queue, filter(), EventFlags::DELETE, token);
    }
    new.map_or(Ok(()), |flags| change(queue, filter(), flags, token))
}

fn read_mode(events: Events) -> Option<EventFlags> {
    if events.contains(Events::READ) {
        return Some(trigger(events));
    }
    // The read filter reports the peer's end, as EV_EOF. EV_CLEAR keeps it from reporting unread
    // input in every wait.
    events
        .intersects(Events::PEER_CLOSED | Events::HANG_UP)
        .then_some(EventFlags::ADD | EventFlags::CLEAR)
}

fn write_mode(events: Events) -> Option<EventFlags> {
    if events.contains(Events::WRITE) {
        return Some(trigger(events));
    }
    // A hang-up is the end of both directions, so it needs the write filter's EV_EOF too.
    events.contains(Events::HANG_UP).then_some(EventFlags::ADD | EventFlags::CLEAR)
}

fn trigger(events: Events) -> EventFlags {
    if events.contains(Events::EDGE) {
        EventFlags::ADD | EventFlags::CLEAR
    } else {
        EventFlags::ADD
    }
}

fn change(
    queue: BorrowedFd<'_>,
    filter: EventFilter,
    flags: EventFlags,
    token: usize,
) -> io::Result<()> {
    let changes = [Event::new(filter, flags, std::ptr::without_provenance_mut(token))];
    let no_events: &mut [Event] = &mut [];
    // SAFETY: the filter only names the descriptor, and the kernel drops it when
    // the descriptor closes. The user data is a number and is never dereferenced.
    match unsafe { kevent(queue, &changes, no_events, None) } {
        // An interrupted `kevent` has applied the change.
        Ok(_) | Err(Errno::INTR) => Ok(()),
        // The descriptor is a pipe whose reader has gone. macOS adds the filter all the same, and
        // the filter then reports the end.
        Err(Errno::PIPE) if cfg!(target_os = "macos") => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Joins the read and write filters of each descriptor.
pub(super) fn merge(reported: &mut EventList) {
    reported.sort_unstable_by_key(|&(token, _)| token);
    reported.dedup_by(|(token, events), (kept_token, kept_events)| {
        if token == kept_token {
            *kept_events |= *events;
        }
        token == kept_token
    });
}

/// A timer in the queue, which wakes a host that waits on the queue's descriptor. The loop's own
/// wait does not need it, as `kevent` takes its timeout in nanoseconds.
pub(super) struct Alarm(mio::Token);

impl Alarm {
    pub(super) fn new(_: &Registry, token: mio::Token) -> io::Result<Option<Self>> {
        Ok(Some(Self(token)))
    }

    pub(super) fn set(&self, registry: &Registry, delay: Duration) -> io::Result<()> {
        // Round up: rustix cuts some delays to whole milliseconds, so the timer would fire early.
        let timer = Some(Duration::from_millis(delay.as_nanos().div_ceil(1_000_000) as u64));
        let (filter, Self(token)) = (|| EventFilter::Timer { ident: 0, timer }, self);
        // Not every system restarts a timer that is added again.
        let _ = change(registry.as_fd(), filter(), EventFlags::DELETE, token.0);
        change(registry.as_fd(), filter(), EventFlags::ADD | EventFlags::ONESHOT, token.0)
    }
}
