//! A group of tasks, joined in the order they finish.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::{fmt, mem, panic};

use futures_channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures_core::Stream;
use slab::Slab;

use super::{AbortHandle, JoinError, JoinHandle, spawn};
use crate::event_loop::{Cost, Handle};

/// An empty set keeps room for this many tasks.
const KEPT: usize = 1024;

/// Tasks that are awaited in the order they finish. Dropping the set aborts them.
///
/// A task stays in the set until it is joined. Spawning or joining one costs the same
/// however many there are.
///
/// ```
/// # let el = aeloop::EventLoop::new()?;
/// let mut squares = aeloop::task::JoinSet::new();
/// for number in 1..=3 {
///     squares.spawn(async move { number * number });
/// }
/// let mut sum = 0;
/// while let Some(square) = el.block_on(squares.join_next()) {
///     sum += square?;
/// }
/// assert_eq!(sum, 14);
/// # std::io::Result::Ok(())
/// ```
pub struct JoinSet<T> {
    tasks: Slab<JoinHandle<T>>,
    /// The keys of the tasks that have finished.
    finished: UnboundedReceiver<usize>,
    sender: UnboundedSender<usize>,
    /// Made for the first blocking job.
    jobs: Option<Arc<Jobs>>,
}

/// Counts a set's blocking jobs. One that is running goes on after its task has been cancelled.
#[derive(Default)]
struct Jobs(Mutex<JobCount>);

#[derive(Default)]
struct JobCount {
    unfinished: usize,
    /// The task that waits in `shutdown`.
    waker: Option<Waker>,
}

impl Jobs {
    fn lock(&self) -> MutexGuard<'_, JobCount> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts one job, until the guard is dropped.
    fn add(self: Arc<Self>) -> impl Send + 'static {
        self.lock().unfinished += 1;
        scopeguard::guard(self, |jobs| {
            let mut count = jobs.lock();
            count.unfinished -= 1;
            let waker = count.waker.take();
            drop(count);
            if let Some(waker) = waker {
                waker.wake();
            }
        })
    }

    fn poll_finished(&self, cx: &Context<'_>) -> Poll<()> {
        let mut count = self.lock();
        if count.unfinished == 0 {
            return Poll::Ready(());
        }
        count.waker = Some(cx.waker().clone());
        Poll::Pending
    }
}

/// The waker of one task's `JoinHandle`. The task's end calls it, once.
struct OnFinish {
    key: usize,
    sender: UnboundedSender<usize>,
}

impl Wake for OnFinish {
    fn wake(self: Arc<Self>) {
        // This fails only if the set has been dropped.
        let _ = self.sender.unbounded_send(self.key);
    }
}

impl<T> JoinSet<T> {
    /// Creates an empty set. That needs no loop.
    #[must_use]
    pub fn new() -> Self {
        let (sender, finished) = mpsc::unbounded();
        Self { tasks: Slab::new(), finished, sender, jobs: None }
    }

    /// Returns how many tasks have not been joined, finished or not.
    #[must_use]
    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    /// Returns whether there is no task to join.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    /// [Aborts](JoinHandle::abort) every task. They stay in the set, to be joined.
    pub fn abort_all(&mut self) {
        for (_, task) in &self.tasks {
            task.abort();
        }
    }

    /// Empties the set, and lets its tasks go on.
    pub fn detach_all(&mut self) {
        mem::take(self).tasks.clear();
    }
}

