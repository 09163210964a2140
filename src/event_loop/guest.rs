//! The loop as the guest of another executor, whose tasks run between its turns.
//!
//! A build without the tokio bridge has `guest/absent.rs` in place of this file.

use std::cell::Cell;
use std::io;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::Handle;

/// Whether the task that the host is polling has budget left.
type HasBudget = fn() -> bool;
/// Spends a unit of that budget. If there is none, the task is woken later.
type SpendBudget = fn(&mut Context<'_>) -> Poll<()>;

thread_local! {
    static HOST_BUDGET: Cell<Option<(HasBudget, Option<SpendBudget>)>> = const { Cell::new(None) };
}

impl Handle {
    /// Counts the loop as running, between turns too, until the guard is dropped.
    pub(crate) fn become_guest(&self, has_budget: HasBudget, spend: SpendBudget) -> impl Drop {
        let outer = HOST_BUDGET.replace(Some((has_budget, Some(spend))));
        let running =
            (self.wake_host_afterwards(), self.start_running(), self.tasks().budget.set_aside());
        scopeguard::guard(running, move |_running| {
            self.set_idle_host(None);
            HOST_BUDGET.set(outer);
        })
    }

    /// Takes a [`turn`](Self::turn). Also returns whether a timer came due.
    pub(crate) fn turn_as_guest(&self) -> io::Result<(usize, bool)> {
        let deadline = self.next_deadline();
        // Callbacks are not tasks of the host, and have no budget.
        let outer = HOST_BUDGET.get();
        HOST_BUDGET.set(outer.map(|(has_budget, _)| (has_budget, None)));
        scopeguard::defer!(HOST_BUDGET.set(outer));
        let processed = self.turn()?;
        Ok((processed, deadline.is_some_and(|deadline| deadline <= self.clock().latest())))
    }

    /// Whether the next turn is due without any event.
    pub(crate) fn is_guest_busy(&self) -> bool {
        let is_busy = self.next_timeout() == Some(Duration::ZERO);
        // This host hears of new work through its waker, which costs no system call.
        self.core.host.is_waiting.set(false);
        is_busy
    }

    /// Has `host` woken, once, when this thread gives the loop work.
    pub(crate) fn set_idle_host(&self, host: Option<Waker>) {
        self.core.host.task.set(host);
    }

    /// Has [`poll_fd`](Self::poll_fd) turn readable at the nearest timer. Where the
    /// system cannot, returns how long the host may wait.
    pub(crate) fn alarm_host(&self) -> io::Result<Option<Duration>> {
        let Some(deadline) = self.next_deadline() else { return Ok(None) };
        let deadline = self.clock().instant_at(deadline);
        self.core.files.borrow_mut().poller.set_alarm(deadline)
    }

    /// How far a manual clock would jump if the loop went to sleep now.
    pub(crate) fn next_jump(&self) -> Option<Duration> {
        let deadline = self.next_deadline().filter(|_| self.timers().may_jump())?;
        Some(Duration::from_nanos(deadline.saturating_sub(self.clock().now())))
    }

    pub(crate) fn count_idle(&self, asleep: Duration) {
        self.core.counters.idle.update(|idle| idle + asleep);
    }

    /// Polls a future that is not a task of the loop, with the budget and the extra polls of one.
    pub(crate) fn poll_like_a_task<T>(&self, mut poll: impl FnMut() -> Poll<T>) -> Poll<T> {
        let budget = &self.tasks().budget;
        let _outer = budget.set_aside();
        budget.refill();
        match poll() {
            Poll::Pending if budget.has_refused() => budget.poll_with_quotas(poll),
            polled => polled,
        }
    }

    /// Runs the hooks and the flush once more, if there is output.
    pub(crate) fn flush_as_guest(&self) {
        if self.check_open().is_ok() {
            self.flush_before_leaving();
        }
    }
}

/// A turn is one poll to the host, so the loop's tasks all draw on one budget of the host's. Once
/// that is spent, the host's sockets and channels would refuse every other task.
#[inline]
pub(super) fn is_host_budget_spent() -> bool {
    HOST_BUDGET.get().is_some_and(|(has_budget, _)| !has_budget())
}

/// Pending if the caller is a task of the host, and has spent the host's budget.
#[inline]
pub(super) fn poll_host_budget(cx: &mut Context<'_>) -> Poll<()> {
    match HOST_BUDGET.get() {
        Some((has_budget, Some(spend))) if !has_budget() => spend(cx),
        _ => Poll::Ready(()),
    }
}

/// Makes a task of the host pay for an operation of the loop's, as for one of the host's own.
#[inline]
pub(super) fn spend_host_budget(cx: &mut Context<'_>) {
    if let Some((_, Some(spend))) = HOST_BUDGET.get() {
        let _ = spend(cx);
    }
}
