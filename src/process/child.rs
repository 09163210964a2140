//! A child that has been started.

use std::fmt;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::process::{self, ExitStatus, Output};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use futures_io::AsyncRead;

use super::exit::Exit;
use super::{ChildStderr, ChildStdin, ChildStdout};
use crate::event_loop::Handle;
use crate::signal::SignalKind;

/// A child process, from [`Command::spawn`](super::Command::spawn).
///
/// Dropping it lets the process run on, unless
/// [`kill_on_drop`](super::Command::kill_on_drop) was set. Either way it leaves no zombie, and
/// does not keep [`run`](Handle::run) going: the loop reaps it in the turn after its end, or
/// a SIGCHLD handler does if the loop has been dropped.
///
/// ```
/// use aeloop::process::Command;
/// use aeloop::time::timeout;
/// use std::time::Duration;
///
/// let el = aeloop::EventLoop::new()?;
/// let mut child = Command::new("sleep").arg("60").spawn()?;
/// el.block_on(async {
///     if timeout(Duration::from_millis(10), child.wait()).await.is_err() {
///         child.kill().await?;
///     }
///     assert!(!child.wait().await?.success());
///     std::io::Result::Ok(())
/// })?;
/// # std::io::Result::Ok(())
/// ```
pub struct Child {
    /// The child's standard input, if it was piped. Drop it to end that input.
    pub stdin: Option<ChildStdin>,
    /// The child's standard output, if it was piped.
    pub stdout: Option<ChildStdout>,
    /// The child's standard error, if it was piped.
    pub stderr: Option<ChildStderr>,
    owner: Owner,
}

/// The part of a `Child` that has a destructor. If `Child` had one, users could not move its
/// pipes out.
struct Owner {
    exit: Rc<Exit>,
    kill_on_drop: bool,
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.kill_on_drop {
            let _ = self.exit.process().signal(libc::SIGKILL);
        }
        // If the loop cannot listen, dropping the `Process` leaves the child to a SIGCHLD handler.
        self.exit.reap_or_listen();
    }
}

impl Child {
    #[track_caller]
    pub(super) fn spawn(command: &mut process::Command, kill_on_drop: bool) -> io::Result<Self> {
        let (exit, spawned) = Exit::spawn(&Handle::current(), command)?;
        // If the loop refuses a pipe, the caller gets no `Child`, so the process must be killed.
        let mut owner = Owner { exit, kill_on_drop: true };
        let stdin = spawned.stdin.map(ChildStdin::from_std).transpose()?;
        let stdout = spawned.stdout.map(ChildStdout::from_std).transpose()?;
        let stderr = spawned.stderr.map(ChildStderr::from_std).transpose()?;
        owner.kill_on_drop = kill_on_drop;
        Ok(Self { stdin, stdout, stderr, owner })
    }

    /// Returns the process's id, or `None` once it has been reaped and the number may be another's.
    /// While this `Child` exists, the process is not reaped until it is waited for, signalled or
    /// given a callback.
    #[must_use]
    pub fn id(&self) -> Option<u32> {
        self.owner.exit.process().id()
    }

