//! What the loop asks of anything that has a descriptor, and its place in the table.

mod false_reports;

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::rc::{Rc, Weak};
use std::time::Duration;

pub(crate) use false_reports::FalseReport;
pub(super) use false_reports::FalseReports;

use super::Handle;
use crate::sys::Events;

/// Anything with a descriptor on the loop. The loop holds sources weakly, so one that has callbacks
/// must keep itself alive.
pub(crate) trait Source {
    fn registration(&self) -> &Registration;

    /// Handles readiness. `events` is empty if the source was injected.
    fn dispatch(self: Rc<Self>, events: Events);

    /// Sends pending output. The flag is true if this turn's round of hooks committed. Output that
    /// the barrier still holds then needs only one more round, which the source should request.
    fn flush(&self, _committed: bool) {}

    /// How much of the loop's memory `evict` would free.
    fn held_bytes(&self) -> usize {
        0
    }

    /// Whether the source has failed, so that evicting it resets no working connection.
    fn has_failed(&self) -> bool {
        false
    }

    /// Sends output ahead of the flush, to free memory. Returns whether it freed any.
    fn send_for_room(&self) -> bool {
        false
    }

    fn evict(&self) {}

    /// Registers a socket that is in the outbox's list of unwatched ones, and leaves that list.
    fn start_watching(&self) {}

    /// Whether closing the descriptor now could destroy output that is on its way.
    fn is_delivering(&self) -> bool {
        false
    }

    /// The source's drain timeout, if it can differ from the loop's.
    fn drain_timeout(&self) -> Option<Duration> {
        None
    }

    /// Drops the user's callbacks, but goes on sending.
    fn detach(&self) {
        self.abort();
    }

    /// Leaves the loop for good.
    fn abort(&self);
}

pub(crate) fn closed_error() -> io::Error {
    io::Error::new(ErrorKind::NotConnected, "the event loop has shut down")
}

const REMOVED: u32 = u32::MAX;

/// A source's entry in the files table. It must be dropped before the descriptor
/// closes: with a duplicate open, the kernel would report it for ever.
pub(crate) struct Registration {
    pub(crate) el: Handle,
    slot: Cell<u32>,
    interest: Cell<Events>,
    /// True while the loop has a record of false reports for this descriptor.
    has_false_reports: Cell<bool>,
    active: Cell<bool>,
    /// A graceful shutdown aborts listeners first.
    pub(crate) is_listener: Cell<bool>,
}

impl Registration {
    /// Builds a source around a new entry, which has no interest yet.
    pub(crate) fn create<S: Source + 'static>(
        el: &Handle,
        fd: RawFd,
        build: impl FnOnce(Self, &Weak<S>) -> S,
    ) -> io::Result<Rc<S>> {
        el.check_open()?;
        let source = Rc::new_cyclic(|me| {
            let registration = Self {
                el: el.clone(),
                slot: Cell::new(REMOVED),
                interest: Cell::new(Events::empty()),
                has_false_reports: Cell::new(false),
                active: Cell::new(false),
                is_listener: Cell::new(false),
            };
            build(registration, me)
        });
        let weak = Rc::downgrade(&source);
        let slot = el.core.files.borrow_mut().insert(fd, weak)?;
        source.registration().slot.set(slot as u32);
        Ok(source)
    }

    #[inline]
    pub(crate) fn is_removed(&self) -> bool {
        self.slot.get() == REMOVED
    }

    #[inline]
    pub(super) fn slot(&self) -> usize {
        self.slot.get() as usize
    }

    #[inline]
    pub(crate) fn interest(&self) -> Events {
        self.interest.get()
    }

    /// Takes effect in the kernel at once. Does nothing after `remove`.
    #[inline]
    pub(crate) fn set_interest(&self, interest: Events) -> io::Result<()> {
        if interest != self.interest.get() && !self.is_removed() {
            self.update_kernel(interest)?;
            self.interest.set(interest);
        }
        Ok(())
    }

    fn update_kernel(&self, interest: Events) -> io::Result<()> {
        let interest = self.throttled(interest);
        self.el.core.guest.note_interest_change(self);
        self.el.core.files.borrow_mut().set_interest(self.slot(), interest)
    }

    /// Says whether the source keeps `run` going.
    pub(crate) fn set_active(&self, active: bool) {
        let count = &self.el.core.active_sources;
        count.set(count.get() + usize::from(active) - usize::from(self.active.replace(active)));
    }

    pub(crate) fn remove(&self) {
        if !self.is_removed() {
            self.drop_false_reports();
            self.el.core.files.borrow_mut().remove(self.slot.replace(REMOVED) as usize);
            self.interest.set(Events::empty());
        }
        self.set_active(false);
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.remove();
    }
}
