//! One interface over the two ways of getting level triggering out of mio.

use std::io::{self, ErrorKind};
use std::os::fd::{BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use mio::Interest;
use mio::unix::SourceFd;

use super::{Events, PollWaker, Process, Stopwatch, Token, selector};

const WAKER: mio::Token = mio::Token(usize::MAX);
const ALARM: mio::Token = mio::Token(usize::MAX - 1);

/// In nanoseconds. macOS rejects very long timeouts, so a long wait is made of several.
const LONGEST_WAIT: u64 = 24 * 60 * 60 * 1_000_000_000;
/// An event buffer of up to this capacity is never shrunk.
const KEPT_CAPACITY: usize = 1024;

/// What a wait reported, one entry per token.
pub(crate) type EventList = Vec<(Token, Events)>;

/// How the loop gets level-triggered readiness from mio, which registers
/// everything edge-triggered. Handlers and tasks see the same events on both.
///
/// ```
/// use aeloop::{Backend, EventLoop};
///
/// let el = EventLoop::builder().backend(Backend::Rearm).build()?;
/// assert!(el.backend_name().ends_with("re-arm"));
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Adds descriptors to mio's epoll or kqueue in level mode, at no extra
    /// cost. The default, unless mio is built to use `poll(2)`.
    Native,
    /// Registers each reported descriptor again before the next wait. It uses only what mio
    /// promises, and costs one system call per event. Input that arrives for a paused connection
    /// also causes an empty turn.
    Rearm,
}

impl Default for Backend {
    fn default() -> Self {
        if selector::HAS_QUEUE { Self::Native } else { Self::Rearm }
    }
}

/// How long a poll may block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wait {
    No,
    Until(Instant),
    Forever,
}

/// Registers descriptors, and waits for their events. Its times are nanoseconds on `clock`. In a
/// forked child it leaves the kernel's queue alone, as that is still the parent's.
pub(crate) struct Poller {
    poll: mio::Poll,
    events: mio::Events,
    alarm: Option<selector::Alarm>,
    /// When the alarm was last set to fire.
    alarm_at: u64,
    clock: Stopwatch,
    backend: Backend,
    process: Process,
}

impl Poller {
    /// Makes a poller that uses one descriptor. Until `add_alarm_and_waker`, no other thread can
    /// wake it, and epoll rounds its waits up to a millisecond.
    pub(crate) fn new(backend: Backend, clock: Stopwatch) -> io::Result<Self> {
        let (process, poll) = (Process::current()?, mio::Poll::new()?);
        if backend == Backend::Native {
            selector::queue(poll.registry())?;
        }
        let events = mio::Events::with_capacity(64);
        Ok(Self { poll, events, alarm: None, alarm_at: 0, clock, backend, process })
    }

    pub(crate) fn add_alarm_and_waker(&mut self, poll_waker: &PollWaker) -> io::Result<()> {
        let alarm = selector::Alarm::new(self.poll.registry(), ALARM)?;
        poll_waker.connect(mio::Waker::new(self.poll.registry(), WAKER)?, self.process);
        self.alarm = alarm;
        Ok(())
    }

