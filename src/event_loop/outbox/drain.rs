//! Sending what is left when the loop shuts down.

use std::time::{Duration, Instant};
use std::{io, thread};

use super::Outbox;
use crate::event_loop::turn::Driver;
use crate::event_loop::{Flags, Handle};
use crate::sys::Wait;

/// How often a closed loop, which has no timers, checks for changes that raise no event.
const CHECK_PERIOD: Duration = Duration::from_millis(10);

pub(in crate::event_loop) fn deadline_after(timeout: Duration) -> Wait {
    Instant::now().checked_add(timeout).map_or(Wait::Forever, Wait::Until)
}

fn has_passed(deadline: Wait) -> bool {
    deadline <= Wait::Until(Instant::now())
}

impl Outbox {
    /// Whether there is output that may yet be sent.
    pub(in crate::event_loop) fn is_draining(&self, el: &Handle) -> bool {
        if self.unsent() == 0 {
            return false;
        }
        // Held output can leave only if some of the user's work may yet make the hooks commit.
        let may_commit =
            !el.is_closed() && (el.timers().has_user_timers() || el.tasks().has_work());
        !self.barrier.is_held.get() || may_commit
    }

    /// Takes turns until a whole one neither has output nor sends any.
    pub(in crate::event_loop) fn drain(
        &self,
        el: &Handle,
        flags: Flags,
        deadline: Wait,
    ) -> io::Result<()> {
        loop {
            let was_draining = self.is_draining(el);
            let sends_before = self.sends.get();
            let wait =
                if el.is_closed() { deadline.min(deadline_after(CHECK_PERIOD)) } else { deadline };
            el.take_turn(flags, &mut Driver::Drain(wait))?;
            // The last timer or task may have made a commit possible, which takes one more round.
            let needs_another_turn =
                was_draining || self.is_draining(el) || self.sends.get() != sends_before;
            if has_passed(deadline) || !needs_another_turn {
                return Ok(());
            }
        }
    }

    /// Sends what is left on a closed loop. Then it discards input until the peers have all the
    /// output and have been silent for `quiet_period`. Input that meets a closed descriptor
    /// draws a reset, which can destroy a reply that is still on its way.
    pub(in crate::event_loop) fn drain_and_linger(
        &self,
        el: &Handle,
        deadline: Wait,
        quiet_period: Duration,
    ) -> io::Result<()> {
        if self.unsent() > 0 && !thread::panicking() {
            self.drain(el, Flags::FILES | Flags::BEFORE_SLEEP, deadline)?;
        }
        let has_interest = || el.core.files.borrow().has_interest();
        // A signal or another thread can end a wait early, so silence is judged by the time.
        let mut wait = deadline.min(deadline_after(quiet_period));
        loop {
            let has_files = has_interest() || self.has_listed();
            if has_files && el.take_turn(Flags::FILES, &mut Driver::Linger(wait))? > 0 {
                wait = deadline.min(deadline_after(quiet_period));
            } else if !has_files || has_passed(wait) {
                if !el.sources().any(|source| source.is_delivering()) {
                    return Ok(());
                }
                wait = deadline.min(deadline_after(CHECK_PERIOD));
                if !has_interest() {
                    thread::sleep(CHECK_PERIOD);
                }
            }
            if has_passed(deadline) {
                return Ok(());
            }
        }
    }
}
