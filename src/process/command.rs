//! Describing a child, and starting it.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, ExitStatus, Output, Stdio};

use super::Child;

/// Describes a process to start, as [`std::process::Command`] does.
///
/// Anything else that std offers, such as `pre_exec`, is behind
/// [`as_std_mut`](Self::as_std_mut).
///
/// ```
/// use aeloop::process::Command;
///
/// let el = aeloop::EventLoop::new()?;
/// let status = Command::new("sh").args(["-c", "exit $CODE"]).env("CODE", "3").status();
/// assert_eq!(el.block_on(status)?.code(), Some(3));
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Command {
    std: process::Command,
    kill_on_drop: bool,
}

impl Command {
    /// Starts from `program` with no arguments, and this process's environment, directory and
    /// standard streams. A name without a slash is looked for in `PATH`.
    pub fn new<S: AsRef<OsStr>>(program: S) -> Self {
        process::Command::new(program).into()
    }

    /// Adds an argument. No shell reads it, so it needs no quoting.
    pub fn arg<S: AsRef<OsStr>>(&mut self, arg: S) -> &mut Self {
        self.std.arg(arg);
        self
    }

    /// Adds several arguments.
    pub fn args<I: IntoIterator<Item = S>, S: AsRef<OsStr>>(&mut self, args: I) -> &mut Self {
        self.std.args(args);
        self
    }

    /// Sets the name that the program sees as its own.
    pub fn arg0<S: AsRef<OsStr>>(&mut self, arg: S) -> &mut Self {
        self.std.arg0(arg);
        self
    }

    /// Sets an environment variable.
    pub fn env<K: AsRef<OsStr>, V: AsRef<OsStr>>(&mut self, key: K, value: V) -> &mut Self {
        self.std.env(key, value);
        self
    }

    /// Sets several environment variables.
    pub fn envs<I: IntoIterator<Item = (K, V)>, K: AsRef<OsStr>, V: AsRef<OsStr>>(
        &mut self,
        variables: I,
    ) -> &mut Self {
        self.std.envs(variables);
        self
    }

    /// Removes a variable from the child's environment.
    pub fn env_remove<K: AsRef<OsStr>>(&mut self, key: K) -> &mut Self {
        self.std.env_remove(key);
        self
    }

    /// Empties the child's environment, including the variables set so far.
    pub fn env_clear(&mut self) -> &mut Self {
        self.std.env_clear();
        self
    }

    /// Sets the directory that the child starts in.
    pub fn current_dir<P: AsRef<Path>>(&mut self, directory: P) -> &mut Self {
        self.std.current_dir(directory);
        self
    }

    /// Sets the standard input. [`Stdio::piped`] fills [`Child::stdin`].
    pub fn stdin<T: Into<Stdio>>(&mut self, source: T) -> &mut Self {
        self.std.stdin(source);
        self
    }

    /// Sets the standard output. [`Stdio::piped`] fills [`Child::stdout`].
    pub fn stdout<T: Into<Stdio>>(&mut self, target: T) -> &mut Self {
        self.std.stdout(target);
        self
    }

    /// Sets the standard error. [`Stdio::piped`] fills [`Child::stderr`].
    pub fn stderr<T: Into<Stdio>>(&mut self, target: T) -> &mut Self {
        self.std.stderr(target);
        self
    }

    /// Sets the user that the child runs as.
    pub fn uid(&mut self, id: u32) -> &mut Self {
        self.std.uid(id);
        self
    }

    /// Sets the group that the child runs as.
    pub fn gid(&mut self, id: u32) -> &mut Self {
        self.std.gid(id);
        self
    }

    /// Puts the child in a process group. Zero makes a new one, which a terminal's Ctrl-C
    /// does not reach.
    pub fn process_group(&mut self, group: i32) -> &mut Self {
        self.std.process_group(group);
        self
    }

    /// Sets whether dropping the [`Child`] sends it SIGKILL. It is off by default.
    pub fn kill_on_drop(&mut self, kill_on_drop: bool) -> &mut Self {
        self.kill_on_drop = kill_on_drop;
        self
    }

    /// Returns what [`kill_on_drop`](Self::kill_on_drop) set.
    #[must_use]
    pub fn get_kill_on_drop(&self) -> bool {
        self.kill_on_drop
    }

    /// Returns std's command, to read its settings.
    #[must_use]
    pub fn as_std(&self) -> &process::Command {
        &self.std
    }

    /// Returns std's command, to change its settings.
    pub fn as_std_mut(&mut self) -> &mut process::Command {
        &mut self.std
    }

    /// Returns std's command, which knows nothing of [`kill_on_drop`](Self::kill_on_drop).
    #[must_use]
    pub fn into_std(self) -> process::Command {
        self.std
    }

    /// Starts the child, on the [current](crate::Handle::current) loop.
    ///
    /// # Errors
    ///
    /// If the program cannot be started, the process or the loop has no descriptors left to
    /// watch it with, or the loop has been dropped. No child is left running.
    ///
    /// # Panics
    ///
    /// If there is no current loop.
    #[track_caller]
    pub fn spawn(&mut self) -> io::Result<Child> {
        Child::spawn(&mut self.std, self.kill_on_drop)
    }

    /// Starts the child at once, closes any pipes to it, and returns a future of its status.
    ///
    /// # Errors
    ///
    /// As for [`spawn`](Self::spawn) and [`Child::wait`].
    ///
    /// # Panics
    ///
    /// If there is no current loop.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the [`Child`].
    #[track_caller]
    pub fn status(&mut self) -> impl Future<Output = io::Result<ExitStatus>> + use<> {
        let child = self.spawn().map(|mut child| {
            (child.stdin, child.stdout, child.stderr) = (None, None, None);
            child
        });
        async { spend_budget_on(child).await?.wait().await }
    }

    /// Starts the child at once, and returns a future of its status and all that it prints.
    ///
    /// As in tokio, this sets both outputs to pipes, whatever they were, and standard input
    /// is inherited unless it was set. It reads both pipes to their ends, so it also waits for a
    /// grandchild that has inherited one.
    ///
    /// # Errors
    ///
    /// As for [`spawn`](Self::spawn) and [`Child::wait_with_output`].
    ///
    /// # Panics
    ///
    /// If there is no current loop.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the [`Child`], and what has been read.
    #[track_caller]
    pub fn output(&mut self) -> impl Future<Output = io::Result<Output>> + use<> {
        let child = self.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        async { spend_budget_on(child).await?.wait_with_output().await }
    }
}

/// Spends the task's budget if the start failed. That failure has nothing to wait for, so a task
/// that retries would otherwise never yield.
async fn spend_budget_on(started: io::Result<Child>) -> io::Result<Child> {
    if started.is_err() {
        crate::task::spend_budget().await;
    }
    started
}

impl From<process::Command> for Command {
    fn from(std: process::Command) -> Self {
        Self { std, kill_on_drop: false }
    }
}
