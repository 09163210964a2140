//! The loop's descriptors: their limit, and step 6 of a turn, which runs their handlers.

use std::io;
use std::rc::{Rc, Weak};

use super::turn::{Driver, pop};
use super::{Flags, Handle, Source};
use crate::sys::{EventList, Events, Token};
use crate::tables::clock::Nanos;

/// # Limiting descriptors
impl Handle {
    /// Limits how many descriptors the loop takes, or lifts the limit. There is
    /// none by default: the tables grow on demand.
    ///
    /// At the limit, new watches and sockets fail with [`io::ErrorKind::QuotaExceeded`],
    /// and listeners pause.
    ///
    /// # Errors
    ///
    /// If the loop already has more descriptors than `limit`.
    ///
    /// ```
    /// let el = aeloop::EventLoop::new()?;
    /// el.set_max_watches(Some(1))?;
    /// let (reader, writer) = std::io::pipe()?;
    /// let _first = el.watch(reader)?;
    /// assert!(el.watch(writer).is_err());
    /// # std::io::Result::Ok(())
    /// ```
    pub fn set_max_watches(&self, limit: Option<usize>) -> io::Result<()> {
        self.core.files.borrow_mut().set_limit(limit)
    }

    /// Returns the limit given to [`set_max_watches`](Self::set_max_watches).
    #[must_use]
    pub fn max_watches(&self) -> Option<usize> {
        self.core.files.borrow().limit()
    }

    pub(crate) fn check_room(&self) -> io::Result<()> {
        self.core.files.borrow().check_room()
    }

    /// Has the next file step dispatch `source`, whether or not its descriptor is ready.
    pub(crate) fn inject(&self, source: Weak<dyn Source>) {
        self.core.injected.borrow_mut().push_back(source);
        self.core.host.wake();
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = Rc<dyn Source>> + use<> {
        let mut sources = self.core.files.borrow().sources();
        // A source that has left the table may still have a last handler to call.
        sources.extend(self.core.injected.borrow().iter().cloned());
        sources.into_iter().filter_map(|source| source.upgrade())
    }

    /// Whether the kernel watches any descriptor for the loop.
    pub(super) fn has_interest(&self) -> bool {
        self.core.files.borrow().has_interest() || self.core.foreign.descriptors() > 0
    }

    /// Prepares the kernel's queue for a wait. With `enable`, disabled descriptors return to it.
    #[inline]
    pub(super) fn rearm(&self, enable: bool) {
        if enable {
            self.core.foreign.enable_all();
        }
        if self.core.files.borrow().needs_rearm() {
            self.rearm_files(enable);
        }
    }

    fn rearm_files(&self, enable: bool) {
        let refused = self.core.files.borrow_mut().rearm(enable);
        for (source, error) in refused {
            log::warn!(target: "aeloop", "gave up a descriptor, perhaps already closed: {error}");
            if let Some(source) = source.upgrade() {
                source.abort();
            }
        }
    }

    /// Fills `events`, waiting from `now` to `until` at most, in real time.
    #[inline]
    pub(super) fn poll_files(
        &self,
        now: Nanos,
        until: Nanos,
        driver: &Driver<'_>,
        events: &mut EventList,
    ) -> io::Result<()> {
        let (files, foreign) = (&mut *self.core.files.borrow_mut(), &self.core.foreign);
        let is_past_peak = files.poller.fit(files.len() + foreign.descriptors());
        if is_past_peak {
            files.shrink();
            events.shrink_to_fit();
        }
        files.poller.wait(now, until, events)?;
        // A turn with only C's descriptors needs no filtering. But a C hook may have added Rust's
        // first descriptor since the turn began, so the driver alone cannot tell.
        if driver.runs_rust() || files.len() > 0 {
            files.filter_events(events, |token| foreign.owns(token));
        }
        self.core.guest.note_poll(events);
        Ok(())
    }

    /// Takes reported descriptors out of the kernel's queue, in a turn that runs no handlers.
    /// Nothing will consume their readiness, so every later wait would end at once.
    pub(super) fn disable_reported(&self, events: &EventList, flags: Flags) {
        for &(token, _) in events {
            if !self.core.foreign.owns(token) {
                // Even a turn that does not wait has used up an edge-triggered event. Enabling
                // the descriptor later makes the kernel report it again.
                self.core.files.borrow_mut().disable(token);
            } else if !flags.contains(Flags::DONT_WAIT) {
                self.core.foreign.disable(token);
            }
        }
    }

    /// Step 6. Returns how many descriptors were reported or injected.
    #[inline(always)]
    pub(super) fn files_step(
        &self,
        flags: Flags,
        driver: &Driver<'_>,
        mut events: EventList,
    ) -> usize {
        if driver.has_forked(self) {
            return 0;
        }
        let mut count = 0;
        if flags.contains(Flags::FILES) {
            self.outbox().read_resumed(self);
            count = events.len() + self.core.injected.borrow().len();
            for &(token, ready) in &events {
                self.flush_if_due();
                super::guest::before_dispatch();
                self.dispatch(token, ready);
                if driver.has_forked(self) {
                    return count;
                }
            }
            events.clear();
            if !self.core.injected.borrow().is_empty() {
                self.dispatch_injected();
            }
        }
        self.core.event_list.set(events);
        count
    }

    fn dispatch_injected(&self) {
        let count = self.core.injected.borrow().len();
        for _ in 0..count {
            // The flush comes before the pop, so that no source is lost if it panics.
            self.flush_if_due();
            let Some(source) = pop(&self.core.injected) else { break };
            if let Some(source) = source.upgrade() {
                source.dispatch(Events::empty());
            }
        }
    }

    #[inline(always)]
    fn dispatch(&self, token: Token, ready: Events) {
        if self.core.foreign.owns(token) {
            return self.core.foreign.run_file_handlers(self, token, ready);
        }
        // The source is looked up only now, as an earlier handler may have removed it.
        let source = self.core.files.borrow().source(token).and_then(Weak::upgrade);
        if let Some(source) = source {
            source.dispatch(ready);
        }
    }
}
