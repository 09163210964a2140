//! An axum `Router`, served without `axum::serve`, which spawns on tokio.

use std::io;
use std::pin::pin;
use std::time::Duration;

use aeloop::compat::ThreadBound;
use aeloop::compat::hyper::{Executor, Io, Timer};
use aeloop::net::TcpListener;
use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use futures::FutureExt;
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;

/// Answers `GET /sleep/{milliseconds}` after that long.
pub fn app() -> Router {
    Router::new().route("/sleep/{milliseconds}", get(sleep))
}

async fn sleep(Path(milliseconds): Path<u64>) -> String {
    // axum demands that a handler's future be `Send`.
    ThreadBound::new(aeloop::time::sleep(Duration::from_millis(milliseconds))).await;
    format!("slept {milliseconds} ms\n")
}

/// Serves HTTP/1.1 and HTTP/2 until `stop` completes. Then it closes the listener and
/// the idle connections, and waits for the requests in progress.
pub async fn serve(listener: TcpListener, app: Router, stop: impl Future) -> io::Result<()> {
    let mut http = auto::Builder::new(Executor::new());
    http.http1().timer(Timer::new()).http2().timer(Timer::new());
    let connections = GracefulShutdown::new();
    let mut stop = pin!(stop.fuse());
    loop {
        let (stream, _) = futures::select_biased! {
            _ = stop => break,
            accepted = listener.accept().fuse() => accepted?,
        };
        let service = TowerToHyperService::new(app.clone());
        let connection = http.serve_connection(Io::new(stream), service);
        aeloop::spawn(connections.watch(connection.into_owned()));
    }
    drop(listener);
    connections.shutdown().await;
    Ok(())
}
