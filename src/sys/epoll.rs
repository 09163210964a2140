//! Level-triggered entries in mio's epoll instance, and a timerfd for precision.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Interest, Registry};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::{EventList, Events, Token};

pub(super) const NAME: &str = "epoll";
pub(super) const REARM_NAME: &str = "epoll re-arm";
/// Whether the kernel keeps the registrations, behind a descriptor that others can wait on.
pub(super) const HAS_QUEUE: bool = true;
/// Whether a wait's timeout is rounded up to a millisecond.
pub(super) const ROUNDS_TIMEOUTS: bool = true;
/// Whether the end of each direction is reported separately.
pub(crate) const SPLITS_HANG_UP: bool = false;

pub(super) fn queue(registry: &Registry) -> io::Result<BorrowedFd<'_>> {
    Ok(registry.as_fd())
}

pub(crate) fn update(
    queue: BorrowedFd<'_>,
    fd: RawFd,
    token: Token,
    old: Events,
    new: Events,
) -> io::Result<()> {
    let mut flags = EventFlags::empty();
    flags.set(EventFlags::IN, new.contains(Events::READ));
    flags.set(EventFlags::OUT, new.contains(Events::WRITE));
    flags.set(EventFlags::RDHUP, new.intersects(Events::PEER_CLOSED | Events::BOUNDARY));
    flags.set(EventFlags::PRI, new.contains(Events::BOUNDARY));
    flags.set(EventFlags::ET, new.contains(Events::EDGE));
    let data = EventData::new_u64(token.0 as u64);
    // SAFETY: no table holds a negative number. The borrow lasts for one
    // `epoll_ctl`, which does no I/O on the descriptor and rejects a closed one.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) };
    if old.is_empty() {
        epoll::add(queue, fd, data, flags)?;
    } else if new.is_empty() {
        epoll::delete(queue, fd)?;
    } else {
        epoll::modify(queue, fd, data, flags)?;
    }
    Ok(())
}

/// There is nothing to merge, as epoll reports a descriptor once per wait.
pub(super) fn merge(_: &mut EventList) {}

/// Ends a wait on time, where epoll's own timeout would round up to a millisecond.
pub(super) struct Alarm(OwnedFd);

impl Alarm {
    pub(super) fn new(registry: &Registry, token: mio::Token) -> io::Result<Option<Self>> {
        // Miri has no timerfd, and illumos may ask a privilege for one. Their waits round up.
        if cfg!(any(miri, target_os = "illumos")) {
            return Ok(None);
        }
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        // mio registers the timer edge-triggered, so it never has to be read.
        registry.register(&mut SourceFd(&timer.as_raw_fd()), token, Interest::READABLE)?;
        Ok(Some(Self(timer)))
    }

    pub(super) fn set(&self, _: &Registry, delay: Duration) -> io::Result<()> {
        let it_value = delay.try_into().map_err(io::Error::other)?;
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        time::timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &setting)?;
        Ok(())
    }
}