impl<T: 'static> JoinSet<T> {
    /// [Spawns](spawn) a task into the set.
    ///
    /// # Panics
    ///
    /// If there is no [current](crate::Handle::current) loop.
    #[track_caller]
    pub fn spawn<F: Future<Output = T> + 'static>(&mut self, future: F) -> AbortHandle {
        self.insert(spawn(future))
    }

    /// Spawns [blocking work](super::spawn_blocking) into the set.
    ///
    /// # Panics
    ///
    /// If there is no [current](crate::Handle::current) loop.
    #[track_caller]
    pub fn spawn_blocking<F: FnOnce() -> T + Send + 'static>(&mut self, work: F) -> AbortHandle
    where
        T: Send,
    {
        let guard = Arc::clone(self.jobs.get_or_insert_default()).add();
        self.insert(Handle::current().spawn_job(work, guard))
    }

    fn insert(&mut self, mut task: JoinHandle<T>) -> AbortHandle {
        let waker = Waker::from(Arc::new(OnFinish {
            key: self.tasks.vacant_key(),
            sender: self.sender.clone(),
        }));
        // A dropped loop cancels a new task at once.
        if task.is_finished() {
            waker.wake();
        } else {
            let _ = Pin::new(&mut task).poll(&mut Context::from_waker(&waker));
        }
        let handle = task.abort_handle();
        self.tasks.insert(task);
        handle
    }

    /// Waits for a task to finish, and takes it out of the set. Returns `None` if the set is
    /// empty.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no outcome.
    pub async fn join_next(&mut self) -> Option<Result<T, JoinError>> {
        poll_fn(|cx| self.poll_join_next(cx)).await
    }

    /// Like [`join_next`](Self::join_next), but returns `None` if no task has finished.
    pub fn try_join_next(&mut self) -> Option<Result<T, JoinError>> {
        #[allow(deprecated, reason = "futures 0.3.31 lacks its successor")]
        self.finished.try_next().ok()?.map(|key| self.take(key))
    }

    /// Polls for [`join_next`](Self::join_next). Only the latest waker is woken.
    pub fn poll_join_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<T, JoinError>>> {
        match Handle::try_current() {
            // Without the budget, a task that keeps joining would never yield while the set is
            // empty or has finished tasks.
            Some(el) => el.tasks().budgeted(cx, Cost::Buffered, |cx| self.poll_finished(cx)),
            None => self.poll_finished(cx),
        }
    }

    fn poll_finished(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<T, JoinError>>> {
        if self.is_empty() {
            return Poll::Ready(None);
        }
        Pin::new(&mut self.finished).poll_next(cx).map(|key| Some(self.take(key?)))
    }

    fn take(&mut self, key: usize) -> Result<T, JoinError> {
        let mut task = self.tasks.remove(key);
        if self.is_empty() && self.tasks.capacity() > KEPT {
            self.tasks = Slab::new();
        }
        match Pin::new(&mut task).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => unreachable!("only a finished task sends its key"),
        }
    }

    /// Waits for every task, and returns the outputs in the order they came.
    ///
    /// # Panics
    ///
    /// If a task panics or is cancelled. The others are then aborted.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future aborts the tasks, and drops the outputs so far.
    pub async fn join_all(mut self) -> Vec<T> {
        let mut outputs = Vec::with_capacity(self.len());
        while let Some(outcome) = self.join_next().await {
            match outcome.map_err(JoinError::try_into_panic) {
                Ok(output) => outputs.push(output),
                Err(Ok(payload)) => panic::resume_unwind(payload),
                Err(Err(cancelled)) => panic!("`join_all` lacks an output: {cancelled}"),
            }
        }
        outputs
    }

    /// Aborts every task, and waits until all have been dropped. Their outputs and
    /// panics are ignored. A blocking job that has begun cannot be stopped, so this waits for
    /// it to end, even if it was aborted earlier.
    ///
    /// ```
    /// aeloop::run(async {
    ///     let mut set = aeloop::task::JoinSet::new();
    ///     set.spawn(std::future::pending::<()>());
    ///     set.shutdown().await;
    ///     assert!(set.is_empty());
    /// });
    /// ```
    pub async fn shutdown(&mut self) {
        self.abort_all();
        while self.join_next().await.is_some() {}
        if let Some(jobs) = &self.jobs {
            let _clock = Handle::try_current().map(|el| el.hold_clock());
            poll_fn(|cx| jobs.poll_finished(cx)).await;
        }
    }
}

impl<T> Default for JoinSet<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// Spawns each future.
impl<F: Future + 'static> FromIterator<F> for JoinSet<F::Output> {
    fn from_iter<I: IntoIterator<Item = F>>(futures: I) -> Self {
        let mut set = Self::new();
        for future in futures {
            set.spawn(future);
        }
        set
    }
}

impl<T> Drop for JoinSet<T> {
    fn drop(&mut self) {
        self.abort_all();
    }
}

impl<T> fmt::Debug for JoinSet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinSet").field("len", &self.len()).finish()
    }
}
