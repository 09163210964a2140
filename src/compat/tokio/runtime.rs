//! The tokio runtime that the bridge builds for itself, and its end.
//!
//! Dropping a runtime drops its tasks and then blocks until its blocking jobs have ended. A job may
//! be waiting for the loop, so the bridge shuts the runtime down without blocking, and then waits
//! for the jobs itself while it takes turns. tokio cannot say when its threads have gone, so its
//! thread hooks count them.

use std::future::poll_fn;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use super::{after_unpark, before_park};
use crate::event_loop::Handle;

/// How long the threads get to end before the loop starts to take turns. Turns are a last resort:
/// they may poll a task that holds one of tokio's timers, which panics once the runtime has shut
/// down. Idle threads and short jobs end well within this time.
const WAIT_WITHOUT_TURNS: Duration = Duration::from_millis(100);
/// tokio does not say when it failed to spawn a thread. A thread that has not started after this
/// long is taken to have failed.
const LONGEST_START: Duration = Duration::from_secs(5);

#[track_caller]
pub(super) fn build() -> (Runtime, Arc<BlockingThreads>) {
    let threads = Arc::new(BlockingThreads::default());
    let [on_spawn, on_start, on_stop] = [(); 3].map(|()| Arc::clone(&threads));
    let runtime = Builder::new_current_thread()
        .enable_all()
        .on_thread_park(before_park)
        .on_thread_unpark(after_unpark)
        // This is the only hook that runs before the new thread does.
        .thread_name_fn(move || {
            on_spawn.update(|counts| counts.starting += 1);
            "tokio-rt-worker".to_owned()
        })
        .on_thread_start(move || {
            on_start.update(|counts| {
                counts.starting -= 1;
                counts.running += 1;
            });
        })
        .on_thread_stop(move || on_stop.update(|counts| counts.running -= 1))
        .build();
    match runtime {
        Ok(runtime) => (runtime, threads),
        Err(error) => panic!("the bridge cannot build a tokio runtime: {error}"),
    }
}

/// The threads that run a runtime's blocking jobs.
#[derive(Default)]
pub(super) struct BlockingThreads {
    counts: Mutex<Counts>,
    changed: Condvar,
}

#[derive(Default)]
struct Counts {
    starting: usize,
    running: usize,
    /// Woken by the next change.
    waker: Option<Waker>,
}

impl BlockingThreads {
    fn lock(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut Counts)) {
        let mut counts = self.lock();
        change(&mut counts);
        let waker = counts.waker.take();
        drop(counts);
        self.changed.notify_all();
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// Returns whether `is_waiting` turned false in time.
    fn block_while(&self, timeout: Duration, is_waiting: fn(&mut Counts) -> bool) -> bool {
        let waited = self.changed.wait_timeout_while(self.lock(), timeout, is_waiting);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    /// Waits for the threads of a runtime that has shut down. If `el` is open, it runs meanwhile.
    pub(super) fn join(&self, el: &Handle) {
        self.block_while(LONGEST_START, |counts| counts.starting > 0);
        let timeout = if el.check_open().is_ok() { WAIT_WITHOUT_TURNS } else { Duration::MAX };
        if self.block_while(timeout, |counts| counts.running > 0) {
            return;
        }
        el.block_on(poll_fn(|cx| {
            let mut counts = self.lock();
            counts.waker = Some(cx.waker().clone());
            if counts.running == 0 { Poll::Ready(()) } else { Poll::Pending }
        }));
    }
}
