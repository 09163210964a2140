//! File events for callbacks.

mod dispatch;
mod ready;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::rc::{Rc, Weak};
use std::time::Duration;

pub use ready::{Ready, wait};

use crate::event_loop::{Callback, Handle, Registration, Source};
use crate::sys;

type Handler<T> = Rc<Callback<dyn FnMut(&Handle, &Watch<T>, Ready)>>;

/// A descriptor on the loop, with a handler for each direction.
///
/// Readiness is level-triggered: a handler is called in every turn for as long as
/// its direction is ready, so it need not drain anything. The read handler runs
/// before the write handler. Any callback may set or clear any handler, its own
/// too, and the change holds from the very next call.
///
/// Clones refer to the same watch. A watch with a handler stays on the loop even
/// if every clone is dropped. `T` is dropped, after it has left the loop, when no
/// handler and no clone is left.
///
/// ```
/// use std::io::{Read, Write};
///
/// let el = aeloop::EventLoop::new()?;
/// let (reader, mut writer) = std::io::pipe()?;
/// writer.write_all(b"abc")?;
/// drop(writer);
/// el.watch(reader)?.on_readable(|_, watch, _| {
///     // One byte per turn: the rest is reported again.
///     if !matches!(watch.get_ref().read(&mut [0]), Ok(1)) {
///         watch.remove();
///     }
/// })?;
/// el.run()?;
/// assert_eq!(el.stats().events, 4);
/// # std::io::Result::Ok(())
/// ```
#[must_use = "a watch without a handler ends when it is dropped"]
pub struct Watch<T> {
    inner: Rc<Inner<T>>,
}

struct Inner<T> {
    // Declared before `io`, so that it leaves the loop before the descriptor closes.
    registration: Registration,
    io: T,
    reader: RefCell<Option<Handler<T>>>,
    writer: RefCell<Option<Handler<T>>>,
    /// True if the latest handler was set for both directions.
    has_one_handler: Cell<bool>,
    barrier: Cell<bool>,
    /// The directions that are not watched for now, because their handler runs a nested turn.
    disabled: Cell<Ready>,
    /// True during `suspend_for`.
    suspended: Cell<bool>,
    /// The loop holds its sources weakly, so a watch that has a handler holds itself.
    keep_alive: Cell<Option<Watch<T>>>,
}

/// # Descriptors
impl Handle {
    /// Puts a descriptor on the loop, with no handler yet. The watch owns `io`, and leaves its
    /// blocking mode as it is: make it non-blocking first. For a socket, pass one of std's, as
    /// those of [`net`](crate::net) are on the loop already.
    ///
    /// # Errors
    ///
    /// If `io` is a file with no readiness to wait for, or is on this loop already; if the
    /// loop is at its [limit](Self::set_max_watches), has been dropped, or was inherited by a
    /// fork. Where the system refused, its error is the [source](std::error::Error::source).
    ///
    /// ```
    /// let el = aeloop::EventLoop::new()?;
    /// let socket = std::net::UdpSocket::bind("127.0.0.1:0")?;
    /// socket.set_nonblocking(true)?;
    /// el.watch(socket)?.on_readable(|_, watch, _| {
    ///     let mut buffer = [0; 1500];
    ///     if let Ok((length, peer)) = watch.get_ref().recv_from(&mut buffer) {
    ///         println!("{length} bytes from {peer}");
    ///     }
    /// })?;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn watch<T: AsFd + 'static>(&self, io: T) -> io::Result<Watch<T>> {
        Watch::new(self, io.as_fd().as_raw_fd(), io)
    }

    /// Puts a descriptor on the loop that someone else closes, such as a C library.
    ///
    /// Call [`Watch::remove`] before it is closed. That takes effect at once, even inside the
    /// descriptor's own handler, so its number can be watched again. If the descriptor is closed
    /// first while a duplicate of it is open, no other watch is disturbed, but the loop may no
    /// longer sleep.
    ///
    /// # Errors
    ///
    /// As for [`watch`](Self::watch), or if `fd` is not open.
    ///
    /// ```
    /// use std::os::fd::AsRawFd;
    ///
    /// let el = aeloop::EventLoop::new()?;
    /// let (theirs, _writer) = std::io::pipe()?;
    /// let watch = el.watch_raw(theirs.as_raw_fd())?;
    /// watch.on_readable(|_, watch, ready| println!("{} is {ready:?}", watch.get_ref()))?;
    /// watch.remove();
    /// drop(theirs);
    /// # std::io::Result::Ok(())
    /// ```
    pub fn watch_raw(&self, fd: RawFd) -> io::Result<Watch<RawFd>> {
        Watch::new(self, fd, fd)
    }
}

