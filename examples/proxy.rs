//! A TCP proxy with half-close, back-pressure and an idle timeout:
//! `cargo run --example proxy LISTEN UPSTREAM [IDLE_SECONDS]`.
//!
//! Idle means that no byte moved in either direction. The kernel can buffer megabytes,
//! so allow for the time that the slowest reader takes to get through those.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use aeloop::net::{TcpListener, TcpStream, Writer, copy_bidirectional};
use aeloop::time;
use futures::{FutureExt, select_biased};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (listen, upstream, idle) = match &arguments[..] {
        [listen, upstream] => (listen, upstream, "60"),
        [listen, upstream, idle] => (listen, upstream, idle.trim()),
        _ => return Err("usage: proxy LISTEN UPSTREAM [IDLE_SECONDS]".into()),
    };
    let idle = idle.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let idle =
        idle.filter(|idle| !idle.is_zero()).ok_or("IDLE_SECONDS must be a positive number")?;
    let upstream = Rc::<str>::from(upstream.as_str());

    aeloop::run(async {
        let listener = TcpListener::bind(listen)?;
        println!("listening on {}", listener.local_addr()?);
        loop {
            let (client, peer) = listener.accept().await?;
            let upstream = Rc::clone(&upstream);
            aeloop::spawn(async move {
                if let Err(error) = serve(client, &upstream, idle).await {
                    eprintln!("{peer}: {error}");
                }
            });
        }
    })
}

async fn serve(client: TcpStream, upstream: &str, idle: Duration) -> io::Result<()> {
    let server = time::timeout(idle, TcpStream::connect(upstream)).await??;
    relay(client, server, idle).await
}

pub async fn relay(client: TcpStream, server: TcpStream, idle: Duration) -> io::Result<()> {
    let writers = [client.writer(), server.writer()];
    // One clock for both directions, so that a one-way transfer is not idle.
    let moved = Rc::new(Cell::new(time::now()));
    let mut traffic = aeloop::spawn(copy(client, server, Rc::clone(&moved)));
    select_biased! {
        result = traffic => return result?,
        () = silence(&moved, idle).fuse() => reset_both(&writers),
    }
    // The resets end the copy.
    let _ = traffic.await;
    Err(io::Error::new(ErrorKind::TimedOut, "idle"))
}

/// Copies, and notes the time of each poll in `moved`. As a task of its own, this is polled only
/// when bytes can move, or while a failed copy delivers what it had passed on.
async fn copy(
    mut client: TcpStream,
    mut server: TcpStream,
    moved: Rc<Cell<Instant>>,
) -> io::Result<()> {
    let writers = [client.writer(), server.writer()];
    let mut copy = pin!(copy_bidirectional(&mut client, &mut server));
    let copied = poll_fn(|cx| {
        moved.set(time::now());
        copy.as_mut().poll(cx)
    });
    let result = copied.await;
    if result.is_err() {
        // A plain close would make a broken transfer look complete. The copy has waited for
        // what it passed on to arrive, so the reset does not cut that short.
        reset_both(&writers);
    }
    result.map(drop)
}

fn reset_both([client, server]: &[Writer; 2]) {
    client.reset();
    server.reset();
}

/// Completes once nothing has moved for `idle`.
async fn silence(moved: &Cell<Instant>, idle: Duration) {
    while let Some(left) =
        idle.checked_sub(time::now() - moved.get()).filter(|left| !left.is_zero())
    {
        time::sleep(left).await;
    }
}
