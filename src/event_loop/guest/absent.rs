//! What stands in for `guest.rs` in a build without the tokio bridge. No other executor can then
//! run tasks between the turns, so there is no budget but the loop's own, and every turn polls.

use std::task::{Context, Poll};

use super::{Handle, Registration};
use crate::sys::{EventList, Events};

#[inline]
pub(super) fn before_dispatch() {}

#[inline]
pub(super) fn refill_host_budget() {}

#[inline]
pub(super) fn poll_host_budget(_: &mut Context<'_>) -> Poll<()> {
    Poll::Ready(())
}

#[inline]
pub(super) fn spend_host_budget(_: &mut Context<'_>) {}

#[derive(Default)]
pub(super) struct Readiness {}

impl Readiness {
    #[inline]
    pub(super) fn note_poll(&self, _: &EventList) {}

    #[inline]
    pub(super) fn note_interest_change(&self, _: &Registration) {}
}

#[derive(Default)]
pub(crate) struct ReadEpoch {}

impl ReadEpoch {
    #[inline]
    pub(crate) fn catch_up(&self, _: &Handle) -> bool {
        false
    }
}

impl Handle {
    #[inline]
    pub(crate) fn extra_read_interest(&self) -> Events {
        Events::empty()
    }

    #[inline]
    pub(crate) fn note_short_read(&self, _: &Registration) {}

    #[inline]
    pub(crate) fn note_emptied(&self, _: &Registration) {}

    #[inline]
    pub(super) fn leaves_poll_to_host(&self) -> bool {
        false
    }
}
