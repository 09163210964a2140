//! Wakers that are a number: the loop, the slot and a generation in one word.
//!
//! Cloning copies the word and dropping does nothing, so a wake on a running loop's own thread
//! touches no atomic. Any other wake goes through the loop's inbox. A waker that outlives its task
//! or loop causes at worst a spurious poll.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::ptr;
use std::rc::Rc;
use std::task::{Context, RawWaker, RawWakerVTable, Waker};

use super::TaskTable;
use crate::registry::{self, LOOP_BITS, MAX_LOOPS};

const SLOT_BITS: u32 = if usize::BITS == 64 { 32 } else { 22 };
pub(super) const MAX_TASKS: usize = (1 << SLOT_BITS) - 1;
/// No task has this address, because the last slot is never used.
const NOBODY: Address = Address(usize::MAX);

thread_local! {
    // The loop that is running on this thread. It has no destructor, so that wakers can use it
    // while the thread exits. Nothing leaks, as no loop is running by then.
    static RUNNING: ManuallyDrop<RefCell<Option<Rc<TaskTable>>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
    // The task that is being polled. A task that wakes itself just sets this to `NOBODY`.
    static POLLING: Cell<Address> = const { Cell::new(NOBODY) };
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Address(usize);

impl Address {
    #[inline]
    pub(super) fn new(loop_id: usize, slot: usize, generation: usize) -> Self {
        Self(loop_id | slot << LOOP_BITS | generation << (LOOP_BITS + SLOT_BITS))
    }

    #[inline]
    fn loop_id(self) -> usize {
        self.0 % MAX_LOOPS
    }

    #[inline]
    pub(crate) fn slot(self) -> usize {
        (self.0 >> LOOP_BITS) & MAX_TASKS
    }

    #[inline]
    pub(crate) fn waker(self) -> ManuallyDrop<Waker> {
        // SAFETY: the data is a plain number that owns nothing and is never
        // dereferenced, and every function in the table is thread-safe.
        ManuallyDrop::new(unsafe { Waker::new(ptr::without_provenance(self.0), &VTABLE) })
    }

    /// Calls `poll` with this task's waker. Also returns whether the task woke itself. Such a wake
    /// bypasses the table, so the caller must queue the task. `poll` must not unwind.
    #[inline]
    pub(crate) fn poll<R>(self, poll: impl FnOnce(&mut Context<'_>) -> R) -> (R, bool) {
        let outer = POLLING.replace(self);
        let result = poll(&mut Context::from_waker(&self.waker()));
        (result, POLLING.replace(outer) != self)
    }
}

static VTABLE: RawWakerVTable =
    RawWakerVTable::new(|data| RawWaker::new(data, &VTABLE), wake, wake, |_| {});

fn wake(data: *const ()) {
    match Address(data.addr()) {
        address if address == POLLING.get() => POLLING.set(NOBODY),
        address => wake_through_table(address),
    }
}

#[inline(never)]
fn wake_through_table(address: Address) {
    // `try_with` cannot fail here. The compiler inlines it, but not `with`.
    let _ = RUNNING.try_with(|running| match &*running.borrow() {
        Some(tasks) if tasks.loop_id == address.loop_id() => tasks.wake(address),
        _ => registry::wake(address.loop_id(), address.slot()),
    });
}

/// Sets the loop that is running on this thread, whose wakers then bypass the inbox. Returns the
/// previous one.
pub(crate) fn replace_running(tasks: Option<Rc<TaskTable>>) -> Option<Rc<TaskTable>> {
    if let Some(tasks) = &tasks {
        // A nested turn may consume the event that a sleeping host waits for, so wake the host.
        tasks.host.wake_task();
    }
    RUNNING.with(|running| running.replace(tasks))
}

/// Whether this is the waker of one of that loop's tasks, and not of something inside a task.
pub(crate) fn is_task_waker(waker: &Waker, loop_id: usize) -> bool {
    ptr::eq(waker.vtable(), &VTABLE) && Address(waker.data().addr()).loop_id() == loop_id
}
