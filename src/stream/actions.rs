//! The one place where a connection's state changes, and where the resulting actions are done.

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
        let mut actions = Actions::empty();
        if self.el().is_inherited() {
            // A forked child has the same socket as its parent, and must leave it as it is.
            actions = state.on(Event::HandedOver) & Actions::RELEASE;
        }
        actions |= state.on(event);
        self.state.set(state);
        self.carry_out(actions);
    }

    /// Ends the connection now, and reports the output that this loses.
    #[cold]
    pub(crate) fn fail(&self, fault: Fault) {
        self.apply(Event::Failed { fault, loses_output: self.buffered() > 0 });
    }

    /// Does the actions that cannot call user code first, so that user code sees a consistent
    /// connection. If user code panics, the remaining actions are still done.
    fn carry_out(&self, actions: Actions) {
        let has = |action| actions.contains(action);
        self.registration.set_active(self.state().has_callbacks());
        let lost = if has(Actions::DROP_OUTPUT) { self.take_output() } else { None };
        if has(Actions::DROP_INPUT) {
            self.drop_input();
        }
        // A Unix socket cannot be reset, so it is shut down instead.
        if self.socket.is_tcp() && actions.intersects(Actions::RESET | Actions::RESET_LATER) {
            sys::socket::reset(self.socket.as_fd(), has(Actions::RESET));
        } else if actions.intersects(Actions::SHUT_DOWN | Actions::RESET) {
            // Shut down each side separately, because macOS refuses `Both` if one side has ended. A
            // call fails only if its side has ended, so the errors do not matter.
            let socket = SockRef::from(&self.socket);
            let _ = socket.shutdown(Shutdown::Write);
            let _ = socket.shutdown(Shutdown::Read);
        }
        if has(Actions::FLUSH) {
            self.request_flush();
        }
        if has(Actions::SHOW_INPUT_AGAIN) {
            self.show_input_again();
        }
        if has(Actions::CALL_ON_DRAIN) {
            self.note_drained();
        }
        if has(Actions::READ_FIRST) {
            self.list_as_resumed();
        }
        if has(Actions::CALL_HANDLERS) {
            self.run_handlers_soon();
        }
        let _keep_alive = if has(Actions::RELEASE) { self.release() } else { None };
        // A failed stream stays in the files table until it closes. The loop searches that table
        // for connections to evict, and this one may still hold input.
        if self.state().is_released() && self.state().is_closing() {
            self.registration.remove();
        }

        let mut panics = FirstPanic::default();
        if let (Some((buffer, bytes)), Some(fault)) = (lost, self.state().fault()) {
            panics.catch(|| self.el().report_unsent(bytes, fault.error()));
            panics.catch(|| drop(buffer));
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

    /// Derives from the state the socket's interest, whether a handler is due, and whether
    /// `closed` completes. Calling it again does no harm.
    pub(super) fn refresh(&self) {
        self.sync_interest();
        let state = self.state();
        if self.has_call_due() {
            self.run_handlers_soon();
        }
        // Fetch the error behind a hang-up if no read or write is going to find it.
        if state.has_hung_up()
            && (state.has_callbacks() || self.has_end_waiters())
            && !(state.reads_for_callbacks() || state.has_stopped() || state.is_over())
            && let Ok(Some(error)) = SockRef::from(&self.socket).take_error()
        {
            return self.fail_after_hang_up(Fault::from_io(&error));
        }
        if let Some(extra) = self.extra.get()
            && !extra.end_waiters.borrow().is_empty()
            && state.has_ended(self.buffered() > 0)
        {
            extra.end_waiters.take().complete(state.fault());
        }
    }

    /// Whether a future from `closed` is waiting.
    #[inline]
    fn has_end_waiters(&self) -> bool {
        self.extra.get().is_some_and(|extra| !extra.end_waiters.borrow().is_empty())
    }

    #[inline]
    pub(super) fn sync_interest(&self) {
        let state = self.state();
        let mut interest = Events::empty();
        if !state.has_stopped() {
            interest = self.input_interest();
            if interest.contains(Events::READ) && self.socket.is_tcp() {
                interest |= self.el().extra_read_interest();
            }
            interest.set(Events::WRITE, self.wants_writable());
            interest.set(Events::HANG_UP, !state.has_hung_up() && self.wants_hang_up());
        }
        if let Err(error) = self.registration.set_interest(interest) {
            self.fail(Fault::from_io(&error));
        }
    }

    /// `on_close` and `closed` must learn of a reset even while nothing reads or writes. Callbacks
    /// need no event for that if a read is about to be made anyway.
    #[inline]
    fn wants_hang_up(&self) -> bool {
        let is_read_coming = || self.input.is_first_read_due.get() || self.is_unwatched();
        (self.state().has_callbacks() && !is_read_coming()) || self.has_end_waiters()
    }
}
