//! The servers. All speak the same three protocols:
//!
//! - echo: each 16-byte message is sent back;
//! - fan-out: each connection is greeted with one byte, and each message from the
//!   first is sent to all the others;
//! - bulk: 256 KiB writes, for ever.

mod callbacks;
mod http;
mod native;
mod plain;
mod tuned;

use std::net::TcpListener;

use crate::load::Traffic;
use crate::runtimes::on_runtime;
use plain::serve_plainly;

pub const MESSAGE: usize = 16;
pub const GREETING: &[u8] = b"+";
const READ_BUFFER: usize = 4096;

pub use http::{HTTP_REQUEST, HTTP_RESPONSE};

pub fn bulk_block() -> Vec<u8> {
    let mut block = vec![0; 256 << 10];
    fastrand::Rng::with_seed(1).fill(&mut block);
    block
}

pub fn serve(traffic: Traffic, runtime: &str) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    rustix::net::listen(&listener, 4096).unwrap();
    listener.set_nonblocking(true).unwrap();
    println!("{}", listener.local_addr().unwrap());
    match (runtime, traffic) {
        ("aeloop", Traffic::Http) => http::on_aeloop(listener),
        ("tokio", Traffic::Http) => http::on_tokio(listener),
        ("aeloop", Traffic::FanOut | Traffic::Idle) => native::with_tasks(traffic, listener),
        ("aeloop-callbacks", _) => native::with_callbacks(traffic, listener),
        ("tokio-tuned", Traffic::Echo { .. } | Traffic::Idle | Traffic::FanOut) => {
            tuned::serve(traffic, listener)
        }
        ("tokio-tuned", _) => on_runtime!("tokio", serve_plainly(traffic, listener)),
        ("calloop", _) => callbacks::on_calloop(traffic, listener),
        ("raw", _) => callbacks::on_epoll(traffic, listener),
        _ => on_runtime!(runtime, serve_plainly(traffic, listener)),
    }
}
