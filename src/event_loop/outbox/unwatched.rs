//! Closed connections that rely on a timer for their first read: see `Linger::Unwatched`.

use std::cell::RefCell;
use std::rc::Weak;

use slab::Slab;

use super::Outbox;
use crate::event_loop::Source;

/// A list that has grown beyond this gives its memory back once it is empty.
const MOST_KEPT_SLOTS: usize = 1024;

pub(super) type Unwatched = RefCell<Slab<Weak<dyn Source>>>;

impl Outbox {
    /// Returns the key for `remove_unwatched`.
    pub(crate) fn add_unwatched(&self, source: Weak<dyn Source>) -> usize {
        self.unwatched.borrow_mut().insert(source)
    }

    pub(crate) fn remove_unwatched(&self, key: usize) {
        let mut unwatched = self.unwatched.borrow_mut();
        unwatched.remove(key);
        if unwatched.is_empty() && unwatched.capacity() > MOST_KEPT_SLOTS {
            *unwatched = Slab::new();
        }
    }

    #[inline]
    pub(in crate::event_loop) fn has_unwatched(&self) -> bool {
        !self.unwatched.borrow().is_empty()
    }

    /// Registers all the unwatched sockets now. A turn that runs no timers calls this, because the
    /// timers that would register them cannot fire in it.
    #[cold]
    pub(in crate::event_loop) fn watch_unwatched(&self) {
        let sources: Vec<_> = self.unwatched.borrow().iter().map(|(_, it)| it.clone()).collect();
        for source in sources.iter().filter_map(Weak::upgrade) {
            source.start_watching();
        }
    }
}
