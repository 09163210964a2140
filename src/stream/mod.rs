//! One stream socket, as tasks and callbacks share it. `net` puts the public types on top.
//!
//! Whatever happens to a connection becomes an event of its `Lifecycle`, and `Conn::apply`
//! carries out what follows. The common write and the common read change no state, and pass
//! that by.

mod actions;
mod barrier;
mod close;
mod fault;
mod handlers;
mod in_buf;
pub(crate) mod input;
mod lifecycle;
mod out_buf;
mod output;
#[cfg(target_os = "linux")]
mod splice;
mod waiters;
mod write;

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::rc::{Rc, Weak};
use std::task::Waker;

pub(crate) use barrier::Held;
pub use fault::CloseCause;
pub(crate) use handlers::Handlers;
use in_buf::InBuf;
pub(crate) use lifecycle::Fault;
use lifecycle::{Event, Lifecycle};
use out_buf::OutBuf;
#[cfg(target_os = "linux")]
pub(crate) use splice::Splicer;
use waiters::Waiters;

use crate::event_loop::{FalseReport, Handle, Registration, Source};
use crate::limits::Limits;
use crate::sys::{self, Events};
use crate::time::TimerId;

#[derive(Debug)]
pub(crate) enum Socket {
    Tcp(std::net::TcpStream),
    Unix(std::os::unix::net::UnixStream),
}

impl Socket {
    pub(crate) fn prepare(&self) -> io::Result<()> {
        if let Self::Tcp(socket) = self {
            // The loop batches, so Nagle's algorithm could only add delay. macOS
            // refuses this on a socket that was reset, which the first read reports.
            let _ = socket.set_nodelay(true);
        }
        sys::socket::prepare(self.as_fd())
    }

    fn is_tcp(&self) -> bool {
        matches!(self, Self::Tcp(_))
    }
}

impl AsFd for Socket {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Tcp(socket) => socket.as_fd(),
            Self::Unix(socket) => socket.as_fd(),
        }
    }
}

/// Which end of its connection a socket is. One from `from_std` may be a server's.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Client,
    Server,
}

/// Idle connections are many, so this holds only what they need.
pub(crate) struct Conn {
    // Declared before `socket`, so that it is dropped first.
    registration: Registration,
    pub(crate) socket: Socket,
    side: Side,
    state: Cell<Lifecycle>,
    me: Weak<Conn>,
    handlers: Cell<Option<Rc<handlers::Handlers>>>,
    reader: Cell<Option<Waker>>,
    input: input::Input,
    output: output::Output,
    is_corked: Cell<bool>,
    defers_flush: Cell<bool>,
    out_buf: RefCell<Option<Box<OutBuf>>>,
    extra: OnceCell<Box<Extra>>,
}

/// What most connections need only when they close, if ever.
struct Extra {
    limits: Cell<Limits>,
    in_buf: RefCell<InBuf>,
    writer: Cell<Option<Waker>>,
    end_waiters: RefCell<Waiters>,
    peekers: RefCell<Waiters>,
    /// Their marks are values of `sent`, which counts from when this was made.
    flush_waiters: RefCell<Waiters>,
    sent: Cell<u64>,
    grace_timer: Cell<Option<TimerId>>,
    closing: close::Closing,
    /// What the callbacks are to be told, unless there is a fault.
    cause: Cell<Option<CloseCause>>,
}

impl Conn {
    /// The socket must be [prepared](Socket::prepare), or have come by the same settings.
    pub(crate) fn new(el: &Handle, socket: Socket, side: Side) -> io::Result<Rc<Self>> {
        Registration::create(el, socket.as_fd().as_raw_fd(), |registration, me| Self {
            registration,
            socket,
            side,
            state: Cell::new(Lifecycle::NEW),
            me: me.clone(),
            handlers: Cell::default(),
            reader: Cell::default(),
            input: input::Input::new(),
            output: output::Output::default(),
            is_corked: Cell::new(true),
            defers_flush: Cell::new(el.config().defer_flush),
            out_buf: RefCell::default(),
            extra: OnceCell::new(),
        })
    }

    #[inline]
    pub(crate) fn el(&self) -> &Handle {
        &self.registration.el
    }

    #[inline]
    fn state(&self) -> Lifecycle {
        self.state.get()
    }

    #[inline]
    pub(crate) fn check_fault(&self) -> io::Result<()> {
        self.state().fault().map_or(Ok(()), |fault| Err(fault.error()))
    }

    #[inline]
    pub(crate) fn limits(&self) -> Limits {
        self.extra.get().map_or(self.el().config().limits, |extra| extra.limits.get())
    }

    fn extra(&self) -> &Extra {
        self.extra.get_or_init(|| {
            Box::new(Extra {
                limits: Cell::new(self.el().config().limits),
                in_buf: RefCell::new(InBuf::new(self.el().outbox().input_tally())),
                writer: Cell::default(),
                end_waiters: RefCell::default(),
                peekers: RefCell::default(),
                flush_waiters: RefCell::default(),
                sent: Cell::default(),
                grace_timer: Cell::default(),
                closing: close::Closing::default(),
                cause: Cell::default(),
            })
        })
    }

    /// Closes the connections that hold most, until `more` bytes fit under the loop's bound.
    #[inline]
    fn make_room(&self, more: usize) {
        while !self.el().outbox().has_room_for(more) && !self.state().is_over() {
            match self.el().outbox().largest_holder(self.el()) {
                Some(other) if other.held_bytes() > self.held_bytes().saturating_add(more) => {
                    other.evict();
                }
                _ => self.evict(),
            }
        }
    }

    /// An entry in the socket's error queue is reported like a hang-up, until it is read.
    #[cold]
    fn confirm_hang_up(&self) -> Events {
        let events = sys::socket::confirm_hang_up(self.socket.as_fd());
        if events.contains(Events::HANG_UP) {
            self.registration.note_progress(Events::READ | Events::WRITE);
        } else {
            self.registration.note_false_report(Events::READ | Events::WRITE, FalseReport::Lasting);
        }
        events
    }
}

impl Source for Conn {
    fn registration(&self) -> &Registration {
        &self.registration
    }

    fn dispatch(self: Rc<Self>, mut events: Events) {
        if events.contains(Events::READ) && self.state().is_closing() {
            self.discard_input();
        }
        let state = self.state();
        let is_news =
            events.contains(Events::HANG_UP) && !state.has_hung_up() && !state.has_stopped();
        if is_news {
            events = self.confirm_hang_up();
        }
        if events.contains(Events::WRITE) && self.is_blocked() {
            self.send_buffered();
        }
        self.note_input_events(events);
        if is_news && events.contains(Events::HANG_UP) {
            self.apply(Event::HungUp);
        }
        if self.state().has_callbacks() {
            self.run_handlers(events);
        }
    }

    fn flush(&self, committed: bool) {
        self.flush_listed(committed);
    }

    fn held_bytes(&self) -> usize {
        self.buffered() + self.unconsumed()
    }

    fn evict(&self) {
        self.fail_and_close(Fault::MaxBuffered);
    }

    fn is_delivering(&self) -> bool {
        !self.state().has_stopped() && (self.sendable() > 0 || self.kernel_holds_output())
    }

    fn detach(&self) {
        self.sync_interest();
        self.take_handlers(Event::CallbacksDropped);
    }

    fn abort(&self) {
        self.fail(Fault::LoopClosed);
    }
}
