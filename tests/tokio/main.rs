//! tokio and aeloop on one thread. `examples/interop` tests tokio's libraries on them.

// poll(2) has no descriptor for tokio to wait on.
#![cfg(all(feature = "tokio", not(mio_unsupported_force_poll_poll)))]

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

#[cfg(feature = "axum")]
mod axum_serve;
mod ends;
mod fairness;
mod run;
mod stalls;
mod streams;
mod timeouts;
mod turns;
mod waits;

use aeloop::Handle;
use aeloop::compat::ThreadBound;
use aeloop::compat::tokio::block_on;
use tokio::runtime::{Builder, Runtime};

/// Runs `test` on the bridge, on each back end.
fn bridged(test: impl AsyncFn(&Handle) + Clone + Send + 'static) {
    common::each_builder(move |builder| {
        let el = builder.propagate_panics(true).build().unwrap();
        block_on(&el, test(&el));
    });
}

/// Spawns a future that is not `Send` as a task of tokio's.
fn on_tokio<F: Future<Output: Send> + 'static>(future: F) -> tokio::task::JoinHandle<F::Output> {
    tokio::spawn(ThreadBound::new(future))
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Waits on tokio's timer, which leaves the loop with nothing to do.
async fn let_the_loop_sleep() {
    tokio::time::sleep(common::ms(3)).await;
}
