//! Sending what is left when the loop shuts down.

use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::Outbox;
use crate::event_loop::turn::Driver;
use crate::event_loop::{Flags, Handle};
use crate::linger::{Linger, Progress, Step};
use crate::sys::Wait;
use crate::tables::clock::{NEVER, nanos};

/// How often a closed loop, which has no timers, checks for changes that raise no event.
const CHECK_PERIOD: Duration = Duration::from_millis(10);

pub(in crate::event_loop) fn deadline_after(timeout: Duration) -> Wait {
    Instant::now().checked_add(timeout).map_or(Wait::Forever, Wait::Until)
}

fn has_passed(deadline: Wait) -> bool {
    deadline <= Wait::Until(Instant::now())
}

/// How long a closed loop waits for peers that have all their output, but may still be sending.
#[derive(Clone, Copy)]
pub(in crate::event_loop) struct PeerWait {
    /// The wait ends once every peer has been silent this long.
    pub(in crate::event_loop) quiet_period: Duration,
    /// It also ends after this long, even if some peer goes on sending.
    pub(in crate::event_loop) longest: Duration,
}

impl Outbox {
    /// Whether there is output that may yet be sent.
    pub(in crate::event_loop) fn is_draining(&self, el: &Handle) -> bool {
        if self.unsent() == 0 {
            return false;
        }
        // Output that the barrier holds can leave only after a round of hooks commits. Once a round
        // has refused, only a timer or task of the user's can change that.
        let may_commit =
            !el.is_closed() && (el.timers().has_user_timers() || el.tasks().has_work());
        !self.barrier.is_held.get() || may_commit
    }

    /// Takes turns until `deadline`, or until a turn begins and ends with no output that may yet be
    /// sent, and sends nothing.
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
            Driver::Drain(wait).take_turn(el, flags)?;
            // The last timer or task may have made a commit possible, which takes one more round.
            let needs_another_turn =
                was_draining || self.is_draining(el) || self.sends.get() != sends_before;
            if has_passed(deadline) || !needs_another_turn {
                return Ok(());
            }
        }
    }

    /// Like `drain_and_linger`, but gives up on each socket at its own drain timeout.
    pub(in crate::event_loop) fn drain_within_timeouts(
        &self,
        el: &Handle,
        mut peers: PeerWait,
    ) -> io::Result<()> {
        let start = Instant::now();
        let mut by_timeout = BTreeMap::<Duration, Vec<_>>::new();
        for source in el.sources() {
            let timeout = source.drain_timeout().unwrap_or(el.config().limits.drain_timeout);
            by_timeout.entry(timeout).or_default().push(Rc::downgrade(&source));
        }
        for (timeout, sources) in by_timeout {
            let deadline = deadline_after(timeout.saturating_sub(start.elapsed()));
            self.drain_closed(el, deadline)?;
            let lingering_since = Instant::now();
            self.linger(el, deadline, peers)?;
            // The peers get their time once in all, and not again for each timeout.
            peers.longest = peers.longest.saturating_sub(lingering_since.elapsed());
            if !has_passed(deadline) {
                // Every socket has finished.
                break;
            }
            for source in sources.iter().filter_map(Weak::upgrade) {
                source.abort();
            }
        }
        Ok(())
    }

    /// Sends what is left on a closed loop. Then it does one lingering close for all of the
    /// loop's sockets together, in real time, as a closed loop has no timers.
    pub(in crate::event_loop) fn drain_and_linger(
        &self,
        el: &Handle,
        deadline: Wait,
        peers: PeerWait,
    ) -> io::Result<()> {
        self.drain_closed(el, deadline)?;
        self.linger(el, deadline, peers)
    }

    fn drain_closed(&self, el: &Handle, deadline: Wait) -> io::Result<()> {
        if self.unsent() > 0 && !thread::panicking() {
            self.drain(el, Flags::FILES | Flags::BEFORE_SLEEP, deadline)?;
        }
        Ok(())
    }

    fn linger(&self, el: &Handle, deadline: Wait, peers: PeerWait) -> io::Result<()> {
        let quiet_period = peers.quiet_period;
        let clock = el.clock();
        let end = match deadline {
            Wait::No => 0,
            Wait::Until(instant) => clock.nanos_at(instant),
            Wait::Forever => NEVER,
        };
        let has_interest = || el.core.files.borrow().has_interest();
        let is_delivering = || el.sources().any(|source| source.is_delivering());
        let last_for_peers = deadline_after(peers.longest);
        let mut linger = Linger::watched(clock.real.nanos(), end);
        let mut delay = quiet_period;
        loop {
            let has_files = has_interest() || self.has_listed() || self.has_unwatched();
            let wait = deadline.min(deadline_after(delay));
            if has_files && Driver::Linger(wait).take_turn(el, Flags::FILES)? > 0 {
                if has_passed(deadline) || (has_passed(last_for_peers) && !is_delivering()) {
                    return Ok(());
                }
                linger = linger.note_activity(clock.real.nanos(), 0);
                delay = quiet_period;
                continue;
            }
            // With no socket left to watch, there is no peer whose silence has to be awaited.
            let progress = Progress { has_sent_all: true, is_peer_done: !has_interest() };
            let now = clock.real.nanos();
            match linger.next_step(now, nanos(quiet_period), progress, is_delivering) {
                Step::Wait(time) => delay = Duration::from_nanos(time).min(CHECK_PERIOD),
                Step::Close | Step::TimedOut => return Ok(()),
            }
            if !has_interest() {
                thread::sleep(delay);
            }
        }
    }
}
