//! The functions of Redis's `ae.h`, for C programs, and the way from such a program's loop
//! into Rust.
//!
//! A `staticlib` or `cdylib` that includes this crate exports those functions. Their header is
//! `src/capi/ae.h`, and their manual is `docs/c-api.md`. Rust code calls [`handle`], and then
//! its tasks, streams and timers run inside the program's `aeMain`.

#![allow(unsafe_code)]

mod boundary;
mod exports;
mod files;
mod runner;
mod timers;

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::{fmt, io, mem, ptr};

use files::FileEvents;
use runner::Runner;
use rustix::io::Errno;
use timers::TimeEvents;

use crate::event_loop::foreign::Program;
use crate::event_loop::{EventLoop, Flags, Handle, Phase};
use crate::sys::{Backend, Bell, Events, Poller, Token};
use crate::tables::clock::{Clock, Nanos};

type HookProc = unsafe extern "C" fn(*mut aeEventLoop);

/// The program's pointer, which is only ever handed back to it.
#[derive(Clone, Copy)]
struct Data(*mut c_void);

// SAFETY: it is never dereferenced here.
unsafe impl Send for Data {}

/// What `aeCreateEventLoop` returns a pointer to.
#[expect(non_camel_case_types, reason = "it is the name in the header")]
pub struct aeEventLoop {
    // Any thread may use these. No callback runs inside their locks.
    files: FileEvents,
    timers: TimeEvents,
    hooks: [AtomicPtr<()>; 2],
    stop: AtomicBool,
    dont_wait: AtomicBool,
    // One thread at a time may use this.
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

impl aeEventLoop {
    /// The result and its `EventLoop` hold each other, until `close`.
    fn new(setsize: usize) -> io::Result<Arc<Self>> {
        let (clock, bell) = (Clock::new(false), Bell::default());
        let poller = Poller::new(Backend::Native, clock.real)?;
        let ae = Arc::new(Self {
            files: FileEvents::new(setsize, &poller, clock.real)?,
            timers: TimeEvents::new(clock.real),
            hooks: Default::default(),
            stop: AtomicBool::new(false),
            dont_wait: AtomicBool::new(false),
            runner: Runner::new(bell.clone()),
        });
        let el = EventLoop::for_foreign(Box::new(Arc::clone(&ae)), clock, poller, bell)?;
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

    /// Takes one turn, or as many as it takes to see a stop. Returns the last one's count.
    fn take_turns(&self, mut flags: Flags, until_stopped: bool) -> io::Result<usize> {
        let claim = self.runner.claim()?;
        let el = claim.event_loop()?;
        let mut as_current = None;
        if until_stopped {
            el.clear_stop();
        }
        loop {
            // Any callback may fork, or ask for a `Handle`.
            claim.prepare(&el, &self.files)?;
            if claim.is_tied() && as_current.is_none() {
                as_current = Some(el.start_foreign_turns());
                flags |= Flags::TASKS;
            }
            let processed = match el.take_foreign_turn(flags, until_stopped) {
                // A hook has forked, and this is the child.
                Err(_) if el.is_inherited() => 0,
                result => result?,
            };
            if !until_stopped || el.finish_if_stopped() {
                return Ok(processed);
            }
        }
    }

    /// Returns the outcome of dropping what Rust had on the loop, which may be a panic.
    fn close(&self) -> io::Result<io::Result<()>> {
        let claim = self.runner.claim()?;
        let el = claim.take_idle()?;
        // Rust's teardown takes turns, in which nothing of the program's may run or spin.
        self.files.close(claim.is_tied());
        self.timers.close(self.as_ptr());
        self.set_hook(Phase::BeforeSleep, None);
        self.set_hook(Phase::AfterSleep, None);
        self.dont_wait.store(false, Relaxed);
        if !claim.is_tied() {
            // An inherited loop is freed only if it is taken over. Otherwise it just leaks.
            let _ = claim.prepare(&el, &self.files);
        }
        Ok(boundary::catch(|| {
            drop(el);
            Ok(())
        }))
    }
}

impl Program for Arc<aeEventLoop> {
    fn run_hook(&self, phase: Phase) {
        let address = self.hooks[phase as usize].load(Acquire);
        // SAFETY: `set_hook` stored a `HookProc` or null, and the program vouches for it.
        unsafe {
            if let Some(hook) = mem::transmute::<*mut (), Option<HookProc>>(address) {
                hook(self.as_ptr());
            }
        }
    }

    fn run_file_handlers(&self, token: Token, events: Events) {
        self.files.run_handlers(self.as_ptr(), token, events);
    }

    fn run_timers(&self) -> usize {
        self.timers.run(self.as_ptr())
    }

    fn descriptors(&self) -> usize {
        self.files.count()
    }

    fn next_deadline(&self) -> Nanos {
        self.timers.next_deadline()
    }

    fn dont_wait(&self) -> bool {
        self.dont_wait.load(Relaxed)
    }

    fn stop(&self) -> &AtomicBool {
        &self.stop
    }

    fn disable(&self, token: Token) {
        self.files.mute(token);
    }

    fn enable_all(&self) {
        self.files.unmute();
    }
}

impl fmt::Debug for aeEventLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("aeEventLoop")
            .field("setsize", &self.files.setsize())
            .finish_non_exhaustive()
    }
}
