//! An echo server made of tasks: `cargo run --example echo_async [ADDRESS]`.
//! `echo_callbacks.rs` is the same server made of callbacks.

use std::{env, io};

use aeloop::net::{TcpListener, TcpStream};
use futures::{AsyncReadExt, AsyncWriteExt};

fn main() -> io::Result<()> {
    let address = env::args().nth(1).unwrap_or_else(|| "127.0.0.1:7000".into());
    aeloop::run(async {
        let listener = TcpListener::bind(address)?;
        println!("listening on {}", listener.local_addr()?);
        loop {
            let (stream, peer) = listener.accept().await?;
            aeloop::spawn(async move {
                if let Err(error) = echo(stream).await {
                    eprintln!("{peer}: {error}");
                }
            });
        }
    })
}

async fn echo(mut stream: TcpStream) -> io::Result<()> {
    let mut buffer = [0; 4096];
    loop {
        match stream.read(&mut buffer).await? {
            // The loop sends what is still buffered after the stream is dropped.
            0 => return Ok(()),
            length => stream.write_all(&buffer[..length]).await?,
        }
    }
}
