//! The loop's clock and timers, and step 7 of a turn, which runs those that are due.

use std::cell::{Cell, RefCell};
use std::mem;
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use super::turn::Driver;
use super::{Callback, Flags, Handle};
use crate::insight::Work;
use crate::tables::clock::{Clock, NEVER, Nanos};
use crate::tables::host::Host;
use crate::tables::timers::{Key, TimerTable};
use crate::unwind::FirstPanic;

type TimerFn = dyn FnMut(&Handle, Key) -> Option<Duration>;

/// What a timer does when it is due.
pub(crate) enum Action {
    Wake(Waker),
    Call(Rc<Callback<TimerFn>>),
}

impl From<Waker> for Action {
    #[inline]
    fn from(waker: Waker) -> Self {
        Self::Wake(waker)
    }
}

/// The timers behind callbacks, sleeps and closing sockets, and the clock that they go by.
pub(crate) struct Timers {
    pub(super) clock: Clock,
    host: Rc<Host>,
    table: RefCell<TimerTable<Action>>,
    is_closed: Cell<bool>,
    /// How many `ClockGuard`s exist. While there are any, a manual clock does not jump.
    clock_holds: Cell<usize>,
    /// Each timer that a socket has armed for itself holds a clone, so this counts them.
    socket_token: Rc<()>,
}

impl Timers {
    pub(super) fn new(clock: Clock, host: Rc<Host>) -> Self {
        let table =
            if clock.is_manual() { TimerTable::without_batches() } else { TimerTable::new() };
        Self {
            clock,
            host,
            table: RefCell::new(table),
            is_closed: Cell::new(false),
            clock_holds: Cell::new(0),
            socket_token: Rc::new(()),
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.table.borrow().len()
    }

    /// On a closed loop the timer ends at once.
    #[inline]
    pub(crate) fn arm(&self, deadline: Nanos, action: impl Into<Action>) -> Key {
        let key = self.table.borrow_mut().insert(deadline, action);
        if self.is_closed.get() {
            self.cancel(key);
        }
        self.host.wake();
        key
    }

    /// Returns whether the timer was live.
    #[inline]
    pub(crate) fn cancel(&self, key: Key) -> bool {
        // The action is dropped after the borrow has ended, as its destructor is user code.
        let action = self.table.borrow_mut().remove(key);
        action.is_some()
    }

    /// Returns whether the timer was live.
    #[inline]
    pub(crate) fn reset(&self, key: Key, deadline: Nanos) -> bool {
        self.host.wake();
        self.table.borrow_mut().reset(key, deadline)
    }

    /// Returns whether the timer is still waiting, and so took the waker.
    #[inline]
    pub(crate) fn set_waker(&self, key: Key, waker: &Waker) -> bool {
        // Declared first, so that the old waker is dropped after the borrow has ended.
        let mut waker = waker.clone();
        let mut table = self.table.borrow_mut();
        let Some(Action::Wake(stored)) = table.action(key) else { return false };
        mem::swap(stored, &mut waker);
        true
    }

    /// Arms a timer that a socket needs for itself. No `shutdown` waits for it. `call` returns
    /// the next delay, or `None` to end the timer.
    #[track_caller]
    pub(crate) fn arm_for_socket(
        &self,
        delay: Duration,
        mut call: impl FnMut() -> Option<Duration> + 'static,
    ) -> Key {
        let token = Rc::clone(&self.socket_token);
        let callback = Callback::new(move |_: &Handle, _| {
            let _counted = &token;
            call()
        });
        self.arm(self.clock.after(delay), Action::Call(callback))
    }

    pub(super) fn has_user_timers(&self) -> bool {
        self.len() > Rc::strong_count(&self.socket_token) - 1
    }

    /// Moves a manual clock forward.
    pub(crate) fn advance_clock(&self, duration: Duration) {
        self.clock.advance_to(self.clock.after(duration));
        self.host.wake();
    }

    pub(crate) fn add_clock_holds(&self, count: isize) {
        self.clock_holds.update(|holds| holds.wrapping_add_signed(count));
        self.host.wake();
    }

    /// Whether a manual clock may jump to the next deadline.
    pub(super) fn may_jump(&self) -> bool {
        self.clock_holds.get() == 0
    }

    /// Makes every timer that is armed from now on end at once.
    pub(super) fn close(&self) {
        self.is_closed.set(true);
    }

    /// Drops the callbacks of a closed loop, and wakes its sleeps.
    pub(super) fn clear(&self, panics: &mut FirstPanic) {
        let actions = self.table.borrow_mut().drain();
        for action in actions {
            panics.catch(|| match action {
                Action::Wake(waker) => waker.wake(),
                Action::Call(callback) => drop(callback),
            });
        }
    }

    /// Whether the next pass has pushed-back timers to move.
    pub(super) fn has_batch_due(&self) -> bool {
        self.table.borrow().has_batch_due(self.clock.latest())
    }

    /// Runs the timers that are due now, and returns how many. Timers that are armed meanwhile wait
    /// for the next pass.
    fn run_due(&self, el: &Handle) -> usize {
        let mut count = 0;
        if self.len() > 0 {
            self.table.borrow_mut().begin_pass(self.clock.now());
            while self.run_next(el) {
                count += 1;
            }
        }
        self.table.borrow_mut().shrink();
        count
    }

    /// Returns false if the pass has no timer left.
    fn run_next(&self, el: &Handle) -> bool {
        if el.flushes_early() && self.table.borrow_mut().first_due().is_some() {
            el.flush_if_due();
        }
        let (key, callback) = match self.table.borrow_mut().start_next() {
            Some((key, Action::Call(callback))) => (key, Some(Rc::clone(callback))),
            Some((key, Action::Wake(_))) => (key, None),
            None => return false,
        };
        // The guard also runs if the callback panics, and then it ends the timer.
        let mut next_deadline = scopeguard::guard(None, |next| {
            let ended = self.table.borrow_mut().finish(key, next);
            if let Some(Action::Wake(waker)) = ended {
                waker.wake();
            }
        });
        if let Some(callback) = callback {
            let delay = callback.call(el, Work::Timer, |callback| callback(el, key)).flatten();
            drop(callback);
            *next_deadline = delay.map(|delay| self.clock.after(delay));
        }
        true
    }
}

impl Handle {
    /// Step 7. Returns how many timers ran.
    #[inline(always)]
    pub(super) fn timers_step(&self, flags: Flags, driver: &Driver<'_>) -> usize {
        if !flags.contains(Flags::TIMERS) {
            return 0;
        }
        let mut count = self.core.foreign.run_timers(self);
        if driver.runs_rust() && !driver.has_forked(self) {
            self.note_if_caught_up(self.due_deadline().unwrap_or(NEVER));
            count += self.timers().run_due(self);
        }
        count
    }

    /// When the loop must next wake by itself.
    pub(super) fn next_deadline(&self) -> Option<Nanos> {
        let timer = self.timers().table.borrow_mut().next_deadline().unwrap_or(NEVER);
        let deadline = timer.min(self.core.foreign.next_deadline()).min(self.outbox().retry_at());
        (deadline != NEVER).then_some(deadline)
    }

    /// The nearest timer's deadline, if it had passed when the clock was last read.
    pub(super) fn due_deadline(&self) -> Option<Nanos> {
        let latest = self.clock().latest();
        let timer = self.timers().table.borrow_mut().first_deadline(latest).unwrap_or(NEVER);
        let deadline = timer.min(self.core.foreign.next_deadline());
        (deadline <= latest).then_some(deadline)
    }
}
