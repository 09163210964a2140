//! The ways to drive a loop.

use std::io;
use std::panic::Location;
use std::pin::pin;
use std::rc::Rc;
use std::task::Context;
use std::time::Instant;

use super::scheduler::MainFuture;
use super::turn::Driver;
use super::{EventLoop, Flags, Handle, closed_error};
use crate::tables::tasks;

/// Runs `future` on a new loop, and returns its output. It serves for `main` and for a `#[test]`.
///
/// When the future ends, the tasks, timers and handlers that are left over are dropped. Output
/// that sockets have accepted then gets the [drain timeout](crate::Limits::drain_timeout) to
/// reach its peers. So a peer that has stopped reading delays the return by that long, which is 30
/// seconds unless you [set](crate::net::Writer::set_limits) another for its connection.
///
/// Make sockets and sleeps inside an `async` block, because the argument is evaluated before
/// the loop exists.
///
/// # Panics
///
/// With the cause, if no loop can be made or its poll fails. A panic of `future`, a callback or
/// a hook unwinds through this call.
///
/// ```
/// let answer = aeloop::run(async {
///     let task = aeloop::spawn(async { 6 * 7 });
///     task.await.unwrap()
/// });
/// assert_eq!(answer, 42);
/// ```
///
/// # Other settings
///
/// The loop has [`flush_early`](crate::Builder::flush_early) on, so a reply may leave before the
/// next round of hooks. A hook that commits a log must come before the replies, and therefore
/// needs the [barrier](crate::Builder::output_barrier). For that and any other setting, use the
/// builder:
///
/// ```
/// use std::time::Duration;
///
/// let el = aeloop::EventLoop::builder().output_barrier(true).build()?;
/// el.before_sleep(|_| { /* commit */ });
/// el.block_on(async { /* serve */ });
/// el.shutdown(Duration::from_secs(5))?;
/// # std::io::Result::Ok(())
/// ```
#[track_caller]
pub fn run<F: Future>(future: F) -> F::Output {
    let el = EventLoop::for_run();
    let output = el.block_on(future);
    el.finish_run();
    output
}

impl EventLoop {
    /// The loop of [`run`], and of the tokio bridge's function of that name.
    #[track_caller]
    pub(crate) fn for_run() -> Self {
        match Self::builder().flush_early(true).build() {
            Ok(el) => el,
            Err(error) => panic!("`run` cannot make an event loop: {error}"),
        }
    }
}

/// # Running
impl Handle {
    /// Takes turns until [`stop`](Self::stop) is called, or no work is left.
    ///
    /// Handlers, timers, tasks, unsent output and a live [`Remote`](crate::Remote) all count as
    /// work, and so does [don't-wait](Self::set_dont_wait) while it is on. A `stop` before this
    /// call is forgotten. If the last turn left output on a [`net`](crate::net) stream, the hooks
    /// and the flush run once more.
    ///
    /// To let other work run from inside a callback, call [`process_events`](Self::process_events):
    /// a nested `run` would count that callback as work, and wait for it.
    ///
    /// # Errors
    ///
    /// If the poll fails, the loop has been dropped, or this process inherited it by a fork.
    ///
    /// # Panics
    ///
    /// The panic of a callback or hook unwinds through this call, and leaves the
    /// loop usable.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let el = aeloop::EventLoop::new()?;
    /// let listener = aeloop::net::TcpListener::bind("127.0.0.1:0")?;
    /// listener.on_accept(|_, _stream, peer| println!("{peer} has connected"))?;
    /// el.add_timer(Duration::from_millis(1), |el, _| {
    ///     el.stop(); // otherwise the listener would keep the loop running
    ///     None
    /// });
    /// el.run()?;
    /// # std::io::Result::Ok(())
    /// ```
    pub fn run(&self) -> io::Result<()> {
        self.check_open()?;
        let _running = (self.wake_host_afterwards(), self.start_running());
        self.clear_stop();
        loop {
            Driver::Run.take_turn(self, Flags::FULL_TURN)?;
            self.check_open()?;
            if self.finish_if_stopped() || !self.has_work() {
                return Ok(());
            }
        }
    }

    /// Makes [`run`](Self::run) return once the current turn has finished. That turn
    /// no longer blocks. It has no effect on [`block_on`](Self::block_on).
    pub fn stop(&self) {
        self.core.stop.set(true);
    }

    /// Like `stop`, but not cleared when the next `run` starts.
    pub(crate) fn stop_this_run_or_next(&self) {
        self.core.is_stop_kept.set(true);
        self.stop();
    }

    pub(crate) fn clear_stop(&self) {
        self.core.stop.set(self.core.is_stop_kept.get());
        self.core.foreign.clear_stop();
    }

    #[inline]
    pub(super) fn is_stopped(&self) -> bool {
        self.core.stop.get() || self.core.foreign.is_stopped()
    }

    /// If `stop` was called, ends the run with a last flush and returns true.
    #[inline]
    pub(crate) fn finish_if_stopped(&self) -> bool {
        let is_stopped = self.is_stopped();
        if is_stopped {
            self.core.is_stop_kept.set(false);
            self.flush_before_leaving();
        }
        is_stopped
    }