impl<T: 'static> Watch<T> {
    fn new(el: &Handle, fd: RawFd, io: T) -> io::Result<Self> {
        sys::fd::check_pollable(fd)?;
        let inner = Registration::create(el, fd, |registration, _| Inner {
            registration,
            io,
            reader: RefCell::default(),
            writer: RefCell::default(),
            has_one_handler: Cell::default(),
            barrier: Cell::default(),
            disabled: Cell::new(Ready::empty()),
            suspended: Cell::default(),
            keep_alive: Cell::default(),
        })?;
        Ok(Self { inner })
    }

    /// Sets or replaces the read handler. It receives all the readiness that the
    /// poll reported.
    ///
    /// # Errors
    ///
    /// If the watch was removed, or the system cannot poll the descriptor. The
    /// watch is then unchanged.
    #[track_caller]
    pub fn on_readable(
        &self,
        handler: impl FnMut(&Handle, &Self, Ready) + 'static,
    ) -> io::Result<()> {
        self.on_ready(Ready::READABLE, handler)
    }

    /// Sets or replaces the write handler. A descriptor is writable most of the time, so
    /// [clear](Self::clear) the handler once it has nothing left to write.
    ///
    /// # Errors
    ///
    /// As for [`on_readable`](Self::on_readable).
    ///
    /// ```
    /// use std::io::Write;
    ///
    /// let el = aeloop::EventLoop::new()?;
    /// let (ours, _theirs) = std::os::unix::net::UnixStream::pair()?;
    /// ours.set_nonblocking(true)?;
    /// let mut unsent = &b"hello"[..];
    /// el.watch(ours)?.on_writable(move |_, watch, _| {
    ///     match watch.get_ref().write(unsent) {
    ///         Ok(length) => unsent = &unsent[length..],
    ///         Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
    ///         Err(_) => watch.remove(),
    ///     }
    ///     if unsent.is_empty() {
    ///         watch.clear(aeloop::Ready::WRITABLE);
    ///     }
    /// })?;
    /// el.run()?;
    /// # std::io::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn on_writable(
        &self,
        handler: impl FnMut(&Handle, &Self, Ready) + 'static,
    ) -> io::Result<()> {
        self.on_ready(Ready::WRITABLE, handler)
    }

    /// Sets one handler for the directions in `interest`, and leaves any other as
    /// it is. A handler of both directions is called once per turn.
    ///
    /// # Errors
    ///
    /// As for [`on_readable`](Self::on_readable), or if `interest` is empty.
    ///
    /// ```
    /// use aeloop::Ready;
    ///
    /// let el = aeloop::EventLoop::new()?;
    /// let (ours, _theirs) = std::os::unix::net::UnixStream::pair()?;
    /// el.watch(ours)?.on_ready(Ready::READABLE | Ready::WRITABLE, |_, watch, ready| {
    ///     assert_eq!(ready, Ready::WRITABLE); // the peer has sent nothing
    ///     watch.remove();
    /// })?;
    /// el.run()?;
    /// # std::io::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn on_ready(
        &self,
        interest: Ready,
        handler: impl FnMut(&Handle, &Self, Ready) + 'static,
    ) -> io::Result<()> {
        let inner = &*self.inner;
        if interest.is_empty() {
            return Err(io::Error::new(
                ErrorKind::InvalidInput,
                "a handler needs at least one direction",
            ));
        }
        if inner.registration.is_removed() {
            return Err(io::Error::new(
                ErrorKind::NotFound,
                "the watch has been removed from its loop",
            ));
        }
        let disabled = inner.disabled.get() - interest;
        inner.registration.set_interest(((self.interest() | interest) - disabled).events())?;
        inner.disabled.set(disabled);
        inner.has_one_handler.set(interest.is_all());
        inner.registration.set_active(true);
        inner.keep_alive.set(Some(self.clone()));
        let _replaced = inner.replace_handlers(interest, Some(Callback::new(handler)));
        Ok(())
    }

    /// Drops the handlers of `directions`. Clearing the write handler, or the only handler left,
    /// also clears the [barrier](Self::set_barrier).
    pub fn clear(&self, directions: Ready) {
        self.inner.clear(directions);
    }

    /// Drops the handlers and takes the descriptor off the loop, at once and for good.
    /// An owned descriptor stays open until the last clone is dropped.
    pub fn remove(&self) {
        self.inner.abort();
    }

    /// Returns the directions that have a handler.
    #[must_use]
    pub fn interest(&self) -> Ready {
        self.inner.interest()
    }

    /// With the barrier set, the write handler runs before the read handler. What the
    /// read handler produces then cannot be written until the hooks have run.
    ///
    /// ```
    /// use std::io::Write;
    ///
    /// let el = aeloop::EventLoop::new()?;
    /// let (ours, mut theirs) = std::os::unix::net::UnixStream::pair()?;
    /// theirs.write_all(b"request")?;
    /// let watch = el.watch(ours)?;
    /// watch.on_readable(|_, _, _| println!("second: read requests"))?;
    /// watch.on_writable(|_, _, _| println!("first: write the last turn's replies"))?;
    /// watch.set_barrier(true);
    /// el.turn()?;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn set_barrier(&self, on: bool) {
        self.inner.barrier.set(on);
    }

    /// Returns whether the [barrier](Self::set_barrier) is set.
    #[must_use]
    pub fn barrier(&self) -> bool {
        self.inner.barrier.get()
    }

    /// Returns what is being watched. There is no `get_mut`, so to read a type such as
    /// `ChildStdout`, watch it as `File::from(OwnedFd::from(stdout))`.
    #[must_use]
    pub fn get_ref(&self) -> &T {
        &self.inner.io
    }

    /// [Removes](Self::remove) the watch, and returns `T` if this is the last clone
    /// and none of its handlers is running. Otherwise `T` is dropped with the last clone.
    ///
    /// ```
    /// let el = aeloop::EventLoop::new()?;
    /// let (reader, _writer) = std::io::pipe()?;
    /// let watch = el.watch(reader)?;
    /// watch.on_readable(|_, _, _| {})?;
    /// assert!(watch.into_inner().is_some());
    /// # std::io::Result::Ok(())
    /// ```
    #[must_use]
    pub fn into_inner(self) -> Option<T> {
        self.remove();
        Rc::into_inner(self.inner).map(|inner| inner.io)
    }

    pub(crate) fn registration(&self) -> &Registration {
        &self.inner.registration
    }

    pub(crate) fn downgrade(&self) -> Weak<dyn Source> {
        Rc::downgrade(&self.inner) as Weak<dyn Source>
    }

    /// Stops watching the descriptor for the length of `pause`. The handlers stay.
    pub(crate) fn suspend_for(&self, pause: Duration) {
        self.inner.suspended.set(true);
        self.inner.sync_interest();
        let inner = Rc::downgrade(&self.inner);
        self.inner.registration.el.add_timer(pause, move |_, _| {
            let inner = inner.upgrade()?;
            inner.suspended.set(false);
            inner.sync_interest();
            None
        });
    }
}

