//! Reaching a loop from other threads.

use std::panic::Location;
use std::sync::Arc;
use std::{error, fmt};

use crate::event_loop::Handle;
use crate::registry::Inbox;

/// A handle to a loop that any thread may hold. Using it wakes the loop.
///
/// Closures run on the loop's thread in the order they were posted. Their queue
/// has no bound: where a producer can outrun the loop, use a bounded channel. A
/// live `Remote` keeps [`Handle::run`] going.
///
/// ```
/// use std::time::Duration;
///
/// let el = aeloop::EventLoop::new()?;
/// let remote = el.remote();
/// std::thread::spawn(move || {
///     remote.post(|el| {
///         el.add_timer(Duration::from_millis(1), |_, _| None);
///     })
/// });
/// el.run()?;
/// # std::io::Result::Ok(())
/// ```
pub struct Remote {
    inbox: Arc<Inbox>,
}

/// # Other threads
impl Handle {
    /// Returns a handle for other threads.
    #[must_use]
    pub fn remote(&self) -> Remote {
        Remote::new(self.tasks().inbox())
    }
}

impl Remote {
    fn new(inbox: &Arc<Inbox>) -> Self {
        inbox.add_sender();
        Self { inbox: Arc::clone(inbox) }
    }

    /// Runs `closure` on the loop, ahead of the tasks of a turn. If the posted closures take long
    /// in total, they are spread over several turns.
    ///
    /// # Errors
    ///
    /// If the loop has been dropped. A closure that is still queued at that moment
    /// is [reported](crate::Report::PostDropped).
    #[track_caller]
    pub fn post(&self, closure: impl FnOnce(&Handle) + Send + 'static) -> Result<(), LoopClosed> {
        let closure = Box::new(move || closure(&Handle::current()));
        self.inbox.post((closure, Location::caller())).map_err(|_| LoopClosed(()))
    }

    /// Spawns a detached task on the loop. `make_future` runs there, so the future
    /// need not be `Send`.
    ///
    /// # Errors
    ///
    /// As for [`post`](Self::post).
    ///
    /// ```
    /// let el = aeloop::EventLoop::new()?;
    /// let (remote, (sender, answer)) = (el.remote(), futures::channel::oneshot::channel());
    /// std::thread::spawn(move || {
    ///     remote.spawn(async || {
    ///         aeloop::task::yield_now().await;
    ///         let _ = sender.send(42);
    ///     })
    /// });
    /// assert_eq!(el.block_on(answer), Ok(42));
    /// # std::io::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn spawn<F>(
        &self,
        make_future: impl FnOnce() -> F + Send + 'static,
    ) -> Result<(), LoopClosed>
    where
        F: Future<Output = ()> + 'static,
    {
        let origin = Location::caller();
        self.post(move |el| drop(el.clone().spawn_from(origin, make_future())))
    }

    /// [Stops](Handle::stop) the loop, after the closures posted so far. If it is not
    /// running, its next [`run`](Handle::run) stops.
    ///
    /// # Errors
    ///
    /// If the loop has been dropped.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let el = aeloop::EventLoop::new()?;
    /// el.add_timer(Duration::from_secs(3600), |_, _| None);
    /// let remote = el.remote();
    /// std::thread::spawn(move || remote.stop());
    /// el.run()?;
    /// # std::io::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn stop(&self) -> Result<(), LoopClosed> {
        self.post(Handle::stop_this_run_or_next)
    }
}

impl Clone for Remote {
    fn clone(&self) -> Self {
        Self::new(&self.inbox)
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.inbox.remove_sender();
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote").finish_non_exhaustive()
    }
}

/// The error of a [`Remote`] whose loop has been dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoopClosed(());

impl fmt::Display for LoopClosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the event loop has shut down")
    }
}

impl error::Error for LoopClosed {}
