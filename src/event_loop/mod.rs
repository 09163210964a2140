//! The loop: it owns the tables, and takes the turns.

mod builder;
mod callback;
mod current;
mod files;
mod hooks;
mod host;
mod outbox;
mod reporting;
mod run;
mod scheduler;
mod source;
mod tasks;
mod teardown;
mod timers;
mod turn;
mod wait;

// These two are all that the loop knows of the bridges. Each is empty without its feature.
#[cfg_attr(not(feature = "capi"), path = "foreign/absent.rs")]
pub(crate) mod foreign;
#[cfg_attr(not(feature = "tokio"), path = "guest/absent.rs")]
pub(crate) mod guest;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Deref;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;
use std::{fmt, io};

pub use builder::Builder;
pub(crate) use callback::Callback;
pub use current::EnterGuard;
use foreign::Foreign;
pub use hooks::HookId;
pub(crate) use hooks::Phase;
pub(crate) use outbox::Outbox;
pub use run::run;
use scheduler::Scheduler;
use source::FalseReports;
pub(crate) use source::{FalseReport, Registration, Source, closed_error};
use tasks::Tasks;
pub(crate) use tasks::{Cost, QueueMark};
pub(crate) use timers::Action;
use timers::Timers;
pub use turn::Flags;

use crate::insight::Counters;
use crate::registry::Inbox;
use crate::sys::{EventList, PollWaker, Poller, Process};
use crate::tables::clock::Clock;
use crate::tables::files::Files;
use crate::tables::hooks::Hooks;
use crate::tables::host::Host;

static LOOPS_BUILT: AtomicU32 = AtomicU32::new(0);

/// An event loop, and its sole owner. Its methods are those of [`Handle`].
///
/// It stays with the process that made it. A forked child may drop its copy, which leaves the
/// parent's untouched, and gets an error if it tries to run it.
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
///
/// | Job | Methods |
/// |---|---|
/// | Finding the loop | [`current`](Self::current), [`try_current`](Self::try_current), [`enter`](Self::enter) |
/// | Running it | [`run`](Self::run), [`stop`](Self::stop), [`block_on`](Self::block_on), [`process_events`](Self::process_events), [`set_dont_wait`](Self::set_dont_wait) |
/// | Running it from another loop | [`turn`](Self::turn), [`poll_fd`](Self::poll_fd), [`next_timeout`](Self::next_timeout) |
/// | Tasks and threads | [`spawn`](Self::spawn), [`spawn_blocking`](Self::spawn_blocking), [`remote`](Self::remote) |
/// | Timers | [`add_timer`](Self::add_timer), [`reset_timer`](Self::reset_timer), [`cancel_timer`](Self::cancel_timer), [`cron`](Self::cron) |
/// | The time | [`now`](Self::now), [`cached_now`](Self::cached_now) |
/// | Descriptors | [`watch`](Self::watch), [`watch_raw`](Self::watch_raw), [`max_watches`](Self::max_watches), [`set_max_watches`](Self::set_max_watches) |
#[cfg_attr(feature = "signal", doc = "| Signals | [`on_signal`](Self::on_signal) |")]
/// | Hooks and the barrier | [`before_sleep`](Self::before_sleep), [`after_sleep`](Self::after_sleep), [`remove_hook`](Self::remove_hook), [`hold_output`](Self::hold_output) |
/// | Testing | [`advance`](Self::advance), [`hold_clock`](Self::hold_clock), [`run_until_idle`](Self::run_until_idle) |
/// | Insight | [`stats`](Self::stats), [`backend_name`](Self::backend_name) |
#[derive(Clone)]
pub struct Handle {
    core: Rc<Core>,
}

type HookFn = dyn FnMut(&Handle);

/// The loop's state. Other modules reach parts of it through accessors such as `Handle::outbox`.
struct Core {
    serial: u32,
    /// The process that the loop belongs to.
    process: Cell<Process>,
    config: Builder,
    counters: Counters,
    /// True once the loop takes no new work. It may still be sending output.
    is_closed: Cell<bool>,
    /// True once it has stopped sending, too.
    is_torn_down: Cell<bool>,
    has_printed_loss: Cell<bool>,

