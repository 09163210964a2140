//! When a closed connection may let go of its descriptor.
//!
//! Input that reaches a closed descriptor draws a reset, which destroys whatever the kernel has
//! not delivered. So the descriptor stays open, and its input is discarded, until the peer has
//! finished or fallen silent and the kernel has delivered everything. One connection's close and
//! a loop's shutdown both follow this rule.
//!
//! There is no socket or clock here, so `tests/linger.rs` can walk all of it. Times are in
//! nanoseconds.

/// No event says that the kernel's queue is empty. It is checked after this long, and then at
/// growing intervals.
const SHORTEST_CHECK: u64 = 1_000_000;
const LONGEST_CHECK: u64 = 1_000_000_000;
/// `Unwatched` ends, with a first read, when the time is a multiple of this. So the timers of many
/// connections come due in one turn.
const FIRST_READ: u64 = 2_000_000;

/// ```text
/// Idle ──▶ Unwatched ──▶ Discarding
///   └───────────────────────▲
/// ```
///
/// The invariants:
///
/// 1. The deadline never moves, and no wait passes it.
/// 2. Before the deadline, the close ends only when the FIN has been sent, the kernel has
///    delivered everything, and the peer has finished or been silent for the quiet period.
/// 3. A peer's silence counts only while the socket is watched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Linger {
    #[default]
    Idle,
    /// The socket is not watched yet. Most peers close within a moment, and one read after that
    /// costs less than registering the socket and removing it again.
    Unwatched { deadline: u64 },
    /// The socket is watched, and what arrives is discarded.
    Discarding { deadline: u64, quiet_since: u64, discarded: usize },
}

/// How far the close has got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Progress {
    /// The last byte and the FIN have gone to the kernel.
    pub(crate) has_sent_all: bool,
    /// The peer has finished sending, or there is no need to wait for that.
    pub(crate) is_peer_done: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    /// Ask again after this long, or when something happens.
    Wait(u64),
    /// Closing the descriptor now costs the peer nothing.
    Close,
    TimedOut,
}

impl Linger {
    pub(crate) fn watched(now: u64, deadline: u64) -> Self {
        Self::Discarding { deadline, quiet_since: now, discarded: 0 }
    }

    /// Ends `Unwatched`. The caller watches the socket from now on.
    pub(crate) fn watch(self, now: u64) -> Self {
        match self {
            Self::Unwatched { deadline } => Self::watched(now, deadline),
            other => other,
        }
    }

    /// Starts the quiet period again, because `bytes` of input were discarded, or because the
    /// close has progressed and the peer may answer.
    pub(crate) fn note_activity(self, now: u64, bytes: usize) -> Self {
        match self {
            Self::Discarding { deadline, discarded, .. } => Self::Discarding {
                deadline,
                quiet_since: now,
                discarded: discarded.saturating_add(bytes),
            },
            other => other,
        }
    }

    pub(crate) fn discarded(self) -> usize {
        match self {
            Self::Discarding { discarded, .. } => discarded,
            _ => 0,
        }
    }

    /// Says what to do at `now`. `kernel_holds_output` costs a system call, so it is called only
    /// when its answer decides.
    pub(crate) fn next_step(
        self,
        now: u64,
        quiet_period: u64,
        progress: Progress,
        kernel_holds_output: impl FnOnce() -> bool,
    ) -> Step {
        let (deadline, quiet) = match self {
            Self::Idle => return Step::Close,
            Self::Unwatched { deadline } => (deadline, None),
            Self::Discarding { deadline, quiet_since, .. } => {
                (deadline, Some(now.saturating_sub(quiet_since)))
            }
        };
        let is_peer_done = progress.is_peer_done || quiet.is_some_and(|time| time >= quiet_period);
        if progress.has_sent_all && is_peer_done && !kernel_holds_output() {
            return Step::Close;
        }
        if now >= deadline {
            return Step::TimedOut;
        }
        let delay = match quiet {
            None => FIRST_READ - now % FIRST_READ,
            Some(_) if !progress.has_sent_all => u64::MAX,
            Some(quiet) if is_peer_done => quiet.clamp(SHORTEST_CHECK, LONGEST_CHECK),
            Some(quiet) => quiet_period - quiet,
        };
        Step::Wait(delay.min(deadline - now))
    }
}
