//! A callback, a task, a timer and the batched flush, on one loop over real sockets.

use std::io;
use std::time::Duration;

use aeloop::Handle;
use aeloop::net::{TcpListener, TcpStream};
use futures::channel::oneshot;
use futures::{AsyncReadExt, AsyncWriteExt};

const ROUNDS: usize = 3;
const MESSAGES: usize = 100;
const MESSAGE: &[u8] = b"ping\n";

fn main() -> io::Result<()> {
    aeloop::run(tour())
}

async fn tour() -> io::Result<()> {
    let el = Handle::current();
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    println!("loop:     {}, listening on {address}", el.backend_name());

    // The server is callbacks. It answers each line with a write of its own.
    listener.on_accept(|_, stream, peer| {
        println!("callback: accepted {peer}");
        stream.on_data(|_, conn, data| {
            let Some(end) = data.iter().position(|&byte| byte == b'\n') else { return Ok(0) };
            conn.write_all(b"pong\n")?;
            Ok(end + 1)
        });
    })?;

    // The client is a task on the same loop.
    let client = el.spawn(async move {
        let el = Handle::current();
        let mut stream = TcpStream::connect(address).await?;
        for round in 1..=ROUNDS {
            // A task can await what a callback delivers: here, a timer's.
            let (sender, fired) = oneshot::channel();
            let (mut sender, start) = (Some(sender), el.now());
            el.add_timer(Duration::from_micros(1500), move |el, _| {
                sender.take()?.send(el.now() - start).ok()?;
                None
            });
            println!(
                "timer:    set for 1.5ms, fired after {:.2?}",
                fired.await.map_err(io::Error::other)?
            );

            // Plain writes, with no flush: the loop sends them together before it sleeps.
            let sends_before = el.stats().sends;
            for _ in 0..MESSAGES {
                stream.write_all(MESSAGE).await?;
            }
            stream.read_exact(&mut [0; MESSAGES * MESSAGE.len()]).await?;
            let sends = el.stats().sends - sends_before;
            println!(
                "task:     round {round}: {MESSAGES} pings and {MESSAGES} pongs took {sends} sends"
            );
        }
        io::Result::Ok(())
    });
    client.await??;

    let stats = el.stats();
    println!("total:    {} messages, {} sends, {} turns", stats.writes, stats.sends, stats.turns);
    Ok(())
}
