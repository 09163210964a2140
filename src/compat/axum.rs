//! aeloop's listeners for `axum::serve`, so that a service's replies are batched.
//!
//! The feature `axum` means axum 0.8. A later axum will get a feature of its own.

use std::future::{pending, poll_fn};
use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::serve::{self, ListenerExt, TapIo};

use super::ThreadBound;
use crate::event_loop::Handle;
use crate::insight::Report;
use crate::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use crate::time::sleep;

/// How long a listener rests after an error.
const BACK_OFF: Duration = Duration::from_millis(100);

/// What [`listener`] returns for a [`TcpListener`] or a [`UnixListener`].
///
/// It is a `TapIo` because axum offers `ConnectInfo<SocketAddr>` for no other listener but tokio's.
pub type Listener<L = TcpListener> =
    TapIo<ThreadBound<L>, fn(&mut <ThreadBound<L> as serve::Listener>::Io)>;

/// Wraps a [`TcpListener`] or a [`UnixListener`] for `axum::serve`.
///
/// Serve it inside [`compat::tokio::run`](super::tokio::run) or
/// [`block_on`](super::tokio::block_on), which keep tokio's tasks on this thread. On any other
/// thread it panics, as every [`ThreadBound`] does.
///
/// - Its connections [defer their flushes](crate::Builder::defer_flush), whatever the loop's
///   setting is.
/// - Graceful shutdown and `ConnectInfo` work as on tokio's listener. The address of a Unix
///   peer is std's [`SocketAddr`](std::os::unix::net::SocketAddr).
/// - axum cannot take an error from `accept`, so each becomes a [`Report::AcceptPaused`], and the
///   listener tries again after 100 ms.
///
/// ```no_run
/// use axum::{Router, routing::get};
///
/// fn main() -> std::io::Result<()> {
///     aeloop::compat::tokio::run(async {
///         let app = Router::new().route("/", get(async || "hello"));
///         let listener = aeloop::net::TcpListener::bind("0.0.0.0:8080")?;
///         axum::serve(aeloop::compat::axum::listener(listener), app).await
///     })
/// }
/// ```
pub fn listener<L>(listener: L) -> Listener<L>
where
    ThreadBound<L>: serve::Listener,
{
    ThreadBound::new(listener).tap_io(|_| ())
}

macro_rules! serve_listener {
    ($listener:ty, $stream:ty, $address:ty) => {
        /// See [`listener`], which adds `ConnectInfo`.
        impl serve::Listener for ThreadBound<$listener> {
            type Io = ThreadBound<$stream>;
            type Addr = $address;

            async fn accept(&mut self) -> (Self::Io, Self::Addr) {
                accept_until_it_works(|cx| {
                    self.poll_accept(cx).map_ok(|(stream, peer)| {
                        stream.writer().set_defer_flush(true);
                        (ThreadBound::new(stream), peer)
                    })
                })
                .await
            }

            fn local_addr(&self) -> io::Result<Self::Addr> {
                <$listener>::local_addr(self)
            }
        }
    };
}

serve_listener!(TcpListener, TcpStream, std::net::SocketAddr);
serve_listener!(UnixListener, UnixStream, std::os::unix::net::SocketAddr);

async fn accept_until_it_works<T>(
    mut poll_accept: impl FnMut(&mut Context<'_>) -> Poll<io::Result<T>>,
) -> T {
    loop {
        let error = match poll_fn(&mut poll_accept).await {
            Ok(accepted) => return accepted,
            Err(error) => error,
        };
        Handle::current().report(Report::AcceptPaused { error });
        if Handle::current().is_closed() {
            // No connection can come any more, and a closed loop has no timers.
            return pending().await;
        }
        let rest = ThreadBound::new(sleep(BACK_OFF));
        rest.await;
    }
}
