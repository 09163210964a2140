//! What stands in for `guest.rs` in a build without the tokio bridge. No other executor can
//! then run tasks between the turns, so there is no budget but the loop's own.

use std::task::{Context, Poll};

#[inline]
pub(super) fn is_host_budget_spent() -> bool {
    false
}

#[inline]
pub(super) fn poll_host_budget(_: &mut Context<'_>) -> Poll<()> {
    Poll::Ready(())
}

#[inline]
pub(super) fn spend_host_budget(_: &mut Context<'_>) {}
