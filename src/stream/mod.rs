//! One stream socket, as both tasks and callbacks use it. `net` puts the public types on top.
//!
//! A change of state is an event of the connection's `Lifecycle`, and `Conn::apply` carries out
//! the actions that result. A change to the output buffer is followed by `Conn::output_changed`.
//! The common write and the common read need neither.

mod actions;
mod barrier;
mod bound;
mod close;
mod fault;
mod handlers;
mod in_buf;
pub(crate) mod input;
mod lifecycle;
mod out_buf;
mod output;
mod raw;
#[cfg(target_os = "linux")]
mod splice;
mod waiters;
mod write;

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::rc::{Rc, Weak};
use std::task::Waker;
use std::time::Duration;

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

/// Which end of its connection a socket is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    /// It came from `connect`.
    Client,
    /// It came from `accept`.
    Server,
    /// It came from `from_std` or `pair`.
    Unknown,
}

bitflags::bitflags! {
    /// A connection's settings, in one byte.
    #[derive(Clone, Copy)]
    struct Switches: u8 {
        const CORKED = 1;
        const DEFERS_FLUSH = 1 << 1;
        /// Kernel TLS may be on, because the socket did not come from `accept`, or because user
        /// code has had its descriptor.
        const MAY_HAVE_TLS = 1 << 2;
    }
}

/// One connection. A server has many idle ones, so this struct holds only what an idle connection
/// needs. The rest is in `OutBuf` and `Extra`, which are allocated on demand.
pub(crate) struct Conn {
    // Declared before `socket`, so that it is dropped first.
    registration: Registration,
    pub(crate) socket: Socket,
    side: Side,
    state: Cell<Lifecycle>,
    me: Weak<Conn>,
    /// The functions to call while the state's owner is `Callbacks`.
    handlers: Cell<Option<Rc<handlers::Handlers>>>,
    /// The task that waits on the read half.
    reader: Cell<Option<Waker>>,
    input: input::Input,
    output: output::Output,
    switches: Cell<Switches>,
    out_buf: Cell<Option<Box<OutBuf>>>,
    extra: OnceCell<Box<Extra>>,
}

// With its two reference counts, a `Conn` just fills one of glibc's 128-byte allocations.
#[cfg(all(test, target_os = "linux", target_pointer_width = "64"))]
const _: () = assert!(size_of::<Conn>() <= 104);

/// The state that most connections need only when they close, if ever. It is allocated on first
/// use.
struct Extra {
    limits: Cell<Limits>,
    in_buf: RefCell<InBuf>,
    /// The task that waits on the write half, for a flush or for room.
    writer: Cell<Option<Waker>>,
    writer_wants_room: Cell<bool>,
    /// The output drained while that task waited for room, and the task has not run since.
    writer_was_given_room: Cell<bool>,
    /// Futures from `closed`.
    end_waiters: RefCell<Waiters>,
    /// Calls of `peek` and `read_with`.
    input_waiters: RefCell<Waiters>,
    /// Calls of `write_with`.
    writable_waiters: RefCell<Waiters>,
    /// Futures from `flushed`. Each waits for a value of `sent`.
    flush_waiters: RefCell<Waiters>,
    /// How many buffered bytes have been sent since this `Extra` was made.
    sent: Cell<u64>,
    /// Runs while the output is at or above the soft limit.
    grace_timer: Cell<Option<TimerId>>,
    closing: close::Closing,
}

impl Conn {
    /// The socket must be [prepared](Socket::prepare), or have inherited the same settings.
    pub(crate) fn new(el: &Handle, socket: Socket, side: Side) -> io::Result<Rc<Self>> {
        let mut switches = Switches::CORKED;
        switches.set(Switches::DEFERS_FLUSH, el.config().defer_flush);
        switches.set(Switches::MAY_HAVE_TLS, side != Side::Server);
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
            switches: Cell::new(switches),
            out_buf: Cell::default(),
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
    fn is_on(&self, switch: Switches) -> bool {
        self.switches.get().contains(switch)
    }

    #[inline]
    fn switch(&self, switch: Switches, on: bool) {
        self.switches.update(|all| if on { all | switch } else { all - switch });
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
                writer_wants_room: Cell::default(),
                writer_was_given_room: Cell::default(),
                end_waiters: RefCell::default(),
                input_waiters: RefCell::default(),
                writable_waiters: RefCell::default(),
                flush_waiters: RefCell::default(),
                sent: Cell::default(),
                grace_timer: Cell::default(),
                closing: close::Closing::default(),
            })
        })
    }

    /// Asks whether a reported hang-up is real. An entry in the socket's error queue is reported
    /// in the same way, until it is read.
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
        let is_first_hang_up =
            events.contains(Events::HANG_UP) && !state.has_hung_up() && !state.has_stopped();
        if is_first_hang_up {
            events = self.confirm_hang_up();
        }
        if events.contains(Events::WRITE) {
            self.on_writable();
            if state.is_paused() && self.state().reads_for_callbacks() {
                // That send ended a pause. Read now, before others can fill the output again.
                events |= Events::READ;
            }
        }
        self.note_input_events(events);
        if is_first_hang_up && events.contains(Events::HANG_UP) {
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
        self.held_bytes()
    }

    fn has_failed(&self) -> bool {
        self.state().fault().is_some()
    }

    fn send_for_room(&self) -> bool {
        self.send_for_room()
    }

    fn evict(&self) {
        self.fail_and_close(Fault::MaxBuffered);
    }

    fn is_delivering(&self) -> bool {
        !self.state().has_stopped() && (self.sendable() > 0 || self.kernel_holds_output())
    }

    fn drain_timeout(&self) -> Option<Duration> {
        Some(self.limits().drain_timeout)
    }

    fn start_watching(&self) {
        self.end_unwatched();
        self.sync_interest();
    }

    fn detach(&self) {
        self.take_handlers(Event::CallbacksDropped);
    }

    fn abort(&self) {
        self.fail(Fault::LoopClosed);
    }
}
