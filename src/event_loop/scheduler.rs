//! Step 8 of a turn: posted closures and tasks, with the limits that keep it fair.

mod slice;

use std::cell::Cell;
use std::task::{Context, Poll, Waker};
use std::{panic, thread};

use slice::Slice;

use super::turn::{Driver, take_current};
use super::{Flags, Handle, guest};
use crate::insight::{Report, Work, panic_message};
use crate::tables::clock::{NEVER, Nanos};
use crate::tables::tasks::{Address, BoxTask, Origin, Outcome, Payload, Runnable, TaskTable};
use crate::unwind::{FirstPanic, catch};

/// What one task step remembers for the next.
#[derive(Default)]
pub(super) struct Scheduler {
    /// Whether the last slice ended with tasks left.
    was_cut_short: Cell<bool>,
    /// The last reading of the clock in the previous task step. The latest poll came after it.
    before_poll: Cell<Nanos>,
}

/// The future of a `block_on`. It queues like a task, but lives on its caller's stack.
pub(super) struct MainFuture<'a> {
    pub(super) slot: usize,
    pub(super) poll: &'a mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
    pub(super) is_done: bool,
}

impl Handle {
    /// Step 8. Returns how many closures and polls ran.
    #[inline]
    pub(super) fn tasks_step(&self, flags: Flags, driver: &mut Driver<'_>) -> usize {
        if flags.contains(Flags::TASKS) && !driver.has_forked(self) {
            return self.run_tasks(driver);
        }
        self.tasks().note_skipped_step();
        0
    }

    #[inline(never)]
    fn run_tasks(&self, driver: &mut Driver<'_>) -> usize {
        let tasks = self.tasks();
        tasks.has_yielded.set(false);
        for waker in take_current(&tasks.deferred) {
            waker.wake();
        }
        if tasks.inbox().is_pending() {
            // These drivers call `listen` before they sleep or return, so until then other threads
            // can skip the system call that wakes the loop.
            let stays_awake = matches!(driver, Driver::Run | Driver::BlockOn(_));
            tasks.table.read_inbox(&mut tasks.posted.borrow_mut(), stays_awake);
        }
        self.flush_between_tasks();
        let processed = self.run_posted() + self.run_slice(driver);
        self.note_if_caught_up(NEVER);
        self.core.scheduler.before_poll.set(self.clock().latest());
        processed
    }

    /// Flushes early, unless nothing is left to run before the next turn's flush.
    #[inline]
    fn flush_between_tasks(&self) {
        if self.flushes_early() && self.tasks().has_queued() {
            self.flush_if_due();
        }
    }

    fn run_posted(&self) -> usize {
        let mut slice = Slice::new(self, 0);
        for (closure, origin) in take_current(&self.tasks().posted) {
            let started = self.start_timing();
            closure();
            self.end_timing(started, Work::Posted, origin);
            if !slice.goes_on(self) {
                break;
            }
        }
        slice.done
    }

    fn run_slice(&self, driver: &mut Driver<'_>) -> usize {
        let (table, budget) = (&*self.tasks().table, &self.tasks().budget);
        let _outer_budget = budget.set_aside();
        let mut slice = if self.core.scheduler.was_cut_short.take() {
            Slice::watched(self, table.queued())
        } else {
            Slice::new(self, table.queued())
        };
        while let Some(mut runnable) = table.pop() {
            self.core.counters.task_polls.add(1);
            budget.refill();
            guest::refill_host_budget();
            let started = self.start_timing();
            match runnable.task.take() {
                Some(task) => self.poll_task(table, task, &runnable),
                None => self.poll_main(driver, runnable.address),
            }
            self.end_timing(started, Work::Task, runnable.origin);
            if !slice.goes_on(self) {
                self.end_slice(runnable.address);
                break;
            }
        }
        self.tasks().advance_queue(slice.done);
        slice.done
    }

    #[cold]
    fn end_slice(&self, last: Address) {
        let table = &self.tasks().table;
        self.core.scheduler.was_cut_short.set(table.queued() > 0);
        // A timer came due during the last poll, and the polled task then woke itself. The task
        // that the timer will wake has waited longer, so it must run first.
        if self.due_deadline().is_some() && table.is_alone_in_queue(last) {
            self.postpone(last);
        }
    }

    /// Makes the task wait for the next turn, even if it has been woken already.
    fn postpone(&self, task: Address) {
        self.tasks().table.forget_wake(task.slot());
        self.tasks().wake_next_turn(&Context::from_waker(&task.waker()));
    }

    /// Polls the future of this turn's `block_on`. If `address` names the future of an outer
    /// `block_on`, which cannot be reached from here, this does nothing. The outer call queues its
    /// future again, in `requeue_if_skipped`.
    #[inline(never)]
    fn poll_main(&self, driver: &mut Driver<'_>, address: Address) {
        if let Driver::BlockOn(main) = driver
            && main.slot == address.slot()
        {
            main.is_done = (main.poll)(&mut Context::from_waker(&address.waker())).is_ready()
                || self.poll_with_quotas(address, main.poll).is_ready();
            if !main.is_done {
                self.tasks().table.suspend(main.slot, None, false);
            }
        }
    }

    #[inline(always)]
    fn poll_task(&self, table: &TaskTable, mut task: BoxTask, runnable: &Runnable) {
        let slot = runnable.address.slot();
        let outcome = if runnable.aborted {
            self.cancel(task, slot)
        } else {
            let (polled, is_woken) = runnable.address.poll(|cx| catch(|| task.as_mut().poll(cx)));
            match polled {
                Ok(Poll::Ready(())) => Outcome::Returned(task),
                Ok(Poll::Pending) if self.tasks().budget.has_refused() || self.is_closed() => {
                    let Some(outcome) = self.poll_again(task, runnable.address) else { return };
                    outcome
                }
                Ok(Poll::Pending) => return table.suspend(slot, Some(task), is_woken),
                Err(payload) => panicked(task, payload),
            }
        };
        match table.finish(slot, outcome) {
            Ok(Some(joiner)) => joiner.wake(),
            Ok(None) => {}
            Err(unwanted) => self.discard_outcome(unwanted, runnable.origin),
        }
    }

