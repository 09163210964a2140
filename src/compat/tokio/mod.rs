//! tokio and aeloop on one thread, for libraries that need tokio itself.
//!
//! Inside [`run`] or [`block_on`], the tasks of either runtime can use the other's `spawn`,
//! timers and sockets. Only aeloop's sockets have their writes batched.
//!
//! This feature also implements tokio's `AsyncRead` and `AsyncWrite` for aeloop's
//! streams, their halves, [`Async`](crate::io::Async) and
//! [`ThreadBound`](super::ThreadBound). Those need no tokio runtime.

mod budget;
mod driver;
mod groups;
mod io;
mod nested_poll;
mod runtime;
mod stretch;

use std::panic::{self, Location};
use std::pin::{Pin, pin};

pub use stretch::{after_unpark, before_park};
use tokio::runtime::{Runtime, RuntimeFlavor};

use crate::event_loop::{EventLoop, Handle};
use crate::unwind::{FirstPanic, catch};

/// Runs `future` on a new loop and a new current-thread tokio runtime, and returns its output. It
/// takes the place of `#[tokio::main]` and of `#[tokio::test]`.
///
/// When the future ends, the loop's tasks, timers and handlers are dropped while tokio's runtime
/// is still there, and then tokio's tasks. Output that aeloop's sockets have accepted gets the
/// [drain timeout](crate::Limits::drain_timeout) to reach its peers. Last, the call waits for
/// tokio's blocking jobs, as `#[tokio::main]` does.
///
/// Make sockets and sleeps inside an `async` block, because the argument is evaluated before
/// either runtime exists.
///
/// # Panics
///
/// If no loop can be made, with the cause as the message. It also panics wherever [`block_on`]
/// does.
///
/// ```
/// use std::time::Duration;
///
/// # if aeloop::EventLoop::new().unwrap().backend_name().starts_with("poll") { return }
/// let answer = aeloop::compat::tokio::run(async {
///     tokio::time::sleep(Duration::from_millis(1)).await;
///     tokio::spawn(async { 6 }).await.unwrap() * aeloop::spawn(async { 7 }).await.unwrap()
/// });
/// assert_eq!(answer, 42);
/// ```
///
/// # Other settings
///
/// The loop has [`flush_early`](crate::Builder::flush_early) on, so a reply may leave before the
/// next round of hooks. A hook that commits a log must come before the replies, and therefore
/// needs the [barrier](crate::Builder::output_barrier). For that and any other setting, use the
/// builder and [`block_on`]:
///
/// ```
/// use std::time::Duration;
///
/// let el = aeloop::EventLoop::builder().output_barrier(true).build()?;
/// # if el.backend_name().starts_with("poll") { return Ok(()) }
/// el.before_sleep(|_| { /* commit */ });
/// aeloop::compat::tokio::block_on(&el, async { /* serve */ });
/// el.shutdown(Duration::from_secs(5))?;
/// # std::io::Result::Ok(())
/// ```
#[track_caller]
pub fn run<F: Future>(future: F) -> F::Output {
    let (mut future, origin) = (pin!(Some(future)), Location::caller());
    let el = EventLoop::for_run();
    let handle = el.handle();
    let _entered = handle.enter();
    let (runtime, blocking_threads) = runtime::build();
    let output = catch(|| drive_and_drop(&el, &runtime, future.as_mut(), origin));

    let context = runtime.handle().clone();
    let _context = context.enter();
    let mut panics = FirstPanic::default();
    el.drop_leftovers(&mut panics);
    runtime.shutdown_background();
    // After a panic, output gets only the time that the loop's drop gives it.
    panics.catch(|| if output.is_ok() { el.finish_run() } else { drop(el) });
    blocking_threads.join(&handle);

    let output = output.unwrap_or_else(|payload| panic::resume_unwind(payload));
    panics.resume();
    output
}

