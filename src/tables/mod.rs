//! What the loop keeps: descriptors, timers, hooks, tasks, the time and byte totals.
//!
//! No table calls or drops user code while it is borrowed. Whatever is removed is handed back to
//! the caller. Two tables reach outside the loop: `files` passes each change to the kernel, and
//! `tasks` wakes other threads and the `host`.

pub(crate) mod clock;
pub(crate) mod files;
pub(crate) mod hooks;
pub(crate) mod host;
pub(crate) mod tasks;
pub(crate) mod timers;
pub(crate) mod totals;
