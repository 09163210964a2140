//! The servers that need no feature of aeloop but `hyper`. Their protocols:
//!
//! - echo: each 16-byte message is sent back, or in the large one, whatever was read;
//! - fan-out: each connection is greeted with one byte, and each message from the
//!   first is sent to all the others;
//! - broadcast: the same, with messages of 256 KiB;
//! - bulk: 256 KiB writes, for ever;
//! - churn: one message is sent back, and the server closes;
//! - proxy: the first two connections are joined;
//! - datagrams: each is sent back;
//! - computing: each request is sent back, after the work that it asks for.

mod broadcast;
mod callbacks;
mod churn;
pub mod computing;
mod datagrams;
mod http;
mod native;
mod plain;
mod proxy;
mod tuned;

use crate::listener;
use crate::load::{Protocol, Traffic};
use crate::runtimes::on_runtime;
use broadcast::through_channels;
use churn::with_tasks;
use plain::serve_plainly;

pub const MESSAGE: usize = 16;
pub const GREETING: &[u8] = b"+";
pub const LARGE_MESSAGE: usize = 16 << 10;
const BLOCK: usize = 256 << 10;
const READ_BUFFER: usize = 4096;
/// With room to spare, since a read that fills its buffer is followed by another.
const LARGE_READ_BUFFER: usize = 2 * LARGE_MESSAGE;

pub fn bulk_block() -> Vec<u8> {
    let mut block = vec![0; BLOCK];
    fastrand::Rng::with_seed(1).fill(&mut block);
    block
}

fn is_large_echo(traffic: Traffic) -> bool {
    matches!(traffic, Traffic::Requests { protocol: Protocol::LargeEcho, .. })
}

pub fn serve(traffic: Traffic, runtime: &str) {
    if let Traffic::Datagrams { .. } = traffic {
        return datagrams::serve(runtime);
    }
    let listener = listener::on_loopback();
    println!("{}", listener.local_addr().unwrap());
    match (runtime, traffic) {
        ("aeloop", Traffic::Requests { protocol: Protocol::Hyper, .. }) => {
            http::on_aeloop(listener)
        }
        ("tokio", Traffic::Requests { protocol: Protocol::Hyper, .. }) => http::on_tokio(listener),
        ("aeloop", Traffic::Proxy) => proxy::on_aeloop(listener),
        ("tokio", Traffic::Proxy) => proxy::on_tokio(listener),
        ("aeloop", Traffic::Broadcast) => broadcast::through_writers(listener),
        (_, Traffic::Broadcast) => on_runtime!(runtime, through_channels(listener)),
        ("aeloop-callbacks", Traffic::Churn { .. }) => churn::with_callbacks(listener),
        ("raw", Traffic::Churn { .. }) => churn::on_epoll(listener),
        (_, Traffic::Churn { .. }) => on_runtime!(runtime, with_tasks(listener)),
        ("aeloop", Traffic::FanOut | Traffic::Idle) => native::with_tasks(traffic, listener),
        ("aeloop-callbacks", _) => native::with_callbacks(traffic, listener),
        ("tokio-tuned", Traffic::Bulk) => on_runtime!("tokio", serve_plainly(traffic, listener)),
        ("tokio-tuned", _) => tuned::serve(traffic, listener),
        ("calloop", _) => callbacks::on_calloop(traffic, listener),
        ("raw", _) => callbacks::on_epoll(traffic, listener),
        _ => on_runtime!(runtime, serve_plainly(traffic, listener)),
    }
}
