//! What a guest loop knows about its descriptors without polling them.
//!
//! The host's wait on `poll_fd` is edge-triggered: it ends for new events, but not for readiness
//! that the loop's last poll reported and nobody used up. So before the host sleeps, the loop
//! normally polls once more, and finds nothing. That poll can be left out when the last one is
//! known to be used up.

use std::cell::Cell;

use crate::event_loop::{Flags, Handle, Registration};
use crate::sys::{EventList, Events, Token};

#[derive(Default)]
pub(in crate::event_loop) struct Readiness {
    last_poll: Cell<LastPoll>,
    /// True under a host that new input wakes, even on a descriptor that was just reported.
    pub(super) signals_every_arrival: Cell<bool>,
    /// The number of a turn before which the host saw no event.
    pub(super) quiet_turn: Cell<Option<u64>>,
    /// Goes up whenever sockets may have had input for long without a poll.
    epoch: Cell<u16>,
}

/// What the last poll reported.
#[derive(Clone, Copy, Default)]
enum LastPoll {
    Nothing,
    One {
        token: Token,
        outcome: Outcome,
    },
    /// These are not followed up, since they share the cost of the extra poll.
    #[default]
    Several,
}

/// What has become of the one descriptor that a poll reported.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    /// It was only readable, and may still be.
    Readable,
    Emptied,
    Unknown,
}

impl Readiness {
    #[inline]
    pub(in crate::event_loop) fn note_poll(&self, reported: &EventList) {
        self.last_poll.set(match reported[..] {
            [] => LastPoll::Nothing,
            [(token, Events::READ)] => LastPoll::One { token, outcome: Outcome::Readable },
            [(token, _)] => LastPoll::One { token, outcome: Outcome::Unknown },
            _ => LastPoll::Several,
        });
    }

    /// The kernel wakes no host for a change of interest in a descriptor that it has just reported.
    pub(in crate::event_loop) fn note_interest_change(&self, registration: &Registration) {
        self.set_outcome(registration, Outcome::Unknown);
    }

    #[inline]
    fn set_outcome(&self, registration: &Registration, outcome: Outcome) {
        if let LastPoll::One { token, outcome: Outcome::Readable | Outcome::Emptied } =
            self.last_poll.get()
            && token.index() == registration.slot()
        {
            self.last_poll.set(LastPoll::One { token, outcome });
        }
    }
}

/// A stream's copy of `Readiness::epoch`, from the last time that it tried to read.
#[derive(Default)]
pub(crate) struct ReadEpoch(Cell<u16>);

impl ReadEpoch {
    /// True, once, if the stream should ask the kernel although no event has reached it.
    #[inline]
    pub(crate) fn catch_up(&self, el: &Handle) -> bool {
        let epoch = el.core.guest.epoch.get();
        self.0.replace(epoch) != epoch
    }
}

impl Handle {
    /// Makes the next read of each stream ask the kernel.
    pub(crate) fn mark_readiness_stale(&self) {
        self.core.guest.epoch.update(|epoch| epoch.wrapping_add(1));
    }

    /// What a TCP stream adds to `READ` in its interest.
    #[inline]
    pub(crate) fn extra_read_interest(&self) -> Events {
        if self.core.guest.signals_every_arrival.get() { Events::BOUNDARY } else { Events::empty() }
    }

    /// A read has returned less than there was room for. Unless the poll reported a boundary,
    /// the socket is now empty.
    #[inline]
    pub(crate) fn note_short_read(&self, registration: &Registration) {
        if registration.interest().contains(Events::BOUNDARY) {
            self.note_emptied(registration);
        }
    }

    /// The descriptor is known to have no input left.
    #[inline]
    pub(crate) fn note_emptied(&self, registration: &Registration) {
        if self.core.guest.signals_every_arrival.get() {
            self.core.guest.set_outcome(registration, Outcome::Emptied);
        }
    }

    /// Whether all readiness from now on is sure to wake the host.
    pub(crate) fn is_last_poll_used_up(&self) -> bool {
        match self.core.guest.last_poll.get() {
            LastPoll::Nothing | LastPoll::One { outcome: Outcome::Emptied, .. } => true,
            LastPoll::One { token, .. } => self.core.files.borrow().source(token).is_none(),
            LastPoll::Several => false,
        }
    }

    /// Whether the host's wait can stand in for this turn's poll. That takes a turn with nothing
    /// left to run, because timeouts count on a real poll before they give up.
    #[inline]
    pub(in crate::event_loop) fn leaves_poll_to_host(&self) -> bool {
        self.core.guest.quiet_turn.get() == Some(self.turns())
            && self.is_last_poll_used_up()
            && !self.has_ready_work(Flags::FULL_TURN)
            && self.next_deadline().is_none_or(|deadline| deadline > self.clock().now())
    }
}
