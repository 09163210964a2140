//! Sends a socket's queued datagrams in the loop's flush step, and wakes those who wait for that.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::rc::{Rc, Weak};

use super::batch::Batch;
use super::transmit::{Failure, Transmitter};
use crate::event_loop::{FalseReport, Handle, Registration, Source, closed_error};
use crate::io::WaitQueue;
use crate::sys::Events;
use crate::time::TimerId;

/// The sending side of a batched socket. It has a descriptor of its own, so that it can finish
/// after the socket has been dropped. While it has datagrams, it is on the flush list.
pub(super) struct Sender {
    // Declared before `transmitter`, so that it is dropped before the descriptor closes.
    registration: Registration,
    transmitter: Transmitter,
    me: Weak<Self>,
    batch: RefCell<Batch>,
    is_listed: Cell<bool>,
    /// Failures that have yet to be reported.
    failures: RefCell<Vec<Failure>>,
    /// The sends that wait for room in the queue. Each send that finds room wakes the next.
    pub(super) room_waiters: Rc<WaitQueue>,
    /// The calls that wait for queued datagrams to leave. All wake whenever some have left.
    pub(super) progress_waiters: Rc<WaitQueue>,
    /// How many datagrams have left since the waiters were last woken.
    freed: Cell<usize>,
    /// Sends have been woken for room, and none has used it yet. New sends wait behind them, until
    /// the next flush at most.
    pub(super) is_room_promised: Cell<bool>,
    /// Once the socket has been dropped, this keeps the sender alive until the timer gives up.
    draining: Cell<Option<(Rc<Self>, TimerId)>>,
}

impl Sender {
    pub(super) fn new(el: &Handle, socket: &UdpSocket) -> io::Result<Rc<Self>> {
        let socket = socket.try_clone()?;
        Registration::create(el, socket.as_raw_fd(), |registration, me| Self {
            registration,
            transmitter: Transmitter::new(socket),
            me: me.clone(),
            batch: RefCell::new(Batch::new(el.outbox().datagram_tally())),
            is_listed: Cell::default(),
            failures: RefCell::default(),
            room_waiters: Rc::default(),
            progress_waiters: Rc::default(),
            freed: Cell::default(),
            is_room_promised: Cell::default(),
            draining: Cell::default(),
        })
    }

    fn el(&self) -> &Handle {
        &self.registration.el
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batch.borrow().is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.batch.borrow().is_full()
    }

    /// Returns a mark that is [reached](Self::has_reached) once all that is queued now has gone.
    pub(super) fn mark(&self) -> u64 {
        self.batch.borrow_mut().mark()
    }

    pub(super) fn has_reached(&self, mark: u64) -> bool {
        self.batch.borrow().has_reached(mark)
    }

    pub(super) fn set_segmenting(&self, on: bool) {
        self.transmitter.is_segmenting.set(on);
    }

    pub(super) fn push(&self, bytes: &[u8], peer: Option<SocketAddr>) -> io::Result<usize> {
        if self.registration.is_removed() {
            return Err(closed_error());
        }
        let outbox = self.el().outbox();
        let mut batch = self.batch.borrow_mut();
        batch.push(bytes, peer);
        self.is_room_promised.set(false);
        if self.el().config().output_barrier {
            batch.held.add(1, outbox.last_round());
        }
        drop(batch);
        outbox.count_write();
        self.list();
        outbox.request_flush();
        Ok(bytes.len())
    }

    fn list(&self) {
        if !self.is_listed.replace(true) {
            self.el().outbox().list(self.me.clone());
        }
    }

    /// Sends what the barrier and the kernel allow. An error means that the kernel has no room.
    fn transmit(&self) -> io::Result<()> {
        if self.el().is_inherited() {
            // A forked child must not send what its parent queued.
            return Ok(());
        }
        let mut batch = self.batch.borrow_mut();
        if self.transmitter.may_segment() {
            batch.group_by_peer();
        }
        let (buffer, datagrams) = batch.released();
        let failures = &mut self.failures.borrow_mut();
        let (done, result) = self.transmitter.send(self.el(), buffer, datagrams, failures);
        if done > 0 {
            batch.remove_first(done);
            self.freed.update(|freed| freed + done);
            self.registration.note_progress(Events::WRITE);
        }
        result
    }

