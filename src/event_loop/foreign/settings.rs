//! Settings for a loop that a C program has made already.

use std::io::{self, ErrorKind};
use std::time::Duration;

use crate::event_loop::{Builder, Handle};
use crate::sys::Backend;
use crate::tables::tasks::Origin;

/// What it takes to report a stall in one of the program's callbacks.
pub(crate) struct StallMonitor {
    pub(crate) threshold: Duration,
    /// Where Rust gave the loop its settings.
    pub(crate) origin: Origin,
}

impl Builder {
    /// Fails, and names the setting, if a C program's loop cannot honour one.
    pub(crate) fn check_for_foreign(&self) -> io::Result<()> {
        self.check_counts()?;
        let reason = if self.manual_clock {
            "a C loop cannot use `manual_clock`: the program's timers run on real time"
        } else if self.backend == Backend::Rearm {
            "a C loop cannot use the `backend` `Backend::Rearm`: the program's descriptors are \
             registered as under `Backend::Native`"
        } else {
            return Ok(());
        };
        Err(io::Error::new(ErrorKind::Unsupported, reason))
    }
}

impl Handle {
    /// Replaces the default settings of a loop that Rust code has not used yet.
    pub(crate) fn configure_foreign(&self, config: Builder, origin: Origin) {
        let foreign = &self.core.foreign;
        let config = foreign.config.get_or_init(|| config);
        self.outbox().configure(config);
        if let Some(threshold) = config.stall_threshold {
            foreign.stall_monitor.get_or_init(|| StallMonitor { threshold, origin });
        }
    }

    #[inline]
    pub(crate) fn foreign_stall_monitor(&self) -> Option<&StallMonitor> {
        self.core.foreign.stall_monitor.get()
    }
}
