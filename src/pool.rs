//! A bounded set of threads for blocking work. They start on demand and end when idle.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

/// How long an idle thread waits for a job before it ends.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// A job must not panic, as that would end its thread.
pub(crate) type Job = Box<dyn FnOnce() + Send>;

/// A loop has one pool for each purpose, so that name lookups never wait behind the user's jobs.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    UserJobs,
    Lookups,
}

pub(crate) struct Pool {
    shared: Arc<Shared>,
    max_threads: usize,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The jobs that wait for a thread. Their numbers give the order in which they came.
    jobs: BTreeMap<u64, Job>,
    /// Jobs that were aborted before they began.
    withdrawn: BTreeMap<u64, Job>,
    threads: usize,
    idle: usize,
    closed: bool,
}

impl Pool {
    pub(crate) fn new(max_threads: usize) -> Self {
        Self { shared: Arc::default(), max_threads }
    }

    /// Fails only when there is no thread and none can be started.
    pub(crate) fn submit(&self, number: u64, job: Job) -> io::Result<()> {
        let mut state = self.shared.lock();
        if state.idle <= state.jobs.len() && state.threads < self.max_threads {
            let shared = Arc::clone(&self.shared);
            match thread::Builder::new().name("aeloop-blocking".into()).spawn(move || shared.work())
            {
                Ok(_) => state.threads += 1,
                Err(error) if state.threads == 0 => return Err(error),
                Err(_) => {}
            }
        }
        state.jobs.insert(number, job);
        drop(state);
        self.shared.changed.notify_one();
        Ok(())
    }

    /// Keeps a job from beginning. The job is kept until `remove`, so that none of the user's
    /// destructors runs here.
    pub(crate) fn withdraw(&self, number: u64) {
        let state = &mut *self.shared.lock();
        state.withdrawn.extend(state.jobs.remove_entry(&number));
    }

    /// Returns the job if it has not begun.
    pub(crate) fn remove(&self, number: u64) -> Option<Job> {
        let mut state = self.shared.lock();
        state.jobs.remove(&number).or_else(|| state.withdrawn.remove(&number))
    }

    /// Lets the threads end once the queue is empty.
    pub(crate) fn close(&self) {
        self.shared.lock().closed = true;
        self.shared.changed.notify_all();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self) {
        while let Some(job) = self.next_job() {
            job();
        }
    }

    fn next_job(&self) -> Option<Job> {
        let mut state = self.lock();
        state.idle += 1;
        let (mut state, _) = self
            .changed
            .wait_timeout_while(state, KEEP_ALIVE, |state| state.jobs.is_empty() && !state.closed)
            .unwrap_or_else(PoisonError::into_inner);
        state.idle -= 1;
        let job = state.jobs.pop_first().map(|(_, job)| job);
        state.threads -= usize::from(job.is_none());
        job
    }
}
