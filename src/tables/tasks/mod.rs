//! The tasks of one loop, from spawn to join.

mod stage;
mod table;
mod waker;

use std::any::Any;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};

pub(crate) use stage::BoxTask;
use table::{Slot, Slots, State};
pub(crate) use waker::{Address, is_task_waker, replace_running};

use super::host::Host;
use crate::registry::{self, Inbox, Posted};

pub(crate) type Origin = &'static Location<'static>;
pub(crate) type Payload = Box<dyn Any + Send>;

/// How a task ended.
pub(crate) enum Outcome {
    /// The task holds its output.
    Returned(BoxTask),
    Panicked(Payload),
    Cancelled,
}

/// A task that has left the queue. It goes back through `suspend` or `finish`.
pub(crate) struct Runnable {
    pub(crate) task: Option<BoxTask>,
    pub(crate) origin: Origin,
    pub(crate) address: Address,
    pub(crate) aborted: bool,
}

pub(crate) struct TaskTable {
    table: RefCell<Slots>,
    pub(crate) cache: stage::AllocationCache,
    pub(crate) loop_id: usize,
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) host: Rc<Host>,
}

impl TaskTable {
    pub(crate) fn new(inbox: Arc<Inbox>, host: Rc<Host>) -> io::Result<Self> {
        let loop_id = registry::register(Arc::clone(&inbox))?;
        Ok(Self { table: RefCell::default(), cache: Default::default(), loop_id, inbox, host })
    }

    pub(crate) fn unfinished(&self) -> usize {
        self.table.borrow().unfinished
    }

    pub(crate) fn queued(&self) -> usize {
        self.table.borrow().queued
    }

    /// Adds a task at the back of the queue, and returns its slot.
    #[inline(always)]
    pub(crate) fn insert(&self, task: Option<BoxTask>, origin: Origin) -> usize {
        let table = &mut *self.table.borrow_mut();
        let index = table.occupy(self.loop_id, task, origin);
        table.enqueue(index);
        index
    }

    #[cold]
    pub(crate) fn insert_cancelled(&self, task: BoxTask, origin: Origin) -> usize {
        drop(task);
        let index = self.table.borrow_mut().occupy(self.loop_id, None, origin);
        let _ = self.finish(index, Outcome::Cancelled);
        index
    }

    #[inline]
    fn wake(&self, address: Address) {
        self.host.wake_task();
        let table = &mut *self.table.borrow_mut();
        if table.slots.get(address.slot()).is_some_and(|slot| slot.address == address) {
            table.wake(address.slot());
        }
    }

