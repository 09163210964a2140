//! The platform code: level-triggered registration on mio, and system calls.

#![allow(unsafe_code)]

// `selector` is the file for the call that mio waits in on this system. All three files define
// the same items.
#[cfg_attr(mio_unsupported_force_poll_poll, path = "poll.rs")]
#[cfg_attr(
    not(mio_unsupported_force_poll_poll),
    cfg_attr(any(target_os = "linux", target_os = "illumos"), path = "epoll.rs"),
    cfg_attr(not(any(target_os = "linux", target_os = "illumos")), path = "kqueue.rs")
)]
mod selector;

#[cfg(feature = "process")]
pub(crate) mod child;
mod clock;
pub(crate) mod connect;
pub(crate) mod datagram;
pub(crate) mod false_report;
pub(crate) mod fd;
#[cfg(feature = "capi")]
pub(crate) mod foreign;
mod fork;
mod poll_waker;
mod poller;
#[cfg(feature = "signal")]
pub(crate) mod signal;
#[cfg(any(target_os = "linux", feature = "process"))]
pub(crate) mod sigpipe;
pub(crate) mod socket;
mod token;

pub(crate) use clock::Stopwatch;
pub(crate) use fork::Process;
pub(crate) use poll_waker::PollWaker;
pub use poller::Backend;
pub(crate) use poller::{EventList, Poller, Wait};
pub(crate) use selector::SPLITS_HANG_UP;
pub(crate) use token::Token;

bitflags::bitflags! {
    /// What a descriptor is watched for, or was reported with.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Events: u8 {
        const READ = 1;
        const WRITE = 2;
        /// The peer will send no more. Unlike `READ`, unread input does not raise it.
        const PEER_CLOSED = 4;
        /// An error, or the end of both directions. Unlike the others, a half-close does
        /// not raise it.
        const HANG_UP = 8;
        /// What an error or a hang-up is reported as.
        const FAILED = 15;
        /// Not an event: in an interest, it asks for edge triggering in place of level triggering.
        const EDGE = 16;
        /// Nothing more can be sent. Only kqueue reports it, and `join_ends` removes it.
        const WRITE_CLOSED = 32;
        /// In an interest, this asks to hear of urgent data and of the peer's FIN: the two points
        /// at which a read stops short although the socket stays readable. Urgent data is reported
        /// as `BOUNDARY`, and the FIN as `PEER_CLOSED`. Only epoll supports it.
        const BOUNDARY = 64;
    }
}

impl Events {
    /// Turns kqueue's reports into what epoll would report. kqueue reports the end of each
    /// direction separately, perhaps in different waits, so `ended` remembers them. An interest
    /// in `HANG_UP` is met once both directions have ended.
    #[inline]
    pub(crate) fn join_ends(self, interest: Self, ended: &mut Self) -> Self {
        const BOTH: Events = Events::PEER_CLOSED.union(Events::WRITE_CLOSED);
        *ended |= self & BOTH;
        let is_over = if interest.contains(Self::HANG_UP) {
            *ended == BOTH
        } else {
            // The writing end of a pipe has only this direction, so its end counts as a hang-up.
            self.contains(Self::WRITE_CLOSED)
        };
        if is_over { Self::FAILED } else { self - Self::WRITE_CLOSED }
    }
}

/// What kqueue reports, modelled so that it runs on every system.
#[cfg(test)]
mod tests {
    use super::Events;

    const READ_END: Events = Events::READ.union(Events::PEER_CLOSED);
    const WRITE_END: Events = Events::WRITE.union(Events::WRITE_CLOSED);

    #[test]
    fn a_hang_up_is_the_end_of_both_directions_in_either_order() {
        for (first, second) in [(READ_END, WRITE_END), (WRITE_END, READ_END)] {
            let ended = &mut Events::empty();
            assert!(!first.join_ends(Events::HANG_UP, ended).contains(Events::HANG_UP));
            assert!(!first.join_ends(Events::HANG_UP, ended).contains(Events::HANG_UP));
            assert_eq!(second.join_ends(Events::HANG_UP, ended), Events::FAILED);
        }
    }

    #[test]
    fn for_other_interests_the_end_of_writing_is_a_failure_and_a_half_close_is_not() {
        assert_eq!(WRITE_END.join_ends(Events::WRITE, &mut Events::empty()), Events::FAILED);
        assert_eq!(READ_END.join_ends(Events::READ, &mut Events::empty()), READ_END);
    }
}
