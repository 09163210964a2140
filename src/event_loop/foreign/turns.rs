//! Turns taken for a C program. Its loop gets what Rust code needs only once Rust asks for a
//! `Handle`.
//!
//! Until [`Handle::open_to_rust`], the loop has one descriptor, is never current, and is in no
//! thread's list of loops. So user code cannot get a `Handle` to it or put a value on it, and the
//! loop may safely move between threads.

use std::io;
use std::sync::Arc;

use super::{Foreign, Program, Status};
use crate::event_loop::{Builder, EventLoop, Flags, Handle, current, turn};
use crate::sys::{PollWaker, Poller, Process};
use crate::tables::clock::Clock;

/// What the C library knows about a turn that it asks for.
pub(in crate::event_loop) struct Driver {
    /// `aeMain` does not sleep once it has been stopped. `aeProcessEvents` ignores a stop.
    is_ae_main: bool,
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
        if self.is_ae_main && el.is_stopped() {
            return false;
        }
        flags.contains(Flags::TIMERS) || el.has_interest()
    }
}

impl EventLoop {
    /// `poller` must read the time from `clock`.
    pub(crate) fn for_foreign(
        program: Box<dyn Program>,
        status: Arc<Status>,
        clock: Clock,
        poller: Poller,
        poll_waker: PollWaker,
    ) -> io::Result<Self> {
        let foreign = Foreign { program: Some(program), status, ..Foreign::default() };
        Self::from_parts(Builder::default(), clock, poller, poll_waker, foreign)
    }
}

impl Handle {
    /// Opens the descriptors that tasks and exact timers need, and adds the loop to this
    /// thread's list.
    pub(crate) fn open_to_rust(&self, poll_waker: &PollWaker) -> io::Result<()> {
        self.core.files.borrow_mut().poller.add_alarm_and_waker(poll_waker)?;
        current::add_loop(self);
        self.clock().now();
        self.clock().cache_latest();
        // A turn that is already under way will run no tasks, so it must not sleep.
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

    /// Takes one turn for the program. `flags` must have `TASKS` exactly if the loop is open to Rust.
    #[inline]
    pub(crate) fn take_foreign_turn(&self, flags: Flags, is_ae_main: bool) -> io::Result<usize> {
        let driver = |runs_rust| turn::Driver::Foreign(Driver { is_ae_main, runs_rust });
        if flags.contains(Flags::TASKS) {
            driver(true).take_turn(self, flags)
        } else {
            // This copy of the steps is compiled without Rust's part of each.
            self.take_turn(flags, &mut driver(false))
        }
    }
}
