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
    /// True under a host on a kernel where a socket that was read empty needs no further poll.
    pub(super) trusts_short_reads: Cell<bool>,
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
        events: Events,
        is_emptied: bool,
        control_calls: u64,
    },
    /// These are not followed up, since they share the cost of the extra poll.
    #[default]
    Several,
}

impl Readiness {
    #[inline]
    pub(in crate::event_loop) fn note_poll(&self, reported: &EventList, control_calls: u64) {
        self.last_poll.set(match reported[..] {
            [] => LastPoll::Nothing,
            [(token, events)] => LastPoll::One { token, events, is_emptied: false, control_calls },
            _ => LastPoll::Several,
        });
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
        if self.core.guest.trusts_short_reads.get() { Events::BOUNDARY } else { Events::empty() }
    }

    /// A read has returned less than there was room for. Unless the poll reported a boundary,
    /// the socket is now empty.
    #[inline]
    pub(crate) fn note_short_read(&self, registration: &Registration) {
        let guest = &self.core.guest;
        let mut last_poll = guest.last_poll.get();
        if registration.interest().contains(Events::BOUNDARY)
            && let LastPoll::One { token, events: Events::READ, is_emptied, .. } = &mut last_poll
            && token.index() == registration.slot()
        {
            *is_emptied = true;
            guest.last_poll.set(last_poll);
        }
    }

    /// Whether all readiness from now on is sure to wake the host.
    pub(crate) fn is_last_poll_used_up(&self) -> bool {
        let files = self.core.files.borrow();
        match self.core.guest.last_poll.get() {
            LastPoll::Nothing => true,
            // The kernel wakes nobody for a change of interest in a descriptor that it has just
            // reported, so there must have been none.
            LastPoll::One { token, is_emptied, control_calls, .. } => {
                files.source(token).is_none()
                    || (is_emptied && control_calls == files.control_calls())
            }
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
