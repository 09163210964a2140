//! Steps 3 and 4 of a turn: choosing how long to wait, and waiting.

use std::io;
use std::ops::ControlFlow;
use std::time::Duration;

use super::turn::Driver;
use super::{Flags, Handle};
use crate::sys::{EventList, Wait};
use crate::tables::clock::{NEVER, Nanos, nanos};

/// How long a poll may block.
#[derive(Clone, Copy)]
pub(super) enum Timeout {
    Zero,
    /// Until this real time, or without limit if it is `NEVER`.
    Until(Nanos),
    /// The poll does not block. If it finds nothing, the manual clock jumps to this deadline.
    JumpTo(Nanos),
}

impl Handle {
    /// Step 3.
    #[inline(always)]
    pub(super) fn choose_timeout(&self, flags: Flags, driver: &Driver<'_>) -> Timeout {
        if !flags.contains(Flags::TIMERS) && self.outbox().has_unwatched() {
            self.outbox().watch_unwatched();
        }
        // A descriptor that cannot be armed is aborted here, and that may leave work to do.
        self.rearm(flags.contains(Flags::FILES));

        let clock = self.clock();
        let limit = match self.longest_wait(flags, driver) {
            Wait::No => return Timeout::Zero,
            Wait::Until(instant) => clock.nanos_at(instant),
            Wait::Forever => NEVER,
        };
        if !flags.contains(Flags::TIMERS) {
            return Timeout::Until(limit);
        }
        let deadline = if driver.runs_rust() {
            self.next_deadline().unwrap_or(NEVER)
        } else {
            self.core.foreign.next_deadline()
        };
        if deadline <= clock.latest() {
            Timeout::Zero
        } else if !clock.is_manual() {
            Timeout::Until(limit.min(deadline))
        } else if limit == NEVER && deadline != NEVER && self.timers().may_jump() {
            Timeout::JumpTo(deadline)
        } else {
            Timeout::Until(limit)
        }
    }

    /// How long the poll may block, timers aside.
    #[inline(always)]
    fn longest_wait(&self, flags: Flags, driver: &Driver<'_>) -> Wait {
        if let Driver::BlockOn(main) = driver {
            self.tasks().table.requeue_if_skipped(main.slot);
        }
        if flags.contains(Flags::DONT_WAIT) || self.has_ready_work(flags) {
            return Wait::No;
        }
        let may_sleep = match driver {
            Driver::Run => !self.is_stopped() && self.has_work(),
            Driver::BlockOn(_) => self.has_work(),
            Driver::Caller => self.can_be_woken(flags),
            Driver::Foreign(driver) => driver.may_sleep(self, flags),
            Driver::Drain(_) if !self.outbox().is_draining(self) => false,
            Driver::Drain(wait) | Driver::Linger(wait) => return *wait,
        };
        if may_sleep { Wait::Forever } else { Wait::No }
    }

    /// Whether something can run without any event.
    #[inline]
    pub(super) fn has_ready_work(&self, flags: Flags) -> bool {
        self.core.dont_wait.get()
            || self.core.foreign.dont_wait()
            || self.outbox().is_flush_requested()
            || (flags.contains(Flags::FILES) && !self.core.injected.borrow().is_empty())
            || (flags.contains(Flags::TASKS) && self.tasks().has_runnable())
    }

    /// Whether anything is left that could run, now or later.
    pub(super) fn has_work(&self) -> bool {
        self.core.active_sources.get() > 0
            || self.tasks().has_work()
            || self.timers().len() > 0
            || self.outbox().unsent() > 0
            || self.core.foreign.descriptors() > 0
            || self.core.foreign.next_deadline() != NEVER
            || self.has_ready_work(Flags::FULL_TURN)
    }

    /// Whether a wait could be ended by a descriptor, timer or task that a turn with these flags
    /// would run.
    fn can_be_woken(&self, flags: Flags) -> bool {
        let expects_event = (flags.contains(Flags::FILES) && self.has_interest())
            || (flags.contains(Flags::TIMERS) && self.next_deadline().is_some());
        if flags.contains(Flags::TASKS) {
            return (expects_event && self.has_work()) || self.tasks().has_work();
        }
        expects_event
    }

    /// Step 4. Returns the events for the file handlers.
    #[inline(always)]
    pub(super) fn wait_step(
        &self,
        flags: Flags,
        driver: &Driver<'_>,
        timeout: Timeout,
    ) -> io::Result<EventList> {
        let clock = self.clock();
        // A nested turn finds the list taken, and so makes one of its own.
        let mut events = self.core.event_list.take();
        let mut asleep_since = None;
        if let Timeout::Until(until) = timeout {
            let now = clock.real.nanos();
            asleep_since = Some(now);
            self.sleep(now, until, driver, &mut events)?;
        } else if !self.leaves_poll_to_host() {
            self.poll_files(0, 0, driver, &mut events)?;
        }
        self.core.counters.events.add(events.len());

        if !flags.contains(Flags::FILES) {
            self.disable_reported(&events, flags);
            events.clear();
        }
        if let Timeout::JumpTo(deadline) = timeout
            && events.is_empty()
            && !self.has_ready_work(flags)
        {
            clock.advance_to(deadline);
        }
        if driver.runs_rust() {
            let now = clock.real.nanos();
            clock.note(now);
            if let Some(since) = asleep_since {
                self.core.counters.idle.update(|idle| idle + Duration::from_nanos(now - since));
            }
        }
        Ok(events)
    }

    /// Blocks from `now` to `until` at most, after a spin if the settings ask for one.
    #[inline(always)]
    fn sleep(
        &self,
        mut now: Nanos,
        until: Nanos,
        driver: &Driver<'_>,
        events: &mut EventList,
    ) -> io::Result<()> {
        if !self.config().spin_before_sleep.is_zero() {
            match self.spin(now, until, driver, events)? {
                ControlFlow::Break(()) => return Ok(()),
                ControlFlow::Continue(later) => now = later,
            }
        }
        self.tasks().inbox().listen();
        self.poll_files(now, until, driver, events)
    }

    /// Polls without blocking, for as long as `spin_before_sleep` allows. Returns `Break` if the
    /// wait is over, and otherwise `Continue` with the current time.
    #[inline(never)]
    fn spin(
        &self,
        mut now: Nanos,
        until: Nanos,
        driver: &Driver<'_>,
        events: &mut EventList,
    ) -> io::Result<ControlFlow<(), Nanos>> {
        let (clock, inbox) = (self.clock(), self.tasks().inbox());
        // Spin only after a busy turn, and on real time. If the inbox is pending already, the spin
        // could not tell when another item arrives.
        if !self.core.was_busy.get() || clock.is_manual() || inbox.is_pending() {
            return Ok(ControlFlow::Continue(now));
        }
        // A signal handler may call `aeStop`. A signal interrupts only a poll that blocks, so the
        // spin has to check for the stop itself.
        let was_stopped = self.is_stopped();
        let end = now.saturating_add(nanos(self.config().spin_before_sleep));
        while now < end {
            self.poll_files(0, 0, driver, events)?;
            now = clock.real.nanos();
            // Another thread's wake does not appear in `events`, so check the inbox too.
            let has_work = !events.is_empty() || inbox.is_pending();
            if has_work || now >= until || self.is_stopped() != was_stopped {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(now))
    }
}
