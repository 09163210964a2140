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
        let (first, second) = if watch.barrier() {
            (Ready::WRITABLE, Ready::READABLE)
        } else {
            (Ready::READABLE, Ready::WRITABLE)
        };
        let was_called = ready.contains(first) && watch.call(first, ready);
        // A handler of both directions is called only once.
        let is_served = was_called && watch.inner.has_one_handler.get();
        if ready.contains(second) && !is_served {
            watch.call(second, ready);
        }
    }

    fn abort(&self) {
        self.registration.remove();
        self.clear(Ready::all());
    }
}

impl<T: 'static> Watch<T> {
    fn set_disabled(&self, directions: Ready, is_disabled: bool) {
        let mut disabled = self.inner.disabled.get();
        disabled.set(directions, is_disabled);
        self.inner.disabled.set(disabled);
        self.inner.sync_interest();
    }

    /// Calls the handler of `direction`, and returns whether there is one.
    fn call(&self, direction: Ready, ready: Ready) -> bool {
        let inner = &*self.inner;
        let Some(handler) = inner.slot(direction).borrow().clone() else { return false };
        let served = if inner.has_one_handler.get() { Ready::all() } else { direction };
        if handler.is_running() {
            // This turn is nested in the handler itself. Stop watching until the handler returns,
            // or the nested turns would spin on the same readiness.
            self.set_disabled(served, true);
            return true;
        }
        let el = &inner.registration.el;
        let _enable_again = scopeguard::guard((), |()| {
            if inner.disabled.get().intersects(served) {
                self.set_disabled(served, false);
            }
        });
        handler.call(el, Work::Handler, |handler| handler(el, self, ready));
        true
    }
}
