//! tokio as the host of an aeloop loop.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use aeloop::Handle;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Runs the loop for as long as this future is polled. It is not `Send`.
pub async fn drive(el: Handle) -> io::Result<Infallible> {
    // SAFETY: an `OwnedFd` keeps one descriptor open for as long as `AsyncFd` owns it.
    let needs_turn = unsafe { AsyncFd::register_with_interest(el.poll_fd()?, Interest::READABLE) }?;
    loop {
        el.turn()?;
        let timeout = el.next_timeout().unwrap_or(Duration::MAX);
        if timeout.is_zero() {
            // tokio would round a timeout of zero up to its next millisecond.
            tokio::task::yield_now().await;
        } else if let Ok(ready) = tokio::time::timeout(timeout, needs_turn.readable()).await {
            ready?.clear_ready();
        }
    }
}
