//! A minimal single-threaded async runtime on mio, with the semantics of Redis's
//! `ae` event loop. Callbacks and tasks run on one loop and share its
//! descriptors, timers and output buffers.
//!
//! ```
//! use aeloop::net::{TcpListener, TcpStream};
//! use futures::{AsyncReadExt, AsyncWriteExt};
//!
//! fn main() -> std::io::Result<()> {
//!     aeloop::run(async {
//!         let listener = TcpListener::bind("127.0.0.1:0")?;
//!         let address = listener.local_addr()?;
//!
//!         // An echo server made of callbacks...
//!         listener.on_accept(|_, stream, _| {
//!             let conn = stream.on_data(|_, conn, data| conn.write_all(data).map(|()| data.len()));
//!             conn.pause_when_full(true);
//!         })?;
//!
//!         // ...and its client, a task.
//!         let mut stream = TcpStream::connect(address).await?;
//!         stream.write_all(b"ping").await?;
//!         stream.read_exact(&mut [0; 4]).await
//!     })
//! }
//! ```
//!
//! [`run`] makes a loop for one future. For other settings, or for a program made of callbacks
//! alone, start from [`EventLoop::builder`].
//!
//! # One turn
//!
//! 1. [Before-sleep hooks](Handle::before_sleep).
//! 2. Pending output is flushed, one send per connection.
//! 3. The timeout is chosen: zero if there is work, else up to the nearest timer.
//! 4. The loop waits. Readiness is level-triggered.
//! 5. The [cached time](Handle::cached_now) is refreshed; [after-sleep hooks](Handle::after_sleep).
//! 6. File handlers run, and readiness wakes tasks.
//! 7. Due timers run.
//! 8. [Posted closures](Remote::post) and runnable tasks run, for a bounded slice.
//!
//! With [`Builder::flush_early`], which [`run`] turns on, steps 6 to 8 may also flush between two
//! handlers.
//!
//! # Where to look
//!
//! | For | Callbacks | Tasks |
//! |---|---|---|
//! | running | [`Handle::run`] | [`run`], [`Handle::block_on`], [`spawn`] |
//! | any descriptor | [`Handle::watch`], [`Handle::watch_raw`] | [`io::Async`] |
//! | accepting | [`net::TcpListener::on_accept`] | [`net::TcpListener::accept`] |
//! | reading | [`net::TcpStream::on_data`] | `AsyncRead`, [`net::TcpStream::consume_with`] |
//! | writing | [`net::Writer`] | `AsyncWrite`, [`net::Writer`] |
//! | time | [`Handle::add_timer`], [`Handle::cron`] | [`time::sleep`], [`time::timeout`], [`time::interval`] |
//! | connecting | [`net::TcpStream::connect_then`] | [`net::TcpStream::connect`] |
//! | other threads | [`Remote`] | [`task::spawn_blocking`] |
//!
//! Channels, `select!` and combinators come from the `futures` crate.
//!
//! # The current loop
//!
//! [`spawn`], [`time::sleep`] and the socket constructors use the
//! [current loop](Handle::current): the one that is running on this thread, or
//! else the thread's only [`EventLoop`].
//!
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `signal` | yes | the `signal` module |
//! | `compat` | no | `compat::ThreadBound`, for libraries that demand `Send` |
//! | `hyper` | no | I/O, executor and timer for hyper 1.x, in `compat::hyper` |
//! | `tokio` | no | tokio's I/O traits, and `compat::tokio`, which runs tokio's libraries on the loop's thread |
//! | `axum` | no | `compat::axum::listener`, for `axum::serve` of axum 0.8; it implies `tokio` |
//! | `process` | no | child processes in `process`, and `io::stdin` |
//! | `capi` | no | the functions of `ae.h`, for C programs, and `capi::handle` |

#![deny(unsafe_code)]
#![warn(missing_docs, unreachable_pub, clippy::missing_errors_doc)]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(not(any(
    target_os = "linux",
    target_os = "macos",
    target_os = "freebsd",
    target_os = "netbsd",
    target_os = "openbsd",
    target_os = "illumos"
)))]
compile_error!("aeloop supports Linux, macOS, FreeBSD, NetBSD, OpenBSD and illumos only");

// Each group imports only from the groups above it.
mod sys;

mod insight;
mod limits;
mod linger;
mod pool;
mod registry;
mod tables;
mod unwind;

mod event_loop;

mod remote;
pub mod task;
pub mod time;
mod watch;

pub mod io;
mod stream;

pub mod net;
#[cfg(feature = "process")]
pub mod process;
#[cfg(feature = "signal")]
pub mod signal;

#[cfg(feature = "capi")]
pub mod capi;
#[cfg(feature = "compat")]
pub mod compat;

pub use event_loop::{Builder, EnterGuard, EventLoop, Flags, Handle, HookId, run};
pub use insight::{Report, Stats, Work};
pub use limits::Limits;
pub use remote::{LoopClosed, Remote};
pub use sys::Backend;
#[doc(no_inline)]
pub use task::spawn;
pub use watch::{Ready, Watch, wait};

#[cfg(doctest)]
#[cfg_attr(feature = "axum", doc = include_str!("../README.md"))]
#[doc = include_str!("../docs/output.md")]
#[doc = include_str!("../docs/stalls.md")]
#[doc = include_str!("../docs/testing.md")]
#[doc = include_str!("../docs/from-ae.md")]
#[cfg_attr(feature = "axum", doc = include_str!("../docs/from-tokio.md"))]
#[cfg_attr(feature = "process", doc = include_str!("../docs/process.md"))]
struct Manual;
