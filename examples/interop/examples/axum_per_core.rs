//! An axum server with a loop on each core, which finishes its requests after SIGTERM or Ctrl-C:
//! `cargo run -p aeloop-interop --example axum_per_core [ADDRESS]`, then get `/sleep/3000`.
//! axum's graceful shutdown has no deadline, so a request that never ends keeps it running.

use std::sync::Mutex;
use std::{env, io, thread};

use aeloop::Handle;
use aeloop::net::TcpListener;
use aeloop::signal::SignalKind;
use aeloop_interop::router;
use tokio_util::sync::CancellationToken;

fn main() -> io::Result<()> {
    let address = Mutex::new(env::args().nth(1).unwrap_or_else(|| "127.0.0.1:0".into()));
    on_threads(thread::available_parallelism()?.get(), async |stop| serve(&address, stop).await)
}

/// Runs `serve` on a loop in each of `count` threads. When one ends, the others are told to stop.
pub fn on_threads(
    count: usize,
    serve: impl AsyncFn(CancellationToken) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let stop = CancellationToken::new();
    let run_loop = || {
        let _stop_the_others = stop.clone().drop_guard();
        aeloop::compat::tokio::run(serve(stop.clone()))
    };
    thread::scope(|scope| {
        let _stop_if_a_spawn_fails = stop.clone().drop_guard();
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(run_loop)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a loop panicked"))
    })
}

pub async fn serve(address: &Mutex<String>, stop: CancellationToken) -> io::Result<()> {
    for signal in [SignalKind::terminate(), SignalKind::interrupt()] {
        let stop = stop.clone();
        Handle::current().on_signal(signal, move |_| stop.cancel())?;
    }
    let listener = aeloop::compat::axum::listener(listen(address)?);
    axum::serve(listener, router::app()).with_graceful_shutdown(stop.cancelled_owned()).await
}

/// Given port 0, the later loops must join the first on the port that it got.
fn listen(address: &Mutex<String>) -> io::Result<TcpListener> {
    let mut address = address.lock().expect("a loop panicked");
    let listener = TcpListener::bind_reuseport(&*address)?;
    *address = listener.local_addr()?.to_string();
    println!("listening on {address}");
    Ok(listener)
}
