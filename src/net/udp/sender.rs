//! Sends a socket's queued datagrams in the loop's flush step.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::rc::{Rc, Weak};

use super::batch::{Batch, Failure};
use crate::event_loop::{Handle, Registration, Source, closed_error};
use crate::io::{Async, Direction, Waiter};
use crate::sys::{Events, datagram};
use crate::time::TimerId;

/// It has a descriptor of its own, so that it can finish after the socket has gone.
pub(super) struct Sender {
    // Declared before `socket`, so that it is dropped first.
    registration: Registration,
    socket: UdpSocket,
    can_segment: bool,
    me: Weak<Self>,
    batch: RefCell<Batch>,
    is_listed: Cell<bool>,
    /// Reaches the tasks that wait for room.
    writers: Waiter,
    /// Once the socket has gone: itself, and the timer that gives up.
    draining: Cell<Option<(Rc<Self>, TimerId)>>,
}

impl Sender {
    pub(super) fn new(io: &Async<UdpSocket>) -> io::Result<Rc<Self>> {
        let socket = io.get_ref().try_clone()?;
        Registration::create(&io.registration().el, socket.as_raw_fd(), |registration, me| {
            // It waits only after the kernel has refused a send, so changes are enough.
            registration.set_edge_triggered(true);
            Self {
                registration,
                can_segment: datagram::can_segment(&socket),
                socket,
                me: me.clone(),
                batch: RefCell::new(Batch::new(io.registration().el.outbox().datagram_tally())),
                is_listed: Cell::default(),
                writers: io.waiter(Direction::Write),
                draining: Cell::default(),
            }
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

    pub(super) fn push(&self, bytes: &[u8], peer: Option<SocketAddr>) -> io::Result<usize> {
        if self.registration.is_removed() {
            return Err(closed_error());
        }
        let el = self.el();
        self.batch.borrow_mut().push(bytes, peer);
        if el.config().output_barrier {
            self.batch.borrow_mut().held().add(1, el.outbox().last_round());
        }
        el.outbox().count_write();
        self.list();
        el.outbox().request_flush();
        Ok(bytes.len())
    }

    fn list(&self) {
        if !self.is_listed.replace(true) {
            self.el().outbox().list(self.me.clone());
        }
    }

    /// Sends what the barrier and the kernel allow.
    pub(super) fn send(&self) {
        let (el, mut failures) = (self.el(), Vec::new());
        let mut batch = self.batch.borrow_mut();
        let was_full = batch.is_full();
        let result = batch.send(self.can_segment, &mut failures, |buffer, datagrams, segment| {
            datagram::send(&self.socket, buffer, datagrams, segment)
                .inspect(|_| el.outbox().count_send())
        });
        let is_awaited = batch.is_empty() || (was_full && !batch.is_full());
        drop(batch);

        let is_blocked = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        let interest = if is_blocked { Events::WRITE } else { Events::empty() };
        let is_watched = self.registration.set_interest(interest).is_ok() && is_blocked;
        if result.is_err() && !is_watched {
            el.outbox().retry_soon(el.clock());
        }
        self.after_change(is_awaited, failures);
    }

    /// Whoever calls this holds an `Rc`. Reports come last, as they run the user's code.
    fn after_change(&self, wake_writers: bool, failures: Vec<Failure>) {
        let el = self.el();
        if !self.is_empty() {
            self.list();
        } else if let Some((_, timer)) = self.draining.take() {
            el.cancel_timer(timer);
        }
        if wake_writers {
            self.writers.wake_all();
        }
        for (bytes, error) in failures {
            el.report_unsent(bytes, error);
        }
    }

    /// Goes on without its socket, for at most the drain timeout.
    pub(super) fn finish(self: Rc<Self>) {
        if self.el().is_inherited() {
            // A forked child must not send what its parent queued.
            return;
        }
        let me = self.me.clone();
        let timer =
            self.el().add_socket_timer(self.el().config().limits.drain_timeout, move |_| {
                let message = "a dropped socket's datagrams were not sent within the drain timeout";
                me.upgrade()?.give_up(io::Error::new(ErrorKind::TimedOut, message));
                None
            });
        self.draining.set(Some((Rc::clone(&self), timer)));
        self.send();
    }

    fn give_up(&self, error: io::Error) {
        self.registration.remove();
        let batch = self.batch.replace(Batch::new(self.el().outbox().datagram_tally()));
        let failure = (!batch.is_empty()).then(|| (batch.bytes(), error));
        drop(batch);
        self.after_change(true, Vec::from_iter(failure));
    }
}

impl Source for Sender {
    fn registration(&self) -> &Registration {
        &self.registration
    }

    fn dispatch(self: Rc<Self>, _: Events) {
        self.send();
    }

    fn flush(&self, committed: bool) {
        self.is_listed.set(false);
        if self.batch.borrow_mut().held().commit(self.el().outbox().last_commit()) > 0 && committed
        {
            self.el().outbox().request_flush();
        }
        self.send();
    }

    fn detach(&self) {}

    fn abort(&self) {
        self.give_up(closed_error());
    }
}
