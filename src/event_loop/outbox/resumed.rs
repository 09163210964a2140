//! Connections that were paused for being full, and that a send has drained.
//!
//! They are read at the start of the file step. Later in that step, another connection's handler
//! could have filled them again, and one that is full must not be read.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Weak;

use super::Outbox;
use crate::event_loop::turn::take_current;
use crate::event_loop::{Handle, Source};
use crate::sys::Events;

/// Pairs of the number of the turn in which a connection was last served, and that connection.
pub(super) type Resumed = RefCell<VecDeque<(u64, Weak<dyn Source>)>>;

impl Outbox {
    /// Lists a connection for `read_resumed`. This does not keep the loop awake: if the connection
    /// has input, its readable event ends the wait.
    pub(crate) fn add_resumed(&self, source: Weak<dyn Source>, last_served: u64) {
        self.resumed.borrow_mut().push_back((last_served, source));
    }

    #[inline]
    pub(in crate::event_loop) fn read_resumed(&self, el: &Handle) {
        if !self.resumed.borrow().is_empty() {
            self.read_resumed_in_order(el);
        }
    }

    /// These connections can fill each other too, so the one that has waited longest goes first.
    #[cold]
    fn read_resumed_in_order(&self, el: &Handle) {
        self.resumed.borrow_mut().make_contiguous().sort_by_key(|&(last_served, _)| last_served);
        for (_, source) in take_current(&self.resumed) {
            if let Some(source) = source.upgrade() {
                source.dispatch(Events::READ);
            }
            el.flush_if_due();
        }
    }
}
