//! The wakers of waiting tasks, in the order of their arrival.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::task::Waker;

/// A place in a [`WaitQueue`]. Earlier arrivals have lower numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

/// Waking a task removes its waker, which is how the task can tell that it was woken. No
/// borrow is held while a waker is cloned, called or dropped, as that may run the user's code.
#[derive(Default)]
pub(crate) struct WaitQueue {
    wakers: RefCell<BTreeMap<Ticket, Waker>>,
    arrivals: Cell<u64>,
}

impl WaitQueue {
    pub(crate) fn is_empty(&self) -> bool {
        self.wakers.borrow().is_empty()
    }

    /// Returns the place behind everybody who has come so far.
    pub(crate) fn new_ticket(&self) -> Ticket {
        Ticket(self.arrivals.replace(self.arrivals.get() + 1))
    }

    pub(crate) fn insert(&self, ticket: Ticket, waker: &Waker) {
        let waker = waker.clone();
        let _replaced = self.wakers.borrow_mut().insert(ticket, waker);
    }

    /// Returns false if the ticket was not in the queue, because its task has been woken.
    pub(crate) fn remove(&self, ticket: Ticket) -> bool {
        let waker = self.wakers.borrow_mut().remove(&ticket);
        waker.is_some()
    }

    pub(crate) fn wake_first(&self) {
        let first = self.wakers.borrow_mut().pop_first();
        if let Some((_, waker)) = first {
            waker.wake();
        }
    }

    /// Wakes as many as are waiting now, so it ends even if a waker joins the queue again.
    pub(crate) fn wake_all(&self) {
        let count = self.wakers.borrow().len();
        for _ in 0..count {
            self.wake_first();
        }
    }
}
