//! Wakes the tasks that wait on one descriptor.
//!
//! A report wakes everyone who only watches, and the first of those who have a call to
//! make. A call that completes wakes the next in line. If the first never makes its call,
//! level triggering brings another report.
//!
//! A report after which the call still would block is a miss. After one, reports wake
//! everyone, as another waiter's call may work. After several, only changes are reported,
//! and a slow timer covers what the kernel does not count as a change.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::event_loop::{Cost, Handle, Registration, Source, closed_error};
use crate::sys::{self, Events};
use crate::time::{self, Sleep};

/// Misses in a row before a descriptor counts as stuck. Losing a race to another process
/// is a miss too, so this is generous unless the kernel reports an error, which stays.
pub(crate) const PATIENCE: u32 = 32;
const PATIENCE_WITH_ERROR: u32 = 2;
/// A stuck descriptor is tried after this long, doubled up to five times.
const FIRST_RETRY: Duration = Duration::from_millis(8);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Read,
    Write,
}

impl Direction {
    fn events(self) -> Events {
        match self {
            Self::Read => Events::READ,
            Self::Write => Events::WRITE,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Watcher,
    Caller,
}

/// Watchers come first, and then callers by arrival.
type Place = (Role, u64);

/// The waiters of one direction.
#[derive(Default)]
struct Line {
    /// Waking a waiter removes it.
    wakers: RefCell<BTreeMap<Place, Waker>>,
    arrivals: Cell<u64>,
    /// Whether a report has come since the last call.
    is_reported: Cell<bool>,
    has_error: Cell<bool>,
    misses: Cell<u32>,
    unread_at_last_miss: Cell<usize>,
    /// While it is stuck, how often it has been tried since.
    retries: Cell<Option<u32>>,
}

impl Line {
    fn len(&self) -> usize {
        self.wakers.borrow().len()
    }

    /// Wakes the watchers, and at most `callers` others.
    fn wake(&self, mut callers: usize) {
        for _ in 0..self.len() {
            let Some(((role, _), waker)) = self.wakers.borrow_mut().pop_first() else { return };
            waker.wake();
            callers -= usize::from(role == Role::Caller);
            if callers == 0 {
                return;
            }
        }
    }

    fn wake_next_caller(&self) {
        let next = self.wakers.borrow().range((Role::Caller, 0)..).next().map(|(place, _)| *place);
        if let Some(waker) = next.and_then(|place| self.wakers.borrow_mut().remove(&place)) {
            waker.wake();
        }
    }
}

struct Shared {
    registration: Registration,
    fd: RawFd,
    lines: [Line; 2],
    /// Input has left the kernel and waits for a reader, so no poll will report it.
    has_read_ahead: Cell<bool>,
}

impl Shared {
    /// Both directions share one mode of triggering, so either is stuck with the other.
    fn retries(&self) -> Option<u32> {
        self.lines.iter().filter_map(|line| line.retries.get()).max()
    }

    /// Stands in for level triggering: a report in each turn, while there are readers.
    fn report_read_ahead(self: &Rc<Self>) {
        let readers = &self.lines[Direction::Read as usize];
        if self.has_read_ahead.get() && readers.len() > 0 {
            self.registration.el.inject(Rc::<Self>::downgrade(self));
            readers.wake(1);
        }
    }
}

/// Takes the descriptor off the loop when dropped, whatever waiters remain.
pub(super) struct Readiness(Rc<Shared>);

impl Readiness {
    pub(super) fn new(el: &Handle, fd: RawFd) -> io::Result<Self> {
        let build = |registration, _: &_| Shared {
            registration,
            fd,
            lines: Default::default(),
            has_read_ahead: Cell::default(),
        };
        Registration::create(el, fd, build).map(Self)
    }

    pub(super) fn registration(&self) -> &Registration {
        &self.0.registration
    }

    pub(super) fn waiter(&self, direction: Direction) -> Waiter {
        let shared = Rc::clone(&self.0);
        Waiter { shared, direction, place: Cell::default(), retry: Cell::default() }
    }
}

impl Drop for Readiness {
    fn drop(&mut self) {
        self.0.registration.remove();
    }
}

impl Source for Shared {
    fn registration(&self) -> &Registration {
        &self.registration
    }

    /// Interest stays armed between awaits, and goes only with an event nobody wanted.
    fn dispatch(self: Rc<Self>, events: Events) {
        if events.is_empty() {
            return self.report_read_ahead();
        }
        for (line, wanted) in self.lines.iter().zip([Events::READ, Events::WRITE]) {
            if !events.contains(wanted) {
                continue;
            }
            line.is_reported.set(true);
            line.has_error.set(events == Events::FAILED);
            if line.len() == 0 {
                let _ = self.registration.set_interest(self.registration.interest() - wanted);
            }
            line.wake(if line.misses.get() > 0 || self.retries().is_some() {
                usize::MAX
            } else {
                1
            });
        }
    }

    fn abort(&self) {
        self.registration.remove();
        self.lines.iter().for_each(|line| line.wake(usize::MAX));
    }
}

/// One future's place among the waiters.
pub(crate) struct Waiter {
    shared: Rc<Shared>,
    direction: Direction,
    place: Cell<Option<Place>>,
    retry: Cell<Option<Sleep>>,
}

impl Waiter {
    fn line(&self) -> &Line {
        &self.shared.lines[self.direction as usize]
    }

    fn join(&self, cx: &Context<'_>, role: Role) {
        let (line, waker) = (self.line(), cx.waker().clone());
        let place = (role, line.arrivals.replace(line.arrivals.get() + 1));
        line.wakers.borrow_mut().insert(place, waker);
        self.place.set(Some(place));
    }

    /// Returns the role in which it was woken, if it was. A stuck descriptor is still
    /// ready, so there any poll counts as a report.
    fn leave(&self) -> Option<Role> {
        let (line, place) = (self.line(), self.place.take()?);
        let waker = line.wakers.borrow_mut().remove(&place);
        let was_stuck = self.retry.take().is_some();
        line.is_reported.set(line.is_reported.get() || was_stuck);
        (waker.is_none() || was_stuck).then_some(place.0)
    }

    fn check_registered(&self) -> io::Result<()> {
        if self.shared.registration.is_removed() { Err(closed_error()) } else { Ok(()) }
    }

    /// Returns the misses in a row, this wait included.
    fn count_misses(&self, role: Role) -> u32 {
        let (line, fd) = (self.line(), self.shared.fd);
        let is_reported = line.is_reported.take();
        let has_moved_on = match role {
            // A watcher's calls are out of sight, so ask whether one could work.
            Role::Watcher => {
                !line.has_error.get() || !sys::datagram::has_only_error(fd, self.direction.events())
            }
            // A call may take some input, and say `WouldBlock` because it wants more.
            Role::Caller if is_reported && self.direction == Direction::Read => {
                let unread = sys::datagram::unread_bytes(fd);
                unread < line.unread_at_last_miss.replace(unread)
            }
            Role::Caller => false,
        };
        let misses = line.misses.get().saturating_add(is_reported.into());
        line.misses.set(if has_moved_on { 0 } else { misses });
        line.misses.get()
    }

    fn wait<R>(&self, cx: &mut Context<'_>, role: Role) -> Poll<io::Result<R>> {
        let registration = &self.shared.registration;
        let patience = if self.line().has_error.get() { PATIENCE_WITH_ERROR } else { PATIENCE };
        self.line().retries.set(self.count_misses(role).checked_sub(patience));
        let retries = self.shared.retries();
        registration.set_edge_triggered(retries.is_some());
        registration.set_interest(registration.interest() | self.direction.events())?;
        if let Some(retries) = retries {
            registration.el.check_open()?;
            let pause = FIRST_RETRY * (1 << retries.min(5));
            let mut retry = time::sleep_on(registration.el.clone(), pause);
            let _ = Pin::new(&mut retry).poll(cx);
            self.retry.set(Some(retry));
        }
        self.join(cx, role);
        Poll::Pending
    }

    /// Waits for [`wake_all`](Self::wake_all), and not for the kernel.
    pub(crate) fn park<R>(&self, cx: &Context<'_>) -> Poll<io::Result<R>> {
        self.check_registered()?;
        self.leave();
        self.join(cx, Role::Caller);
        Poll::Pending
    }

    pub(crate) fn wake_all(&self) {
        self.line().wake(usize::MAX);
    }

    pub(crate) fn set_read_ahead(&self, has_some: bool) {
        if !self.shared.has_read_ahead.replace(has_some) {
            self.shared.report_read_ahead();
        }
    }

    pub(super) fn poll_event(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.check_registered()?;
        match self.leave() {
            Some(Role::Watcher) => Poll::Ready(Ok(())),
            _ => self.wait(cx, Role::Watcher),
        }
    }

    pub(crate) fn poll_io<R>(
        &self,
        cx: &mut Context<'_>,
        mut operation: impl FnMut() -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        let was_woken = self.leave().is_some();
        let result = self.shared.registration.el.tasks().budgeted(cx, Cost::SystemCall, |cx| {
            let mut may_read_again = self.direction == Direction::Read;
            loop {
                self.check_registered()?;
                match operation() {
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {
                        return self.wait(cx, Role::Caller);
                    }
                    Err(error)
                        if std::mem::take(&mut may_read_again)
                            && sys::fd::is_terminal_end(self.shared.fd, &error) => {}
                    result => return Poll::Ready(result),
                }
            }
        });
        if result.is_ready() {
            self.line().is_reported.set(false);
            self.line().misses.set(0);
            self.line().retries.set(None);
            if was_woken {
                self.line().wake_next_caller();
            }
        }
        result
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if self.line().len() <= 1 {
            self.line().retries.set(None);
        }
        if self.leave() == Some(Role::Caller) {
            self.line().wake_next_caller();
        }
    }
}
