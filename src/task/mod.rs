//! Tasks: spawning, joining and yielding.
//!
//! Tasks run in the order they were woken. One that another task wakes runs in the
//! same turn, so a chain of channels costs one turn and one flush.

mod blocking;
mod join;
mod join_set;

use std::future::poll_fn;
use std::panic::Location;
use std::task::Poll;

pub(crate) use blocking::run_lookup;
pub use blocking::spawn_blocking;
pub use join::{AbortHandle, JoinError, JoinHandle};
pub use join_set::JoinSet;

use crate::event_loop::{Cost, Handle};
use crate::tables::tasks::Origin;

/// A larger future is boxed first, so that moving it cannot overflow the stack.
const LARGE_FUTURE: usize = 16 << 10;

/// Spawns a task on the [current](Handle::current) loop. The future need not be `Send`.
///
/// It first runs in the task step of this turn, or of the next if that step is
/// over. Dropping the [`JoinHandle`] detaches the task.
///
/// # Panics
///
/// If there is no current loop.
///
/// ```
/// # let el = aeloop::EventLoop::new()?;
/// let shared = std::rc::Rc::new(21);
/// let task = aeloop::spawn(async move { *shared * 2 });
/// assert_eq!(el.block_on(task)?, 42);
/// # std::io::Result::Ok(())
/// ```
#[track_caller]
#[inline]
pub fn spawn<F: Future + 'static>(future: F) -> JoinHandle<F::Output> {
    Handle::current().spawn_from(Location::caller(), future)
}

/// # Tasks
impl Handle {
    /// Spawns a task on this loop. See [`spawn`].
    #[track_caller]
    #[inline]
    pub fn spawn<F: Future + 'static>(&self, future: F) -> JoinHandle<F::Output> {
        self.clone().spawn_from(Location::caller(), future)
    }

    #[inline]
    pub(crate) fn spawn_from<F: Future + 'static>(
        self,
        origin: Origin,
        future: F,
    ) -> JoinHandle<F::Output> {
        let slot = if const { size_of::<F>() > LARGE_FUTURE } {
            self.tasks().spawn(Box::pin(future), origin)
        } else {
            self.tasks().spawn(future, origin)
        };
        JoinHandle::new(self, slot)
    }
}

/// Lets the loop take a turn: hooks, the flush, file handlers and timers all run
/// before this completes.
///
/// # Panics
///
/// If there is no current loop when it is polled.
///
/// ```
/// aeloop::run(async {
///     for _chunk in 0..100 {
///         // Compute for a while, and then let the loop serve others.
///         aeloop::task::yield_now().await;
///     }
/// });
/// ```
pub async fn yield_now() {
    let el = Handle::current();
    let turn = el.turns();
    poll_fn(|cx| {
        if el.turns() > turn || el.is_closed() {
            return Poll::Ready(());
        }
        el.tasks().wake_next_turn(cx);
        Poll::Pending
    })
    .await;
}

/// Completes once a whole round of [before-sleep hooks](Handle::before_sleep), begun
/// after the first poll of this future, has finished without
/// [holding the output](Handle::hold_output). With a hook that commits a log, what
/// the task did before is then durable.
///
/// # Panics
///
/// If there is no current loop when it is first polled, or that loop is dropped first.
///
/// # Cancel safety
///
/// It changes nothing, so it is cancel safe.
///
/// ```
/// use std::{cell::Cell, rc::Rc};
///
/// let el = aeloop::EventLoop::new()?;
/// let dirty = Rc::new(Cell::new(false));
/// let log = Rc::clone(&dirty);
/// el.before_sleep(move |_| log.set(false));
/// el.block_on(async {
///     dirty.set(true);
///     aeloop::task::committed().await;
///     assert!(!dirty.get());
/// });
/// # std::io::Result::Ok(())
/// ```
pub async fn committed() {
    let committed = Handle::current().next_commit().await;
    assert!(committed.is_ok(), "`committed` was polled after its event loop had been dropped");
}

/// Spends budget for an operation that can fail without waiting, so that a retry loop yields.
pub(crate) async fn spend_budget() {
    Handle::current().tasks().spend(Cost::SystemCall).await;
}
