//! The functions of Redis's `ae.h`, for C programs, and the way from such a program's loop
//! into Rust.
//!
//! A `staticlib` or `cdylib` that includes this crate exports those functions. Their header is
//! `src/capi/ae.h`, and their manual is `docs/c-api.md`. Rust code calls [`handle`] or
//! [`handle_with`], and then its tasks, streams and timers run inside the program's `aeMain`.

#![allow(unsafe_code)]

mod boundary;
mod exports;
mod files;
mod runner;
mod stalls;
mod timers;

use std::ffi::c_void;
use std::io::ErrorKind;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::{fmt, io, mem, ptr};

use files::FileEvents;
use runner::Runner;
use rustix::io::Errno;
use timers::TimeEvents;

use crate::event_loop::foreign::{Program, Status};
use crate::event_loop::{Builder, EventLoop, Flags, Handle, Phase};
use crate::insight::Work;
use crate::sys::{Backend, Events, PollWaker, Poller, Token};
use crate::tables::clock::Clock;

type HookProc = unsafe extern "C" fn(*mut aeEventLoop);

/// The program's pointer, which is only ever handed back to it.
#[derive(Clone, Copy)]
struct Data(*mut c_void);

// SAFETY: it is never dereferenced here.
unsafe impl Send for Data {}

/// The size, in pointers, of `struct aeEventLoop` in `ae.h`.
const PROGRAM_WORDS: usize = if cfg!(target_pointer_width = "64") { 13 } else { 15 };

/// What `aeCreateEventLoop` returns a pointer to.
///
/// Its first bytes, up to the end of the header's `privdata`, belong to the C program.
#[repr(C)]
pub struct aeEventLoop {
    /// Zeroed at creation, and never touched again by the library. Atomics allow the program to
    /// write here while Rust has a reference to the loop.
    program_words: [AtomicPtr<c_void>; PROGRAM_WORDS],
    // Any thread may use the next four fields. No callback runs while their locks are held.
    files: FileEvents,
    timers: TimeEvents,
    hooks: [AtomicPtr<()>; 2],
    status: Arc<Status>,
    /// Only one thread at a time may use the runner.
    runner: Runner,
}

/// Returns the [`Handle`] of a C program's loop, and ties that loop to this thread for good:
/// no other may then run or delete it.
///
/// From the next turn on, `aeMain` and `aeProcessEvents` run Rust's tasks, handlers, timers and
/// hooks too. A turn that Rust takes serves the program's events as well, and
/// [`Handle::stop`] and `aeStop` are the same request. `aeDeleteEventLoop` does what dropping
/// an [`EventLoop`] does. On Linux, the first call opens two more descriptors.
///
/// The loop has the default settings, unless [`handle_with`] was called first.
///
/// # Errors
///
/// If `el` is null or is being deleted, if another thread is running it or has tied it, or if
/// the system refuses the descriptors.
///
/// # Safety
///
/// `el` must be null, or come from `aeCreateEventLoop` and not have been deleted.
///
/// ```
/// use aeloop::capi::{self, aeEventLoop};
/// use std::ffi::c_int;
///
/// /// In C: `int start_greeter(aeEventLoop *el);`
/// #[unsafe(no_mangle)]
/// unsafe extern "C" fn start_greeter(el: *mut aeEventLoop) -> c_int {
///     // SAFETY: the C program passes its own loop.
///     let Ok(el) = (unsafe { capi::handle(el) }) else { return -1 };
///     el.spawn(async { println!("a task, inside aeMain") });
///     0
/// }
/// ```
pub unsafe fn handle(el: *mut aeEventLoop) -> io::Result<Handle> {
    // SAFETY: the caller promises a live loop or null.
    let ae = unsafe { aeEventLoop::from_ptr(el) }?;
    ae.runner.claim()?.tie(&ae.files)
}

/// Like [`handle`], but first gives the loop the settings of `builder`.
///
/// Call it once, before any [`handle`] on this loop. The program's events may be registered
/// already, and the call may come from one of its callbacks.
///
/// Settings for connections apply to Rust's sockets only. The following settings also affect the
/// program's callbacks:
///
/// - With [`stall_threshold`](Builder::stall_threshold) they are timed. A
///   [report](crate::Report::Stall) names the C function, and its `origin` is this call.
/// - Under [`output_barrier`](Builder::output_barrier), the program's before-sleep hook is the
///   first hook of each round. If Rust has output left, that includes a last round before
///   `aeMain` returns, and the rounds inside `aeDeleteEventLoop`.
/// - With [`flush_early`](Builder::flush_early), Rust's output may leave between two of them.
///
/// # Errors
///
/// Those of [`handle`], and:
///
/// - [`ErrorKind::AlreadyExists`] if the loop has given out a `Handle` before;
/// - [`ErrorKind::Unsupported`] for [`manual_clock`](Builder::manual_clock) or
///   [`Backend::Rearm`];
/// - [`ErrorKind::InvalidInput`] if a count was set to zero.
///
/// A call that fails leaves the settings as they were, and does not tie the loop to this thread.
///
/// # Safety
///
/// `el` must be null, or come from `aeCreateEventLoop` and not have been deleted.
///
/// ```
/// use aeloop::capi::{self, aeEventLoop};
/// use std::ffi::c_int;
/// use std::time::Duration;
///
/// /// In C: `int watch_for_stalls(aeEventLoop *el);`
/// #[unsafe(no_mangle)]
/// unsafe extern "C" fn watch_for_stalls(el: *mut aeEventLoop) -> c_int {
///     let builder = aeloop::EventLoop::builder()
///         .stall_threshold(Duration::from_millis(10))
///         .on_report(|report| eprintln!("{report}"));
///     // SAFETY: the C program passes its own loop.
///     match unsafe { capi::handle_with(el, builder) } {
///         Ok(_) => 0,
///         Err(_) => -1,
///     }
/// }
/// ```
#[track_caller]
pub unsafe fn handle_with(el: *mut aeEventLoop, builder: Builder) -> io::Result<Handle> {
    // SAFETY: the caller promises a live loop or null.
    let ae = unsafe { aeEventLoop::from_ptr(el) }?;
    builder.check_for_foreign()?;
    let claim = ae.runner.claim()?;
    if claim.is_tied() {
        return Err(io::Error::new(
            ErrorKind::AlreadyExists,
            "`capi::handle_with` came too late: it must be called once, before any `capi::handle` \
             on the same loop",
        ));
    }
    // The builder is not `Send`, so the loop may keep it only once it is tied to this thread.
    let el = claim.tie(&ae.files)?;
    el.configure_foreign(builder, Location::caller());
    Ok(el)
}

