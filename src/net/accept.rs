//! Accepting connections, for tasks and callbacks, of both families.

use std::cell::Cell;
use std::fmt;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::pin::Pin;
use std::rc::Weak;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use crate::event_loop::{FalseReport, Handle, Registration, Source};
use crate::insight::Report;
use crate::io::{Async, Direction, Waiter};
use crate::sys::Events;
use crate::sys::connect::{is_exhausted, is_lost_connection, set_stream_options};
use crate::time::{self, Sleep};
use crate::watch::Ready;

/// The length of the backlog that listeners ask for. The system lowers it to its own maximum.
pub(super) const BACKLOG: u16 = u16::MAX;
/// How long a listener pauses when it cannot take on a connection.
const BACK_OFF: Duration = Duration::from_millis(100);
/// An `accept` that fails because of one connection is retried at once. After this many such
/// failures in a row, the listener pauses.
const MOST_LOST_IN_A_ROW: usize = 64;

/// One of std's listeners.
pub(super) trait Accept: AsFd + 'static {
    const IS_TCP: bool;
    type Accepted: 'static;

    /// Accepts one connection for the loop `el`. `prepare` gives the new socket its options.
    fn accept_on(
        &self,
        el: &Handle,
        prepare: impl Fn(BorrowedFd<'_>),
    ) -> io::Result<Self::Accepted>;
}

fn has_backlog(listener: &impl AsFd) -> io::Result<bool> {
    Ok(!crate::wait(listener, Ready::READABLE, Duration::ZERO)?.is_empty())
}

/// What a listener remembers from one `accept` to the next.
#[derive(Debug)]
struct AcceptState {
    /// True while the backlog may hold connections from before the listener had its options.
    /// Those have not inherited the options.
    has_old_backlog: Cell<bool>,
    /// True if the last `accept` failed for want of descriptors or memory.
    was_exhausted: Cell<bool>,
}

impl AcceptState {
    fn accept<L: Accept>(
        &self,
        listener: &L,
        registration: &Registration,
    ) -> io::Result<L::Accepted> {
        let el = &registration.el;
        // If the loop has no room, connections stay in the backlog, so that none is dropped.
        if let Err(full) = self.check_room(el) {
            return Err(if has_backlog(listener)? { full } else { ErrorKind::WouldBlock.into() });
        }
        let prepare = |socket: BorrowedFd<'_>| {
            if self.has_old_backlog.get() || !cfg!(target_os = "linux") {
                set_stream_options(socket, L::IS_TCP);
            }
        };
        let mut result = listener.accept_on(el, prepare);
        for _ in 1..MOST_LOST_IN_A_ROW {
            if !result.as_ref().is_err_and(|error| is_lost_connection(listener.as_fd(), error)) {
                break;
            }
            result = listener.accept_on(el, prepare);
        }
        self.was_exhausted.set(result.as_ref().is_err_and(is_exhausted));
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.has_old_backlog.set(false);
            el.note_emptied(registration);
        }
        result
    }

    fn check_room(&self, el: &Handle) -> io::Result<()> {
        // macOS drops the client if `accept` finds no free descriptor. So after such a failure,
        // open a socket first to see whether there is one.
        if self.was_exhausted.get()
            && let Some(error) = UnixDatagram::unbound().err().filter(is_exhausted)
        {
            return Err(error);
        }
        el.check_room()
    }
}

pub(super) struct Listener<L> {
    io: Async<L>,
    state: AcceptState,
    /// The last turn in which connections were accepted, and how many.
    accepted: Cell<(u64, usize)>,
    /// The pause that `poll_accept` is in, if any.
    back_off: Cell<Option<Sleep>>,
}

impl<L: Accept> Listener<L> {
    #[track_caller]
    pub(super) fn new(listener: L) -> io::Result<Self> {
        let io = Async::new(listener)?;
        io.registration().is_listener.set(true);
        // On Linux, connections inherit these options, which saves each of them the calls.
        set_stream_options(io.as_fd(), L::IS_TCP);
        let state =
            AcceptState { has_old_backlog: has_backlog(&io)?.into(), was_exhausted: false.into() };
        Ok(Self { io, state, accepted: Cell::default(), back_off: Cell::default() })
    }

    pub(super) fn get_ref(&self) -> &L {
        self.io.get_ref()
    }

    pub(super) fn into_inner(self) -> L {
        self.io.into_inner()
    }