/// Runs `future`, your loop and a new current-thread tokio runtime on this thread, until
/// `future` completes. It is [`run`] for a loop with settings of its own.
///
/// A turn keeps the order of its steps, but the thread sleeps in tokio's poll, between two turns.
/// The tokio tasks that a turn wakes run before the next round of hooks and its flush. aeloop's
/// timers stay exact on Linux, and elsewhere may be up to a millisecond late.
///
/// # At the end
///
/// tokio's tasks are dropped, and the call waits for tokio's blocking jobs. One of those may be
/// waiting for the loop, so after 100 ms the loop takes turns meanwhile. The hooks and the flush
/// then run once more if there is output. What the kernel does not take stays on the loop, whose
/// drop or [`shutdown`](crate::EventLoop::shutdown) sends it.
///
/// aeloop's tasks stay on the loop too. Once tokio's runtime has gone, its timers panic and its
/// sockets fail. So finish or abort the tasks that hold them first, or keep the runtime: see
/// [`block_on_with`].
///
/// # The manual clock
///
/// A [manual clock](crate::Builder::manual_clock) jumps when neither runtime has a task to run.
/// tokio keeps its own time, so [hold the clock](Handle::hold_clock) while you wait for one of its
/// timers or sockets. Neither aeloop's manual clock nor tokio's paused clock waits for the other
/// runtime's blocking jobs before it jumps.
///
/// # Nesting
///
/// [`Handle::block_on`] and [`Handle::process_events`] work inside this call, but tokio
/// stands still until they return: they must not wait for anything of tokio's.
///
/// # Panics
///
/// - If it is called inside a tokio runtime, and so if it is nested in itself.
/// - If the runtime cannot be built, a poll fails or the loop has been dropped.
/// - If mio was built to use `poll(2)`, which has no descriptor for tokio to wait on.
///
/// A panic of `future`, a callback or a hook unwinds through this call, and leaves the
/// loop usable. A task's panic goes to its `JoinHandle`, on either runtime.
///
/// ```
/// use std::time::Duration;
///
/// let el = aeloop::EventLoop::new()?;
/// # if el.backend_name().starts_with("poll") { return Ok(()) }
/// let answer = aeloop::compat::tokio::block_on(&el, async {
///     let ours = aeloop::spawn(async {
///         tokio::time::sleep(Duration::from_millis(1)).await;
///         6
///     });
///     let theirs = tokio::spawn(async { 7 });
///     ours.await.unwrap() * theirs.await.unwrap()
/// });
/// assert_eq!(answer, 42);
/// # std::io::Result::Ok(())
/// ```
#[track_caller]
pub fn block_on<F: Future>(el: &Handle, future: F) -> F::Output {
    let (mut future, origin) = (pin!(Some(future)), Location::caller());
    // The destructors of tokio's tasks may spawn and write.
    let _entered = el.enter();
    let (runtime, blocking_threads) = runtime::build();
    let output = catch(|| drive_and_drop(el, &runtime, future.as_mut(), origin));

    let context = runtime.handle().clone();
    let _context = context.enter();
    runtime.shutdown_background();
    blocking_threads.join(el);
    let output = output.unwrap_or_else(|payload| panic::resume_unwind(payload));
    el.flush_as_guest();
    output
}

/// Like [`block_on`], on a current-thread runtime that you built with I/O enabled. On illumos it
/// needs time enabled too.
///
/// tokio's tasks stay on `runtime` afterwards, and go on in the next call.
///
/// Give the runtime [`before_park`] and [`after_unpark`], as the example does. Without them the
/// bridge cannot tell tokio's work from its sleep. If tokio sleeps at all between two turns, the
/// whole time between them then counts as [idle](crate::Stats::idle), and never as a
/// [stall](crate::Work::Tokio).
///
/// # Panics
///
/// As [`block_on`] does; and if `runtime` is multi-threaded, lacks a driver that it needs,
/// or is being run by another thread.
///
/// ```
/// use aeloop::compat::tokio::{after_unpark, before_park, block_on_with};
///
/// let el = aeloop::EventLoop::new()?;
/// # if el.backend_name().starts_with("poll") { return Ok(()) }
/// let runtime = tokio::runtime::Builder::new_current_thread()
///     .enable_all()
///     .on_thread_park(before_park)
///     .on_thread_unpark(after_unpark)
///     .build()?;
/// let task = runtime.spawn(async { aeloop::spawn(async {}).is_finished() });
/// assert!(!block_on_with(&el, &runtime, task)?);
/// # std::io::Result::Ok(())
/// ```
#[track_caller]
pub fn block_on_with<F: Future>(el: &Handle, runtime: &Runtime, future: F) -> F::Output {
    assert!(
        runtime.handle().runtime_flavor() == RuntimeFlavor::CurrentThread,
        "`block_on_with` needs a runtime from `Builder::new_current_thread`: to use a \
         multi-thread one, hold its `enter` guard around `Handle::block_on`"
    );
    drive(el, runtime, pin!(future), Location::caller())
}

/// Drops the future while both runtimes are still there, after a callback's panic too. It may own
/// what a blocking job waits for, so it must go before the wait for those jobs.
#[track_caller]
fn drive_and_drop<F: Future>(
    el: &Handle,
    runtime: &Runtime,
    future: Pin<&mut Option<F>>,
    origin: &'static Location<'static>,
) -> F::Output {
    let mut future = scopeguard::guard(future, |mut future| {
        let _context = runtime.enter();
        future.set(None);
    });
    drive(el, runtime, future.as_mut().as_pin_mut().expect("the caller passes a future"), origin)
}

#[track_caller]
fn drive<F: Future>(
    el: &Handle,
    runtime: &Runtime,
    future: Pin<&mut F>,
    origin: &'static Location<'static>,
) -> F::Output {
    match runtime.block_on(driver::run(el, future, origin)) {
        Ok(output) => output,
        Err(error) => panic!("`block_on` cannot run the loop: {error}"),
    }
}