impl<T> Inner<T> {
    fn slot(&self, direction: Ready) -> &RefCell<Option<Handler<T>>> {
        if direction == Ready::READABLE { &self.reader } else { &self.writer }
    }

    fn interest(&self) -> Ready {
        Ready::all().iter().filter(|&direction| self.slot(direction).borrow().is_some()).collect()
    }

    /// Returns the old handlers. Their destructors are user code, so the caller drops them only
    /// once the watch is consistent.
    fn replace_handlers(
        &self,
        directions: Ready,
        handler: Option<Handler<T>>,
    ) -> [Option<Handler<T>>; 2] {
        let mut replaced = [None, None];
        for (old, direction) in replaced.iter_mut().zip([Ready::READABLE, Ready::WRITABLE]) {
            if directions.contains(direction) {
                *old = self.slot(direction).replace(handler.clone());
            }
        }
        replaced
    }

    fn sync_interest(&self) {
        let mut interest = self.interest() - self.disabled.get();
        if self.suspended.get() {
            interest = Ready::empty();
        }
        // This fails only if a raw descriptor was closed before its removal.
        let _ = self.registration.set_interest(interest.events());
    }

    fn clear(&self, directions: Ready) {
        let _cleared = self.replace_handlers(directions, None);
        self.sync_interest();
        let is_idle = self.interest().is_empty();
        if is_idle || directions.contains(Ready::WRITABLE) {
            self.barrier.set(false);
        }
        if is_idle {
            self.registration.set_active(false);
            self.keep_alive.take();
        }
    }
}

impl<T> Clone for Watch<T> {
    fn clone(&self) -> Self {
        Self { inner: Rc::clone(&self.inner) }
    }
}

impl<T: fmt::Debug> fmt::Debug for Watch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch")
            .field("io", &self.inner.io)
            .field("interest", &self.inner.interest())
            .finish()
    }
}
