//! How a failure or a panic reaches C: as a return value and `errno`.

use std::io::{self, ErrorKind, Write};
use std::mem;
use std::panic::{self, AssertUnwindSafe};

#[cfg(target_os = "illumos")]
use libc::___errno as errno_location;
#[cfg(any(target_os = "netbsd", target_os = "openbsd"))]
use libc::__errno as errno_location;
#[cfg(target_os = "linux")]
use libc::__errno_location as errno_location;
#[cfg(any(target_os = "macos", target_os = "freebsd"))]
use libc::__error as errno_location;

/// Runs the body of an exported function. If it fails, sets `errno` and returns `failure`.
#[inline]
pub(super) fn guard<T>(failure: T, body: impl FnOnce() -> io::Result<T>) -> T {
    catch(body).unwrap_or_else(|error| {
        set_errno(error);
        failure
    })
}

/// Like `guard`, for a function that returns nothing. It also prints the error, which the program
/// would otherwise not notice.
pub(super) fn guard_and_print(function: &str, body: impl FnOnce() -> io::Result<()>) {
    if let Err(error) = catch(body) {
        let _ = writeln!(io::stderr(), "aeloop: {function}: {error}");
        set_errno(error);
    }
}

/// Turns a panic into an error, as it must not unwind into C.
#[inline]
pub(super) fn catch<T>(body: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        // The payload's destructor may panic too.
        mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(payload))));
        Err(io::Error::other("Rust code on the loop panicked"))
    })
}

#[cold]
fn set_errno(error: io::Error) {
    let code = error.raw_os_error().unwrap_or(match error.kind() {
        ErrorKind::ResourceBusy => libc::EBUSY,
        ErrorKind::Unsupported => libc::ENOTSUP,
        ErrorKind::QuotaExceeded => libc::EMFILE,
        _ => libc::ECANCELED,
    });
    // The error is dropped first, because freeing its memory may change `errno`.
    drop(error);
    // SAFETY: libc returns the address of this thread's `errno`.
    unsafe { *errno_location() = code };
}
