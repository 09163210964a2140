//! The `EventLoop` that takes a program's turns, and which thread may use it.

use std::cell::{Cell, Ref, RefCell};
use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::files::FileEvents;
use crate::event_loop::{EventLoop, Handle};
use crate::sys::PollWaker;

const NOBODY: u64 = 0;

/// A number that no other thread has had. Asking for a `ThreadId` would allocate memory on a thread
/// that C started.
fn this_thread() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(NOBODY);
    thread_local!(static THIS: Cell<u64> = const { Cell::new(NOBODY) });
    if THIS.get() == NOBODY {
        THIS.set(LAST.fetch_add(1, Relaxed) + 1);
    }
    THIS.get()
}

pub(super) struct Runner {
    /// The number of the thread that has the claim, or `NOBODY`.
    holder: AtomicU64,
    poll_waker: PollWaker,
    /// It is borrowed while the program takes turns, and empty once the loop is being deleted.
    el: RefCell<Option<EventLoop>>,
    /// True once Rust has had a `Handle`. The holder then keeps its claim for good.
    is_tied: Cell<bool>,
    /// True if the current poller has the alarm and the waker that Rust's side needs. A forked
    /// child's new poller has neither.
    is_open_to_rust: Cell<bool>,
}

// SAFETY: the cells are reached only through a `Claim`, which one thread has at a time, with a
// lock's ordering between threads. Until `tie`, every `Rc` of the `EventLoop` is inside it or on
// the claiming stack (see `event_loop::foreign::turns`), so they all change threads together.
// From `tie` on, the claim stays with that thread.
unsafe impl Sync for Runner {}
// SAFETY: as above. A `Runner` is dropped only after its `EventLoop`, which keeps it alive.
unsafe impl Send for Runner {}

/// This thread's right to use the `EventLoop`. Claims nest, as when a callback takes a turn, and
/// only the outermost one gives the right up.
pub(super) struct Claim<'a> {
    runner: &'a Runner,
    is_outermost: bool,
    stays_on_thread: PhantomData<*const ()>,
}

fn busy(reason: &str) -> io::Error {
    io::Error::new(ErrorKind::ResourceBusy, reason)
}

fn being_deleted() -> io::Error {
    io::Error::other("the loop is being deleted")
}

impl Runner {
    pub(super) fn new(poll_waker: PollWaker) -> Self {
        Self {
            holder: AtomicU64::new(NOBODY),
            poll_waker,
            el: RefCell::new(None),
            is_tied: Cell::new(false),
            is_open_to_rust: Cell::new(false),
        }
    }

    pub(super) fn claim(&self) -> io::Result<Claim<'_>> {
        let me = this_thread();
        match self.holder.compare_exchange(NOBODY, me, Acquire, Relaxed) {
            Err(holder) if holder != me => {
                Err(busy("another thread is running the loop, or has taken its Rust `Handle`"))
            }
            swap => {
                Ok(Claim { runner: self, is_outermost: swap.is_ok(), stays_on_thread: PhantomData })
            }
        }
    }
}

impl Claim<'_> {
    pub(super) fn install(&self, el: EventLoop) {
        self.runner.el.replace(Some(el));
    }

    pub(super) fn event_loop(&self) -> io::Result<Ref<'_, EventLoop>> {
        Ref::filter_map(self.runner.el.borrow(), Option::as_ref).map_err(|_| being_deleted())
    }

    /// Takes the `EventLoop` out for deletion, unless a turn is under way.
    pub(super) fn take_idle(&self) -> io::Result<EventLoop> {
        match self.runner.el.try_borrow_mut() {
            // Turns that Rust takes through a `Handle` do not borrow the cell.
            Ok(mut el) if !el.as_ref().is_some_and(|el| el.is_running()) => {
                el.take().ok_or_else(being_deleted)
            }
            _ => Err(busy("the loop cannot be deleted from one of its own callbacks")),
        }
    }

    pub(super) fn is_tied(&self) -> bool {
        self.runner.is_tied.get()
    }

    /// Opens the loop to Rust, and keeps it on this thread for good.
    pub(super) fn tie(&self, files: &FileEvents) -> io::Result<Handle> {
        let el = self.event_loop()?;
        self.prepare(&el, files)?;
        self.open_to_rust(&el)?;
        self.runner.is_tied.set(true);
        Ok(el.handle())
    }

    /// Takes the loop over, if this is a forked child that has not done so yet.
    #[inline]
    pub(super) fn prepare(&self, el: &Handle, files: &FileEvents) -> io::Result<()> {
        if el.is_inherited() {
            let (poller, process) = files.take_new_poller()?;
            el.take_over(poller, process);
            self.runner.is_open_to_rust.set(false);
        }
        if self.is_tied() { self.open_to_rust(el) } else { Ok(()) }
    }

    fn open_to_rust(&self, el: &Handle) -> io::Result<()> {
        if !self.runner.is_open_to_rust.get() {
            el.open_to_rust(&self.runner.poll_waker)?;
            self.runner.is_open_to_rust.set(true);
        }
        Ok(())
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if self.is_outermost && !self.is_tied() {
            self.runner.holder.store(NOBODY, Release);
        }
    }
}
