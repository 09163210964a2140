//! Blocking work on other threads.

use std::io;
use std::panic;

use futures_channel::oneshot;

use super::JoinHandle;
use crate::event_loop::Handle;
use crate::pool::{Pool, Purpose};
use crate::unwind::catch;

/// Runs `work` on the [current](Handle::current) loop's pool of threads.
///
/// No thread exists before the first call, at most
/// [`max_blocking_threads`](crate::Builder::max_blocking_threads) run at once, and one
/// that is idle for ten seconds ends. Name lookups have threads of their own.
///
/// After an [abort](JoinHandle::abort), work that has not begun never does, and work
/// that has finished keeps its result. Work that is running goes on, but its task is
/// cancelled without waiting for it. Dropping the loop aborts every job, and so does
/// [`shutdown`](crate::EventLoop::shutdown): await the jobs that must finish first.
/// Only [`JoinSet::shutdown`](super::JoinSet::shutdown) waits for aborted jobs to end.
///
/// A [manual clock](crate::Builder::manual_clock) does not jump while a job is queued or
/// running. So a job that is parked until a timer fires stops that clock for good.
///
/// # Panics
///
/// If there is no current loop. A panic of `work`, or the failure to start a first
/// thread, goes to the [`JoinHandle`].
///
/// ```
/// # let el = aeloop::EventLoop::new()?;
/// let reading = aeloop::task::spawn_blocking(|| std::fs::metadata("/"));
/// assert!(el.block_on(reading)??.is_dir());
/// # std::io::Result::Ok(())
/// ```
#[track_caller]
pub fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    Handle::current().spawn_blocking(work)
}

/// # Blocking work
impl Handle {
    /// Runs `work` on this loop's pool of threads. See [`spawn_blocking`].
    #[track_caller]
    pub fn spawn_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        self.spawn_job(work, ())
    }

    /// Like `spawn_blocking`. `guard` is dropped once the job has ended or can no longer begin.
    #[track_caller]
    pub(super) fn spawn_job<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
        guard: impl Send + 'static,
    ) -> JoinHandle<T> {
        let number = self.tasks().new_job_number();
        let result = start(self.clone(), Purpose::UserJobs, number, work, guard);
        let task = self.spawn(async {
            result.await.unwrap_or_else(|error| {
                panic!("could not start a thread for `spawn_blocking`: {error}")
            })
        });
        self.tasks().tie_to_job(task.slot, number);
        task
    }
}

/// Runs a name lookup on the pool that the current loop keeps for lookups. It needs no task, and
/// dropping the future removes a lookup that has not begun.
pub(crate) async fn run_lookup<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let el = Handle::current();
    let number = el.tasks().new_job_number();
    start(el, Purpose::Lookups, number, work, ()).await
}

fn pool(el: &Handle, purpose: Purpose) -> &Pool {
    el.tasks().pool(purpose, el.config().max_blocking_threads)
}

/// Queues `work` at once, and returns a future of its output. If `work` panics, so does the future.
fn start<T: Send + 'static>(
    el: Handle,
    purpose: Purpose,
    number: u64,
    work: impl FnOnce() -> T + Send + 'static,
    guard: impl Send + 'static,
) -> impl Future<Output = io::Result<T>> {
    let (sender, receiver) = oneshot::channel();
    let job = move || drop(sender.send(catch(work)));
    let job = Box::new(move || {
        // An output that nobody takes is dropped here, and its panic must not end the thread.
        drop(catch(job));
        drop(guard);
    });
    let submitted = el.check_open().and_then(|()| pool(&el, purpose).submit(number, job));
    // The future owns these two guards. The first keeps a manual clock from jumping. The second,
    // when dropped, takes the job out of the queue if it has not begun.
    let waiting =
        (el.hold_clock(), scopeguard::guard(el, move |el| drop(pool(&el, purpose).remove(number))));
    async move {
        let _waiting = waiting;
        submitted?;
        let result = receiver.await.expect("the pool runs every job that is still awaited");
        Ok(result.unwrap_or_else(|payload| panic::resume_unwind(payload)))
    }
}
