//! Wakes the tasks that wait on one descriptor.
//!
//! There are two kinds of waiter. A watcher, in `readable` or `writable`, only wants to hear
//! of a report. A caller, in `read_with` or `write_with`, has a call to make.
//!
//! A report wakes every watcher and the first caller. A call that completes wakes the next
//! caller. If the first never makes its call, level triggering brings another report.
//!
//! If the call would still block, the report was false, and the [`Registration`] is told so
//! that the loop does not spin. Reports then wake every caller, as another call may work.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::mem;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::task::{Context, Poll};

use super::wait_queue::{Ticket, WaitQueue};
use crate::event_loop::guest::ReadEpoch;
use crate::event_loop::{Cost, FalseReport, Handle, QueueMark, Registration, Source, closed_error};
use crate::sys::{self, Events};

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

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Watcher,
    Caller,
}

/// The waiters of one direction, and what the kernel last reported for it.
#[derive(Default)]
struct Waiting {
    watchers: WaitQueue,
    callers: WaitQueue,
    /// The report that has come since the last call, if any.
    report: Cell<Option<Events>>,
    /// Set by a report that nobody waited for, and cleared by the next call or wait. Once the run
    /// queue has passed this mark, every task that was runnable at that report has been polled.
    unawaited_report: Cell<Option<QueueMark>>,
}

impl Waiting {
    fn is_empty(&self) -> bool {
        self.watchers.is_empty() && self.callers.is_empty()
    }

    fn queue(&self, role: Role) -> &WaitQueue {
        match role {
            Role::Watcher => &self.watchers,
            Role::Caller => &self.callers,
        }
    }

    fn wake_all(&self) {
        self.watchers.wake_all();
        self.callers.wake_all();
    }

    fn wake_watchers_and_first_caller(&self) {
        self.watchers.wake_all();
        self.callers.wake_first();
    }
}

struct Descriptor {
    registration: Registration,
    fd: RawFd,
    readers: Waiting,
    writers: Waiting,
    /// True while input has left the kernel and waits for a reader. No poll reports such input.
    has_read_ahead: Cell<bool>,
}

impl Descriptor {
    fn waiting(&self, direction: Direction) -> &Waiting {
        match direction {
            Direction::Read => &self.readers,
            Direction::Write => &self.writers,
        }
    }

    /// Imitates level triggering for input that was read ahead: while there is some, and there
    /// are readers, they get a report in each turn.
    fn report_read_ahead(self: &Rc<Self>) {
        if self.has_read_ahead.get() && !self.readers.is_empty() {
            self.registration.el.inject(Rc::<Self>::downgrade(self));
            self.readers.wake_watchers_and_first_caller();
        }
    }

    /// Deals with a report that nobody waits for. It would repeat for ever, so the interest, which
    /// otherwise stays armed between awaits, is dropped. On a busy loop a reader may have been
    /// woken and not yet polled, so read interest stays until the runnable tasks have had their
    /// chance. Dropping it sooner would cost two `epoll_ctl` calls for each request.
    fn note_unawaited_report(&self, direction: Direction) {
        let (registration, waiting) = (&self.registration, self.waiting(direction));
        let tasks = registration.el.tasks();
        let mark = waiting.unawaited_report.take().unwrap_or_else(|| tasks.mark_queue());
        if direction == Direction::Read && !tasks.has_passed(mark) {
            waiting.unawaited_report.set(Some(mark));
        } else {
            let _ = registration.set_interest(registration.interest() - direction.events());
        }
    }
}

impl Source for Descriptor {
    fn registration(&self) -> &Registration {
        &self.registration
    }

    fn dispatch(self: Rc<Self>, events: Events) {
        if events.is_empty() {
            return self.report_read_ahead();
        }
        let registration = &self.registration;
        for direction in [Direction::Read, Direction::Write] {
            if !events.contains(direction.events()) {
                continue;
            }
            let waiting = self.waiting(direction);
            waiting.report.set(Some(events));
            if waiting.is_empty() {
                self.note_unawaited_report(direction);
            } else if registration.doubts_reports(direction.events()) {
                waiting.wake_all();
            } else {
                waiting.wake_watchers_and_first_caller();
            }
        }
    }

    fn abort(&self) {
        self.registration.remove();
        self.readers.wake_all();
        self.writers.wake_all();
    }
}

/// Keeps a descriptor on the loop. Dropping it takes the descriptor off, even if waiters remain.
pub(super) struct Readiness(Rc<Descriptor>);

impl Readiness {
    pub(super) fn new(el: &Handle, fd: RawFd) -> io::Result<Self> {
        let build = |registration, _: &_| Descriptor {
            registration,
            fd,
            readers: Waiting::default(),
            writers: Waiting::default(),
            has_read_ahead: Cell::default(),
        };
        Registration::create(el, fd, build).map(Self)
    }

    pub(super) fn registration(&self) -> &Registration {
        &self.0.registration
    }

    pub(super) fn waiter(&self, direction: Direction) -> Waiter {
        Waiter {
            descriptor: Rc::clone(&self.0),
            direction,
            place: Cell::default(),
            epoch: ReadEpoch::default(),
        }
    }

