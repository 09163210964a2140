//! The barrier, which holds output back until a round of before-sleep hooks has committed it.
//!
//! Rounds are numbered. A socket notes the last round begun before each write, and may send
//! that write once a later round has committed.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::task::{Poll, Waker};

use super::Outbox;
use crate::event_loop::Handle;
use crate::event_loop::turn::take_current;
use crate::unwind::FirstPanic;

#[derive(Default)]
pub(super) struct Barrier {
    is_in_round: Cell<bool>,
    /// True if a hook of the last round called `hold_output`.
    pub(super) is_held: Cell<bool>,
    last_round: Cell<u64>,
    last_commit: Cell<u64>,
    /// The tasks that wait for the next commit.
    waiters: RefCell<VecDeque<Waker>>,
}

impl Outbox {
    /// The number of the last round begun. What is written now is held until `last_commit`
    /// is greater.
    pub(crate) fn last_round(&self) -> u64 {
        self.barrier.last_round.get()
    }

    /// The number of the last round that committed.
    pub(crate) fn last_commit(&self) -> u64 {
        self.barrier.last_commit.get()
    }

    /// Calls `run_hooks` as one round, and returns whether that round committed.
    #[inline]
    pub(in crate::event_loop) fn run_round(&self, run_hooks: impl FnOnce()) -> bool {
        let barrier = &self.barrier;
        if barrier.is_in_round.replace(true) {
            // This turn is nested in a hook. That hook cannot run again, so the round is incomplete
            // and must not commit.
            run_hooks();
            return false;
        }
        scopeguard::defer!(barrier.is_in_round.set(false));
        barrier.is_held.set(false);
        barrier.last_round.set(barrier.last_round.get() + 1);
        run_hooks();
        if !barrier.is_held.get() {
            barrier.last_commit.set(barrier.last_round.get());
            for waiter in take_current(&barrier.waiters) {
                waiter.wake();
            }
        }
        !barrier.is_held.get()
    }

    /// Calls `run_c_hook`, which cannot unwind, as a round that never commits.
    #[inline]
    pub(in crate::event_loop) fn run_incomplete_round(&self, run_c_hook: impl FnOnce()) {
        let was_in_round = self.barrier.is_in_round.replace(true);
        run_c_hook();
        self.barrier.is_in_round.set(was_in_round);
    }

    /// Keeps the round that is under way from committing.
    pub(in crate::event_loop) fn refuse_commit(&self) {
        self.barrier.is_held.set(true);
    }

    /// Wakes the tasks that wait for a commit, once the loop has closed and none can come.
    pub(in crate::event_loop) fn wake_commit_waiters(&self, panics: &mut FirstPanic) {
        for waiter in take_current(&self.barrier.waiters) {
            panics.catch(|| waiter.wake());
        }
    }
}

/// # The barrier
impl Handle {
    /// Says, from a before-sleep hook, that its commit failed. Output that the
    /// [barrier](crate::Builder::output_barrier) holds stays held until a later round
    /// of hooks ends without this call.
    ///
    /// Held output does not keep the loop awake: add a timer to try again.
    ///
    /// # Panics
    ///
    /// If the barrier is off, or no before-sleep hook is running.
    ///
    /// ```
    /// use std::io::Write;
    /// use std::time::Duration;
    /// # let mut log = std::io::sink();
    ///
    /// let el = aeloop::EventLoop::builder().output_barrier(true).build()?;
    /// el.before_sleep(move |el| {
    ///     if log.flush().is_err() {
    ///         el.hold_output();
    ///         el.add_timer(Duration::from_millis(100), |_, _| None); // brings another round
    ///     }
    /// });
    /// # std::io::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn hold_output(&self) {
        let barrier = &self.outbox().barrier;
        assert!(
            self.config().output_barrier,
            "`hold_output` needs `Builder::output_barrier(true)`"
        );
        assert!(barrier.is_in_round.get(), "`hold_output` must be called from a before-sleep hook");
        barrier.is_held.set(true);
    }

    /// Waits until a round of hooks that begins after the first poll has committed.
    pub(crate) async fn next_commit(&self) -> io::Result<()> {
        let outbox = self.outbox();
        let round = outbox.last_round();
        // The waker that is in the list, and the last commit when it was put there.
        let mut listed: Option<(Waker, u64)> = None;
        poll_fn(|cx| {
            let commit = outbox.last_commit();
            if commit > round {
                return Poll::Ready(Ok(()));
            }
            self.check_open()?;
            // Each commit empties the list, so a waker from before one must be added again.
            let is_listed = listed
                .as_ref()
                .is_some_and(|(waker, at)| *at == commit && waker.will_wake(cx.waker()));
            if !is_listed {
                listed = Some((cx.waker().clone(), commit));
                let waker = cx.waker().clone();
                outbox.barrier.waiters.borrow_mut().push_back(waker);
                outbox.request_flush();
            }
            Poll::Pending
        })
        .await
    }
}