    /// Queues the tasks that other threads woke, and collects what they posted.
    pub(crate) fn read_inbox(&self, posted: &mut VecDeque<Posted>, stays_awake: bool) {
        let table = &mut *self.table.borrow_mut();
        self.inbox.take(|index| table.wake(index), posted, stays_awake);
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<Runnable> {
        let table = &mut *self.table.borrow_mut();
        let index = table.dequeue()?;
        let slot = &mut table.slots[index];
        let Slot { origin, address, aborted, .. } = *slot;
        let task = slot.task.take();
        slot.state = State::Running;
        Some(Runnable { task, origin, address, aborted })
    }

    /// Puts a pending task back. `is_woken` says that it woke itself during the poll.
    #[inline(always)]
    pub(crate) fn suspend(&self, index: usize, task: Option<BoxTask>, is_woken: bool) {
        let table = &mut *self.table.borrow_mut();
        let slot = &mut table.slots[index];
        slot.put(task);
        if slot.state == State::RunningAndWoken || (is_woken && slot.state == State::Running) {
            table.enqueue(index);
        } else {
            slot.state = State::Idle;
        }
    }

    pub(crate) fn is_alone_in_queue(&self, address: Address) -> bool {
        let table = self.table.borrow();
        let slot = &table.slots[address.slot()];
        table.queued == 1 && slot.state == State::Queued && slot.address == address
    }

    /// Makes a task idle, whether it is queued or has just been polled.
    pub(crate) fn forget_wake(&self, index: usize) {
        let table = &mut *self.table.borrow_mut();
        if table.slots[index].state == State::Queued {
            table.unqueue(index);
        }
        table.slots[index].state = State::Idle;
    }

    /// Stores the outcome, and returns the waker of the task that awaits it. If the task is
    /// detached, nobody can take the outcome, and it comes back as the error.
    #[inline(always)]
    pub(crate) fn finish(&self, index: usize, outcome: Outcome) -> Result<Option<Waker>, Outcome> {
        let table = &mut *self.table.borrow_mut();
        table.unfinished -= 1;
        let slot = &mut table.slots[index];
        if slot.detached {
            table.vacate(index);
            return Err(outcome);
        }
        (slot.state, slot.task) = match outcome {
            Outcome::Returned(task) => (State::Returned, Some(task)),
            Outcome::Panicked(payload) => (State::Panicked, Some(stage::holding(payload))),
            Outcome::Cancelled => (State::Cancelled, None),
        };
        Ok(slot.joiner.take())
    }

    pub(crate) fn abort(&self, index: usize) {
        let table = &mut *self.table.borrow_mut();
        table.slots[index].aborted = true;
        table.wake(index);
    }

    pub(crate) fn is_aborted(&self, index: usize) -> bool {
        self.table.borrow().slots[index].aborted
    }

    /// Returns a number that no other task or job of this loop has.
    pub(crate) fn new_serial(&self) -> u64 {
        self.table.borrow_mut().new_serial()
    }

    /// Notes that the task only waits for the pool's job of that number.
    pub(crate) fn set_job(&self, index: usize, serial: u64) {
        let slot = &mut self.table.borrow_mut().slots[index];
        (slot.serial, slot.is_job) = (serial, true);
    }

    pub(crate) fn job(&self, index: usize) -> Option<u64> {
        let slot = &self.table.borrow().slots[index];
        slot.is_job.then_some(slot.serial)
    }

    /// The serial number of the slot's task, unless that task has finished.
    pub(crate) fn unfinished_serial(&self, index: usize) -> Option<u64> {
        let table = self.table.borrow();
        let slot = table.slots.get(index)?;
        (slot.state != State::Free && !slot.state.is_finished()).then_some(slot.serial)
    }

    /// Returns the outcome and frees the slot, or else stores `waker`.
    #[inline]
    pub(crate) fn poll_join(&self, index: usize, waker: &Waker) -> Poll<Outcome> {
        let mut table = self.table.borrow_mut();
        if let Some(outcome) = table.slots[index].take_outcome() {
            table.vacate(index);
            return Poll::Ready(outcome);
        }
        drop(table);
        let joiner = waker.clone();
        let _previous = self.table.borrow_mut().slots[index].joiner.replace(joiner);
        Poll::Pending
    }

    /// Marks the task as detached. Returns false if it has a joiner or an outcome to drop, and the
    /// caller must then call `abandon`.
    #[inline]
    pub(crate) fn detach(&self, index: usize) -> bool {
        let slot = &mut self.table.borrow_mut().slots[index];
        let is_done = slot.joiner.is_none() && !slot.state.is_finished();
        slot.detached = true;
        is_done
    }

    /// Drops the joiner of a detached task, and returns its outcome if it has finished.
    pub(crate) fn abandon(&self, index: usize) -> Option<(Outcome, Origin)> {
        let _joiner = self.table.borrow_mut().slots[index].joiner.take();
        let table = &mut *self.table.borrow_mut();
        let outcome = table.slots[index].take_outcome()?;
        table.vacate(index);
        Some((outcome, table.slots[index].origin))
    }

    /// Frees the slot of a `block_on`, in whatever state it is.
    pub(crate) fn release(&self, index: usize) {
        self.forget_wake(index);
        let table = &mut *self.table.borrow_mut();
        table.unfinished -= 1;
        table.vacate(index);
    }

    /// Queues the future of a `block_on` again, if a nested turn popped it and could not poll it.
    pub(crate) fn requeue_if_skipped(&self, index: usize) {
        let table = &mut *self.table.borrow_mut();
        let state = &mut table.slots[index].state;
        if matches!(state, State::Running | State::RunningAndWoken) {
            *state = State::Idle;
            table.wake(index);
        }
    }

    pub(crate) fn slots(&self) -> usize {
        self.table.borrow().slots.len()
    }
}

impl Drop for TaskTable {
    fn drop(&mut self) {
        registry::unregister(self.loop_id);
    }
}
