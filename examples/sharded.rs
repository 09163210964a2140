//! One loop per core on one port: `cargo run --example sharded [ADDRESS]`.
//!
//! Send a key per line, and get back how often it has been seen. The kernel spreads
//! connections over the loops. Each key belongs to one loop, and the others hand it
//! the work, so no map needs a lock.
//!
//! After SIGTERM or Ctrl-C it answers the requests that it has read, and exits. If one loop
//! fails or panics, the others stop in the same way, and the exit status says so.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::{env, io, thread};

use aeloop::net::{TcpListener, TcpStream};
use aeloop::signal::SignalKind;
use aeloop::{Handle, Limits, Remote};
use futures::channel::{mpsc, oneshot};
use futures::future::{Either, Shared, select};
use futures::stream::Collect;
use futures::{FutureExt, StreamExt};

const LONGEST_LINE: usize = 64 << 10;

thread_local! {
    static COUNTS: RefCell<HashMap<Vec<u8>, u64>> = RefCell::default();
}

/// Completes, on any thread, when its channel is closed or has lost its last sender.
type Closed = Shared<Collect<mpsc::UnboundedReceiver<()>, ()>>;

fn channel() -> (mpsc::UnboundedSender<()>, Closed) {
    let (sender, receiver) = mpsc::unbounded();
    (sender, receiver.collect().shared())
}

/// What the loops have in common.
struct Shards {
    address: Mutex<String>,
    /// Each loop's `Remote`, once that loop has started.
    loops: Vec<Shared<oneshot::Receiver<Remote>>>,
    hasher: RandomState,
    stop: mpsc::UnboundedSender<()>,
    stopped: Closed,
}

impl Shards {
    /// Given port 0, the later loops must join the first on the port that it got.
    fn listen(&self) -> io::Result<TcpListener> {
        let mut address = self.address.lock().expect("a loop panicked");
        let listener = TcpListener::bind_reuseport(&*address)?;
        *address = listener.local_addr()?.to_string();
        println!("listening on {address}");
        Ok(listener)
    }

    /// Returns the key's count, and the loop that owns it.
    async fn count(&self, key: Vec<u8>) -> io::Result<(u64, usize)> {
        let owner = self.hasher.hash_one(&key) as usize % self.loops.len();
        let remote = self.loops[owner].clone().await.map_err(io::Error::other)?;
        let (sender, count) = oneshot::channel();
        let increment = move |counts: &mut HashMap<_, u64>| {
            *counts.entry(key).and_modify(|n| *n += 1).or_insert(1)
        };
        remote
            .post(|_| _ = sender.send(COUNTS.with_borrow_mut(increment)))
            .map_err(io::Error::other)?;
        Ok((count.await.map_err(io::Error::other)?, owner))
    }
}

/// Answers requests until the client or the server stops.
async fn serve(mut stream: TcpStream, shards: &Shards, here: usize) -> io::Result<()> {
    stream.writer().set_limits(Limits::new().input(LONGEST_LINE));
    let (writer, mut stopped) = (stream.writer(), shards.stopped.clone());
    loop {
        let mut lines = Vec::new();
        let take_lines = |data: &[u8]| {
            let Some(end) = data.iter().rposition(|&byte| byte == b'\n') else { return Ok(0) };
            lines = data[..end].to_vec();
            Ok(end + 1)
        };
        // This is the only wait for the client, so a slow one cannot hold up a stop.
        let read = async {
            stream.drained().await?;
            stream.consume_with(take_lines).await
        };
        match select(&mut stopped, pin!(read)).await {
            Either::Left(_) | Either::Right((Ok(0), _)) => return Ok(()),
            Either::Right((consumed, _)) => consumed?,
        };
        let keys = lines.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        for key in keys.filter(|key| !key.is_empty()) {
            let (count, owner) = shards.count(key.to_vec()).await?;
            writeln!(writer, "{count} (read by loop {here}, owned by loop {owner})")?;
        }
    }
}

/// Accepts connections until the server stops. Each holds a clone of `busy` while it is served.
async fn accept(
    shards: Arc<Shards>,
    here: usize,
    busy: mpsc::UnboundedSender<()>,
) -> io::Result<()> {
    for signal in [SignalKind::terminate(), SignalKind::interrupt()] {
        let stop = shards.stop.clone();
        Handle::current().on_signal(signal, move |_| stop.close_channel())?;
    }
    let (listener, mut stopped) = (shards.listen()?, shards.stopped.clone());
    while let Either::Right((accepted, _)) = select(&mut stopped, pin!(listener.accept())).await {
        let ((stream, peer), shards, busy) = (accepted?, Arc::clone(&shards), busy.clone());
        aeloop::spawn(async move {
            if let Err(error) = serve(stream, &shards, here).await {
                eprintln!("{peer}: {error}");
            }
            drop(busy);
        });
    }
    Ok(())
}

/// Serves on `count` loops. Each calls `on_start` with its number first.
pub fn run(
    address: String,
    count: usize,
    on_start: impl Fn(usize) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let ((stop, stopped), (busy, all_idle)) = (channel(), channel());
    let (announcers, loops): (Vec<_>, Vec<_>) = (0..count)
        .map(|_| oneshot::channel())
        .map(|(sender, receiver)| (sender, receiver.shared()))
        .unzip();
    let (address, hasher) = (Mutex::new(address), RandomState::new());
    let shards = Arc::new(Shards { address, loops, hasher, stop, stopped });

    let stop_on_drop = || scopeguard::guard((), |()| shards.stop.close_channel());
    let run_loop = |index, announcer: oneshot::Sender<Remote>, busy| {
        let _stop_the_others = stop_on_drop();
        aeloop::run(async {
            on_start(index)?;
            _ = announcer.send(Handle::current().remote());
            accept(Arc::clone(&shards), index, busy).await?;
            // The other loops' last requests may be for this loop's keys.
            all_idle.clone().await;
            Ok(())
        })
    };
    thread::scope(|scope| {
        let _stop_if_a_spawn_fails = stop_on_drop();
        let mut threads = Vec::new();
        for (index, announcer) in announcers.into_iter().enumerate() {
            let busy = busy.clone();
            threads.push(scope.spawn(move || run_loop(index, announcer, busy)));
        }
        drop(busy);
        threads.into_iter().try_for_each(|thread| thread.join().expect("a loop panicked"))
    })
}

fn main() -> io::Result<()> {
    let address = env::args().nth(1).unwrap_or_else(|| "127.0.0.1:7000".into());
    run(address, thread::available_parallelism()?.get(), |_| Ok(()))
}
