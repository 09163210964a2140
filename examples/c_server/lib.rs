//! The Rust half of `server.c`: a status port, served by a task inside the C program's `aeMain`.
//! It also turns on the stall monitor, which names any C function that holds the loop up.
//!
//! This library contains aeloop, and so the functions of `ae.h` too. `docs/from-ae.md` has the
//! commands that build and run the two halves.

use std::ffi::c_int;
use std::io;
use std::time::Duration;

use aeloop::EventLoop;
use aeloop::capi::{self, aeEventLoop};
use aeloop::net::TcpListener;
use futures::AsyncWriteExt;

const STALL_THRESHOLD: Duration = Duration::from_millis(100);

/// `struct Counters` of `server.c`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Counters {
    connections: u64,
    bytes: u64,
}

/// Starts answering on `port`, and returns the port that was taken, or -1. Call it once for
/// a loop.
///
/// # Safety
///
/// `el` is a live loop. `counters` outlives it, and changes only on this thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn startStatus(
    el: *mut aeEventLoop,
    port: u16,
    counters: *const Counters,
) -> c_int {
    let start = || {
        let settings = EventLoop::builder()
            .stall_threshold(STALL_THRESHOLD)
            .on_report(|report| eprintln!("{report}"));
        // SAFETY: the caller promises a live loop.
        let el = unsafe { capi::handle_with(el, settings) }?;
        let listener = TcpListener::bind(("127.0.0.1", port))?;
        let port = listener.local_addr()?.port();
        // SAFETY: tasks take turns with the C handlers, so this read needs no lock.
        el.spawn(serve_status(listener, move || unsafe { *counters }));
        Ok(port.into())
    };
    start().unwrap_or_else(|error: io::Error| {
        eprintln!("cannot serve the status on port {port}: {error}");
        -1
    })
}

async fn serve_status(listener: TcpListener, read_counters: impl Fn() -> Counters) {
    while let Ok((mut stream, _)) = listener.accept().await {
        let Counters { connections, bytes } = read_counters();
        let status = format!("connections {connections}\nbytes {bytes}\n");
        // A client that has gone already needs no answer.
        let _ = stream.write_all(status.as_bytes()).await;
    }
}
