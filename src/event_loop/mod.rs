//! The loop: it owns the tables, and takes the turns.

mod builder;
mod callback;
mod current;
mod hooks;
mod host;
mod outbox;
mod run;
mod scheduler;
mod source;
mod teardown;
mod turn;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::ops::Deref;
use std::rc::{Rc, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{fmt, io};

pub use builder::Builder;
pub(crate) use callback::Callback;
pub use current::EnterGuard;
pub use hooks::HookId;
pub(crate) use scheduler::Cost;
pub(crate) use source::{Registration, Source, closed_error};
pub use turn::Flags;

use crate::insight::{Counters, Report, Stats};
use crate::sys::Events;
use crate::tables::clock::{Clock, Nanos};
use crate::tables::files::Files;
use crate::tables::hooks::Hooks;
use crate::tables::pool::Pool;
use crate::tables::tasks::{Posted, Tasks};
use crate::tables::timers::{Key, Timers};

/// An event loop, and its sole owner. Its methods are those of [`Handle`].
///
/// Dropping it drops every task, timer and handler, even those that hold a
/// `Handle`, and then spends up to a second sending what streams have accepted.
/// [`shutdown`](Self::shutdown) does so with a deadline of your choice.
///
/// ```
/// use aeloop::EventLoop;
/// use std::time::Duration;
///
/// let el = EventLoop::new()?;
/// el.add_timer(Duration::from_millis(1), |el, _| {
///     el.spawn(async { println!("a task, spawned by a timer") });
///     None
/// });
/// el.run()?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct EventLoop {
    handle: Handle,
}

/// A cheap, cloneable reference to an [`EventLoop`]. Every callback receives one.
///
/// It cannot leave its thread; a [`Remote`](crate::Remote) can. Once the loop has
/// been dropped, methods that return a `Result` fail, and new timers, hooks and
/// tasks are dropped without running.
#[derive(Clone)]
pub struct Handle {
    pub(crate) core: Rc<Core>,
}

pub(crate) type TimerFn = dyn FnMut(&Handle, Key) -> Option<Duration>;
type HookFn = dyn FnMut(&Handle);
type Batch = Vec<(Weak<dyn Source>, Events)>;

/// What a timer does when it is due.
pub(crate) enum Action {
    Wake(Waker),
    Call(Rc<Callback<TimerFn>>),
}

impl From<Waker> for Action {
    #[inline]
    fn from(waker: Waker) -> Self {
        Self::Wake(waker)
    }
}

pub(crate) struct Core {
    /// Tells this loop's ids from those of any other, dropped ones included.
    pub(crate) serial: u32,
    pub(crate) config: Builder,
    pub(crate) clock: Clock,
    pub(crate) counters: Counters,
    pub(crate) closed: Cell<bool>,

    files: RefCell<Files<Weak<dyn Source>>>,
    /// How many sources have callbacks, and so keep `run` going.
    active_sources: Cell<usize>,
    /// Sources with news that the kernel cannot report.
    injected: RefCell<VecDeque<Weak<dyn Source>>>,
    spare_batch: Cell<Batch>,
    pub(crate) read_buffer: Cell<Vec<u8>>,
    pub(crate) outbox: outbox::Outbox,

    pub(crate) timers: RefCell<Timers<Action>>,
    pub(crate) cached_time: Cell<Nanos>,
    before_sleep: RefCell<Hooks<Rc<Callback<HookFn>>>>,
    after_sleep: RefCell<Hooks<Rc<Callback<HookFn>>>>,

    pub(crate) tasks: Rc<Tasks>,
    posted: RefCell<VecDeque<Posted>>,
    /// Tasks that wait for the next turn.
    deferred: RefCell<VecDeque<Waker>>,
    /// What is left of the running task's budget.
    budget: Cell<Option<u32>>,
    pub(crate) pool: OnceCell<Pool>,
    /// While there are any, a manual clock does not jump.
    pub(crate) clock_holds: Cell<usize>,

    stop: Cell<bool>,
    is_stop_owed: Cell<bool>,
    dont_wait: Cell<bool>,
    running_since: Cell<Option<Instant>>,
    /// Whether the last turn ran anything, so that the hooks are owed a round.
    was_busy: Cell<bool>,
    host_is_waiting: Cell<bool>,
}

impl EventLoop {
    /// Creates a loop with the default settings.
    ///
    /// # Errors
    ///
    /// If the system refuses the loop's own descriptors.
    pub fn new() -> io::Result<Self> {
        Self::builder().build()
    }

    /// Starts from the default settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Returns a handle to keep in a closure or a task.
    #[must_use]
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }
}

impl Deref for EventLoop {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Handle {
    /// Names the system's poller and the [`Backend`](crate::Backend): `"epoll"`,
    /// `"kqueue"`, `"epoll re-arm"` and so on.
    #[must_use]
    pub fn backend_name(&self) -> &'static str {
        self.core.files.borrow().poller.name()
    }

    /// Reads the loop's counters.
    ///
    /// ```
    /// let el = aeloop::EventLoop::new()?;
    /// el.block_on(aeloop::task::yield_now());
    /// assert_eq!(el.stats().task_polls, 2);
    /// # std::io::Result::Ok(())
    /// ```
    #[must_use]
    pub fn stats(&self) -> Stats {
        let Core { counters, files, .. } = &*self.core;
        let current_run =
            self.core.running_since.get().map_or(Duration::ZERO, |since| since.elapsed());
        Stats {
            turns: counters.turns.get(),
            events: counters.events.get(),
            task_polls: counters.task_polls.get(),
            writes: counters.writes.get(),
            sends: counters.sends.get(),
            control_calls: files.borrow().control_calls(),
            tasks: self.core.tasks.unfinished(),
            timers: self.core.timers.borrow().len(),
            watches: files.borrow().len(),
            buffered_bytes: self.core.outbox.buffered.get(),
            busy: (counters.running.get() + current_run).saturating_sub(counters.idle.get()),
            idle: counters.idle.get(),
        }
    }

    pub(crate) fn report(&self, report: Report) {
        match &self.core.config.on_report {
            Some(on_report) => on_report(&report),
            None => log::warn!(target: "aeloop", "{report}"),
        }
    }

    /// On a closed loop the timer is over at once.
    #[inline]
    pub(crate) fn arm_timer(&self, deadline: Nanos, action: impl Into<Action>) -> Key {
        let key = self.core.timers.borrow_mut().insert(deadline, action);
        if self.core.closed.get() {
            self.disarm_timer(key);
        }
        self.alert_host();
        key
    }

    #[inline]
    pub(crate) fn disarm_timer(&self, key: Key) -> bool {
        let action = self.core.timers.borrow_mut().remove(key);
        action.is_some()
    }

    pub(crate) fn move_timer(&self, key: Key, deadline: Nanos) -> bool {
        self.alert_host();
        self.core.timers.borrow_mut().reset(key, deadline)
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("backend", &self.backend_name())
            .field("closed", &self.core.closed.get())
            .finish_non_exhaustive()
    }
}
