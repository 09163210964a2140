//! Learning of a connection's end without reading or writing.

use futures_channel::oneshot;
use socket2::SockRef;

use super::{Conn, Fault, Phase};

/// Dropping a sender tells of a clean end.
#[derive(Default)]
pub(super) struct Waiters(Vec<oneshot::Sender<Fault>>);

impl Conn {
    /// A hang-up is reported for ever, so it is asked for only until the first.
    pub(super) fn awaits_hang_up(&self) -> bool {
        !self.hung_up.get() && (self.has_handlers() || self.end_waiters.borrow().is_some())
    }

    pub(crate) fn watch_end(&self) -> oneshot::Receiver<Fault> {
        let (sender, receiver) = oneshot::channel();
        let mut waiters = self.end_waiters.take().unwrap_or_default();
        if waiters.0.len() == waiters.0.capacity() {
            waiters.0.retain(|waiter| !waiter.is_canceled());
            // The room left over pays for the next sweep.
            waiters.0.reserve(waiters.0.len());
        }
        waiters.0.push(sender);
        self.end_waiters.replace(Some(waiters));
        self.announce_end();
        self.sync_interest();
        receiver
    }

    /// Tells the waiters, if the connection has ended.
    pub(super) fn announce_end(&self) {
        // A data handler first gets what came before a reset. Its reads then find the end.
        let is_reading = || self.data_handler().is_some() && !self.input.eof.get();
        if self.end_waiters.borrow().is_none() || is_reading() {
            return;
        }
        self.fail_if_reset();
        let has_ended = self.is_over()
            || (self.phase.get() == Phase::Finished && self.input.eof.get())
            || (self.hung_up.get() && self.buffered() == 0);
        if has_ended
            && let (Some(waiters), Some(fault)) = (self.end_waiters.take(), self.fault.get())
        {
            waiters.0.into_iter().for_each(|waiter| _ = waiter.send(fault));
        }
    }

    /// Finds the error behind a hang-up, where no read or write is going to.
    pub(super) fn fail_if_reset(&self) {
        if self.hung_up.get()
            && let Ok(Some(error)) = SockRef::from(&self.socket).take_error()
        {
            self.fail(Fault::from_io(&error));
        }
    }
}
