//! The slots that tasks live in, and the queue of those that can run.

use std::mem;
use std::panic::Location;
use std::task::Waker;

use super::{Address, BoxTask, Origin, Outcome, stage, waker};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Free,
    Idle,
    Queued,
    Running,
    /// Woken during its own poll. The task is queued again only when that poll ends, so that a
    /// nested turn cannot poll it.
    RunningAndWoken,
    Returned,
    Panicked,
    Cancelled,
}

impl State {
    #[inline]
    pub(super) fn is_finished(self) -> bool {
        matches!(self, Self::Returned | Self::Panicked | Self::Cancelled)
    }
}

/// A task's place in the table. It fills exactly one cache line.
#[repr(align(64))]
pub(super) struct Slot {
    /// Empty during a poll, and for the future of a `block_on`.
    pub(super) task: Option<BoxTask>,
    pub(super) joiner: Option<Waker>,
    pub(super) origin: Origin,
    pub(super) address: Address,
    /// A number that no other task of the loop has had. The address holds only its low bits.
    pub(super) serial: u64,
    /// The slot behind this one in the queue.
    next: u32,
    pub(super) state: State,
    pub(super) aborted: bool,
    pub(super) detached: bool,
    pub(super) is_job: bool,
}

/// Slots are reused in place, which is quicker than moving them in and out of a slab.
#[derive(Default)]
pub(super) struct Slots {
    pub(super) slots: Vec<Slot>,
    free: Vec<u32>,
    /// The run queue is a list linked through the slots. `head` and `tail` are stale while `queued`
    /// is zero.
    head: u32,
    tail: u32,
    pub(super) queued: usize,
    last_serial: u64,
    pub(super) unfinished: usize,
}

impl Slots {
    #[cold]
    fn grow(&mut self) -> usize {
        let index = self.slots.len();
        assert!(index < waker::MAX_TASKS, "an event loop can hold {} tasks", waker::MAX_TASKS);
        self.slots.push(Slot {
            task: None,
            joiner: None,
            origin: Location::caller(),
            address: Address::new(0, index, 0),
            serial: 0,
            next: 0,
            state: State::Free,
            aborted: false,
            detached: false,
            is_job: false,
        });
        index
    }

    #[inline]
    pub(super) fn new_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    #[inline]
    pub(super) fn occupy(
        &mut self,
        loop_id: usize,
        task: Option<BoxTask>,
        origin: Origin,
    ) -> usize {
        let index = self.free.pop().map_or_else(|| self.grow(), |index| index as usize);
        let serial = self.new_serial();
        self.unfinished += 1;
        let slot = &mut self.slots[index];
        slot.put(task);
        (slot.origin, slot.serial) = (origin, serial);
        slot.address = Address::new(loop_id, index, serial as usize);
        (slot.aborted, slot.detached, slot.is_job) = (false, false, false);
        index
    }

    /// The slot must hold no task and no joiner.
    #[inline]
    pub(super) fn vacate(&mut self, index: usize) {
        self.slots[index].state = State::Free;
        self.free.push(index as u32);
    }

    #[inline]
    pub(super) fn enqueue(&mut self, index: usize) {
        self.slots[index].state = State::Queued;
        match self.queued {
            0 => self.head = index as u32,
            _ => self.slots[self.tail as usize].next = index as u32,
        }
        self.tail = index as u32;
        self.queued += 1;
    }

    #[inline]
    pub(super) fn dequeue(&mut self) -> Option<usize> {
        self.queued = self.queued.checked_sub(1)?;
        let index = self.head as usize;
        self.head = self.slots[index].next;
        Some(index)
    }

    /// Takes one slot out of the queue, and keeps the order of the others.
    pub(super) fn unqueue(&mut self, index: usize) {
        for _ in 0..self.queued {
            if let Some(other) = self.dequeue()
                && other != index
            {
                self.enqueue(other);
            }
        }
    }

    #[inline]
    pub(super) fn wake(&mut self, index: usize) {
        let Some(slot) = self.slots.get_mut(index) else { return };
        match slot.state {
            State::Idle => self.enqueue(index),
            State::Running => slot.state = State::RunningAndWoken,
            _ => {}
        }
    }
}

impl Slot {
    /// Stores a task in an empty slot. An assignment would be slower, as it checks for an old task.
    #[inline]
    pub(super) fn put(&mut self, task: Option<BoxTask>) {
        mem::forget(mem::replace(&mut self.task, task));
    }

    #[inline]
    pub(super) fn take_outcome(&mut self) -> Option<Outcome> {
        match self.state {
            State::Returned => self.task.take().map(Outcome::Returned),
            State::Panicked => self.task.take().and_then(stage::payload).map(Outcome::Panicked),
            State::Cancelled => Some(Outcome::Cancelled),
            _ => None,
        }
    }
}
