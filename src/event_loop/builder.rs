//! A loop's settings.

use std::fmt;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Duration;

use super::EventLoop;
#[cfg(doc)]
use super::Handle;
use crate::insight::Report;
use crate::limits::Limits;
use crate::sys::Backend;

type ReportFn = dyn Fn(&Report);

/// Settings for an [`EventLoop`], from [`EventLoop::builder`].
#[derive(Clone)]
#[must_use]
pub struct Builder {
    pub(super) backend: Backend,
    pub(super) manual_clock: bool,
    pub(crate) limits: Limits,
    pub(super) max_buffered: Option<usize>,
    pub(crate) defer_flush: bool,
    pub(crate) flush_early: bool,
    pub(crate) output_barrier: bool,
    pub(super) spin_before_sleep: Duration,
    pub(crate) accepts_per_turn: usize,
    pub(crate) max_blocking_threads: usize,
    pub(super) propagate_panics: bool,
    pub(super) stall_threshold: Option<Duration>,
    pub(super) on_report: Option<Rc<ReportFn>>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            backend: Backend::default(),
            manual_clock: false,
            limits: Limits::new(),
            max_buffered: None,
            defer_flush: false,
            flush_early: false,
            output_barrier: false,
            spin_before_sleep: Duration::ZERO,
            accepts_per_turn: 32,
            max_blocking_threads: 64,
            propagate_panics: false,
            stall_threshold: None,
            on_report: None,
        }
    }
}

