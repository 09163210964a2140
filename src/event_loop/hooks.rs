//! Steps 1 and 5 of a turn: the before-sleep and after-sleep hooks.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use super::turn::Driver;
use super::{Callback, Flags, Handle, HookFn};
use crate::insight::Work;
use crate::tables::hooks::Hooks;
use crate::unwind::FirstPanic;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Phase {
    BeforeSleep,
    AfterSleep,
}

/// Identifies a hook, for [`Handle::remove_hook`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HookId {
    serial: u32,
    phase: Phase,
    id: u64,
}

/// # Hooks
impl Handle {
    /// Adds a hook that runs at the start of every turn, busy or not, ahead of the flush. The poll
    /// that follows allows for any timer, task or descriptor that the hook adds.
    ///
    /// Hooks run in the order they were added, and do not keep [`run`](Self::run) going.
    ///
    /// ```
    /// let el = aeloop::EventLoop::new()?;
    /// let hook = el.before_sleep(|el| println!("turn {}", el.stats().turns));
    /// el.turn()?;
    /// assert!(el.remove_hook(hook));
    /// # std::io::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn before_sleep(&self, hook: impl FnMut(&Handle) + 'static) -> HookId {
        self.add_hook(Phase::BeforeSleep, Callback::new(hook))
    }

    /// Adds a hook that runs after every poll, ahead of the file handlers.
    ///
    /// ```
    /// let el = aeloop::EventLoop::new()?;
    /// el.after_sleep(|el| println!("awake at {:?}", el.cached_now()));
    /// el.turn()?;
    /// # std::io::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn after_sleep(&self, hook: impl FnMut(&Handle) + 'static) -> HookId {
        self.add_hook(Phase::AfterSleep, Callback::new(hook))
    }

    /// Removes a hook at once. Returns whether this loop had it.
    pub fn remove_hook(&self, hook: HookId) -> bool {
        if hook.serial != self.core.serial {
            return false;
        }
        let removed = self.hooks(hook.phase).borrow_mut().remove(hook.id);
        removed.is_some()
    }

    fn hooks(&self, phase: Phase) -> &RefCell<Hooks<Rc<Callback<HookFn>>>> {
        match phase {
            Phase::BeforeSleep => &self.core.before_sleep,
            Phase::AfterSleep => &self.core.after_sleep,
        }
    }

    fn add_hook(&self, phase: Phase, hook: Rc<Callback<HookFn>>) -> HookId {
        let id = self.hooks(phase).borrow_mut().push(hook);
        let id = HookId { serial: self.core.serial, phase, id };
        if self.is_closed() {
            self.remove_hook(id);
        }
        self.core.was_busy.set(true);
        self.core.host.wake();
        id
    }

    /// Step 1. Returns whether the round of hooks committed, which the barrier waits for.
    #[inline(always)]
    pub(super) fn before_sleep_step(&self, flags: Flags, driver: &Driver<'_>) -> bool {
        if !flags.contains(Flags::BEFORE_SLEEP) {
            return false;
        }
        if !driver.runs_rust() {
            // C's hook may turn the barrier on, and then hold output or nest a turn.
            self.outbox().run_incomplete_round(|| {
                self.core.foreign.run_hook(self, Phase::BeforeSleep);
            });
            return false;
        }
        self.outbox().run_round(|| {
            self.core.foreign.run_hook(self, Phase::BeforeSleep);
            if driver.has_forked(self) {
                self.outbox().refuse_commit();
            } else {
                self.run_hooks(Phase::BeforeSleep);
            }
        })
    }

    /// Runs a round outside any turn. Returns whether it committed.
    pub(super) fn run_before_sleep_hooks(&self) -> bool {
        self.outbox().run_round(|| {
            self.core.foreign.run_hook_for_barrier(self);
            self.run_hooks(Phase::BeforeSleep);
        })
    }

    /// Step 5.
    #[inline(always)]
    pub(super) fn after_sleep_step(&self, flags: Flags, driver: &Driver<'_>) {
        self.clock().cache_latest();
        if flags.contains(Flags::AFTER_SLEEP) {
            self.core.foreign.run_hook(self, Phase::AfterSleep);
            if driver.runs_rust() && !driver.has_forked(self) {
                self.run_hooks(Phase::AfterSleep);
            }
        }
    }

    /// Runs the hooks of `phase`. A hook that is added meanwhile first runs in the next call.
    #[inline]
    fn run_hooks(&self, phase: Phase) {
        let hooks = self.hooks(phase);
        let mut walk = hooks.borrow().walk();
        while !walk.is_empty() {
            self.run_next_hook(hooks, &mut walk);
        }
    }

    #[inline(never)]
    fn run_next_hook(&self, hooks: &RefCell<Hooks<Rc<Callback<HookFn>>>>, walk: &mut Range<u64>) {
        let hook = hooks.borrow().next(walk);
        if let Some(hook) = hook {
            hook.call(self, Work::Hook, |hook| hook(self));
        }
    }

    /// Drops the hooks of a closed loop.
    pub(super) fn drop_hooks(&self, panics: &mut FirstPanic) {
        for phase in [Phase::BeforeSleep, Phase::AfterSleep] {
            loop {
                let Some(hook) = self.hooks(phase).borrow_mut().pop() else { break };
                panics.catch(|| drop(hook));
            }
        }
    }
}