    /// Closes [`stdin`](Self::stdin), unless you have taken it, and waits for the child to
    /// end. Later calls return the same status.
    ///
    /// # Errors
    ///
    /// If the loop is dropped while the child runs, or if the status is lost because SIGCHLD
    /// is ignored or other code has waited for this child.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future does not lose the status.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.stdin = None;
        poll_fn(|cx| self.owner.exit.poll(cx)).await
    }

    /// Returns the status if the child has ended. It leaves [`stdin`](Self::stdin) open.
    ///
    /// # Errors
    ///
    /// If the status is lost, as for [`wait`](Self::wait).
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        self.owner.exit.reap().transpose()
    }

    /// Closes [`stdin`](Self::stdin), reads both piped outputs to their ends, and waits for the
    /// child. An output that was not piped, or that you have taken, comes back empty.
    ///
    /// A pipe ends only when every process has closed it. So this also waits for a grandchild
    /// that has inherited one, such as a daemon that the child has started.
    ///
    /// # Errors
    ///
    /// If a read fails, or as for [`wait`](Self::wait).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the child, and what has been read.
    pub async fn wait_with_output(mut self) -> io::Result<Output> {
        self.stdin = None;
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        poll_fn(|cx| {
            // Read both pipes at once: a child that fills one pipe stops writing to the other.
            let first = poll_to_end(&mut self.stdout, &mut stdout, cx)?;
            ready!(poll_to_end(&mut self.stderr, &mut stderr, cx))?;
            first.map(io::Result::Ok)
        })
        .await?;
        Ok(Output { status: self.wait().await?, stdout, stderr })
    }

    /// Calls `callback` once the child has ended, with what [`wait`](Self::wait) would return.
    /// It replaces an earlier callback that has not run, and leaves [`stdin`](Self::stdin) open.
    ///
    /// The callback runs among the timers, and never inside this call. Until then it keeps
    /// [`run`](Handle::run) going, even if the `Child` is dropped. It can run before the child's
    /// output has been read, so go on reading the pipes to their ends.
    ///
    /// ```
    /// let el = aeloop::EventLoop::new()?;
    /// let mut child = aeloop::process::Command::new("true").spawn()?;
    /// child.on_exit(|_, status| assert!(status.is_ok_and(|status| status.success())));
    /// el.run()?;
    /// # std::io::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn on_exit(&mut self, callback: impl FnOnce(&Handle, io::Result<ExitStatus>) + 'static) {
        self.owner.exit.set_callback(callback);
    }

    /// Sends a signal to the child. Once it has ended this does nothing, so the signal
    /// never reaches a process that has taken over its id.
    ///
    /// # Errors
    ///
    /// If there is no such signal, or the child now runs as a user that we may not signal.
    ///
    /// ```
    /// use aeloop::process::Command;
    /// use aeloop::signal::SignalKind;
    ///
    /// let status = aeloop::run(async {
    ///     let mut child = Command::new("sleep").arg("60").spawn()?;
    ///     child.signal(SignalKind::terminate())?;
    ///     child.wait().await
    /// })?;
    /// assert!(!status.success());
    /// # std::io::Result::Ok(())
    /// ```
    pub fn signal(&self, kind: SignalKind) -> io::Result<()> {
        self.owner.exit.process().signal(kind.as_raw_value())
    }

    /// Sends SIGKILL, and does not wait for the end.
    ///
    /// # Errors
    ///
    /// As for [`signal`](Self::signal).
    pub fn start_kill(&mut self) -> io::Result<()> {
        self.owner.exit.process().signal(libc::SIGKILL)
    }

    /// Sends SIGKILL, and waits for the end.
    ///
    /// # Errors
    ///
    /// As for [`signal`](Self::signal) and [`wait`](Self::wait).
    ///
    /// # Cancel safety
    ///
    /// The first poll sends the signal. Dropping the future does not lose the status.
    pub async fn kill(&mut self) -> io::Result<()> {
        if let Err(error) = self.start_kill() {
            self.owner.exit.spend_budget().await;
            return Err(error);
        }
        self.wait().await.map(drop)
    }
}

/// Appends what `pipe` has to `bytes`, and closes it at its end.
fn poll_to_end(
    pipe: &mut Option<impl AsyncRead + Unpin>,
    bytes: &mut Vec<u8>,
    cx: &mut Context<'_>,
) -> Poll<io::Result<()>> {
    let mut chunk = [0; 16 << 10];
    while let Some(open) = pipe {
        match ready!(Pin::new(open).poll_read(cx, &mut chunk))? {
            0 => *pipe = None,
            length => bytes.extend_from_slice(&chunk[..length]),
        }
    }
    Poll::Ready(Ok(()))
}

impl fmt::Debug for Child {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Child")
            .field("id", &self.id())
            .field("stdin", &self.stdin)
            .field("stdout", &self.stdout)
            .field("stderr", &self.stderr)
            .finish_non_exhaustive()
    }
}
