//! Closing after the last byte, and waiting for the peer to have it.
//!
//! Input that meets a closed descriptor draws a reset, which destroys whatever the kernel
//! has not delivered. So a closing connection stays, and discards input, until the peer has
//! finished or fallen silent and the kernel's queue is empty.

use std::cell::Cell;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use rustix::io::Errno;
use socket2::SockRef;

use super::{Conn, Event, Fault, Side};
use crate::sys;
use crate::tables::clock::Nanos;
use crate::time::TimerId;

const QUIET_PERIOD: Duration = Duration::from_secs(1);
/// The kernel has no event for an empty queue. It is asked ever less often, from this on.
const FIRST_CHECK: Duration = Duration::from_millis(1);
/// Most peers close within a moment, and one read then costs less than watching each for that.
/// Those reads fall on multiples of this, so that they share a turn.
const FIRST_READ: Nanos = 2_000_000;
/// A client that has dropped its stream wants no more of a download.
const MOST_DISCARDED: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Closing {
    keep_alive: Cell<Option<Rc<Conn>>>,
    timer: Cell<Option<TimerId>>,
    deadline: Cell<Option<Nanos>>,
    quiet_since: Cell<Nanos>,
    discarded: Cell<usize>,
    awaits_first_read: Cell<bool>,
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
        // Closing the descriptor will send the FIN.
        if self.state().has_one_half() && self.can_close_at_once() {
            self.apply(Event::Delivered);
        }
        self.apply(Event::HalfDropped { writes });
    }

    fn can_close_at_once(&self) -> bool {
        let may_get_input = self.output.has_written() && !self.state().has_input_ended();
        let has_output = || self.buffered() > 0 || self.has_barrier() || self.kernel_holds_output();
        !(self.state().has_stopped() || may_get_input || has_output())
    }

    /// Output may also have come through the descriptor, or from the socket's last owner.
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

    pub(super) fn send_fin(&self) {
        let socket = SockRef::from(&self.socket);
        let error = match socket.shutdown(Shutdown::Write) {
            // It says this after a reset, and on macOS after a clean close too.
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

    /// Fails for an error that no read came upon. Paused callbacks learn of a reset at once.
    /// A broken pipe is our own send, refused by a peer that had finished its part.
    pub(super) fn fail_unread(&self, fault: Fault) {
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
        // An error has been recorded as the fault.
        let Ok(Some(length @ 1..)) =
            self.el().outbox().with_read_buffer(|buffer| self.recv_now(buffer))
        else {
            return;
        };
        let closing = &self.extra().closing;
        closing.quiet_since.set(self.el().clock().now());
        closing.discarded.update(|total| total.saturating_add(length));
        if self.has_discarded_enough() && !self.kernel_holds_output() {
            self.apply(Event::Delivered);
        }
    }

    fn has_discarded_enough(&self) -> bool {
        // The next read must not pass the limit.
        self.side == Side::Client
            && self.state().is_lingering()
            && self.extra().closing.discarded.get() > MOST_DISCARDED - (64 << 10)
    }

    /// Starts the drain timeout if it is not running, and sees how the wait stands.
    pub(super) fn wait_for_peer(&self) {
        if self.state().is_released() {
            return;
        }
        let (closing, clock) = (&self.extra().closing, self.el().clock());
        if closing.deadline.get().is_none() {
            closing.deadline.set(Some(clock.after(self.limits().drain_timeout)));
            closing.keep_alive.set(self.me.upgrade());
            closing.awaits_first_read.set(self.can_put_off_watching());
        }
        closing.quiet_since.set(clock.now());
        match (self.time_to_next_check(), closing.timer.get()) {
            (None, _) => self.apply(Event::Delivered),
            (Some(delay), Some(timer)) => _ = self.el().reset_timer(timer, delay),
            (Some(delay), None) => closing.timer.set(Some(self.add_timer(delay, Self::check_peer))),
        }
    }

    /// `None` if the peer has all of a closed connection's output, and has no more to say.
    fn time_to_next_check(&self) -> Option<Duration> {
        let (closing, now) = (&self.extra().closing, self.el().clock().now());
        let left = Duration::from_nanos(closing.deadline.get()?.saturating_sub(now));
        if self.awaits_first_read() && !self.state().has_input_ended() {
            return Some(left.min(Duration::from_nanos(FIRST_READ - now % FIRST_READ)));
        }
        if !self.state().is_lingering() {
            return Some(left);
        }
        let quiet = Duration::from_nanos(now - closing.quiet_since.get());
        let is_peer_done = quiet >= QUIET_PERIOD
            || self.state().has_input_ended()
            || !self.may_have_written()
            || self.has_discarded_enough();
        match is_peer_done {
            true if !self.kernel_holds_output() => None,
            true => Some(left.min(quiet.clamp(FIRST_CHECK, QUIET_PERIOD))),
            false => Some(left.min(QUIET_PERIOD - quiet)),
        }
    }

    fn can_put_off_watching(&self) -> bool {
        let is_unwatched = self.socket.is_tcp() && self.registration.interest().is_empty();
        is_unwatched
            && self.state().is_closing()
            && self.output.has_written()
            && self.el().runs_real_timers()
    }

    pub(super) fn awaits_first_read(&self) -> bool {
        let awaits = self.extra.get().is_some_and(|extra| extra.closing.awaits_first_read.get());
        awaits && !self.el().is_closed()
    }

    fn check_peer(&self) -> Option<Duration> {
        if self.extra().closing.awaits_first_read.take() {
            self.discard_input();
            self.sync_interest();
        }
        let delay = self.time_to_next_check().filter(|delay| !delay.is_zero());
        match self.state() {
            _ if delay.is_some() => {}
            // Even if time is up, the kernel may still deliver.
            state if state.is_lingering() => self.apply(Event::Delivered),
            state if state.has_stopped() => self.close(),
            _ => self.fail(Fault::DrainTimeout),
        }
        delay
    }

    #[track_caller]
    pub(super) fn add_timer(
        &self,
        delay: Duration,
        call: fn(&Self) -> Option<Duration>,
    ) -> TimerId {
        let conn = self.me.clone();
        self.el().add_socket_timer(delay, move |_| call(&*conn.upgrade()?))
    }

    pub(super) fn cancel(&self, timer: &Cell<Option<TimerId>>) {
        timer.take().map(|timer| self.el().cancel_timer(timer));
    }

    /// Returns the connection's hold on itself.
    pub(super) fn release(&self) -> Option<Rc<Self>> {
        let closing = &self.extra.get()?.closing;
        closing.deadline.set(None);
        self.cancel(&closing.timer);
        closing.keep_alive.take()
    }

    pub(crate) fn closed(&self) -> impl Future<Output = io::Result<()>> + use<> {
        let end = self.extra().end_waiters.borrow_mut().add(0);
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
