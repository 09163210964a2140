//! The stall monitor for the program's callbacks.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::time::Instant;

use crate::event_loop::Handle;
use crate::event_loop::foreign::StallMonitor;
use crate::insight::{Report, Work};

/// A stall that has not been reported yet, if there was one.
#[must_use]
pub(super) struct Stall(Option<Box<Report>>);

impl Stall {
    /// This may panic, as it runs the user's `on_report`. So a caller first finishes whatever
    /// must follow the callback.
    #[inline]
    pub(super) fn report(self, el: &Handle) {
        if let Some(report) = self.0 {
            el.report(*report);
        }
    }
}

/// Runs `call`, which calls the program's `function`. If the monitor is on, it reports a stall.
#[inline]
pub(super) fn run(el: &Handle, kind: Work, function: *const c_void, call: impl FnOnce()) {
    if el.foreign_stall_monitor().is_some() {
        time_and_report(el, kind, function, call);
    } else {
        call();
    }
}

#[cold]
#[inline(never)]
fn time_and_report(el: &Handle, kind: Work, function: *const c_void, call: impl FnOnce()) {
    time(el, kind, function, call).report(el);
}

/// Like `run`, but leaves it to the caller to report the stall.
#[inline]
pub(super) fn time(el: &Handle, kind: Work, function: *const c_void, call: impl FnOnce()) -> Stall {
    match el.foreign_stall_monitor() {
        Some(monitor) => time_with(monitor, kind, function, call),
        None => {
            call();
            Stall(None)
        }
    }
}

#[cold]
#[inline(never)]
fn time_with(
    monitor: &StallMonitor,
    kind: Work,
    function: *const c_void,
    call: impl FnOnce(),
) -> Stall {
    let started = Instant::now();
    call();
    let duration = started.elapsed();
    if duration <= monitor.threshold {
        return Stall(None);
    }
    let function = Some(name_of(function));
    Stall(Some(Box::new(Report::Stall { kind, duration, origin: monitor.origin, function })))
}

/// The function's symbol, or else its address. With the address come the file and the offset in
/// it, which stay the same from one run to the next.
fn name_of(function: *const c_void) -> String {
    let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: `dladdr` only compares the address. `info` is valid with all zeroes.
    let (is_known, info) =
        unsafe { (libc::dladdr(function, info.as_mut_ptr()) != 0, info.assume_init()) };
    if !is_known || info.dli_fname.is_null() {
        return format!("{function:p}");
    }
    // SAFETY: both of the names in `info` are C strings, which last while their file is loaded.
    let text = |name: *const c_char| unsafe { CStr::from_ptr(name) }.to_string_lossy();
    // Some systems answer with the nearest symbol below the address, which is another function's.
    if !info.dli_sname.is_null() && info.dli_saddr.addr() == function.addr() {
        return text(info.dli_sname).into_owned();
    }
    let path = text(info.dli_fname);
    let file = path.rsplit('/').next().unwrap_or_default();
    format!("{function:p} ({file}+{:#x})", function.addr() - info.dli_fbase.addr())
}
