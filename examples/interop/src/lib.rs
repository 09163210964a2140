//! Other people's libraries, running on aeloop: the code that the examples and the
//! tests share. `docs/interop.md` is the guide.

pub mod chat;
pub mod codec;
pub mod http_client;
pub mod libcurl;
pub mod redis_client;
pub mod router;
pub mod service;
pub mod tls;
pub mod tokio_host;

use std::{env, io};

use aeloop::net::{Acceptor, TcpListener, TcpStream};

/// A result with any library's error.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Listens on the address in the first argument, or else on a free loopback port.
pub fn listen() -> io::Result<TcpListener> {
    let listener = TcpListener::bind(env::args().nth(1).as_deref().unwrap_or("127.0.0.1:0"))?;
    println!("listening on {}", listener.local_addr()?);
    Ok(listener)
}

/// Serves each connection in a task of its own.
pub fn spawn_each<F: Future<Output = Result> + 'static>(
    listener: TcpListener,
    serve: impl Fn(TcpStream) -> F + 'static,
) -> io::Result<Acceptor> {
    listener.on_accept(move |el, stream, peer| {
        let served = serve(stream);
        el.spawn(async move {
            if let Err(error) = served.await {
                eprintln!("{peer}: {error}");
            }
        });
    })
}

/// Returns `length` bytes that differ by `seed`.
pub fn payload(seed: u8, length: usize) -> Vec<u8> {
    // The period is prime, so that a misplaced buffer of any usual size shows.
    let period: Vec<u8> = (0..251).map(|byte| byte ^ seed).collect();
    let mut bytes = period.repeat(length.div_ceil(period.len()));
    bytes.truncate(length);
    bytes
}
