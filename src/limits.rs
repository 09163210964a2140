//! The bounds on a connection's buffers.

use std::time::Duration;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Bounds on the buffers of a stream socket.
///
/// Set them for a loop with [`Builder::limits`](crate::Builder::limits), or for one
/// connection with [`Writer::set_limits`](crate::net::Writer::set_limits).
///
/// ```
/// use aeloop::{EventLoop, Limits};
/// use std::time::Duration;
///
/// // What Redis allows a subscriber.
/// let limits = Limits::new().hard(32 << 20).soft(8 << 20, Duration::from_secs(60));
/// let el = EventLoop::builder().limits(limits).build()?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Limits {
    pub(crate) low: usize,
    pub(crate) high: usize,
    pub(crate) hard: usize,
    pub(crate) soft: usize,
    pub(crate) grace: Duration,
    pub(crate) bytes_per_turn: usize,
    pub(crate) input: usize,
    pub(crate) drain_timeout: Duration,
}

impl Limits {
    /// The defaults, which each method states.
    pub const fn new() -> Self {
        Self {
            low: 16 * KIB,
            high: 64 * KIB,
            hard: 256 * MIB,
            soft: usize::MAX,
            grace: Duration::ZERO,
            bytes_per_turn: MIB,
            input: 64 * MIB,
            drain_timeout: Duration::from_secs(30),
        }
    }

    /// Back-pressure: a task's write waits when `high` bytes are buffered, until at most `low` are
    /// left. By default `low` is 16 KiB and `high` is 64 KiB.
    ///
    /// # Panics
    ///
    /// If `low` is not below `high`.
    #[track_caller]
    pub const fn marks(mut self, low: usize, high: usize) -> Self {
        assert!(low < high, "the low mark must be below the high mark");
        (self.low, self.high) = (low, high);
        self
    }

    /// A write that cannot wait, and would take the buffer past `bytes`, fails
    /// and closes the connection. The default is 256 MiB.
    ///
    /// Writes wait in the buffer until the next flush even if the peer keeps up, so set this well
    /// above what one turn may write.
    pub const fn hard(mut self, bytes: usize) -> Self {
        self.hard = bytes;
        self
    }

    /// Closes a connection that keeps `bytes` or more buffered for all of `grace`.
    /// There is no soft limit by default.
    pub const fn soft(mut self, bytes: usize, grace: Duration) -> Self {
        (self.soft, self.grace) = (bytes, grace);
        self
    }

    /// The most that one connection sends in one turn. The default is 1 MiB. A connection sends
    /// more only when [`max_buffered`](crate::Builder::max_buffered) would otherwise reset it or
    /// another connection.
    ///
    /// # Panics
    ///
    /// If `bytes` is zero.
    #[track_caller]
    pub const fn bytes_per_turn(mut self, bytes: usize) -> Self {
        assert!(bytes > 0, "a connection must be able to send at least one byte per turn");
        self.bytes_per_turn = bytes;
        self
    }

    /// Closes a connection whose data handler, or `consume_with`, is given more than `bytes`
    /// and consumes none. The default is 64 MiB.
    ///
    /// It does not count what `read` has returned, so it does not bound `lines` or `read_line`.
    pub const fn input(mut self, bytes: usize) -> Self {
        self.input = bytes;
        self
    }

    /// How long a closed or dropped connection may take to send what is left.
    /// The default is 30 seconds.
    pub const fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.drain_timeout = timeout;
        self
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::new()
    }
}
