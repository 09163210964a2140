//! tokio's budget, which makes a task yield after 128 operations in one poll.
//!
//! To tokio a whole turn is one poll, so all the loop's tasks would draw on one budget. tokio has
//! no call that refills a budget. But the guard from `poll_proceed`, when it is dropped, puts the
//! budget back to what it was before that call.

use std::cell::Cell;
use std::task::{Context, Poll, Waker};

use tokio::task::coop::{self, RestoreOnPending};

use crate::event_loop::guest::HostBudget;

pub(super) const HOST_BUDGET: HostBudget =
    HostBudget { has_some: coop::has_budget_remaining, spend, refill };

thread_local! {
    /// During a turn: the guard that restores the budget with which the turn began.
    static AT_TURN_START: Cell<Option<RestoreOnPending>> = const { Cell::new(None) };
}

/// Returns a guard whose drop gives back all the budget that was spent meanwhile, or `None` if no
/// budget is left.
pub(super) fn restore_on_drop() -> Option<RestoreOnPending> {
    match coop::poll_proceed(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(guard) => Some(guard),
        Poll::Pending => None,
    }
}

/// Until the guard is dropped, each poll of a task of the loop starts with the present budget.
pub(super) fn refill_for_each_task() -> impl Drop {
    AT_TURN_START.set(restore_on_drop());
    scopeguard::guard((), |()| AT_TURN_START.set(None))
}

fn refill() {
    if let Some(guard) = AT_TURN_START.take() {
        drop(guard);
        AT_TURN_START.set(restore_on_drop());
    }
}

fn spend(cx: &mut Context<'_>) -> Poll<()> {
    coop::poll_proceed(cx).map(|unit| unit.made_progress())
}
