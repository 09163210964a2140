//! Finishing a series of steps although one of them panics.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::thread;

#[inline]
pub(crate) fn catch<R>(f: impl FnOnce() -> R) -> thread::Result<R> {
    panic::catch_unwind(AssertUnwindSafe(f))
}

/// Lets every step run even if some panic, and keeps the first panic for [`resume`](Self::resume).
#[derive(Default)]
pub(crate) struct FirstPanic(Option<Box<dyn Any + Send>>);

impl FirstPanic {
    #[inline]
    pub(crate) fn catch(&mut self, step: impl FnOnce()) {
        if let Err(payload) = catch(step) {
            self.0.get_or_insert(payload);
        }
    }

    /// Passes the panic on, unless the thread is already panicking, which would abort the process.
    #[inline]
    pub(crate) fn resume(self) {
        if let Some(payload) = self.0
            && !thread::panicking()
        {
            panic::resume_unwind(payload);
        }
    }
}
