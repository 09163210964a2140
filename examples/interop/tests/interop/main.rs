//! End-to-end tests on loopback, each on every back end.

#[path = "../../../../tests/common/mod.rs"]
mod common;

mod chat;
mod codec;
mod http;
mod libcurl;
mod misuse;
mod router;
mod tls;
mod tokio_host;

use std::net::SocketAddr;

use aeloop::Handle;
use aeloop::net::{TcpListener, TcpStream};
use aeloop_interop::Result;

/// Runs `test` as a task, with a time limit and without a tokio runtime.
fn run(test: impl AsyncFn(&Handle) -> Result + Clone + Send + 'static) {
    common::each_builder(move |builder| {
        let el = builder.propagate_panics(true).build().unwrap();
        el.before_sleep(|_| assert!(tokio::runtime::Handle::try_current().is_err()));
        el.block_on(test(&el)).unwrap();
    });
}

fn listen() -> Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}

/// Returns the client's end and the server's.
async fn connected_pair() -> Result<(TcpStream, TcpStream)> {
    let (listener, address) = listen()?;
    Ok((TcpStream::connect(address).await?, listener.accept().await?.0))
}
