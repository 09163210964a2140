//! What a turn needs to know about a C program's tables.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use crate::tables::clock::NEVER;

/// The C library keeps this up to date from any thread, so that a turn can read it without a
/// lock or a call. On a loop that no C program made, it never changes.
pub(crate) struct Status {
    pub(crate) is_stopped: AtomicBool,
    pub(crate) dont_wait: AtomicBool,
    /// How many descriptors are registered.
    pub(crate) descriptors: AtomicUsize,
    /// True if some of them may be disabled.
    pub(crate) has_disabled: AtomicBool,
    /// The deadline of the nearest timer, or `NEVER`.
    pub(crate) next_deadline: AtomicU64,
}

impl Default for Status {
    fn default() -> Self {
        Self {
            is_stopped: AtomicBool::new(false),
            dont_wait: AtomicBool::new(false),
            descriptors: AtomicUsize::new(0),
            has_disabled: AtomicBool::new(false),
            next_deadline: AtomicU64::new(NEVER),
        }
    }
}
