//! Libraries that need tokio, on `compat::tokio::block_on`.

mod grpc;
mod per_core;
mod serve;
mod service;

use std::io::Write;
use std::{env, io, thread};

use aeloop::Handle;
use aeloop_interop::Result;

fn bridged(test: impl AsyncFn(&Handle) -> Result + Clone + Send + 'static) {
    crate::common::each_builder(move |builder| {
        let el = builder.propagate_panics(true).defer_flush(true).build().unwrap();
        aeloop::compat::tokio::block_on(&el, test(&el)).unwrap();
    });
}

/// Says so if there is no database, past the harness, which would capture `eprintln!`.
fn database_url() -> Option<String> {
    let url = env::var("AELOOP_DATABASE_URL").ok().filter(|url| !url.is_empty());
    if url.is_none() {
        let test = thread::current().name().unwrap().to_owned();
        let notice = format!("\nleft out {test}: it needs PostgreSQL, which .ci/postgres starts\n");
        io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    url
}
