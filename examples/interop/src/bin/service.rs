//! Counts visits in PostgreSQL, and finishes its requests after SIGTERM or Ctrl-C:
//! `.ci/postgres cargo run -p aeloop-interop --bin service [ADDRESS [GREETER_URL]]`,
//! then post to `/visits/NAME`. `AELOOP_DATABASE_URL` names the database.

use std::env;
use std::process::ExitCode;
use std::time::Duration;

use aeloop::compat::ThreadBound;
use aeloop::net::TcpListener;
use aeloop::signal::{SignalKind, signal};
use aeloop_interop::{Result, listen, service};
use axum::{Router, routing::get};
use futures::FutureExt;

/// It also bounds how long a handler can delay a stop.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

fn main() -> ExitCode {
    if let Err(error) = aeloop::compat::tokio::run(serve()) {
        eprintln!("service: {error}");
        return ExitCode::FAILURE;
    }
    println!("stopped");
    ExitCode::SUCCESS
}

async fn serve() -> Result {
    let url = env::var("AELOOP_DATABASE_URL")
        .map_err(|_| "set AELOOP_DATABASE_URL, or run this through .ci/postgres")?;
    let database =
        service::open_database(&url).await.map_err(|error| format!("the database: {error}"))?;
    let greeter = env::args().nth(2).map_or_else(start_greeter, Ok)?;
    let app = service::app(database.clone(), &greeter, REQUEST_TIMEOUT)?;

    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = ThreadBound::new(async move {
        futures::select! {
            _ = terminate.recv().fuse() => {}
            _ = interrupt.recv().fuse() => {}
        }
    });
    axum::serve(aeloop::compat::axum::listener(listen()?), app)
        .with_graceful_shutdown(stop)
        .await?;
    database.close().await;
    Ok(())
}

/// Stands in for another service, and returns its URL.
fn start_greeter() -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/", listener.local_addr()?);
    let app = Router::new().route("/", get(async || "hello"));
    tokio::spawn(axum::serve(aeloop::compat::axum::listener(listener), app).into_future());
    Ok(url)
}