    /// Like `send`, but it runs none of the user's code. Wakes and reports are left to the flush.
    pub(super) fn send_quietly(&self) {
        // The flush also deals with a kernel that has no room.
        let _ = self.transmit();
        if self.freed.get() > 0 {
            self.el().outbox().request_flush();
        }
    }

    /// Sends what it can, and arranges to send the rest. The caller must hold an `Rc` of the
    /// sender, because this may drop the one in `draining`.
    pub(super) fn send(&self) {
        let result = self.transmit();
        self.wait_for_kernel(&result);
        self.wake_and_report();
    }

    fn wait_for_kernel(&self, result: &io::Result<()>) {
        let is_blocked = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        let interest = if is_blocked { Events::WRITE } else { Events::empty() };
        let is_watched = self.registration.set_interest(interest).is_ok() && is_blocked;
        if result.is_err() && !is_watched {
            self.el().outbox().retry_soon(self.el().clock());
        }
    }

    /// Wakes and reports come last, because they run the user's code.
    fn wake_and_report(&self) {
        let el = self.el();
        if !self.is_empty() {
            self.list();
        } else if let Some((_, timer)) = self.draining.take() {
            el.cancel_timer(timer);
        }
        let freed = self.freed.take();
        self.is_room_promised.set(!self.is_full() && !self.room_waiters.is_empty());
        if self.is_room_promised.get() {
            // The send that is woken may never be polled. Then the next flush wakes another.
            self.list();
            el.outbox().request_flush();
            // About as many will fit as have left. If each had to wake the next, the tasks that
            // are runnable by then would take the room first.
            for _ in 0..freed.max(1) {
                self.room_waiters.wake_first();
            }
        }
        if freed > 0 {
            self.progress_waiters.wake_all();
        }
        for (bytes, error) in self.failures.take() {
            el.report_unsent(bytes, error);
        }
    }

    /// Keeps the sender going after its `UdpSocket` has been dropped, until the queue is empty or
    /// the drain timeout has passed.
    pub(super) fn finish(self: Rc<Self>) {
        let el = self.el();
        if el.is_inherited() {
            return;
        }
        if !self.is_empty() {
            let me = self.me.clone();
            let timer = el.add_socket_timer(el.config().limits.drain_timeout, move || {
                let message = "a dropped socket's datagrams were not sent within the drain timeout";
                me.upgrade()?.give_up(io::Error::new(ErrorKind::TimedOut, message));
                None
            });
            self.draining.set(Some((Rc::clone(&self), timer)));
        }
        self.send();
    }

    fn give_up(&self, error: io::Error) {
        self.registration.remove();
        if !self.is_empty() {
            let bytes = self.batch.borrow_mut().discard();
            self.failures.borrow_mut().push((bytes, error));
        }
        self.room_waiters.wake_all();
        self.progress_waiters.wake_all();
        self.wake_and_report();
    }
}

impl Source for Sender {
    fn registration(&self) -> &Registration {
        &self.registration
    }

    fn dispatch(self: Rc<Self>, events: Events) {
        let result = self.transmit();
        if result.is_err() && self.freed.get() == 0 {
            self.registration.note_false_report(Events::WRITE, FalseReport::of(events));
        }
        self.wait_for_kernel(&result);
        self.wake_and_report();
    }

    fn flush(&self, committed: bool) {
        let outbox = self.el().outbox();
        self.is_listed.set(false);
        let still_held = self.batch.borrow_mut().held.commit(outbox.last_commit());
        if still_held > 0 && committed {
            // A hook queued these after its round had begun. The next round releases them.
            outbox.request_flush();
        }
        self.send();
    }

    /// A sender has no callbacks to drop, and goes on sending while the loop shuts down.
    fn detach(&self) {}

    fn abort(&self) {
        self.give_up(closed_error());
    }
}
