//! What a loop tells about itself: counters and reports.

use std::any::Any;
use std::cell::Cell;
use std::panic::Location;
use std::time::Duration;
use std::{fmt, io};

/// A snapshot of a loop's counters, from [`Handle::stats`](crate::Handle::stats).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Turns begun, nested ones included.
    pub turns: u64,
    /// Descriptors that polls reported as ready.
    pub events: u64,
    /// Times a task was polled.
    pub task_polls: u64,
    /// Writes that streams accepted, and datagrams that were queued.
    pub writes: u64,
    /// System calls that sent those writes.
    pub sends: u64,
    /// Registration changes passed to the kernel, such as `epoll_ctl`.
    pub control_calls: u64,
    /// Unfinished tasks. A `block_on` in progress counts as one.
    pub tasks: usize,
    /// Live timers, those behind sleeps and closing connections included.
    pub timers: usize,
    /// Descriptors on the loop: watches, sockets and signals.
    pub watches: usize,
    /// Bytes that sockets have accepted and not yet sent.
    pub buffered_bytes: usize,
    /// Bytes of input that readers were shown and have not consumed.
    pub input_bytes: usize,
    /// Time spent running the loop, less `idle`.
    pub busy: Duration,
    /// Time spent in polls that were allowed to block.
    pub idle: Duration,
}

#[derive(Default)]
pub(crate) struct Counter(Cell<u64>);

impl Counter {
    #[inline]
    pub(crate) fn add(&self, amount: usize) {
        self.0.set(self.0.get() + amount as u64);
    }

    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.get()
    }
}

#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) turns: Counter,
    pub(crate) events: Counter,
    pub(crate) task_polls: Counter,
    pub(crate) running: Cell<Duration>,
    pub(crate) idle: Cell<Duration>,
}

/// A kind of user code that the loop runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Work {
    /// A handler of a watch, listener, connection or signal.
    Handler,
    /// A timer's or cron's callback.
    Timer,
    /// A before-sleep or after-sleep hook.
    Hook,
    /// One poll of a task.
    Task,
    /// A closure posted through a [`Remote`](crate::Remote).
    Posted,
    /// Under the tokio bridge, one stretch of tokio's own work: its tasks, and the bridge's future.
    /// A stretch ends when the loop takes a turn or tokio sleeps, so many short polls can add up to
    /// one stall. The origin is the bridge's caller.
    Tokio,
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Handler => "handler",
            Self::Timer => "timer",
            Self::Hook => "hook",
            Self::Task => "task",
            Self::Posted => "posted closure",
            Self::Tokio => "work on tokio",
        })
    }
}

/// Trouble that has no caller to return to.
///
/// Reports go to the `log` crate as warnings, unless
/// [`Builder::on_report`](crate::Builder::on_report) takes them. If neither listens, a loop
/// prints its first [`Unsent`](Self::Unsent) to standard error.
#[derive(Debug)]
#[non_exhaustive]
pub enum Report {
    /// User code ran past the [stall threshold](crate::Builder::stall_threshold).
    #[non_exhaustive]
    Stall {
        /// What ran.
        kind: Work,
        /// For how long.
        duration: Duration,
        /// Where it was registered or spawned.
        origin: &'static Location<'static>,
        /// For a callback of a C program, its symbol or else its address. `origin` is then the
        /// caller of `capi::handle_with`.
        function: Option<String>,
    },
    /// Accepted output never reached the kernel: a connection ended, or a queued datagram failed.
    #[non_exhaustive]
    Unsent {
        /// How much was lost.
        bytes: usize,
        /// Why.
        error: io::Error,
    },
    /// `into_std` discarded input that had already left the kernel. Either a
    /// [batched](crate::net::UdpSocket::set_batched) socket had read it ahead, or a data handler
    /// was still running and did not consume it.
    #[non_exhaustive]
    Unread {
        /// How much was lost.
        bytes: usize,
    },
    /// A listener could not take on a connection. It tries again shortly.
    #[non_exhaustive]
    AcceptPaused {
        /// Why; usually the descriptor limit.
        error: io::Error,
    },
    /// A task panicked, and no [`JoinHandle`](crate::task::JoinHandle) took the panic.
    #[non_exhaustive]
    TaskPanicked {
        /// The panic's message.
        message: String,
        /// Where the task was spawned.
        origin: &'static Location<'static>,
    },
    /// The loop was dropped before it ran a closure that a [`Remote`](crate::Remote) posted.
    #[non_exhaustive]
    PostDropped {
        /// Where it was posted.
        origin: &'static Location<'static>,
    },
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stall { kind, duration, origin, function: Some(function) } => write!(
                f,
                "the {kind} {function} stalled the loop for {duration:.1?} (monitored from {origin})"
            ),
            Self::Stall { kind, duration, origin, function: None } => {
                write!(f, "the {kind} from {origin} stalled the loop for {duration:.1?}")
            }
            Self::Unsent { bytes, error } => {
                write!(f, "{bytes} bytes of output were not sent: {error}")
            }
            Self::Unread { bytes } => write!(f, "`into_std` discarded {bytes} bytes of input"),
            Self::AcceptPaused { error } => write!(f, "a listener paused: {error}"),
            Self::TaskPanicked { message, origin } => {
                write!(f, "the task from {origin} panicked: {message}")
            }
            Self::PostDropped { origin } => {
                write!(f, "the loop closed before it ran the closure posted from {origin}")
            }
        }
    }
}

pub(crate) fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let formatted = || payload.downcast_ref::<String>().map(String::as_str);
    payload.downcast_ref::<&str>().copied().or_else(formatted).unwrap_or("(no message)")
}