    pub(crate) fn name(&self) -> &'static str {
        match self.backend {
            Backend::Native => selector::NAME,
            Backend::Rearm => selector::REARM_NAME,
        }
    }

    pub(crate) fn needs_rearm(&self, interest: Events) -> bool {
        self.backend == Backend::Rearm && !(interest.contains(Events::EDGE) && selector::HAS_QUEUE)
    }

    pub(crate) fn queue(&self) -> io::Result<BorrowedFd<'_>> {
        self.process.check()?;
        selector::queue(self.poll.registry())
    }

    /// Moves a descriptor from one interest to another. No interest means no
    /// registration, because errors and hang-ups are reported under any mask.
    pub(crate) fn update(
        &self,
        fd: RawFd,
        token: Token,
        old: Events,
        new: Events,
    ) -> io::Result<()> {
        if !self.process.is_current() {
            return Ok(());
        }
        let result = match self.backend {
            Backend::Native => selector::update(self.queue()?, fd, token, old, new),
            Backend::Rearm => self.update_through_mio(fd, mio::Token(token.0), old, new),
        };
        match result {
            // Removal fails only for a descriptor that is already gone.
            Err(_) if new.is_empty() => Ok(()),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Err(super::fd::not_pollable(fd, error))
            }
            result => result,
        }
    }

    fn update_through_mio(
        &self,
        fd: RawFd,
        token: mio::Token,
        old: Events,
        new: Events,
    ) -> io::Result<()> {
        let (registry, source) = (self.poll.registry(), &mut SourceFd(&fd));
        let reads = new.intersects(Events::READ | Events::PEER_CLOSED | Events::HANG_UP);
        let writes = new.contains(Events::WRITE)
            || (selector::SPLITS_HANG_UP && new.contains(Events::HANG_UP));
        let interest = match (reads, writes) {
            (true, true) => Interest::READABLE | Interest::WRITABLE,
            (true, false) => Interest::READABLE,
            (false, true) => Interest::WRITABLE,
            (false, false) => return registry.deregister(source),
        };
        if !old.is_empty() {
            match registry.reregister(source, token, interest) {
                // mio's poll(2) selector forgets a descriptor after a hang-up.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                result => return result,
            }
        }
        registry.register(source, token, interest)
    }

    /// Makes the queue's descriptor turn readable at `deadline`. If the system has no alarm, or
    /// the deadline has passed, it returns the time left instead.
    #[cfg(feature = "tokio")]
    pub(crate) fn set_alarm(&mut self, deadline: Instant) -> io::Result<Option<Duration>> {
        self.process.check()?;
        let until = deadline.saturating_duration_since(self.clock.origin).as_nanos();
        self.timeout_for(self.clock.nanos(), until.try_into().unwrap_or(u64::MAX), true)
    }

    /// Returns the timeout that ends a poll by `until`. With `use_alarm` it sets the alarm if it
    /// can, and then returns `None`.
    #[inline]
    fn timeout_for(
        &mut self,
        now: u64,
        until: u64,
        use_alarm: bool,
    ) -> io::Result<Option<Duration>> {
        let left = until.saturating_sub(now).min(LONGEST_WAIT);
        let Some(alarm) = self.alarm.as_ref().filter(|_| use_alarm && left > 0) else {
            return Ok(Some(Duration::from_nanos(left)));
        };
        // An alarm that fires too early is left as it is. Otherwise a timeout that each request
        // pushes back would cost a system call per request.
        if self.alarm_at <= now || until < self.alarm_at {
            alarm.set(self.poll.registry(), Duration::from_nanos(left))?;
            self.alarm_at = now + left;
        }
        Ok(None)
    }

    /// Sizes the event buffer so that all of `descriptors` can be reported at once. Returns true
    /// if the buffer was far too large, which means that a peak has passed.
    #[inline]
    pub(crate) fn fit(&mut self, descriptors: usize) -> bool {
        let (room, capacity) = (2 * descriptors + 2, self.events.capacity());
        let is_past_peak = capacity > KEPT_CAPACITY && capacity / 16 > room;
        if capacity < room || is_past_peak {
            self.events = mio::Events::with_capacity(room.next_power_of_two());
        }
        is_past_peak
    }

    /// Fills `reported`, waiting from `now` to `until` at most. `u64::MAX` is no limit.
    #[inline]
    pub(crate) fn wait(
        &mut self,
        mut now: u64,
        until: u64,
        reported: &mut EventList,
    ) -> io::Result<()> {
        self.process.check()?;
        loop {
            let timeout = match until {
                u64::MAX => None,
                _ => self.timeout_for(now, until, selector::ROUNDS_TIMEOUTS)?,
            };
            match self.poll.poll(&mut self.events, timeout) {
                Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
                result => result?,
            }
            let mut is_over = until <= now;
            for event in &self.events {
                // An alarm left over from an earlier deadline does not end the wait.
                is_over |= event.token() != ALARM;
                if event.token() < ALARM {
                    reported.push((Token(event.token().0), decode(event)));
                }
            }
            if !is_over {
                now = self.clock.nanos();
            }
            if is_over || until <= now {
                selector::merge(reported);
                return Ok(());
            }
        }
    }
}

#[inline]
fn decode(event: &mio::event::Event) -> Events {
    if event.is_error() || (event.is_write_closed() && !selector::SPLITS_HANG_UP) {
        return Events::FAILED;
    }
    let mut events = Events::empty();
    events.set(Events::READ, event.is_readable());
    events.set(Events::WRITE, event.is_writable());
    events.set(Events::WRITE_CLOSED, event.is_write_closed());
    events.set(Events::BOUNDARY, event.is_priority());
    // mio has no accessor for EPOLLRDHUP without EPOLLIN, so that shows as an event with no flag.
    events.set(Events::PEER_CLOSED, event.is_read_closed() || events.is_empty());
    events
}
