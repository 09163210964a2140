//! Closing after the last byte, and waiting for the peer to have it.
//!
//! `Linger` decides how long that wait lasts. This file gives it the socket's facts and a timer.

use std::cell::Cell;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use rustix::io::Errno;
use socket2::SockRef;

use super::{Conn, Event, Fault, Side};
use crate::linger::{Linger, Progress, Step};
use crate::sys;
use crate::tables::clock::nanos;
use crate::time::TimerId;

/// A peer that has been silent for this long is taken to have finished.
const QUIET_PERIOD: Duration = Duration::from_secs(1);
/// The most input that a closed client discards. Without a limit it would go on reading a download
/// that it has abandoned.
const MOST_DISCARDED: usize = 64 << 20;

/// A `Linger`, and the resources that go with it.
#[derive(Default)]
pub(super) struct Closing {
    linger: Cell<Linger>,
    timer: Cell<Option<TimerId>>,
    /// The connection's key in the outbox's list of unwatched sockets.
    unwatched_key: Cell<Option<usize>>,
    /// The connection's reference to itself, from the start of a close until its release. The user
    /// may have dropped every other reference.
    keep_alive: Cell<Option<Rc<Conn>>>,
}

impl Conn {
    /// Takes no more writes, and sends FIN after those already accepted.
    pub(crate) fn shutdown_write(&self) {
        self.apply(Event::ShutdownWrite);
    }

    /// Stops reading, sends what has been accepted, and then closes.
    pub(crate) fn close(&self) {
        self.apply(Event::Close);
    }

    /// Gives up a flushed socket without shutting it down.
    pub(crate) fn hand_over(&self) {
        self.apply(Event::HandedOver);
    }

    pub(crate) fn drop_half(&self, writes: bool) {
        if self.state().has_callbacks() {
            // `on_data` has consumed the stream.
            return;
        }
        if self.state().has_one_half() && self.can_close_at_once() {
            // Closing the descriptor will send the FIN.
            self.apply(Event::Delivered);
        }
        self.apply(Event::HalfDropped { writes });
    }

    /// Whether the descriptor can close without a lingering close, because there is no output that
    /// a reset could destroy.
    fn can_close_at_once(&self) -> bool {
        let may_get_input = self.output.has_written() && !self.state().has_input_ended();
        let has_output = || self.buffered() > 0 || self.has_barrier() || self.kernel_holds_output();
        !(self.state().has_stopped() || may_get_input || has_output())
    }

    /// Whether the peer may have been sent anything. This includes output that the kernel still
    /// holds from a write straight to the descriptor, or from the socket's previous owner.
    fn may_have_written(&self) -> bool {
        if !self.output.has_written() && self.kernel_holds_output() {
            self.output.note_written();
        }
        self.output.has_written()
    }

    pub(super) fn kernel_holds_output(&self) -> bool {
        self.socket.is_tcp()
            && sys::socket::is_delivering(self.socket.as_fd(), self.state().has_sent_fin())
    }

    #[inline]
    pub(super) fn send_fin_if_due(&self) {
        if self.state().is_draining() && self.buffered() == 0 {
            self.send_fin();
        }
    }

    fn send_fin(&self) {
        let socket = SockRef::from(&self.socket);
        let error = match socket.shutdown(Shutdown::Write) {
            // `shutdown` gives this error after a reset, and on macOS after a clean close too.
            Err(error) if error.kind() == io::ErrorKind::NotConnected => {
                socket.take_error().ok().flatten()
            }
            result => result.err(),
        };
        match error {
            Some(error) => self.fail(Fault::from_io(&error)),
            None => self.apply(Event::FinSent),
        }
    }

    /// Fails with the error behind a hang-up, which no read or write has returned. After a reset,
    /// paused callbacks lose their input and are closed at once. After a broken pipe they keep it,
    /// because the peer had finished sending, so the input is complete.
    pub(super) fn fail_after_hang_up(&self, fault: Fault) {
        let _end = scopeguard::guard((), |()| {
            if fault != Fault::Os(Errno::PIPE) && self.state().awaits_resume() {
                self.apply(Event::InputEnded);
            }
        });
        self.fail(fault);
    }

    pub(super) fn discard_input(&self) {
        if self.state().has_stopped() {
            return;
        }
        // If the read fails, `recv_now` has recorded the fault.
        let Ok(Some(length @ 1..)) =
            self.el().outbox().with_read_buffer(|buffer| self.recv_now(buffer))
        else {
            return;
        };
        let now = self.el().clock().now();
        self.extra().closing.linger.update(|linger| linger.note_activity(now, length));
        if self.has_discarded_enough() && !self.kernel_holds_output() {
            self.apply(Event::Delivered);
        }
    }

    fn has_discarded_enough(&self) -> bool {
        // One more read of 64 KiB must not pass the limit.
        self.side == Side::Client
            && self.state().is_lingering()
            && self.extra().closing.linger.get().discarded() > MOST_DISCARDED - (64 << 10)
    }

