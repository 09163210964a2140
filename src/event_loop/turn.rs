//! One turn of the loop.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;

use super::scheduler::MainFuture;
use super::{Handle, foreign};
use crate::sys::Wait;

bitflags::bitflags! {
    /// The parts of a turn that [`Handle::process_events`] runs.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Flags: u32 {
        /// Run file handlers, and wake the tasks that wait for descriptors.
        const FILES = 1;
        /// Run due timers, and let the nearest one bound the poll.
        const TIMERS = 1 << 1;
        /// Run posted closures and runnable tasks.
        const TASKS = 1 << 2;
        /// Run the before-sleep hooks.
        const BEFORE_SLEEP = 1 << 3;
        /// Run the after-sleep hooks.
        const AFTER_SLEEP = 1 << 4;
        /// Do not block in the poll.
        const DONT_WAIT = 1 << 5;
        /// The whole turn, as [`Handle::run`] takes it: all but `DONT_WAIT`.
        const FULL_TURN = Self::FILES.bits()
            | Self::TIMERS.bits()
            | Self::TASKS.bits()
            | Self::BEFORE_SLEEP.bits()
            | Self::AFTER_SLEEP.bits();
    }
}

impl Handle {
    /// Takes the steps that `flags` names, and returns how many things they ran.
    ///
    /// This and its steps are inlined, so that a caller with a fixed driver pays only for what
    /// that driver needs. Other callers use the one copy in `Driver::take_turn`.
    #[inline(always)]
    pub(super) fn take_turn(&self, flags: Flags, driver: &mut Driver<'_>) -> io::Result<usize> {
        self.begin_turn()?;
        let mut processed = 0;

        if self.needs_poll(flags) {
            // Hooks come first, so that a commit precedes the replies that it covers.
            let committed = self.before_sleep_step(flags, driver);
            // Output leaves before the wait, because peers may be waiting for it.
            self.flush_step(committed, driver);
            // The timeout is chosen last, so that it allows for whatever the hooks added.
            let timeout = self.choose_timeout(flags, driver);
            let events = self.wait_step(flags, driver, timeout)?;
            self.after_sleep_step(flags, driver);
            processed += self.files_step(flags, driver, events);
        }
        // Timers follow the handlers, so that input which came in time can cancel its timeout.
        processed += self.timers_step(flags, driver);
        // Tasks come last, so that one slice runs all that the other steps woke.
        processed += self.tasks_step(flags, driver);

        self.core.was_busy.set(processed > 0);
        Ok(processed)
    }

    #[inline]
    fn begin_turn(&self) -> io::Result<()> {
        self.core.process.get().check()?;
        self.core.counters.turns.add(1);
        Ok(())
    }

    /// Step 2. `committed` says whether this turn's round of hooks committed.
    #[inline(always)]
    fn flush_step(&self, committed: bool, driver: &Driver<'_>) {
        if !driver.has_forked(self) {
            self.outbox().flush(committed);
        }
    }

    /// As in ae, a turn with no descriptor to poll skips the first six steps, unless it may
    /// sleep for a timer. A turn that runs tasks or has output to send never skips them.
    #[inline]
    fn needs_poll(&self, flags: Flags) -> bool {
        flags.contains(Flags::TASKS)
            || (flags.contains(Flags::TIMERS) && !flags.contains(Flags::DONT_WAIT))
            || self.core.active_sources.get() > 0
            || self.has_interest()
            || self.outbox().has_listed()
            || self.outbox().has_unwatched()
    }
}

/// Who asked for the turn. That decides how long the turn may wait.
pub(super) enum Driver<'a> {
    /// `process_events` or `turn`.
    Caller,
    Run,
    BlockOn(MainFuture<'a>),
    /// Shutdown, while there is output to send.
    Drain(Wait),
    /// Shutdown, while peers may still be sending.
    Linger(Wait),
    #[allow(dead_code, reason = "only the C library takes such turns")]
    Foreign(foreign::Driver),
}

impl Driver<'_> {
    pub(super) fn take_turn(&mut self, el: &Handle, flags: Flags) -> io::Result<usize> {
        el.take_turn(flags, self)
    }

    /// False only for a C program's loop that has given out no `Handle`. Such a loop has no Rust
    /// hooks, timers or tasks, so the steps can skip them.
    #[inline]
    pub(super) fn runs_rust(&self) -> bool {
        match self {
            Self::Foreign(driver) => driver.runs_rust(),
            _ => true,
        }
    }

    /// Whether a C callback has forked in this turn, and this is the child. The steps must then
    /// run no more Rust code: until the next turn takes the loop over, a stream that is used would
    /// give its socket up to the parent.
    #[inline]
    pub(super) fn has_forked(&self, el: &Handle) -> bool {
        matches!(self, Self::Foreign(driver) if driver.runs_rust()) && el.is_inherited()
    }
}

/// Pops as many items as the queue has now, one at a time. The queue is not borrowed between
/// items, so the code that an item runs may add to it, nest a turn or panic, and nothing is lost.
pub(super) fn take_current<T>(queue: &RefCell<VecDeque<T>>) -> impl Iterator<Item = T> {
    (0..queue.borrow().len()).map_while(|_| pop(queue))
}

/// Takes the first item, and gives back the queue's memory once a peak has passed.
pub(super) fn pop<T>(queue: &RefCell<VecDeque<T>>) -> Option<T> {
    let queue = &mut *queue.borrow_mut();
    crate::registry::trim(queue);
    queue.pop_front()
}
