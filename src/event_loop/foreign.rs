//! What a C program adds to the steps of a turn: its own descriptors, timers and hooks.
//!
//! A build without the C library has `foreign/absent.rs` in place of this file.

mod settings;
mod status;
mod turns;

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

pub(crate) use settings::StallMonitor;
pub(crate) use status::Status;
pub(super) use turns::Driver;

use super::{Builder, Handle, Phase};
use crate::sys::{Events, Token};
use crate::tables::clock::Nanos;

/// A C program's tables. Its descriptors are in the loop's kernel queue, under foreign tokens.
pub(crate) trait Program {
    fn run_hook(&self, el: &Handle, phase: Phase);
    fn run_file_handlers(&self, el: &Handle, token: Token, events: Events);
    /// Returns how many ran.
    fn run_timers(&self, el: &Handle) -> usize;
    /// Keeps a descriptor from ending another wait, until `enable_all`.
    fn disable(&self, token: Token);
    /// Puts the disabled descriptors back in the kernel's queue.
    fn enable_all(&self);
}

/// The C program's part of a loop. Every loop has one, and the steps of a turn always call it, but
/// it does nothing unless a C program made the loop.
#[derive(Default)]
pub(super) struct Foreign {
    program: Option<Box<dyn Program>>,
    status: Arc<Status>,
    /// Settings that Rust gave the loop after the program had made it.
    config: OnceCell<Builder>,
    stall_monitor: OnceCell<StallMonitor>,
}

impl Foreign {
    #[inline]
    pub(super) fn config(&self) -> Option<&Builder> {
        self.config.get()
    }

    #[inline]
    pub(super) fn run_hook(&self, el: &Handle, phase: Phase) {
        if let Some(program) = &self.program {
            program.run_hook(el, phase);
        }
    }

    /// Runs the program's before-sleep hook in a round that is outside any turn. ae has no such
    /// round, so the program's hook joins it only under the barrier, where the hook may be the
    /// commit that output waits for.
    pub(super) fn run_hook_for_barrier(&self, el: &Handle) {
        if el.config().output_barrier {
            self.run_hook(el, Phase::BeforeSleep);
        }
    }

    /// Whether the token names one of the program's descriptors.
    #[inline]
    pub(super) fn owns(&self, token: Token) -> bool {
        token.is_foreign()
    }

    #[inline]
    pub(super) fn run_file_handlers(&self, el: &Handle, token: Token, events: Events) {
        if let Some(program) = &self.program {
            program.run_file_handlers(el, token, events);
        }
    }

    #[inline]
    pub(super) fn run_timers(&self, el: &Handle) -> usize {
        self.program.as_ref().map_or(0, |program| program.run_timers(el))
    }

    #[inline]
    pub(super) fn descriptors(&self) -> usize {
        self.status.descriptors.load(Relaxed)
    }

    #[inline]
    pub(super) fn next_deadline(&self) -> Nanos {
        self.status.next_deadline.load(Relaxed)
    }

    #[inline]
    pub(super) fn dont_wait(&self) -> bool {
        self.status.dont_wait.load(Relaxed)
    }

    #[inline]
    pub(super) fn is_stopped(&self) -> bool {
        self.status.is_stopped.load(Acquire)
    }

    pub(super) fn clear_stop(&self) {
        self.status.is_stopped.store(false, Relaxed);
    }

    pub(super) fn disable(&self, token: Token) {
        if let Some(program) = &self.program {
            program.disable(token);
        }
    }

    #[inline]
    pub(super) fn enable_all(&self) {
        if self.status.has_disabled.load(Relaxed)
            && let Some(program) = &self.program
        {
            program.enable_all();
        }
    }
}