    /// Starts the lingering close, or notes that it has progressed. Then it ends the close if
    /// that is safe, and otherwise sets the timer for the next check.
    pub(super) fn wait_for_peer(&self) {
        if self.state().is_released() {
            return;
        }
        let (closing, now) = (&self.extra().closing, self.el().clock().now());
        match closing.linger.get() {
            Linger::Idle => self.start_lingering(now),
            linger => closing.linger.set(linger.note_activity(now, 0)),
        }
        let delay = match self.next_linger_step(now) {
            Step::Close => return self.apply(Event::Delivered),
            Step::Wait(delay) => Duration::from_nanos(delay),
            // The timer handles a timeout, so that it is never reported from inside `close`.
            Step::TimedOut => Duration::ZERO,
        };
        match closing.timer.get() {
            Some(timer) => _ = self.el().reset_timer(timer, delay),
            None => closing.timer.set(Some(self.add_timer(delay, Self::check_peer))),
        }
    }

    fn start_lingering(&self, now: u64) {
        let closing = &self.extra().closing;
        let deadline = now.saturating_add(nanos(self.limits().drain_timeout));
        closing.keep_alive.set(self.me.upgrade());
        if self.can_put_off_watching() {
            closing.linger.set(Linger::Unwatched { deadline });
            closing.unwatched_key.set(Some(self.el().outbox().add_unwatched(self.me.clone())));
        } else {
            closing.linger.set(Linger::watched(now, deadline));
        }
    }

    fn next_linger_step(&self, now: u64) -> Step {
        let state = self.state();
        let has_sent_all = state.is_lingering();
        // A reset cannot hurt a peer that was never sent anything.
        let is_peer_done = has_sent_all
            && (state.has_input_ended() || !self.may_have_written() || self.has_discarded_enough());
        let progress = Progress { has_sent_all, is_peer_done };
        let linger = self.extra().closing.linger.get();
        linger.next_step(now, nanos(QUIET_PERIOD), progress, || self.kernel_holds_output())
    }

    /// Whether the close may start as `Linger::Unwatched`. A timer ends that state, so the loop
    /// must be open and on the real clock. The state saves nothing if the socket is registered
    /// already.
    fn can_put_off_watching(&self) -> bool {
        let is_unregistered = self.socket.is_tcp() && self.registration.interest().is_empty();
        is_unregistered
            && self.state().is_closing()
            && self.output.has_written()
            && !self.el().clock().is_manual()
            && !self.el().is_closed()
    }

    #[inline]
    pub(super) fn is_unwatched(&self) -> bool {
        let linger = self.extra.get().map(|extra| extra.closing.linger.get());
        matches!(linger, Some(Linger::Unwatched { .. }))
    }

    /// Ends `Linger::Unwatched`. The caller must then bring the socket's interest up to date.
    pub(super) fn end_unwatched(&self) {
        let closing = &self.extra().closing;
        if let Some(key) = closing.unwatched_key.take() {
            self.el().outbox().remove_unwatched(key);
            closing.linger.set(closing.linger.get().watch(self.el().clock().now()));
        }
    }

    /// The timer's callback. Returns the delay until the next check.
    fn check_peer(&self) -> Option<Duration> {
        // The peer cannot have closed in answer to a reply that has yet to be flushed. In that case
        // the socket stays unwatched until the next check.
        if self.is_unwatched() && !self.is_flush_coming() {
            self.end_unwatched();
            // If the peer has closed by now, this read ends the close without any registration.
            self.discard_input();
            self.sync_interest();
        }
        if let Step::Wait(delay) = self.next_linger_step(self.el().clock().now()) {
            return Some(Duration::from_nanos(delay));
        }
        let state = self.state();
        if state.is_lingering() {
            // Even after a timeout the close is a normal one, as the kernel may still deliver.
            self.apply(Event::Delivered);
        } else if state.has_stopped() {
            // Paused callbacks did not resume in time to read a failed connection's input. If
            // instead the read above has ended the close, this does nothing.
            self.close();
        } else {
            self.fail(Fault::DrainTimeout);
        }
        None
    }

    #[track_caller]
    pub(super) fn add_timer(
        &self,
        delay: Duration,
        call: fn(&Self) -> Option<Duration>,
    ) -> TimerId {
        let conn = self.me.clone();
        self.el().add_socket_timer(delay, move || call(&*conn.upgrade()?))
    }

    pub(super) fn cancel(&self, timer: &Cell<Option<TimerId>>) {
        if let Some(timer) = timer.take() {
            self.el().cancel_timer(timer);
        }
    }

    /// Ends the lingering close. Returns the connection's reference to itself, for the caller
    /// to drop last.
    pub(super) fn release(&self) -> Option<Rc<Self>> {
        let closing = &self.extra.get()?.closing;
        self.end_unwatched();
        closing.linger.set(Linger::Idle);
        self.cancel(&closing.timer);
        closing.keep_alive.take()
    }

    pub(crate) fn closed(&self) -> impl Future<Output = io::Result<()>> + use<> {
        let end = self.extra().end_waiters.borrow_mut().add();
        self.refresh();
        end
    }
}

impl Drop for Conn {
    fn drop(&mut self) {
        if self.socket.is_tcp() && !self.state().is_handed_over() {
            sys::socket::never_block_on_close(self.socket.as_fd());
        }
    }
}
