//! The tasks of one loop, and the queue of those that can run.

mod inbox;
mod stage;
mod waker;

/// What `inbox` is built from. The loom test supplies its own.
mod sync {
    pub(super) use mio::Waker as Bell;
    pub(super) use std::sync::atomic::{AtomicBool, AtomicUsize};
    pub(super) use std::sync::{Mutex, MutexGuard};

    pub(super) fn ring(bell: &Bell) {
        if let Err(error) = bell.wake() {
            log::error!("could not wake the event loop: {error}");
        }
    }
}

use std::any::Any;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::panic::Location;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::{io, mem};

use slab::Slab;

pub(crate) use stage::{BoxTask, boxed, output};
pub(crate) use waker::{Address, replace_running};

pub(crate) type Origin = &'static Location<'static>;
pub(crate) type Payload = Box<dyn Any + Send>;
pub(crate) type Posted = (Box<dyn FnOnce() + Send>, Origin);
pub(crate) type Mailbox = inbox::Inbox<Posted>;

/// How a task ended.
pub(crate) enum Outcome {
    /// The task holds its output.
    Returned(BoxTask),
    Panicked(Payload),
    Cancelled,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    Queued,
    Running,
    /// Queued again only when its poll ends, so a nested turn passes it by.
    RunningAndWoken,
    Returned,
    Panicked,
    Cancelled,
}

impl State {
    #[inline]
    fn is_finished(self) -> bool {
        matches!(self, Self::Returned | Self::Panicked | Self::Cancelled)
    }
}

struct Slot {
    /// Empty during a poll, and for the future of a `block_on`.
    task: Option<BoxTask>,
    joiner: Option<Waker>,
    origin: Origin,
    address: Address,
    state: State,
    aborted: bool,
    detached: bool,
}

/// A task that has left the queue. It goes back through `suspend` or `finish`.
pub(crate) struct Runnable {
    pub(crate) task: Option<BoxTask>,
    pub(crate) origin: Origin,
    pub(crate) address: Address,
    pub(crate) aborted: bool,
}

#[derive(Default)]
struct Table {
    slots: Slab<Slot>,
    queue: VecDeque<u32>,
    generation: usize,
    unfinished: usize,
}

pub(crate) struct Tasks {
    table: RefCell<Table>,
    pub(crate) loop_id: usize,
    pub(crate) inbox: Arc<Mailbox>,
}

impl Table {
    #[inline]
    fn wake(&mut self, index: usize) {
        let Some(slot) = self.slots.get_mut(index) else { return };
        match slot.state {
            State::Idle => {
                slot.state = State::Queued;
                self.queue.push_back(index as u32);
            }
            State::Running => slot.state = State::RunningAndWoken,
            _ => {}
        }
    }
}

impl Slot {
    #[inline]
    fn take_outcome(&mut self) -> Option<Outcome> {
        match self.state {
            State::Returned => self.task.take().map(Outcome::Returned),
            State::Panicked => stage::output(self.task.take()?).map(Outcome::Panicked),
            State::Cancelled => Some(Outcome::Cancelled),
            _ => None,
        }
    }
}

impl Tasks {
    pub(crate) fn new(bell: mio::Waker) -> io::Result<Self> {
        let inbox = Arc::new(Mailbox::new(bell));
        let loop_id = waker::register_loop(Arc::clone(&inbox))?;
        Ok(Self { table: RefCell::default(), loop_id, inbox })
    }

    pub(crate) fn unfinished(&self) -> usize {
        self.table.borrow().unfinished
    }

    pub(crate) fn queued(&self) -> usize {
        self.table.borrow().queue.len()
    }

    /// Adds a task at the back of the queue, and returns its slot.
    #[inline]
    pub(crate) fn insert(&self, task: Option<BoxTask>, origin: Origin) -> usize {
        let table = &mut *self.table.borrow_mut();
        let index = table.slots.vacant_key();
        assert!(index < waker::MAX_TASKS, "an event loop can hold {} tasks", waker::MAX_TASKS);
        table.generation = table.generation.wrapping_add(1);
        table.unfinished += 1;
        table.queue.push_back(index as u32);
        table.slots.insert(Slot {
            task,
            joiner: None,
            origin,
            address: Address::new(self.loop_id, index, table.generation),
            state: State::Queued,
            aborted: false,
            detached: false,
        })
    }

