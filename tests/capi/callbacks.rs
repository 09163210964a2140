//! C callbacks that run a closure of the test's.

use std::cell::RefCell;
use std::ffi::{c_int, c_longlong};
use std::os::fd::AsRawFd;
use std::ptr;
use std::rc::Rc;

use crate::bindings::*;
use crate::common::*;

type Action = Rc<dyn Fn()>;

thread_local!(static ACTION: RefCell<Option<Action>> = const { RefCell::new(None) });

/// Sets what the C callbacks below do, until the result is dropped.
pub fn in_callbacks(action: impl Fn() + 'static) -> impl Drop {
    ACTION.set(Some(Rc::new(action)));
    on_drop(|| ACTION.set(None))
}

pub extern "C" fn c_hook(_: Ae) {
    if let Some(action) = ACTION.with_borrow(Clone::clone) {
        action();
    }
}

pub extern "C" fn c_handler(ae: Ae, fd: c_int, _: Data, _: c_int) {
    aeDeleteFileEvent(ae, fd, READABLE);
    c_hook(ae);
}

pub extern "C" fn c_timer(ae: Ae, _: c_longlong, _: Data) -> c_int {
    c_hook(ae);
    -1
}

pub fn add_c_handler(ae: Ae, socket: &impl AsRawFd) {
    assert_eq!(aeCreateFileEvent(ae, socket.as_raw_fd(), READABLE, c_handler, ptr::null_mut()), 0);
}

pub fn add_c_timer(ae: Ae) {
    assert!(aeCreateTimeEvent(ae, 0, c_timer, ptr::null_mut(), None) >= 0);
}
