//! One subscription to SIGCHLD for all of a loop's children that have no pidfd.

use std::cell::RefCell;
use std::io;
use std::rc::{Rc, Weak};

use super::exit::Listener;
use crate::event_loop::Handle;
use crate::signal::{SignalKind, SignalWatch};

type Listeners = RefCell<Vec<Listener>>;

thread_local! {
    /// The subscription of each loop on this thread, by the loop's serial number.
    static SUBSCRIPTIONS: RefCell<Vec<(u32, Weak<Sigchld>)>> = const { RefCell::new(Vec::new()) };
}

/// A loop's subscription. It lasts until all the children that use it have been reaped.
pub(super) struct Sigchld {
    watch: SignalWatch,
    /// The signal's handler owns the listeners, so that they are dropped with the loop.
    listeners: Weak<Listeners>,
}

impl Sigchld {
    /// Returns the loop's subscription, and makes one if there is none.
    pub(super) fn of(el: &Handle) -> io::Result<Rc<Self>> {
        // While the thread exits there is no list, and each child subscribes for itself.
        let found = SUBSCRIPTIONS.try_with(|all| {
            all.borrow_mut().retain(|(_, sigchld)| sigchld.strong_count() > 0);
            all.borrow().iter().find(|(serial, _)| *serial == el.serial())?.1.upgrade()
        });
        if let Ok(Some(sigchld)) = found {
            return Ok(sigchld);
        }
        let sigchld = Rc::new(Self::subscribe(el)?);
        let entry = (el.serial(), Rc::downgrade(&sigchld));
        let _ = SUBSCRIPTIONS.try_with(|all| all.borrow_mut().push(entry));
        Ok(sigchld)
    }

    fn subscribe(el: &Handle) -> io::Result<Self> {
        let owned = Rc::new(Listeners::default());
        let listeners = Rc::downgrade(&owned);
        // Several signals can arrive as one, so every child has to be checked.
        let watch = el.on_signal(SignalKind::child(), move |_| {
            let mut running = owned.take();
            running.retain(|listener| !listener.reap());
            owned.borrow_mut().append(&mut running);
        })?;
        watch.set_passive();
        Ok(Self { watch, listeners })
    }

    pub(super) fn add(&self, listener: Listener) {
        if let Some(listeners) = self.listeners.upgrade() {
            listeners.borrow_mut().push(listener);
        }
    }
}

impl Drop for Sigchld {
    fn drop(&mut self) {
        self.watch.remove();
    }
}
