//! Which of a watch's handlers an event calls, and in what order.

use std::rc::Rc;

use super::{Inner, Ready, Watch};
use crate::event_loop::{Registration, Source};
use crate::insight::Work;
use crate::sys::Events;

impl<T: 'static> Source for Inner<T> {
    fn registration(&self) -> &Registration {
        &self.registration
    }

    fn dispatch(self: Rc<Self>, events: Events) {
        let (watch, ready) = (Watch { inner: self }, Ready::from_events(events));
        let (first, second) = match watch.barrier() {
            false => (Ready::READABLE, Ready::WRITABLE),
            true => (Ready::WRITABLE, Ready::READABLE),
        };
        let called = ready.contains(first) && watch.call(first, ready);
        if ready.contains(second) && !(called && watch.inner.shares_handler.get()) {
            watch.call(second, ready);
        }
    }

    fn abort(&self) {
        self.registration.remove();
        self.clear(Ready::all());
    }
}

impl<T: 'static> Watch<T> {
    fn set_muted(&self, directions: Ready, muted: bool) {
        let mut all_muted = self.inner.muted.get();
        all_muted.set(directions, muted);
        self.inner.muted.set(all_muted);
        self.inner.sync_interest();
    }

    /// Returns whether the direction has a handler.
    fn call(&self, direction: Ready, ready: Ready) -> bool {
        let inner = &*self.inner;
        let Some(handler) = inner.slot(direction).borrow().clone() else { return false };
        let served = if inner.shares_handler.get() { Ready::all() } else { direction };
        if handler.is_running() {
            // A nested turn would spin on this readiness until the handler returned.
            self.set_muted(served, true);
            return true;
        }
        let el = &inner.registration.el;
        let _unmute = scopeguard::guard((), |()| {
            if inner.muted.get().intersects(served) {
                self.set_muted(served, false);
            }
        });
        handler.call(el, Work::Handler, |handler| handler(el, self, ready));
        true
    }
}