    /// Takes turns until `future` completes, and returns its output.
    ///
    /// Other tasks and callbacks run meanwhile, and stay on the loop afterwards. If the last turn
    /// left output, the hooks and the flush run once more. A callback or task may call this too.
    /// The nested turns skip that callback or task, so `future` must not wait for it.
    ///
    /// On a thread with several loops, make sleeps and sockets inside an `async` block:
    /// the argument is evaluated before this loop is [current](Self::current).
    ///
    /// # Panics
    ///
    /// In the cases where [`run`](Self::run) would return an error. A panic of `future`, a callback
    /// or a hook unwinds through this call, and leaves the loop usable.
    ///
    /// ```
    /// let el = aeloop::EventLoop::new()?;
    /// assert_eq!(el.block_on(async { 6 * 7 }), 42);
    /// # std::io::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        let mut future = pin!(future);
        let mut output = None;
        let poll =
            &mut |cx: &mut Context<'_>| future.as_mut().poll(cx).map(|value| output = Some(value));
        let slot = self.tasks().table.insert(None, Location::caller());
        if let Err(error) = self.run_main(MainFuture { slot, poll, is_done: false }) {
            panic!("`block_on` cannot run the loop: {error}");
        }
        output.expect("the future has completed")
    }

    fn run_main(&self, main: MainFuture<'_>) -> io::Result<()> {
        let _slot = scopeguard::guard(main.slot, |slot| self.tasks().table.release(slot));
        let _running = (self.wake_host_afterwards(), self.start_running());
        let mut driver = Driver::BlockOn(main);
        while !matches!(driver, Driver::BlockOn(MainFuture { is_done: true, .. })) {
            self.check_open()?;
            driver.take_turn(self, Flags::FULL_TURN)?;
        }
        self.flush_before_leaving();
        Ok(())
    }

    /// Takes one turn, made of the parts that `flags` names.
    ///
    /// Returns the number of descriptors reported, plus the timers, posted closures
    /// and task polls run. Without `FILES`, `TIMERS` or `TASKS` nothing runs. The call
    /// does not block when nothing could end the wait, and it ignores
    /// [`stop`](Self::stop).
    ///
    /// A callback or task may call this to let other work run during a long computation. The nested
    /// turn skips any callback or task that is already running.
    ///
    /// # Errors
    ///
    /// If the poll fails, the loop has been dropped, or this process inherited it by a fork.
    ///
    /// ```
    /// use aeloop::{EventLoop, Flags};
    /// use std::time::Duration;
    ///
    /// let el = EventLoop::new()?;
    /// el.add_timer(Duration::from_millis(1), |_, _| None);
    /// assert_eq!(el.process_events(Flags::FILES | Flags::DONT_WAIT)?, 0);
    /// assert_eq!(el.process_events(Flags::TIMERS)?, 1);
    /// # std::io::Result::Ok(())
    /// ```
    pub fn process_events(&self, flags: Flags) -> io::Result<usize> {
        self.check_open()?;
        if !flags.intersects(Flags::FILES | Flags::TIMERS | Flags::TASKS) {
            return Ok(0);
        }
        let _running = self.start_running();
        Driver::Caller.take_turn(self, flags)
    }

    /// Keeps every poll from blocking until it is turned off: for work that the
    /// poll cannot see, such as input that a TLS library has already decrypted.
    ///
    /// ```
    /// # let has_decrypted_input = || false;
    /// let el = aeloop::EventLoop::new()?;
    /// el.before_sleep(move |el| el.set_dont_wait(has_decrypted_input()));
    /// # std::io::Result::Ok(())
    /// ```
    pub fn set_dont_wait(&self, on: bool) {
        self.core.dont_wait.set(on);
        self.core.host.wake();
    }

    pub(crate) fn check_open(&self) -> io::Result<()> {
        if self.is_closed() { Err(closed_error()) } else { self.core.process.get().check() }
    }

    /// Runs the hooks and the flush once more if there is output, as no next turn will.
    pub(super) fn flush_before_leaving(&self) {
        if self.outbox().has_listed() && !self.is_inherited() {
            let committed = self.run_before_sleep_hooks();
            self.outbox().flush(committed);
        }
    }

    /// Makes the loop current until the guard is dropped. Meanwhile its wakers bypass the inbox
    /// when they are called on this thread.
    pub(super) fn start_running(&self) -> impl Drop {
        let core = &self.core;
        core.host.is_waiting.set(false);
        let is_outermost = core.running_since.get().is_none();
        if is_outermost {
            core.running_since.set(Some(Instant::now()));
        }
        let outer = (self.enter(), tasks::replace_running(Some(Rc::clone(&core.tasks.table))));
        scopeguard::guard(outer, move |(_entered, outer_tasks)| {
            tasks::replace_running(outer_tasks);
            core.tasks.inbox().listen();
            if is_outermost && let Some(since) = core.running_since.take() {
                core.counters.running.set(core.counters.running.get() + since.elapsed());
            }
        })
    }
}
