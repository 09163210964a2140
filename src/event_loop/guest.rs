//! The loop as the guest of another executor, whose tasks run between its turns.
//!
//! A build without the tokio bridge has `guest/absent.rs` in place of this file.

mod readiness;

use std::cell::Cell;
use std::io;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

pub(crate) use readiness::ReadEpoch;
pub(super) use readiness::Readiness;

use super::Handle;
use crate::unwind::FirstPanic;

/// The host's limit on the operations that a task may complete in one poll.
pub(crate) struct HostBudget {
    /// Whether the task that the host is polling has budget left.
    pub(crate) has_some: fn() -> bool,
    /// Spends a unit. If there is none, the task is woken later.
    pub(crate) spend: fn(&mut Context<'_>) -> Poll<()>,
    /// Called before each poll of a task of the loop.
    pub(crate) refill: fn(),
}

/// What a guest's turn did.
pub(crate) struct GuestTurn {
    pub(crate) processed: usize,
    pub(crate) had_due_timer: bool,
}

thread_local! {
    static HOST_BUDGET: Cell<Option<&'static HostBudget>> = const { Cell::new(None) };
    /// True during a turn, whose callbacks are not tasks of the host and so spend no budget.
    static IS_IN_TURN: Cell<bool> = const { Cell::new(false) };
    static BEFORE_DISPATCH: Cell<Option<fn()>> = const { Cell::new(None) };
}

impl Handle {
    /// Counts the loop as running, between turns too, until the guard is dropped.
    pub(crate) fn become_guest(
        &self,
        budget: &'static HostBudget,
        signals_every_arrival: bool,
    ) -> impl Drop {
        let outer = HOST_BUDGET.replace(Some(budget));
        self.core.guest.signals_every_arrival.set(signals_every_arrival);
        let running =
            (self.wake_host_afterwards(), self.start_running(), self.tasks().budget.set_aside());
        scopeguard::guard(running, move |_running| {
            self.clear_idle_host();
            self.core.guest.signals_every_arrival.set(false);
            HOST_BUDGET.set(outer);
        })
    }

    /// Until the guard is dropped, `turn_as_guest` calls `hook` before it dispatches each ready
    /// descriptor.
    pub(crate) fn call_before_each_dispatch(&self, hook: fn()) -> impl Drop {
        scopeguard::guard(BEFORE_DISPATCH.replace(Some(hook)), |outer| BEFORE_DISPATCH.set(outer))
    }

    /// Takes a [`turn`](Self::turn). `has_events` says whether the host has seen
    /// [`poll_fd`](Self::poll_fd) readable since the last one began.
    pub(crate) fn turn_as_guest(&self, has_events: bool) -> io::Result<GuestTurn> {
        let deadline = self.next_deadline();
        self.core.guest.quiet_turn.set((!has_events).then(|| self.turns() + 1));
        IS_IN_TURN.set(true);
        scopeguard::defer!(IS_IN_TURN.set(false));
        let processed = self.turn()?;
        let had_due_timer = deadline.is_some_and(|deadline| deadline <= self.clock().latest());
        Ok(GuestTurn { processed, had_due_timer })
    }

    /// Whether the next turn is due without any event.
    pub(crate) fn is_guest_busy(&self) -> bool {
        let is_busy = self.next_timeout() == Some(Duration::ZERO);
        // `next_timeout` has arranged for new work to make `poll_fd` readable. Undo that: this host
        // hears of new work through its waker, which costs no system call.
        self.core.host.is_waiting.set(false);
        is_busy
    }

    /// Arranges for `host` to be woken, once, when this thread gives the loop work.
    pub(crate) fn set_idle_host(&self, host: Waker) {
        self.core.host.task.set(Some(host));
    }

    /// Undoes `set_idle_host`. Returns false if the host has been woken already.
    pub(crate) fn clear_idle_host(&self) -> bool {
        self.core.host.task.take().is_some()
    }

    /// Makes [`poll_fd`](Self::poll_fd) turn readable at the nearest timer. Where the
    /// system cannot do that, returns how long the host may wait.
    pub(crate) fn set_alarm_for_host(&self) -> io::Result<Option<Duration>> {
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

    /// Polls a future that is not a task of the loop as if it were one. It gets a fresh budget, and
    /// if it spends that, the extra polls that keep its inner futures from starving.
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

    /// Closes the loop, and drops its tasks, timers and handlers. Its sockets go on sending.
    pub(crate) fn drop_leftovers(&self, panics: &mut FirstPanic) {
        if !self.is_inherited() {
            let _running = self.start_running();
            self.close(panics);
        }
    }
}

#[inline]
pub(super) fn before_dispatch() {
    if let Some(hook) = BEFORE_DISPATCH.get()
        && IS_IN_TURN.get()
    {
        hook();
    }
}

/// Refills the host's budget before a task of the loop is polled. The host counts a whole turn as
/// one poll. So all the loop's tasks would otherwise draw on one budget, and the host's sockets and
/// channels would return `Pending` to them once it was spent.
#[inline]
pub(super) fn refill_host_budget() {
    if let Some(budget) = HOST_BUDGET.get() {
        (budget.refill)();
    }
}

/// The host's budget, if the caller is one of the host's tasks.
#[inline]
fn callers_budget() -> Option<&'static HostBudget> {
    HOST_BUDGET.get().filter(|_| !IS_IN_TURN.get())
}

/// Pending if the caller is a task of the host, and has spent the host's budget.
#[inline]
pub(super) fn poll_host_budget(cx: &mut Context<'_>) -> Poll<()> {
    match callers_budget() {
        Some(budget) if !(budget.has_some)() => (budget.spend)(cx),
        _ => Poll::Ready(()),
    }
}

/// Makes a task of the host pay for an operation of the loop's, as for one of the host's own.
#[inline]
pub(super) fn spend_host_budget(cx: &mut Context<'_>) {
    if let Some(budget) = callers_budget() {
        let _ = (budget.spend)(cx);
    }
}