    pub(super) fn set_read_ahead(&self, has_some: bool) {
        if !self.0.has_read_ahead.replace(has_some) {
            self.0.report_read_ahead();
        }
    }
}

impl Drop for Readiness {
    fn drop(&mut self) {
        self.0.registration.remove();
    }
}

/// One future's entry among those that wait on a descriptor.
pub(crate) struct Waiter {
    descriptor: Rc<Descriptor>,
    direction: Direction,
    place: Cell<Option<(Role, Ticket)>>,
    epoch: ReadEpoch,
}

impl Waiter {
    fn registration(&self) -> &Registration {
        &self.descriptor.registration
    }

    fn waiting(&self) -> &Waiting {
        self.descriptor.waiting(self.direction)
    }

    fn check_registered(&self) -> io::Result<()> {
        if self.registration().is_removed() { Err(closed_error()) } else { Ok(()) }
    }

    /// Leaves the queue. If the task had been woken, this returns the role in which it waited.
    fn leave(&self) -> Option<Role> {
        let (role, ticket) = self.place.take()?;
        let was_woken = !self.waiting().queue(role).remove(ticket);
        was_woken.then_some(role)
    }

    fn wait<R>(&self, cx: &Context<'_>, role: Role) -> Poll<io::Result<R>> {
        self.waiting().unawaited_report.set(None);
        if let Some(report) = self.waiting().report.take() {
            self.judge_report(report, role);
        }
        let registration = self.registration();
        registration.set_interest(registration.interest() | self.direction.events())?;
        let queue = self.waiting().queue(role);
        let ticket = queue.new_ticket();
        queue.insert(ticket, cx.waker());
        self.place.set(Some((role, ticket)));
        Poll::Pending
    }

    /// Decides whether `report` was false, and tells the registration. It is called when a task
    /// waits again although no call has completed since that report.
    fn judge_report(&self, report: Events, role: Role) {
        let (fd, direction) = (self.descriptor.fd, self.direction.events());
        let (registration, cause) = (self.registration(), FalseReport::of(report));
        match (role, self.direction) {
            // The loop cannot see a watcher's own calls, so it asks the kernel whether an error is
            // all that the descriptor has.
            (Role::Watcher, _) => {
                if report == Events::FAILED && sys::false_report::has_only_error(fd, direction) {
                    registration.note_false_report(direction, cause);
                } else {
                    registration.note_progress(direction);
                }
            }
            (Role::Caller, Direction::Read) => registration.note_blocked_read(cause),
            (Role::Caller, Direction::Write) => registration.note_false_report(direction, cause),
        }
    }

    /// Waits for the next report.
    pub(super) fn poll_event(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Each success needs a new report, so it cannot hog the loop. An error is returned at once
        // every time, so this spends budget to make a task that retries yield.
        self.registration().el.tasks().budgeted(cx, Cost::Buffered, |cx| {
            self.check_registered()?;
            let has_missed_report = self.has_missed_report();
            if self.leave() == Some(Role::Watcher) || has_missed_report {
                Poll::Ready(Ok(()))
            } else {
                self.wait(cx, Role::Watcher)
            }
        })
    }

    /// Whether the loop's last poll went stale during this wait, and the descriptor is ready now.
    fn has_missed_report(&self) -> bool {
        self.epoch.catch_up(&self.registration().el)
            && self.place.get().is_some()
            && sys::false_report::is_ready(self.descriptor.fd, self.direction.events())
    }

    /// Calls `operation`, and waits for a report if it would block.
    pub(crate) fn poll_io<R>(
        &self,
        cx: &mut Context<'_>,
        mut operation: impl FnMut() -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        let was_woken = self.leave().is_some();
        let result = self.registration().el.tasks().budgeted(cx, Cost::SystemCall, |cx| {
            let mut may_read_again = self.direction == Direction::Read;
            loop {
                self.check_registered()?;
                match operation() {
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {
                        return self.wait(cx, Role::Caller);
                    }
                    // Linux can report a terminal's end before its last bytes, so read once more.
                    Err(error)
                        if mem::take(&mut may_read_again)
                            && sys::fd::is_terminal_end(self.descriptor.fd, &error) => {}
                    result => return Poll::Ready(result),
                }
            }
        });
        if result.is_ready() {
            self.waiting().report.set(None);
            self.waiting().unawaited_report.set(None);
            self.registration().note_progress(self.direction.events());
            if was_woken {
                self.waiting().callers.wake_first();
            }
        }
        result
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if self.place.get().is_none() {
            return;
        }
        // The future was cancelled while it waited.
        match self.leave() {
            // It will not make the call that it was woken for, so the next caller gets the chance.
            Some(Role::Caller) => self.waiting().callers.wake_first(),
            // With nobody left, a throttle's timer would only keep `run` from returning.
            None if self.descriptor.readers.is_empty() && self.descriptor.writers.is_empty() => {
                self.registration().end_throttle();
            }
            _ => {}
        }
    }
}
