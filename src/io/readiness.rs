//! Wakes the tasks that wait on one descriptor.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use slab::Slab;

use crate::event_loop::{Cost, Handle, Registration, Source, closed_error};
use crate::sys::Events;

#[derive(Clone, Copy)]
pub(super) enum Direction {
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

struct Shared {
    registration: Registration,
    /// For each direction. An event takes the waker and leaves `None`.
    waiters: [RefCell<Slab<Option<Waker>>>; 2],
    scratch: Cell<Vec<Waker>>,
}

/// Takes the descriptor off the loop when dropped, whatever waiters remain.
pub(super) struct Readiness(Rc<Shared>);

impl Readiness {
    pub(super) fn new(el: &Handle, fd: RawFd) -> io::Result<Self> {
        let shared = Registration::create(el, fd, |registration, _| Shared {
            registration,
            waiters: Default::default(),
            scratch: Cell::default(),
        })?;
        // Most descriptors are read first, and this finds those that cannot be polled.
        shared.registration.set_interest(Events::READ)?;
        Ok(Self(shared))
    }

    pub(super) fn registration(&self) -> &Registration {
        &self.0.registration
    }

    pub(super) fn waiter(&self, direction: Direction) -> Waiter {
        Waiter { shared: Rc::clone(&self.0), direction, key: None }
    }
}

impl Drop for Readiness {
    fn drop(&mut self) {
        self.0.registration.remove();
    }
}

impl Shared {
    /// Returns whether anyone was waiting.
    fn wake(&self, direction: Direction) -> bool {
        let mut wakers = self.scratch.take();
        wakers.extend(
            self.waiters[direction as usize]
                .borrow_mut()
                .iter_mut()
                .filter_map(|(_, waker)| waker.take()),
        );
        let any = !wakers.is_empty();
        wakers.drain(..).for_each(Waker::wake);
        self.scratch.set(wakers);
        any
    }
}

impl Source for Shared {
    fn registration(&self) -> &Registration {
        &self.registration
    }

    /// Interest stays armed between awaits, and goes only with an event nobody wanted.
    fn dispatch(self: Rc<Self>, events: Events) {
        for direction in [Direction::Read, Direction::Write] {
            if events.contains(direction.events()) && !self.wake(direction) {
                let _ = self
                    .registration
                    .set_interest(self.registration.interest() - direction.events());
            }
        }
    }

    fn abort(&self) {
        self.registration.remove();
        self.wake(Direction::Read);
        self.wake(Direction::Write);
    }
}

/// One future's place among the waiters.
pub(super) struct Waiter {
    shared: Rc<Shared>,
    direction: Direction,
    key: Option<usize>,
}

impl Waiter {
    fn list(&self) -> &RefCell<Slab<Option<Waker>>> {
        &self.shared.waiters[self.direction as usize]
    }

    fn leave(&mut self) -> Option<Option<Waker>> {
        let key = self.key.take()?;
        Some(self.list().borrow_mut().remove(key))
    }

    fn check_registered(&self) -> io::Result<()> {
        if self.shared.registration.is_removed() { Err(closed_error()) } else { Ok(()) }
    }

    fn wait<R>(&mut self, cx: &Context<'_>) -> Poll<io::Result<R>> {
        let registration = &self.shared.registration;
        registration.set_interest(registration.interest() | self.direction.events())?;
        let waker = Some(cx.waker().clone());
        let key = self.list().borrow_mut().insert(waker);
        self.key = Some(key);
        Poll::Pending
    }

    pub(super) fn poll_event(&mut self, cx: &Context<'_>) -> Poll<io::Result<()>> {
        self.check_registered()?;
        match self.leave() {
            Some(None) => Poll::Ready(Ok(())),
            _ => self.wait(cx),
        }
    }

    pub(super) fn poll_io<R>(
        &mut self,
        cx: &mut Context<'_>,
        mut operation: impl FnMut() -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        self.leave();
        let el = self.shared.registration.el.clone();
        el.budgeted(cx, Cost::SystemCall, |cx| {
            loop {
                self.check_registered()?;
                match operation() {
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Err(error) if error.kind() == ErrorKind::WouldBlock => return self.wait(cx),
                    result => return Poll::Ready(result),
                }
            }
        })
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.leave();
    }
}