    /// Deals with a pending task that has spent its budget, or has dropped its own loop.
    /// Returns its outcome if it has ended.
    #[cold]
    fn poll_again(&self, mut task: BoxTask, address: Address) -> Option<Outcome> {
        match catch(|| self.poll_with_quotas(address, &mut |cx| task.as_mut().poll(cx))) {
            Ok(Poll::Ready(())) => Some(Outcome::Returned(task)),
            Ok(Poll::Pending) if self.is_closed() => Some(self.cancel(task, address.slot())),
            Ok(Poll::Pending) => {
                self.tasks().table.suspend(address.slot(), Some(task), false);
                None
            }
            Err(payload) => Some(panicked(task, payload)),
        }
    }

    /// Gives a task that spent its budget the extra polls, and then leaves it to the next turn.
    fn poll_with_quotas(
        &self,
        task: Address,
        poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> Poll<()> {
        let tasks = self.tasks();
        if !tasks.budget.has_refused() {
            return Poll::Pending;
        }
        // The outer `Ready` ends the extra polls. The inner value is the task's result.
        let polled = tasks.budget.poll_with_quotas(|| {
            if self.is_closed() || tasks.table.is_aborted(task.slot()) {
                return Poll::Ready(Poll::Pending);
            }
            self.core.counters.task_polls.add(1);
            poll(&mut Context::from_waker(&task.waker())).map(Poll::Ready)
        });
        match polled {
            Poll::Ready(result) => result,
            Poll::Pending => {
                self.postpone(task);
                Poll::Pending
            }
        }
    }

    /// Drops an aborted task. If it only waits for a blocking job, it is polled once more,
    /// because a job that has already finished keeps its result.
    #[cold]
    fn cancel(&self, mut task: BoxTask, slot: usize) -> Outcome {
        let is_job = self.tasks().table.job(slot).is_some();
        let cx = &mut Context::from_waker(Waker::noop());
        match catch(|| is_job && task.as_mut().poll(cx).is_ready()) {
            Ok(true) => Outcome::Returned(task),
            Ok(false) => match catch(|| drop(task)) {
                Ok(()) => Outcome::Cancelled,
                Err(payload) => Outcome::Panicked(payload),
            },
            Err(payload) => panicked(task, payload),
        }
    }

    /// Finishes the detaching of a task that has ended, or that another task was awaiting.
    pub(super) fn abandon_task(&self, slot: usize) {
        if let Some((outcome, origin)) = self.tasks().table.abandon(slot) {
            self.discard_outcome(outcome, origin);
        }
    }

    /// Disposes of an outcome that no `JoinHandle` will take.
    #[inline]
    fn discard_outcome(&self, outcome: Outcome, origin: Origin) {
        let payload = match outcome {
            Outcome::Returned(task) => catch(|| self.tasks().recycle(task)).err(),
            Outcome::Panicked(payload) => Some(payload),
            Outcome::Cancelled => None,
        };
        if let Some(payload) = payload {
            self.report_panic(payload, origin);
        }
    }

    #[cold]
    fn report_panic(&self, payload: Payload, origin: Origin) {
        if self.config().propagate_panics && !thread::panicking() {
            panic::resume_unwind(payload);
        }
        self.report(Report::TaskPanicked { message: panic_message(&*payload).to_owned(), origin });
    }

    /// Drops the posted closures and the tasks of a loop that has closed.
    pub(super) fn drop_tasks(&self, panics: &mut FirstPanic) {
        let tasks = self.tasks();
        tasks.posted.borrow_mut().append(&mut tasks.inbox().close());
        for (closure, origin) in take_current(&tasks.posted) {
            panics.catch(|| drop(closure));
            panics.catch(|| self.report(Report::PostDropped { origin }));
        }
        for slot in 0..tasks.table.slots() {
            tasks.abort(slot);
        }
        while let Some(mut runnable) = tasks.table.pop() {
            if let Some(task) = runnable.task.take() {
                panics.catch(|| self.poll_task(&tasks.table, task, &runnable));
            }
        }
        tasks.close_pools();
    }

    /// Wakes the futures that wait for the next turn, once the loop has closed and none can come.
    pub(super) fn wake_deferred(&self, panics: &mut FirstPanic) {
        for waker in take_current(&self.tasks().deferred) {
            panics.catch(|| waker.wake());
        }
    }

    /// If no task is left to run, notes that the loop has caught up with the latest poll. An
    /// expired timeout waits for that before it gives up. `limit` is the deadline of a due timer
    /// that has yet to run: the loop has not caught up with anything later.
    pub(super) fn note_if_caught_up(&self, limit: Nanos) {
        let (tasks, clock) = (self.tasks(), self.clock());
        if tasks.has_queued() || tasks.has_yielded.get() {
            return;
        }
        let mut polled_at = clock.cached();
        if !clock.is_manual() {
            // The cached time was read after the poll returned, and input may have arrived in
            // between. So use a time that is known to precede the poll.
            polled_at = polled_at.min(self.core.scheduler.before_poll.get());
        }
        tasks.caught_up.update(|time| time.max(polled_at.min(limit)));
    }
}

#[cold]
fn panicked(task: BoxTask, payload: Payload) -> Outcome {
    // If the destructor panics too, the first panic is the one to report.
    let _ = catch(|| drop(task));
    Outcome::Panicked(payload)
}