    pub(super) async fn accept(&self) -> io::Result<L::Accepted> {
        let (waiter, back_off) = (self.io.waiter(Direction::Read), Cell::default());
        poll_fn(|cx| self.poll_accept_with(cx, &waiter, &back_off)).await
    }

    pub(super) fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<L::Accepted>> {
        self.poll_accept_with(cx, &self.io.reader, &self.back_off)
    }

    fn poll_accept_with(
        &self,
        cx: &mut Context<'_>,
        waiter: &Waiter,
        back_off: &Cell<Option<Sleep>>,
    ) -> Poll<io::Result<L::Accepted>> {
        let el = &self.io.registration().el;
        loop {
            el.check_open()?;
            if let Some(mut sleep) = back_off.take()
                && Pin::new(&mut sleep).poll(cx).is_pending()
            {
                back_off.set(Some(sleep));
                return Poll::Pending;
            }
            match ready!(waiter.poll_io(cx, || self.accept_within_bound(el))) {
                Err(error)
                    if error.kind() == ErrorKind::QuotaExceeded
                        || is_exhausted(&error)
                        || is_lost_connection(self.as_fd(), &error) =>
                {
                    el.report(Report::AcceptPaused { error });
                    back_off.set(Some(time::sleep_on(el.clone(), BACK_OFF)));
                }
                result => return Poll::Ready(result),
            }
        }
    }

    /// Accepts a connection, or says `WouldBlock` once this turn has had `accepts_per_turn` of
    /// them. The next poll reports the rest of the backlog, because a listener that has just
    /// accepted is never throttled.
    fn accept_within_bound(&self, el: &Handle) -> io::Result<L::Accepted> {
        let (turn, (last_turn, count)) = (el.turns(), self.accepted.get());
        let count = if turn == last_turn { count } else { 0 };
        if count == el.config().accepts_per_turn {
            return Err(ErrorKind::WouldBlock.into());
        }
        let accepted = self.state.accept(self.get_ref(), self.io.registration())?;
        self.accepted.set((turn, count + 1));
        Ok(accepted)
    }

    #[track_caller]
    pub(super) fn on_accept(
        self,
        mut handler: impl FnMut(&Handle, L::Accepted) + 'static,
    ) -> io::Result<Acceptor> {
        let Self { io, state, .. } = self;
        let el = io.registration().el.clone();
        let watch = el.watch(io.into_inner())?;
        watch.registration().is_listener.set(true);
        watch.on_readable(move |el, watch, _| {
            let registration = watch.registration();
            for attempt in 0..el.config().accepts_per_turn {
                match state.accept(watch.get_ref(), registration) {
                    Ok(accepted) => {
                        registration.note_progress(Events::READ);
                        handler(el, accepted);
                    }
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {
                        if attempt == 0 {
                            registration.note_false_report(Events::READ, FalseReport::Unexplained);
                        }
                        return;
                    }
                    Err(error) => {
                        watch.suspend_for(BACK_OFF);
                        return el.report(Report::AcceptPaused { error });
                    }
                }
                if registration.is_removed() {
                    // The handler has closed the listener.
                    return;
                }
            }
        })?;
        Ok(Acceptor { listener: watch.downgrade() })
    }
}

impl<L: fmt::Debug> fmt::Debug for Listener<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.io.get_ref().fmt(f)
    }
}

impl<L: AsFd> AsFd for Listener<L> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.io.as_fd()
    }
}

/// A listener that calls back, from [`TcpListener::on_accept`](super::TcpListener::on_accept)
/// or [`UnixListener::on_accept`](super::UnixListener::on_accept). Dropping this leaves it
/// listening.
#[derive(Clone)]
pub struct Acceptor {
    listener: Weak<dyn Source>,
}

impl Acceptor {
    /// Closes the listener and drops its handler. Accepted connections stay open.
    ///
    /// ```
    /// let el = aeloop::EventLoop::new()?;
    /// let listener = aeloop::net::TcpListener::bind("127.0.0.1:0")?;
    /// let acceptor = listener.on_accept(|_, _stream, peer| println!("{peer} has come"))?;
    /// acceptor.close();
    /// el.run()?; // returns, as nothing is listening
    /// # std::io::Result::Ok(())
    /// ```
    pub fn close(&self) {
        if let Some(listener) = self.listener.upgrade() {
            listener.abort();
        }
    }
}

impl fmt::Debug for Acceptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acceptor").finish_non_exhaustive()
    }
}
