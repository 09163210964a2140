//! What stands in for `foreign.rs` in a build without the C library. It holds nothing, and
//! each call compiles to nothing.

use super::{Builder, Flags, Handle, Phase};
use crate::sys::{Events, Token};
use crate::tables::clock::{NEVER, Nanos};

#[derive(Default)]
pub(super) struct Foreign(());

/// It has no values, as no C program can take a turn.
pub(super) enum Driver {}

impl Foreign {
    #[inline]
    pub(super) fn config(&self) -> Option<&Builder> {
        None
    }

    #[inline]
    pub(super) fn run_hook(&self, _: &Handle, _: Phase) {}

    #[inline]
    pub(super) fn run_hook_for_barrier(&self, _: &Handle) {}

    #[inline]
    pub(super) fn owns(&self, _: Token) -> bool {
        false
    }

    #[inline]
    pub(super) fn run_file_handlers(&self, _: &Handle, _: Token, _: Events) {}

    #[inline]
    pub(super) fn run_timers(&self, _: &Handle) -> usize {
        0
    }

    #[inline]
    pub(super) fn descriptors(&self) -> usize {
        0
    }

    #[inline]
    pub(super) fn next_deadline(&self) -> Nanos {
        NEVER
    }

    #[inline]
    pub(super) fn dont_wait(&self) -> bool {
        false
    }

    #[inline]
    pub(super) fn is_stopped(&self) -> bool {
        false
    }

    #[inline]
    pub(super) fn clear_stop(&self) {}

    #[inline]
    pub(super) fn disable(&self, _: Token) {}

    #[inline]
    pub(super) fn enable_all(&self) {}
}

impl Driver {
    #[inline]
    pub(super) fn runs_rust(&self) -> bool {
        match *self {}
    }

    #[inline]
    pub(super) fn may_sleep(&self, _: &Handle, _: Flags) -> bool {
        match *self {}
    }
}