    #[cold]
    pub(crate) fn insert_cancelled(&self, origin: Origin) -> usize {
        let index = self.insert(None, origin);
        self.table.borrow_mut().queue.pop_back();
        let _ = self.finish(index, Outcome::Cancelled);
        index
    }

    #[inline]
    fn wake(&self, address: Address) {
        let table = &mut *self.table.borrow_mut();
        if table.slots.get(address.slot()).is_some_and(|slot| slot.address == address) {
            table.wake(address.slot());
        }
    }

    /// Queues the tasks that other threads woke, and collects what they posted.
    pub(crate) fn read_inbox(&self, posted: &mut VecDeque<Posted>) {
        let table = &mut *self.table.borrow_mut();
        self.inbox.take(|index| table.wake(index), posted);
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<Runnable> {
        let table = &mut *self.table.borrow_mut();
        let slot = &mut table.slots[table.queue.pop_front()? as usize];
        slot.state = State::Running;
        Some(Runnable {
            task: slot.task.take(),
            origin: slot.origin,
            address: slot.address,
            aborted: slot.aborted,
        })
    }

    #[inline]
    pub(crate) fn suspend(&self, index: usize, task: Option<BoxTask>) {
        let table = &mut *self.table.borrow_mut();
        let slot = &mut table.slots[index];
        slot.task = task;
        if mem::replace(&mut slot.state, State::Idle) == State::RunningAndWoken {
            table.wake(index);
        }
    }

    /// Returns who waits for the outcome, or the outcome if nobody can.
    #[inline]
    pub(crate) fn finish(&self, index: usize, outcome: Outcome) -> Result<Option<Waker>, Outcome> {
        let table = &mut *self.table.borrow_mut();
        table.unfinished -= 1;
        let slot = &mut table.slots[index];
        if slot.detached {
            table.slots.remove(index);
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

    pub(crate) fn is_finished(&self, index: usize) -> bool {
        self.table.borrow().slots[index].state.is_finished()
    }

    /// Frees the slot once it yields the outcome.
    #[inline]
    pub(crate) fn poll_join(&self, index: usize, waker: &Waker) -> Poll<Outcome> {
        let mut table = self.table.borrow_mut();
        if let Some(outcome) = table.slots[index].take_outcome() {
            table.slots.remove(index);
            return Poll::Ready(outcome);
        }
        drop(table);
        let joiner = waker.clone();
        let _previous = self.table.borrow_mut().slots[index].joiner.replace(joiner);
        Poll::Pending
    }

    /// Gives up on the outcome. Returns it if the task has finished already.
    #[inline]
    pub(crate) fn detach(&self, index: usize) -> Option<(Outcome, Origin)> {
        let mut table = self.table.borrow_mut();
        let slot = &mut table.slots[index];
        slot.detached = true;
        if let Some(outcome) = slot.take_outcome() {
            return Some((outcome, table.slots.remove(index).origin));
        }
        let _joiner = slot.joiner.take();
        drop(table);
        None
    }

    /// Frees the slot of a `block_on`, in whatever state it is.
    pub(crate) fn release(&self, index: usize) {
        let table = &mut *self.table.borrow_mut();
        table.unfinished -= 1;
        if table.slots.remove(index).state == State::Queued {
            table.queue.retain(|&queued| queued as usize != index);
        }
    }

    /// Queues a `block_on` again if a nested turn, which cannot poll it, popped it.
    pub(crate) fn revive(&self, index: usize) {
        let table = &mut *self.table.borrow_mut();
        let state = &mut table.slots[index].state;
        if matches!(state, State::Running | State::RunningAndWoken) {
            *state = State::Idle;
            table.wake(index);
        }
    }

    pub(crate) fn abort_all(&self) {
        let slots: Vec<usize> = self.table.borrow().slots.iter().map(|(index, _)| index).collect();
        slots.into_iter().for_each(|index| self.abort(index));
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        waker::unregister_loop(self.loop_id);
    }
}
