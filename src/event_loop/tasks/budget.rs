//! Makes a task yield even if its operations never have to wait.
//!
//! Once a task has spent its budget, its operations are refused, and it waits for the next
//! turn. That alone would starve a future that the task polls after a busy one. So the task
//! first gets a few extra polls. In those, each refusal grants a small quota to whichever
//! future comes next.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use super::Tasks;
use crate::event_loop::guest;
use crate::tables::tasks::is_task_waker;

/// What an operation takes from the budget.
#[derive(Clone, Copy)]
pub(crate) enum Cost {
    /// Cheap, so that one task can write to thousands of peers before a flush.
    Buffered = 1,
    SystemCall = 32,
}

const CALL: u32 = Cost::SystemCall as u32;
/// A task may make 127 calls in its first poll, and one more in the extra poll.
const BUDGET: u32 = 127 * CALL;
/// The extra polls of one task grant, in all, between this many quotas and twice as many. If more
/// futures than that were refused, a single extra poll gives each of them one.
const QUOTAS: u32 = 16;
/// This many refusals in one poll suggest that another executor is retrying inside it.
const MANY_REFUSALS: u32 = 256;

#[derive(Default)]
pub(in crate::event_loop) struct Budget {
    /// What the current poll may still spend. It is `None` outside the task step.
    left: Cell<Option<u32>>,
    /// How many operations have been refused in the current poll.
    refusals: Cell<u32>,
    /// How many futures get a quota in the current poll. It is zero in a first poll.
    quotas: Cell<u32>,
    random: Cell<u32>,
}

impl Budget {
    /// Clears the budget until the guard is dropped. A task step may be nested in another
    /// task's poll, which must get its own budget back.
    pub(in crate::event_loop) fn set_aside(&self) -> impl Drop {
        let outer = (self.left.take(), self.refusals.take(), self.quotas.take());
        scopeguard::guard(outer, |(left, refusals, quotas)| self.set(left, refusals, quotas))
    }

    #[inline]
    fn set(&self, left: Option<u32>, refusals: u32, quotas: u32) {
        self.left.set(left);
        self.refusals.set(refusals);
        self.quotas.set(quotas);
    }

    #[inline]
    pub(in crate::event_loop) fn refill(&self) {
        self.set(Some(BUDGET), 0, 0);
    }

    #[inline]
    pub(in crate::event_loop) fn has_refused(&self) -> bool {
        self.refusals.get() > 0
    }

    /// Returns a pseudo-random number below `bound`, in the same sequence on every run. It varies
    /// the quotas, because with fixed ones the same futures could be refused in every turn.
    fn jitter(&self, bound: u32) -> u32 {
        self.random.update(|last| last.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
        (self.random.get() >> 24) % bound
    }

    fn quota(&self) -> u32 {
        (3 + self.jitter(2)) * CALL
    }

    /// Makes the extra polls, after a pending poll in which an operation was refused. One poll
    /// reaches every future of a `join`, but a `FuturesUnordered` stops after two refusals, and
    /// so needs several.
    pub(in crate::event_loop) fn poll_with_quotas<T>(
        &self,
        mut poll: impl FnMut() -> Poll<T>,
    ) -> Poll<T> {
        let refused = self.refusals.get();
        let polls = ((QUOTAS + self.jitter(QUOTAS)) / refused).max(1);
        for _ in 0..polls {
            let first_quota = if refused == 1 { CALL } else { self.quota() };
            self.set(Some(first_quota), 0, refused);
            let polled = poll();
            if polled.is_ready() || self.refusals.get() <= 1 {
                return polled;
            }
        }
        Poll::Pending
    }

    /// Decides whether to refuse an operation, now that the budget is spent.
    #[cold]
    fn refuses(&self, cx: &Context<'_>, loop_id: usize) -> bool {
        let refusals = self.refusals.get().saturating_add(1);
        self.refusals.set(refusals);
        if refusals < self.quotas.get() {
            self.left.set(Some(self.quota()));
        } else if refusals >= MANY_REFUSALS
            && refusals.ilog2().is_multiple_of(2)
            && !is_task_waker(cx.waker(), loop_id)
        {
            // An executor inside the task retries without returning to the loop, so it must be let
            // through. A wide `select` looks the same, and must still yield. So stretches in which
            // operations pass alternate with stretches in which they are refused, each twice as
            // long as the last.
            return false;
        }
        // Waking at once makes an inner executor retry. It also makes `FuturesUnordered` stop,
        // and leave its other members for the next poll.
        cx.waker().wake_by_ref();
        true
    }
}

impl Tasks {
    /// Runs an operation that may complete at once, unless the task has spent its budget.
    #[inline(always)]
    pub(crate) fn budgeted<T>(
        &self,
        cx: &mut Context<'_>,
        cost: Cost,
        operation: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let budget = &self.budget;
        match budget.left.get() {
            Some(0) if budget.refuses(cx, self.table.loop_id) => return Poll::Pending,
            Some(_) => {}
            // The caller is not one of this loop's tasks. It may be a tokio task, and then tokio's
            // budget applies.
            None => ready!(guest::poll_host_budget(cx)),
        }
        let result = operation(cx);
        if result.is_ready() {
            match budget.left.get() {
                Some(left) => budget.left.set(Some(left.saturating_sub(cost as u32))),
                None => guest::spend_host_budget(cx),
            }
        }
        result
    }

    /// Charges the task for an operation that need not wait, and yields first if its budget is
    /// spent. A task that loops on that operation then cannot hold the thread.
    pub(crate) async fn spend(&self, cost: Cost) {
        poll_fn(|cx| self.budgeted(cx, cost, |_| Poll::Ready(()))).await;
    }
}
