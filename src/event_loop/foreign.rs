//! What a C program adds to the steps of a turn: its own descriptors, timers and hooks.
//!
//! A build without the C library has `foreign/absent.rs` in place of this file.

mod settings;
mod turns;

use std::cell::OnceCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

pub(crate) use settings::StallMonitor;
pub(super) use turns::Driver;

use super::{Builder, Handle, Phase};
use crate::sys::{Events, Token};
use crate::tables::clock::{NEVER, Nanos};

/// A C program's tables. Its descriptors are in the loop's kernel queue, under foreign tokens.
pub(crate) trait Program {
    fn run_hook(&self, el: &Handle, phase: Phase);
    fn run_file_handlers(&self, el: &Handle, token: Token, events: Events);
    /// Returns how many ran.
    fn run_timers(&self, el: &Handle) -> usize;
    fn descriptors(&self) -> usize;
    /// `NEVER` if there is no timer.
    fn next_deadline(&self) -> Nanos;
    fn dont_wait(&self) -> bool;
    fn stop(&self) -> &AtomicBool;
    /// Keeps a descriptor from ending another wait, until `enable_all`.
    fn disable(&self, token: Token);
    fn enable_all(&self);
}

/// The steps call this on every loop. It does nothing unless a C program made the loop.
#[derive(Default)]
pub(super) struct Foreign {
    program: Option<Box<dyn Program>>,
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

    /// For a round of hooks outside a turn. ae has no such round, so the program's hook joins it
    /// only under the barrier, where the hook may be the commit that output waits for.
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
        self.program.as_ref().map_or(0, |program| program.descriptors())
    }

    #[inline]
    pub(super) fn next_deadline(&self) -> Nanos {
        self.program.as_ref().map_or(NEVER, |program| program.next_deadline())
    }

    #[inline]
    pub(super) fn dont_wait(&self) -> bool {
        self.program.as_ref().is_some_and(|program| program.dont_wait())
    }

    #[inline]
    pub(super) fn is_stopped(&self) -> bool {
        self.program.as_ref().is_some_and(|program| program.stop().load(Acquire))
    }

    pub(super) fn clear_stop(&self) {
        if let Some(program) = &self.program {
            program.stop().store(false, Relaxed);
        }
    }

    pub(super) fn disable(&self, token: Token) {
        if let Some(program) = &self.program {
            program.disable(token);
        }
    }

    #[inline]
    pub(super) fn enable_all(&self) {
        if let Some(program) = &self.program {
            program.enable_all();
        }
    }
}
