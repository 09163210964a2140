//! The one place where a connection's state changes, and where what follows is carried out.

use std::net::Shutdown;
use std::os::fd::AsFd;

use socket2::SockRef;

use super::lifecycle::Actions;
use super::{Conn, Event, Fault};
use crate::sys::{self, Events};
use crate::unwind::FirstPanic;

impl Conn {
    pub(super) fn apply(&self, event: Event) {
        let mut state = self.state();
        // A forked child shares the socket with its parent, and must leave it as it is.
        let mut actions = match self.el().is_inherited() {
            true => state.on(Event::HandedOver) & Actions::RELEASE,
            false => Actions::empty(),
        };
        actions |= state.on(event);
        self.state.set(state);
        self.carry_out(actions);
    }

    /// Ends the connection now, and reports the output that this loses.
    #[cold]
    pub(crate) fn fail(&self, fault: Fault) {
        self.apply(Event::Failed { fault, loses_output: self.buffered() > 0 });
    }

    /// First comes all that runs none of the user's code, so that this finds the connection
    /// in step with its state. A panic in the rest skips nothing.
    fn carry_out(&self, actions: Actions) {
        let has = |action| actions.contains(action);
        let lost = has(Actions::DROP_OUTPUT).then(|| self.take_output()).flatten();
        if has(Actions::DROP_INPUT) {
            self.drop_input();
        }
        // A Unix socket has no reset, and can only end.
        if self.socket.is_tcp() && actions.intersects(Actions::RESET | Actions::RESET_LATER) {
            sys::socket::reset(self.socket.as_fd(), has(Actions::RESET));
        } else if actions.intersects(Actions::SHUT_DOWN | Actions::RESET) {
            // This fails only for a side that has ended, but then macOS would refuse `Both`.
            let socket = SockRef::from(&self.socket);
            let _ = [Shutdown::Write, Shutdown::Read].map(|side| socket.shutdown(side));
        }
        if has(Actions::FLUSH) {
            self.list_for_flush();
        }
        if has(Actions::CALL_HANDLERS) {
            self.run_handlers_soon();
        }
        let _keep_alive = has(Actions::RELEASE).then(|| self.release());
        // Until it closes, a failed stream may hold input, which the loop must be able to find.
        if self.state().is_released() && self.state().is_closing() {
            self.registration.remove();
        }

        let mut panics = FirstPanic::default();
        if has(Actions::DROP_OUTPUT) {
            panics.catch(|| self.note_lost(lost));
        }
        if has(Actions::WAIT_FOR_PEER) {
            panics.catch(|| self.wait_for_peer());
        }
        panics.catch(|| self.refresh());
        if has(Actions::WAKE_READER) {
            panics.catch(|| self.wake_readers());
        }
        if has(Actions::WAKE_WRITER) {
            panics.catch(|| self.wake_writers());
        }
        panics.resume();
    }

    /// Brings about what follows from the state. It may be called at any time.
    pub(super) fn refresh(&self) {
        self.sync_interest();
        let state = self.state();
        if self.has_call_due() {
            self.run_handlers_soon();
        }
        // No read or write is going to find the error behind this hang-up.
        if state.has_hung_up()
            && self.has_audience()
            && !(state.reads_for_callbacks() || state.has_stopped() || state.is_over())
            && let Ok(Some(error)) = SockRef::from(&self.socket).take_error()
        {
            return self.fail_unread(Fault::from_io(&error));
        }
        if let Some(extra) = self.extra.get()
            && state.has_ended(self.buffered() > 0)
        {
            extra.end_waiters.take().tell(state.fault());
        }
    }

    /// Whether someone wants to hear of the end without reading or writing.
    #[inline]
    fn has_audience(&self) -> bool {
        self.state().has_callbacks()
            || self.extra.get().is_some_and(|extra| !extra.end_waiters.borrow().is_empty())
    }

    #[inline]
    pub(super) fn sync_interest(&self) {
        let state = self.state();
        let mut interest = self.input_interest();
        if interest.contains(Events::READ) && self.socket.is_tcp() {
            interest |= self.el().extra_read_interest();
        }
        interest.set(Events::WRITE, self.is_blocked());
        interest.set(Events::HANG_UP, !state.has_hung_up() && self.has_audience());
        let interest = if state.has_stopped() { Events::empty() } else { interest };
        if let Err(error) = self.registration.set_interest(interest) {
            self.fail(Fault::from_io(&error));
        }
    }
}
