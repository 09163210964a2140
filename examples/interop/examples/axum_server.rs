//! An axum server with no tokio runtime, which finishes its requests after Ctrl-C:
//! `cargo run -p aeloop-interop --example axum_server [ADDRESS]`, then get `/sleep/3000`.

use aeloop::signal::{SignalKind, signal};
use aeloop_interop::{listen, router};

fn main() -> std::io::Result<()> {
    let el = aeloop::EventLoop::builder().defer_flush(true).build()?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    el.block_on(router::serve(listen()?, router::app(), interrupt.recv()))
}
