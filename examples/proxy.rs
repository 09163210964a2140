//! A TCP proxy with half-close, back-pressure and an idle timeout:
//! `cargo run --example proxy LISTEN UPSTREAM [IDLE_SECONDS]`.
//!
//! Idle means that no byte came in from either side. The kernel can buffer megabytes,
//! so allow for the time that the slowest reader takes to get through those.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::{Duration, Instant};

use aeloop::net::{OwnedReadHalf, OwnedWriteHalf, TcpListener, TcpStream};
use aeloop::{EventLoop, time};
use futures::future::try_join;
use futures::{AsyncWriteExt, FutureExt, TryFutureExt, select_biased};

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

    let el = EventLoop::new()?;
    let listener = TcpListener::bind(listen)?;
    println!("listening on {}", listener.local_addr()?);
    listener.on_accept(move |el, client, peer| {
        let upstream = Rc::clone(&upstream);
        el.spawn(async move {
            let served = async {
                let server = time::timeout(idle, TcpStream::connect(&*upstream)).await??;
                relay(client, server, idle).await
            };
            served.await.inspect_err(|error| eprintln!("{peer}: {error}"))
        });
    })?;
    Ok(el.run()?)
}

pub async fn relay(client: TcpStream, server: TcpStream, idle: Duration) -> io::Result<()> {
    // The write halves outlive the pumps, because dropping one would half-close.
    let (from_client, mut to_client) = client.into_split();
    let (from_server, mut to_server) = server.into_split();
    let writers = [to_client.writer(), to_server.writer()];
    // One clock for both directions, so that a one-way transfer is not idle.
    let moved = Cell::new(time::now());

    // After a half-close no read would see a reset, so each pump waits on for its source's end.
    let [client_closed, server_closed] = writers.each_ref().map(|writer| writer.closed());
    let traffic = try_join(
        pump(from_client, &mut to_server, &moved).and_then(|()| client_closed),
        pump(from_server, &mut to_client, &moved).and_then(|()| server_closed),
    );
    let result = select_biased! {
        result = traffic.fuse() => result.map(drop),
        () = silence(&moved, idle).fuse() => Err(io::Error::new(ErrorKind::TimedOut, "idle")),
    };
    // A plain close would make a broken transfer look complete.
    result.inspect_err(|_| writers.iter().for_each(|writer| writer.reset()))
}

/// Copies one direction, then passes its end on as a half-close.
///
/// It fails only if `from` does. A failure of `to` is left to the other pump, which first
/// passes on what that side had sent: often the reason why it refused an upload.
async fn pump(
    mut from: OwnedReadHalf,
    to: &mut OwnedWriteHalf,
    moved: &Cell<Instant>,
) -> io::Result<()> {
    let writer = to.writer();
    // Each write is already all that there was to read, so batching would only delay it.
    writer.set_corked(false);
    let forward = |data: &[u8]| {
        let _ = writer.write_all(data);
        Ok(data.len())
    };
    let ended = loop {
        match from.consume_with(forward).await {
            Ok(1..) => moved.set(time::now()),
            ended => break ended.map(drop),
        }
        // Back-pressure: read no more while the other side is behind.
        let _ = to.drained().await;
    };
    let _ = if ended.is_ok() { to.close().await } else { to.flush().await };
    ended
}

async fn silence(moved: &Cell<Instant>, idle: Duration) {
    while let Some(left) =
        idle.checked_sub(time::now() - moved.get()).filter(|left| !left.is_zero())
    {
        time::sleep(left).await;
    }
}