impl Builder {
    /// Chooses how level triggering is done.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = backend;
        self
    }

    /// Sets the limits that each connection starts with.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Bounds the buffered output and unconsumed input of all connections together. There is
    /// no bound by default.
    ///
    /// When a write or a read would pass it, the loop first offers the kernel that write, and
    /// then the other output that waits for the flush. If room is still short, the connection
    /// that holds most is reset, with
    /// [`CloseCause::MaxBuffered`](crate::net::CloseCause::MaxBuffered), and its lost output is
    /// [reported](Report::Unsent). Its handlers run later, never inside that write. Under the
    /// [barrier](Self::output_barrier) nothing can be sent early, so leave room for all of a
    /// turn's output.
    ///
    /// Sent bytes count for as long as they stay in memory. So a
    /// [shared value](crate::net::Writer::write_shared) counts in full, once for each connection
    /// that has yet to finish it. Queued datagrams have a bound of their own, and do not count.
    ///
    /// ```
    /// let el = aeloop::EventLoop::builder().max_buffered(512 << 20).build()?;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn max_buffered(mut self, bytes: usize) -> Self {
        self.max_buffered = Some(bytes);
        self
    }

    /// Lets a stream's `flush` complete once the loop has the bytes, which then leave in the
    /// turn's one send. It is off by default. Turn it on for libraries that flush after each
    /// message.
    ///
    /// Back-pressure, sticky errors and the [barrier](Self::output_barrier) still hold, and
    /// `close`, `into_std` and [`Writer::flushed`](crate::net::Writer::flushed) still wait for the
    /// kernel. A task that flushes and then blocks the thread has sent nothing. Nor has a loop that
    /// is never run, although each `flush` succeeds.
    pub fn defer_flush(mut self, on: bool) -> Self {
        self.defer_flush = on;
        self
    }

    /// Lets the loop send between two handlers, timers or task polls, once output has waited longer
    /// than sending it would take. It is off by default, and on under [`run`](crate::run).
    ///
    /// Without it, a finished reply waits for every other handler of its turn. Turn it on if
    /// handlers spend much time computing. The loop notes how often an early send costs an extra
    /// one, and waits longer where it does, so pipelines and fan-outs keep their batching.
    ///
    /// The loop never sends in the middle of a handler or a poll. But output may now leave
    /// before the [before-sleep hooks](Handle::before_sleep) have run, so a hook that commits
    /// needs the [barrier](Self::output_barrier). Under the barrier this setting does nothing.
    /// Under the [manual clock](Self::manual_clock), only [`Handle::advance`] counts as waiting.
    ///
    /// ```
    /// let el = aeloop::EventLoop::builder().flush_early(true).build()?;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn flush_early(mut self, on: bool) -> Self {
        self.flush_early = on;
        self
    }

    /// Has the loop poll without blocking for up to `duration` after a turn that did work, before
    /// it sleeps. The default is zero.
    ///
    /// A request that comes meanwhile is answered sooner, as no thread has to be woken. The price
    /// is CPU time: a loop whose events are less than `duration` apart uses a whole core. An idle
    /// loop still sleeps.
    ///
    /// The spin is part of the wait. Timers and other threads end it, no hook runs, and
    /// [`Stats`](crate::Stats) counts it as idle. It applies only where the loop itself would
    /// block, so not under the tokio bridge, a host or the [manual clock](Self::manual_clock).
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let el = aeloop::EventLoop::builder().spin_before_sleep(Duration::from_micros(200)).build()?;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn spin_before_sleep(mut self, duration: Duration) -> Self {
        self.spin_before_sleep = duration;
        self
    }

    /// Turns on the barrier for group commit. It is off by default.
    ///
    /// No byte written to a [`net`](crate::net) socket then leaves until a whole round
    /// of [before-sleep hooks](Handle::before_sleep), begun after that write, has
    /// finished without a panic or a call to [`Handle::hold_output`]. Flushes,
    /// large writes, closes and drops all wait for that.
    ///
    /// ```
    /// use std::io::Write;
    /// # let mut log = std::io::sink();
    ///
    /// let el = aeloop::EventLoop::builder().output_barrier(true).build()?;
    /// el.before_sleep(move |el| {
    ///     // One commit covers every reply of the turn.
    ///     if log.flush().is_err() {
    ///         el.hold_output();
    ///     }
    /// });
    /// # std::io::Result::Ok(())
    /// ```
    pub fn output_barrier(mut self, on: bool) -> Self {
        self.output_barrier = on;
        self
    }

    /// Bounds the connections that one listener accepts in one turn. The default is 32.
    pub fn accepts_per_turn(mut self, count: usize) -> Self {
        self.accepts_per_turn = count;
        self
    }

    /// Bounds the threads of [`spawn_blocking`](crate::task::spawn_blocking). The default is 64.
    pub fn max_blocking_threads(mut self, count: usize) -> Self {
        self.max_blocking_threads = count;
        self
    }

    /// Replaces real time with a clock for tests. It is off by default.
    ///
    /// The clock moves only through [`Handle::advance`], or when the loop has nothing to do but
    /// wait for a timer: then it jumps to that deadline. It does not jump while a
    /// [`spawn_blocking`](crate::task::spawn_blocking) job is queued or running. To make it wait
    /// for any other thread or process, use [`Handle::hold_clock`]. Read the clock with
    /// [`Handle::now`] or [`time::now`](crate::time::now), not `Instant::now`.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let el = aeloop::EventLoop::builder().manual_clock(true).build()?;
    /// let start = el.now();
    /// el.block_on(aeloop::time::sleep(Duration::from_secs(3600)));
    /// assert_eq!(el.now() - start, Duration::from_secs(3600));
    /// # std::io::Result::Ok(())
    /// ```
    pub fn manual_clock(mut self, on: bool) -> Self {
        self.manual_clock = on;
        self
    }

    /// Lets the panic of a detached task unwind out of the loop, as a callback's
    /// does. By default it is [reported](Report::TaskPanicked).
    ///
    /// If the task has panicked before its `JoinHandle` is dropped, that drop panics.
    pub fn propagate_panics(mut self, on: bool) -> Self {
        self.propagate_panics = on;
        self
    }

    /// Turns on the stall monitor, which [reports](Report::Stall) each handler, timer,
    /// hook or task poll that takes longer than `threshold`, once it returns. It
    /// costs two clock readings per call.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let el = aeloop::EventLoop::builder()
    ///     .stall_threshold(Duration::from_millis(5))
    ///     .on_report(|report| eprintln!("{report}"))
    ///     .build()?;
    /// // Prints "the task from src/main.rs:8:4 stalled the loop for 10.1ms".
    /// el.block_on(async { std::thread::sleep(Duration::from_millis(10)) });
    /// # std::io::Result::Ok(())
    /// ```
    pub fn stall_threshold(mut self, threshold: Duration) -> Self {
        self.stall_threshold = Some(threshold);
        self
    }

    /// Takes every [`Report`], in place of the `log` crate. The callback runs where
    /// the trouble is found, which may be inside a write or a destructor.
    pub fn on_report(mut self, callback: impl Fn(&Report) + 'static) -> Self {
        self.on_report = Some(Rc::new(callback));
        self
    }

    /// Creates the loop.
    ///
    /// # Errors
    ///
    /// If a count was set to zero, the back end does not exist in this build, or
    /// the system refuses the loop's own descriptors.
    pub fn build(self) -> io::Result<EventLoop> {
        self.check_counts()?;
        EventLoop::with_config(self)
    }

    pub(super) fn check_counts(&self) -> io::Result<()> {
        for (name, count) in [
            ("accepts_per_turn", self.accepts_per_turn),
            ("max_blocking_threads", self.max_blocking_threads),
            ("max_buffered", self.max_buffered.unwrap_or(usize::MAX)),
        ] {
            if count == 0 {
                return Err(io::Error::new(
                    ErrorKind::InvalidInput,
                    format!("`{name}` must be at least 1"),
                ));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("backend", &self.backend)
            .field("limits", &self.limits)
            .field("max_buffered", &self.max_buffered)
            .field("defer_flush", &self.defer_flush)
            .field("flush_early", &self.flush_early)
            .field("output_barrier", &self.output_barrier)
            .field("spin_before_sleep", &self.spin_before_sleep)
            .field("manual_clock", &self.manual_clock)
            .finish_non_exhaustive()
    }
}
