//! The functions of `ae.h`, where each is described.
//!
//! They all ask the same of their caller: `el` is null or a loop that has not been deleted,
//! and a callback can be called with its `data` for as long as it is registered.

use std::ffi::{c_char, c_int, c_longlong, c_short, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::{io, ptr};

use rustix::io::Errno;

use super::boundary::{guard, guard_and_print};
use super::files::{FileProc, Mask};
use super::timers::{FinalizerProc, TimeProc};
use super::{Data, HookProc, aeEventLoop};
use crate::event_loop::{Flags, Phase};
use crate::sys;

const OK: c_int = 0;
const ERR: c_int = -1;

const FLAGS: [(c_int, Flags); 5] = [
    (1, Flags::FILES),
    (2, Flags::TIMERS),
    (4, Flags::DONT_WAIT),
    (8, Flags::BEFORE_SLEEP),
    (16, Flags::AFTER_SLEEP),
];

/// The loop pointer that C passes. Rust code never makes a `Loop`, so each is null or points to a
/// live loop.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Loop(*mut aeEventLoop);

impl Loop {
    #[inline]
    fn get(&self) -> io::Result<&aeEventLoop> {
        // SAFETY: the C caller keeps the loop alive for its call.
        unsafe { aeEventLoop::from_ptr(self.0) }
    }

    /// Runs `body`, or returns `failure` with `errno` set.
    #[inline]
    fn call<T>(self, failure: T, body: impl FnOnce(&aeEventLoop) -> io::Result<T>) -> T {
        guard(failure, || body(self.get()?))
    }

    /// Runs a `body` that cannot fail. A null loop only sets `errno`.
    #[inline]
    fn apply(self, body: impl FnOnce(&aeEventLoop)) {
        guard((), || self.get().map(body));
    }
}

fn size(setsize: c_int) -> Result<usize, Errno> {
    setsize.try_into().map_err(|_| Errno::INVAL)
}

#[unsafe(no_mangle)]
extern "C" fn aeCreateEventLoop(setsize: c_int) -> *mut aeEventLoop {
    guard(ptr::null_mut(), || Ok(Arc::into_raw(aeEventLoop::new(size(setsize)?)?).cast_mut()))
}

#[unsafe(no_mangle)]
extern "C" fn aeDeleteEventLoop(el: Loop) {
    // A null loop sets `errno`, but prints nothing: as with `free`, cleanup code may pass one.
    if el.0.is_null() {
        return el.apply(|_| {});
    }
    guard_and_print("aeDeleteEventLoop", || {
        let teardown = el.get()?.close()?;
        // SAFETY: the pointer came from `Arc::into_raw`, and a loop closes only once.
        drop(unsafe { Arc::from_raw(el.0) });
        teardown
    });
}

#[unsafe(no_mangle)]
extern "C" fn aeMain(el: Loop) {
    guard_and_print("aeMain", || {
        el.get()?.take_turns(Flags::FULL_TURN - Flags::TASKS, true).map(drop)
    });
}

#[unsafe(no_mangle)]
extern "C" fn aeStop(el: Loop) {
    el.apply(|ae| ae.status.is_stopped.store(true, Release));
}

#[unsafe(no_mangle)]
extern "C" fn aeProcessEvents(el: Loop, bits: c_int) -> c_int {
    el.call(ERR, |ae| {
        let mut flags = Flags::empty();
        for (bit, flag) in FLAGS {
            flags.set(flag, bits & bit != 0);
        }
        if !flags.intersects(Flags::FILES | Flags::TIMERS) {
            return Ok(0);
        }
        Ok(ae.take_turns(flags, false)?.try_into().unwrap_or(c_int::MAX))
    })
}

#[unsafe(no_mangle)]
extern "C" fn aeSetDontWait(el: Loop, on: c_int) {
    el.apply(|ae| ae.status.dont_wait.store(on != 0, Relaxed));
}

#[unsafe(no_mangle)]
extern "C" fn aeSetBeforeSleepProc(el: Loop, hook: Option<HookProc>) {
    el.apply(|ae| ae.set_hook(Phase::BeforeSleep, hook));
}

#[unsafe(no_mangle)]
extern "C" fn aeSetAfterSleepProc(el: Loop, hook: Option<HookProc>) {
    el.apply(|ae| ae.set_hook(Phase::AfterSleep, hook));
}

#[unsafe(no_mangle)]
extern "C" fn aeCreateFileEvent(
    el: Loop,
    fd: c_int,
    mask: c_int,
    handler: Option<FileProc>,
    data: *mut c_void,
) -> c_int {
    el.call(ERR, |ae| {
        ae.files.add(fd, Mask::from_bits_retain(mask), handler, Data(data)).map(|()| OK)
    })
}

#[unsafe(no_mangle)]
extern "C" fn aeDeleteFileEvent(el: Loop, fd: c_int, mask: c_int) {
    el.apply(|ae| ae.files.delete(fd, Mask::from_bits_truncate(mask)));
}

#[unsafe(no_mangle)]
extern "C" fn aeGetFileEvents(el: Loop, fd: c_int) -> c_int {
    el.call(0, |ae| Ok(ae.files.get(fd).map_or(0, |(mask, _)| mask.bits())))
}

#[unsafe(no_mangle)]
extern "C" fn aeGetFileClientData(el: Loop, fd: c_int) -> *mut c_void {
    el.call(ptr::null_mut(), |ae| Ok(ae.files.get(fd).map_or(ptr::null_mut(), |(_, data)| data.0)))
}

#[unsafe(no_mangle)]
extern "C" fn aeGetSetSize(el: Loop) -> c_int {
    el.call(ERR, |ae| Ok(ae.files.setsize() as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn aeResizeSetSize(el: Loop, setsize: c_int) -> c_int {
    el.call(ERR, |ae| ae.files.resize(size(setsize)?).map(|()| OK))
}

#[unsafe(no_mangle)]
extern "C" fn aeCreateTimeEvent(
    el: Loop,
    milliseconds: c_longlong,
    callback: Option<TimeProc>,
    data: *mut c_void,
    finalizer: Option<FinalizerProc>,
) -> c_longlong {
    el.call(ERR.into(), |ae| {
        ae.timers.add(milliseconds, callback.ok_or(Errno::INVAL)?, Data(data), finalizer)
    })
}

#[unsafe(no_mangle)]
extern "C" fn aeDeleteTimeEvent(el: Loop, id: c_longlong) -> c_int {
    el.call(ERR, |ae| ae.timers.delete(id).map(|()| OK))
}

/// Unlike [`crate::wait`], it fails on a signal, and reports a hang-up as writable.
#[unsafe(no_mangle)]
extern "C" fn aeWait(fd: c_int, mask: c_int, milliseconds: c_longlong) -> c_int {
    let mask = Mask::from_bits_truncate(mask);
    let ask = |direction, flag: c_short| if mask.contains(direction) { flag } else { 0 };
    let events = ask(Mask::READABLE, libc::POLLIN) | ask(Mask::WRITABLE, libc::POLLOUT);
    let mut entry = libc::pollfd { fd, events, revents: 0 };
    let timeout = milliseconds.clamp(-1, c_int::MAX.into()) as c_int;
    // SAFETY: the pointer is to one entry, and is valid for the call.
    if unsafe { libc::poll(&mut entry, 1, timeout) } < 0 {
        return ERR;
    }
    let mut ready = Mask::empty();
    ready.set(Mask::READABLE, entry.revents & libc::POLLIN != 0);
    ready.set(Mask::WRITABLE, entry.revents & (libc::POLLOUT | libc::POLLERR | libc::POLLHUP) != 0);
    ready.bits()
}

#[unsafe(no_mangle)]
extern "C" fn aeGetApiName() -> *mut c_char {
    let name = if sys::foreign::IS_EPOLL { c"epoll" } else { c"kqueue" };
    name.as_ptr().cast_mut()
}
