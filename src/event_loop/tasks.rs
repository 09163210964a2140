//! The loop's tasks and blocking jobs, as the rest of the crate uses them. `scheduler.rs` runs
//! them.

mod budget;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::num::NonZeroU32;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use budget::Budget;
pub(crate) use budget::Cost;

use super::Handle;
use crate::pool::{Pool, Purpose};
use crate::registry::{Inbox, Posted};
use crate::tables::clock::Nanos;
use crate::tables::host::Host;
use crate::tables::tasks::{BoxTask, Origin, Outcome, TaskTable};

/// A position that the run queue has yet to reach. See `Tasks::mark_queue`.
#[derive(Clone, Copy)]
pub(crate) struct QueueMark(NonZeroU32);

/// The tasks' slots and run queue, their budget, and what other threads have posted.
pub(crate) struct Tasks {
    /// Shared with a thread-local while the loop runs, so that wakers on this thread can queue
    /// their tasks directly.
    pub(super) table: Rc<TaskTable>,
    pub(super) budget: Budget,
    pub(super) posted: RefCell<VecDeque<Posted>>,
    /// The wakers of tasks that wait for the next turn.
    pub(super) deferred: RefCell<VecDeque<Waker>>,
    /// True if a deferred task yielded. False if all of them are expired timeouts that wait for the
    /// loop to catch up (see `has_caught_up`).
    pub(super) has_yielded: Cell<bool>,
    /// The loop has seen all that arrived before this time, and has run the tasks that it woke.
    pub(super) caught_up: Cell<Nanos>,
    /// How many tasks have left the run queue. It wraps.
    queue_position: Cell<u32>,
    pools: [OnceCell<Pool>; 2],
    is_closed: Cell<bool>,
}

impl Tasks {
    pub(super) fn new(inbox: Arc<Inbox>, host: Rc<Host>) -> io::Result<Self> {
        Ok(Self {
            table: Rc::new(TaskTable::new(inbox, host)?),
            budget: Budget::default(),
            posted: RefCell::default(),
            deferred: RefCell::default(),
            has_yielded: Cell::new(false),
            caught_up: Cell::new(0),
            queue_position: Cell::new(0),
            pools: Default::default(),
            is_closed: Cell::new(false),
        })
    }

    /// Returns the task's slot. On a closed loop the task is cancelled at once.
    #[inline]
    pub(crate) fn spawn<F: Future + 'static>(&self, future: F, origin: Origin) -> usize {
        let task = self.table.cache.boxed(future);
        if self.is_closed.get() {
            return self.table.insert_cancelled(task, origin);
        }
        self.table.host.wake();
        self.table.insert(Some(task), origin)
    }

    pub(crate) fn abort(&self, slot: usize) {
        if let Some(number) = self.table.job(slot)
            && let Some(pool) = self.pools[Purpose::UserJobs as usize].get()
        {
            pool.withdraw(number);
        }
        self.table.abort(slot);
        self.table.host.wake();
    }

    /// The serial number of the slot's task, unless that task has finished.
    pub(crate) fn unfinished_serial(&self, slot: usize) -> Option<u64> {
        self.table.unfinished_serial(slot)
    }

    #[inline]
    pub(crate) fn poll_join(&self, slot: usize, waker: &Waker) -> Poll<Outcome> {
        self.table.poll_join(slot, waker)
    }

    /// Keeps a finished task's allocation for a later one.
    #[inline]
    pub(crate) fn recycle(&self, task: BoxTask) {
        task.recycle(&self.table.cache);
    }

    /// Detaches a task, so that nobody will take its outcome. If the task has finished already,
    /// `el` disposes of the outcome now.
    #[inline]
    pub(crate) fn detach(&self, slot: usize, el: &Handle) {
        if !self.table.detach(slot) {
            el.abandon_task(slot);
        }
    }

    /// Wakes the task in the next turn's task step, so that it does not run again in this one.
    pub(crate) fn wake_next_turn(&self, cx: &Context<'_>) {
        self.has_yielded.set(true);
        self.check_again_next_turn(cx);
    }

    /// Like `wake_next_turn`, but the task does not keep the loop from
    /// [catching up](Self::has_caught_up).
    pub(crate) fn check_again_next_turn(&self, cx: &Context<'_>) {
        let waker = cx.waker().clone();
        self.deferred.borrow_mut().push_back(waker);
        self.table.host.wake();
    }

    /// Whether the loop has polled since `time`, and has run every task which that poll woke. It is
    /// false if the budget has refused the calling task an operation, which might have completed.
    pub(crate) fn has_caught_up(&self, time: Nanos) -> bool {
        time <= self.caught_up.get() && !self.budget.has_refused()
    }

    /// Returns a position by which every task that is runnable now will have been polled. It is
    /// twice the queue's length ahead, because a task that has yielded rejoins it at the back.
    #[inline]
    pub(crate) fn mark_queue(&self) -> QueueMark {
        let position = self.queue_position.get().wrapping_add(2 * self.runnable() as u32);
        QueueMark(NonZeroU32::new(position).unwrap_or(NonZeroU32::MIN))
    }

    pub(crate) fn has_passed(&self, mark: QueueMark) -> bool {
        self.runnable() == 0 || self.queue_position.get().wrapping_sub(mark.0.get()) as i32 >= 0
    }

    #[inline]
    pub(super) fn advance_queue(&self, polls: usize) {
        self.queue_position.update(|position| position.wrapping_add(polls as u32));
    }

    /// Moves the queue's position past every mark, in a turn that skips the task step. Later turns
    /// may skip it too, and `has_passed` would then stay false for ever.
    #[inline]
    pub(super) fn note_skipped_step(&self) {
        self.advance_queue(2 * self.runnable());
    }

    #[inline]
    fn runnable(&self) -> usize {
        self.table.queued() + self.deferred.borrow().len()
    }

    /// Whether a task is unfinished, or another thread could still post a closure.
    pub(super) fn has_work(&self) -> bool {
        self.table.unfinished() > 0 || self.inbox().is_expecting()
    }

    /// Whether the next task step has something to run.
    #[inline]
    pub(super) fn has_runnable(&self) -> bool {
        self.has_queued() || !self.deferred.borrow().is_empty()
    }

    /// Like `has_runnable`, but deferred tasks do not count.
    #[inline]
    pub(super) fn has_queued(&self) -> bool {
        self.table.queued() > 0 || !self.posted.borrow().is_empty() || self.inbox().is_pending()
    }

    #[inline]
    pub(crate) fn inbox(&self) -> &Arc<Inbox> {
        &self.table.inbox
    }

    /// The pool for that purpose, which is made at its first use.
    pub(crate) fn pool(&self, purpose: Purpose, max_threads: usize) -> &Pool {
        self.pools[purpose as usize].get_or_init(|| Pool::new(max_threads))
    }

    pub(crate) fn new_job_number(&self) -> u64 {
        self.table.new_serial()
    }

    /// Makes an abort of the task reach the job that it waits for.
    pub(crate) fn tie_to_job(&self, slot: usize, number: u64) {
        self.table.set_job(slot, number);
    }

    /// Makes every task that is spawned from now on end at once.
    pub(super) fn close(&self) {
        self.is_closed.set(true);
    }

    pub(super) fn close_pools(&self) {
        for pool in self.pools.iter().filter_map(OnceCell::get) {
            pool.close();
        }
    }
}
