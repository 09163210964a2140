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
    /// True if new input wakes the host even on a descriptor that the last poll reported.
    pub(super) signals_every_arrival: Cell<bool>,
    /// The number of the present turn, if the host has seen no event since the previous one began.
    pub(super) quiet_turn: Cell<Option<u64>>,
    /// Goes up whenever input may have waited a long time for a poll. See `ReadEpoch`.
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
    /// The loop does not track whether these descriptors are emptied, and always makes the extra
    /// poll. Its cost is small when it is spread over several descriptors.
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

    /// The kernel does not wake the host for a change of interest in a descriptor that it has just
    /// reported. So after such a change, the loop must make the extra poll.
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

/// A reader's copy of `Readiness::epoch`, from the last time that it looked.
#[derive(Default)]
pub(crate) struct ReadEpoch(Cell<u16>);

impl ReadEpoch {
    /// True, once, if the reader should ask the kernel although no event has reached it.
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

    /// A read has returned less than there was room for. The socket is then empty, unless the read
    /// stopped at urgent data or a FIN. With `BOUNDARY` in the interest the poll would have
    /// reported those, and the outcome is `Unknown` already.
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

    /// Whether nothing that the last poll reported can still be ready. Any readiness is then new,
    /// and so is sure to wake the host.
    pub(crate) fn is_last_poll_used_up(&self) -> bool {
        match self.core.guest.last_poll.get() {
            LastPoll::Nothing | LastPoll::One { outcome: Outcome::Emptied, .. } => true,
            LastPoll::One { token, .. } => self.core.files.borrow().source(token).is_none(),
            LastPoll::Several => false,
        }
    }

    /// Whether this turn can skip its poll, and leave that to the host's wait. The turn must have
    /// no work ready and no timer due, because a `timeout` relies on a real poll before it gives
    /// up.
    #[inline]
    pub(in crate::event_loop) fn leaves_poll_to_host(&self) -> bool {
        self.core.guest.quiet_turn.get() == Some(self.turns())
            && self.is_last_poll_used_up()
            && !self.has_ready_work(Flags::FULL_TURN)
            && self.next_deadline().is_none_or(|deadline| deadline > self.clock().now())
    }
}
