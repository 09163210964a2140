//! Turns taken for a foreign program, on a loop that opens to Rust only when asked.
//!
//! Until [`Handle::open_to_rust`], the loop has one descriptor, is never current and is in
//! no thread's list. So no `Handle` to it can come about, and it holds no user's Rust value.

use std::io;

use super::{Foreign, Program};
use crate::event_loop::{Builder, EventLoop, Flags, Handle, current, turn};
use crate::sys::{Bell, Poller, Process};
use crate::tables::clock::Clock;

/// What the C library knows about a turn that it asks for.
pub(in crate::event_loop) struct Driver {
    /// True under `aeMain`, which does not sleep once it has been stopped.
    heeds_stop: bool,
    /// False while the program has the loop to itself, so that the steps can skip Rust's part.
    runs_rust: bool,
}

impl Driver {
    #[inline]
    pub(in crate::event_loop) fn runs_rust(&self) -> bool {
        self.runs_rust
    }

    /// As in ae, a turn that serves timers sleeps even if nothing could wake it.
    #[inline]
    pub(in crate::event_loop) fn may_sleep(&self, el: &Handle, flags: Flags) -> bool {
        if self.heeds_stop && el.is_stopped() {
            return false;
        }
        flags.contains(Flags::TIMERS) || el.has_interest()
    }
}

impl EventLoop {
    /// `poller` must read the time from `clock`.
    pub(crate) fn for_foreign(
        program: Box<dyn Program>,
        clock: Clock,
        poller: Poller,
        bell: Bell,
    ) -> io::Result<Self> {
        let foreign = Foreign { program: Some(program), ..Foreign::default() };
        Self::from_parts(Builder::default(), clock, poller, bell, foreign)
    }
}

impl Handle {
    /// Takes up the descriptors that tasks and exact timers need, and joins this thread.
    pub(crate) fn open_to_rust(&self, bell: &Bell) -> io::Result<()> {
        self.core.files.borrow_mut().poller.add_alarm_and_bell(bell)?;
        current::add_loop(self);
        self.clock().now();
        self.clock().cache_latest();
        // A turn that is under way has no step for tasks, so it must not sleep.
        self.tasks().inbox().interrupt();
        Ok(())
    }

    /// Makes an inherited loop this process's own, by moving it to a new poller.
    pub(crate) fn take_over(&self, poller: Poller, process: Process) {
        self.core.files.borrow_mut().replace_poller(poller).drop_inherited();
        self.core.process.set(process);
    }

    pub(crate) fn is_running(&self) -> bool {
        self.core.running_since.get().is_some()
    }

    /// Makes a loop that is open to Rust current, until the guard is dropped.
    pub(crate) fn start_foreign_turns(&self) -> impl Drop {
        scopeguard::guard((self.wake_host_afterwards(), self.start_running()), drop)
    }

    /// The flags have `TASKS` if the loop was open to Rust when the turn began.
    #[inline]
    pub(crate) fn take_foreign_turn(&self, flags: Flags, heeds_stop: bool) -> io::Result<usize> {
        let driver = Driver { heeds_stop, runs_rust: flags.contains(Flags::TASKS) };
        self.take_turn(flags, &mut turn::Driver::Foreign(driver))
    }
}
