//! How long the tasks, or the posted closures, of one turn may run.

use crate::event_loop::Handle;
use crate::tables::clock::Nanos;

/// How long a slice may run tasks that were runnable when it began. It is long, because ending
/// sooner gains little: the next poll would only report their descriptors again.
const INITIAL_TASKS_LIMIT: Nanos = 4_000_000;
/// How long a slice may run once it has reached tasks that were woken during it.
const CHAIN_LIMIT: Nanos = 500_000;
/// How long a slice may run even if a timer is due. Otherwise a timer that is always due would
/// starve the tasks.
const LEAST_SLICE: Nanos = 20_000;
/// The stride is the number of polls between two readings of the clock. It doubles while a whole
/// stride takes less than `QUICK_STRIDE`.
const FIRST_STRIDE: usize = 4;
const MAX_STRIDE: usize = 128;
const QUICK_STRIDE: Nanos = 10_000;
/// Under a manual clock a slice is a count, so that runs repeat exactly.
const MANUAL_SLICE: usize = 1024;

pub(super) struct Slice {
    /// How many tasks were runnable when the slice began.
    initial_tasks: usize,
    pub(super) done: usize,
    /// `check` next runs when `done` reaches this.
    next_check: usize,
    /// The clock is next read when `done` reaches this.
    next_look: usize,
    stride: usize,
    first_look: Option<Nanos>,
    last_look: Nanos,
}

impl Slice {
    pub(super) fn new(el: &Handle, initial_tasks: usize) -> Self {
        Self {
            initial_tasks,
            done: 0,
            next_check: if el.flushes_early() { 1 } else { FIRST_STRIDE },
            next_look: FIRST_STRIDE,
            stride: FIRST_STRIDE,
            first_look: None,
            last_look: 0,
        }
    }

    /// Makes a slice that reads the clock after its very first poll. It is for when the last slice
    /// ran out of time, as the polls are then likely to be slow.
    pub(super) fn watched(el: &Handle, initial_tasks: usize) -> Self {
        let now = el.clock().now();
        Self {
            initial_tasks,
            done: 0,
            next_check: 1,
            next_look: 1,
            stride: 1,
            first_look: Some(now),
            last_look: now,
        }
    }

    /// Counts one piece of work, and says whether another may follow.
    #[inline]
    pub(super) fn goes_on(&mut self, el: &Handle) -> bool {
        self.done += 1;
        self.done < self.next_check || self.check(el)
    }

    /// Checks the time and flushes early, where either is due. Returns whether the slice goes on.
    /// Both are behind `next_check`, so that `goes_on` usually makes only one comparison.
    #[inline(never)]
    fn check(&mut self, el: &Handle) -> bool {
        if self.done >= self.next_look && !self.has_time(el) {
            return false;
        }
        el.flush_between_tasks();
        self.next_check = if el.flushes_early() { self.done + 1 } else { self.next_look };
        true
    }

    fn has_time(&mut self, el: &Handle) -> bool {
        if el.clock().is_manual() {
            return self.done < MANUAL_SLICE.max(self.initial_tasks);
        }
        let now = el.clock().now();
        let is_quick = now - self.last_look < QUICK_STRIDE;
        self.stride = if is_quick { MAX_STRIDE.min(self.stride * 2) } else { 1 };
        self.next_look = self.done + self.stride;
        self.last_look = now;
        let limit = if self.done < self.initial_tasks { INITIAL_TASKS_LIMIT } else { CHAIN_LIMIT };
        let elapsed = now - *self.first_look.get_or_insert(now);
        elapsed < LEAST_SLICE || (elapsed < limit && el.due_deadline().is_none())
    }
}
