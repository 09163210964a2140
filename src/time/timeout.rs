//! Putting a deadline on a future.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{error, fmt, io};

use futures_core::FusedFuture;

use super::{Sleep, sleep, sleep_until};

/// Gives `future` until `duration` from this call to complete.
///
/// The future is polled first, so one that is ready wins even past the deadline.
///
/// A busy loop does not time out work that was done in time. Before this gives up, the loop has
/// looked for I/O and for other threads' wakes since the deadline, and has run the tasks that those
/// woke, and the ones they woke in turn. If it never runs out of tasks, this gives up after eight
/// more turns. A [`sleep`](sleep()) in a `select` gives no such extra time.
///
/// # Panics
///
/// If there is no [current](crate::Handle::current) loop.
///
/// # Cancel safety
///
/// As safe as `future`, which is dropped with the `Timeout`.
///
/// ```
/// use std::{future::pending, time::Duration};
/// # let el = aeloop::EventLoop::new()?;
///
/// let late = aeloop::time::timeout(Duration::from_millis(1), pending::<()>());
/// assert!(el.block_on(late).is_err());
/// # std::io::Result::Ok(())
/// ```
#[track_caller]
pub fn timeout<F: IntoFuture>(duration: Duration, future: F) -> Timeout<F::IntoFuture> {
    Timeout {
        future: future.into_future(),
        sleep: sleep(duration).into_timeout(),
        has_output: false,
    }
}

/// Gives `future` until `deadline` to complete. See [`timeout`].
///
/// # Panics
///
/// If there is no [current](crate::Handle::current) loop.
#[track_caller]
pub fn timeout_at<F: IntoFuture>(deadline: Instant, future: F) -> Timeout<F::IntoFuture> {
    Timeout {
        future: future.into_future(),
        sleep: sleep_until(deadline).into_timeout(),
        has_output: false,
    }
}

pin_project_lite::pin_project! {
    /// The future of [`timeout`] and [`timeout_at`].
    #[derive(Debug)]
    #[must_use = "a timeout does nothing unless it is awaited"]
    pub struct Timeout<F> {
        #[pin]
        future: F,
        sleep: Sleep,
        has_output: bool,
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, Elapsed>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Poll::Ready(output) = this.future.poll(cx) {
            *this.has_output = true;
            return Poll::Ready(Ok(output));
        }
        // A sleep needs no budget, so a future that spends it all still times out.
        Pin::new(this.sleep).poll(cx).map(|()| Err(Elapsed(())))
    }
}

impl<F: Future> FusedFuture for Timeout<F> {
    fn is_terminated(&self) -> bool {
        self.has_output || self.sleep.is_terminated()
    }
}

/// The error of a [`Timeout`] whose deadline came first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Elapsed(());

impl fmt::Display for Elapsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the deadline has elapsed")
    }
}

impl error::Error for Elapsed {}

impl From<Elapsed> for io::Error {
    fn from(elapsed: Elapsed) -> Self {
        Self::new(io::ErrorKind::TimedOut, elapsed)
    }
}