impl aeEventLoop {
    /// Makes a loop for C. It and its `EventLoop` keep each other alive until `close`.
    fn new(setsize: usize) -> io::Result<Arc<Self>> {
        let (clock, poll_waker) = (Clock::new(false), PollWaker::default());
        let poller = Poller::new(Backend::Native, clock.real)?;
        let status = Arc::<Status>::default();
        let ae = Arc::new(Self {
            program_words: Default::default(),
            files: FileEvents::new(setsize, &poller, clock.real, Arc::clone(&status))?,
            timers: TimeEvents::new(clock.real, Arc::clone(&status)),
            hooks: Default::default(),
            status: Arc::clone(&status),
            runner: Runner::new(poll_waker.clone()),
        });
        let el =
            EventLoop::for_foreign(Box::new(Arc::clone(&ae)), status, clock, poller, poll_waker)?;
        ae.runner.claim()?.install(el);
        Ok(ae)
    }

    /// # Safety
    ///
    /// `el` is null, or a loop that lives for `'a`.
    #[inline]
    unsafe fn from_ptr<'a>(el: *mut Self) -> io::Result<&'a Self> {
        // SAFETY: the caller promises it.
        unsafe { el.as_ref() }.ok_or_else(|| Errno::INVAL.into())
    }

    fn as_ptr(&self) -> *mut Self {
        ptr::from_ref(self).cast_mut()
    }

    fn set_hook(&self, phase: Phase, hook: Option<HookProc>) {
        let address = hook.map_or(ptr::null_mut(), |hook| hook as *mut ());
        self.hooks[phase as usize].store(address, Release);
    }

    /// Takes one turn, or with `until_stopped` takes turns until a stop. Returns the number of
    /// events and timers that the last turn served.
    fn take_turns(&self, mut flags: Flags, until_stopped: bool) -> io::Result<usize> {
        let claim = self.runner.claim()?;
        let el = claim.event_loop()?;
        let mut running = None;
        if until_stopped {
            el.clear_stop();
        }
        loop {
            // A callback of the last turn may have forked, or asked for the first `Handle`.
            claim.prepare(&el, &self.files)?;
            if claim.is_tied() && running.is_none() {
                running = Some(el.start_foreign_turns());
                flags |= Flags::TASKS;
            }
            let processed = match el.take_foreign_turn(flags, until_stopped) {
                // A hook has forked, and this is the child. The next turn takes the loop over.
                Err(_) if el.is_inherited() => 0,
                result => result?,
            };
            if !until_stopped || el.finish_if_stopped() {
                return Ok(processed);
            }
        }
    }

    /// Ends the loop, or fails and changes nothing. The inner result is an error if dropping
    /// Rust's side panicked, but the loop has ended even then.
    fn close(&self) -> io::Result<io::Result<()>> {
        let claim = self.runner.claim()?;
        let el = claim.take_idle()?;
        // Dropping the `EventLoop` takes turns to send what is left. The program's events must
        // not run in those turns, or keep them from sleeping.
        self.files.close(claim.is_tied());
        self.timers.close(self.as_ptr());
        // Under the barrier the before-sleep hook stays, as it must commit the remaining output.
        if !el.config().output_barrier {
            self.set_hook(Phase::BeforeSleep, None);
        }
        self.set_hook(Phase::AfterSleep, None);
        self.status.dont_wait.store(false, Relaxed);
        if !claim.is_tied() {
            // An `EventLoop` leaks itself when it is dropped in a forked child. So take it over
            // first, and accept the leak only if that fails.
            let _ = claim.prepare(&el, &self.files);
        }
        Ok(boundary::catch(|| {
            drop(el);
            Ok(())
        }))
    }
}

impl Program for Arc<aeEventLoop> {
    fn run_hook(&self, el: &Handle, phase: Phase) {
        let address = self.hooks[phase as usize].load(Acquire);
        // SAFETY: `set_hook` stored a `HookProc` or null.
        let hook = unsafe { mem::transmute::<*mut (), Option<HookProc>>(address) };
        if let Some(hook) = hook {
            let ae = self.as_ptr();
            // SAFETY: the program registered this hook for this loop.
            stalls::run(el, Work::Hook, hook as _, move || unsafe { hook(ae) });
        }
    }

    fn run_file_handlers(&self, el: &Handle, token: Token, events: Events) {
        self.files.run_handlers(self.as_ptr(), el, token, events);
    }

    fn run_timers(&self, el: &Handle) -> usize {
        self.timers.run(self.as_ptr(), el)
    }

    fn disable(&self, token: Token) {
        self.files.disable(token);
    }

    fn enable_all(&self) {
        self.files.enable_all();
    }
}

impl fmt::Debug for aeEventLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("aeEventLoop")
            .field("setsize", &self.files.setsize())
            .finish_non_exhaustive()
    }
}