    files: RefCell<Files<Weak<dyn Source>>>,
    /// How many sources have callbacks, and so keep `run` going.
    active_sources: Cell<usize>,
    false_reports: RefCell<FalseReports>,
    /// Sources that have a handler to call although the kernel reports nothing for them.
    injected: RefCell<VecDeque<Weak<dyn Source>>>,
    /// The list that a poll fills, kept between turns for its allocation.
    event_list: Cell<EventList>,
    before_sleep: RefCell<Hooks<Rc<Callback<HookFn>>>>,
    after_sleep: RefCell<Hooks<Rc<Callback<HookFn>>>>,
    outbox: Outbox,
    timers: Timers,
    tasks: Tasks,
    scheduler: Scheduler,
    host: Rc<Host>,
    guest: guest::Readiness,
    foreign: Foreign,

    stop: Cell<bool>,
    /// True if `stop` must outlast the start of the next `run`.
    is_stop_kept: Cell<bool>,
    dont_wait: Cell<bool>,
    running_since: Cell<Option<Instant>>,
    /// True if the last turn ran anything. A host must then take another before it sleeps, so
    /// that the hooks and the flush follow that work.
    was_busy: Cell<bool>,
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

    fn with_config(config: Builder) -> io::Result<Self> {
        let (clock, poll_waker) = (Clock::new(config.manual_clock), PollWaker::default());
        let mut poller = Poller::new(config.backend, clock.real)?;
        poller.add_alarm_and_waker(&poll_waker)?;
        let el = Self::from_parts(config, clock, poller, poll_waker, Foreign::default())?;
        current::add_loop(&el);
        Ok(el)
    }

    fn from_parts(
        config: Builder,
        clock: Clock,
        poller: Poller,
        poll_waker: PollWaker,
        foreign: Foreign,
    ) -> io::Result<Self> {
        let inbox = Arc::new(Inbox::new(poll_waker));
        let host = Rc::new(Host::new(Arc::clone(&inbox)));
        let core = Core {
            serial: LOOPS_BUILT.fetch_add(1, Ordering::Relaxed),
            process: Cell::new(Process::current()?),
            config,
            counters: Counters::default(),
            is_closed: Cell::new(false),
            is_torn_down: Cell::new(false),
            has_printed_loss: Cell::new(false),
            files: RefCell::new(Files::new(poller)),
            active_sources: Cell::new(0),
            false_reports: RefCell::default(),
            injected: RefCell::default(),
            event_list: Cell::default(),
            before_sleep: RefCell::new(Hooks::new()),
            after_sleep: RefCell::new(Hooks::new()),
            outbox: Outbox::new(Rc::clone(&host)),
            timers: Timers::new(clock, Rc::clone(&host)),
            tasks: Tasks::new(inbox, Rc::clone(&host))?,
            scheduler: Scheduler::default(),
            host,
            guest: guest::Readiness::default(),
            foreign,
            stop: Cell::new(false),
            is_stop_kept: Cell::new(false),
            dont_wait: Cell::new(false),
            running_since: Cell::new(None),
            was_busy: Cell::new(true),
        };
        core.outbox.configure(&core.config);
        Ok(EventLoop { handle: Handle { core: Rc::new(core) } })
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

/// # The poller
impl Handle {
    /// Names the system's poller and the [`Backend`](crate::Backend): `"epoll"`,
    /// `"kqueue"`, `"epoll re-arm"` and so on.
    #[must_use]
    pub fn backend_name(&self) -> &'static str {
        self.core.files.borrow().poller.name()
    }

    #[inline]
    pub(crate) fn outbox(&self) -> &Outbox {
        &self.core.outbox
    }

    #[inline]
    pub(crate) fn timers(&self) -> &Timers {
        &self.core.timers
    }

    #[inline]
    pub(crate) fn clock(&self) -> &Clock {
        &self.core.timers.clock
    }

    #[inline]
    pub(crate) fn tasks(&self) -> &Tasks {
        &self.core.tasks
    }

    #[inline]
    pub(crate) fn config(&self) -> &Builder {
        self.core.foreign.config().unwrap_or(&self.core.config)
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.core.is_closed.get()
    }

    /// Whether this is a forked child's copy, whose descriptors are the parent's too.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        !self.core.process.get().is_current()
    }

    /// A number that no other loop has had, dropped ones included. A timer's id carries it, so that
    /// another loop can reject that id.
    pub(crate) fn serial(&self) -> u32 {
        self.core.serial
    }

    /// How many turns have begun.
    #[inline]
    pub(crate) fn turns(&self) -> u64 {
        self.core.counters.turns.get()
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("backend", &self.backend_name())
            .field("closed", &self.core.is_closed.get())
            .finish_non_exhaustive()
    }
}
