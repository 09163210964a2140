//! The functions of `ae.h`, for tests in which Rust plays the C program.

use std::cell::RefCell;
use std::ffi::{c_int, c_longlong, c_void};
use std::os::fd::AsRawFd;
use std::{io, ptr, thread};

use aeloop::capi::{self, aeEventLoop};
use aeloop::{Builder, Handle};

use crate::common::with_time_limit;

pub const READABLE: c_int = 1;
pub const FILES_NOW: c_int = 1 | 4;
pub const WHOLE_TURN_NOW: c_int = 1 | 2 | 4 | 8 | 16;

/// Each test deletes its loop last, which is what makes the functions below safe.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Ae(pub *mut aeEventLoop);

// SAFETY: the library is made for this.
unsafe impl Send for Ae {}

pub type Data = *mut c_void;

#[expect(improper_ctypes, reason = "the loop is behind a pointer")]
unsafe extern "C" {
    pub safe fn aeCreateEventLoop(setsize: c_int) -> Ae;
    pub safe fn aeDeleteEventLoop(el: Ae);
    pub safe fn aeMain(el: Ae);
    pub safe fn aeDeleteTimeEvent(el: Ae, id: c_longlong) -> c_int;
    pub safe fn aeStop(el: Ae);
    pub safe fn aeProcessEvents(el: Ae, flags: c_int) -> c_int;
    pub safe fn aeDeleteFileEvent(el: Ae, fd: c_int, mask: c_int);
    pub safe fn aeSetBeforeSleepProc(el: Ae, hook: Option<extern "C" fn(Ae)>);
    pub safe fn aeSetAfterSleepProc(el: Ae, hook: Option<extern "C" fn(Ae)>);
    pub safe fn aeCreateFileEvent(
        el: Ae,
        fd: c_int,
        mask: c_int,
        handler: extern "C" fn(Ae, c_int, Data, c_int),
        data: Data,
    ) -> c_int;
    pub safe fn aeCreateTimeEvent(
        el: Ae,
        milliseconds: c_longlong,
        callback: extern "C" fn(Ae, c_longlong, Data) -> c_int,
        data: Data,
        finalizer: Option<extern "C" fn(Ae, Data)>,
    ) -> c_longlong;
}

thread_local!(pub static CALLS: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) });

pub fn note(call: &'static str) {
    CALLS.with_borrow_mut(|calls| calls.push(call));
}

impl Ae {
    pub fn handle(self) -> io::Result<Handle> {
        // SAFETY: see the type.
        unsafe { capi::handle(self.0) }
    }

    #[track_caller]
    pub fn handle_with(self, builder: Builder) -> io::Result<Handle> {
        // SAFETY: see the type.
        unsafe { capi::handle_with(self.0, builder) }
    }

    pub fn on_readable(self, socket: &impl AsRawFd) -> c_int {
        extern "C" fn once(ae: Ae, fd: c_int, _: Data, _: c_int) {
            note("C file");
            aeDeleteFileEvent(ae, fd, READABLE);
        }
        aeCreateFileEvent(self, socket.as_raw_fd(), READABLE, once, ptr::null_mut())
    }

    pub fn stop_after(self, milliseconds: c_longlong) {
        extern "C" fn stop(ae: Ae, _: c_longlong, _: Data) -> c_int {
            note("C timer");
            aeStop(ae);
            -1
        }
        assert!(aeCreateTimeEvent(self, milliseconds, stop, ptr::null_mut(), None) >= 0);
    }
}

pub fn with_loop(test: fn(Ae)) {
    with_time_limit(thread::current().name().unwrap().into(), move || {
        let ae = aeCreateEventLoop(1 << 20);
        test(ae);
        aeDeleteEventLoop(ae);
    });
}

pub fn errno() -> c_int {
    io::Error::last_os_error().raw_os_error().unwrap()
}
