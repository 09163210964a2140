//! One loop per core on one port: `cargo run --example sharded [ADDRESS]`.
//!
//! Send a key per line, and get back how often it has been seen. The kernel spreads
//! connections over the loops. Each key belongs to one loop, and the others hand it
//! the work, so no map needs a lock.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, mpsc};
use std::{env, io, thread};

use aeloop::net::{TcpListener, TcpSocket, TcpStream};
use aeloop::{EventLoop, Limits, Remote};
use futures::AsyncWriteExt;
use futures::channel::oneshot;

const LONGEST_LINE: usize = 64 << 10;

thread_local! {
    static COUNTS: RefCell<HashMap<Vec<u8>, u64>> = RefCell::default();
}

struct Shards {
    loops: Vec<Remote>,
    hasher: RandomState,
}

impl Shards {
    /// Returns the key's count, and the loop that owns it.
    async fn count(&self, key: Vec<u8>) -> io::Result<(u64, usize)> {
        let owner = self.hasher.hash_one(&key) as usize % self.loops.len();
        let (sender, count) = oneshot::channel();
        let increment = move |counts: &mut HashMap<_, u64>| {
            *counts.entry(key).and_modify(|n| *n += 1).or_insert(1)
        };
        self.loops[owner]
            .post(|_| _ = sender.send(COUNTS.with_borrow_mut(increment)))
            .map_err(io::Error::other)?;
        Ok((count.await.map_err(io::Error::other)?, owner))
    }
}

async fn serve(mut stream: TcpStream, shards: &Shards, here: usize) -> io::Result<()> {
    loop {
        let mut key = Vec::new();
        let take_line = |data: &[u8]| {
            let Some(end) = data.iter().position(|&byte| byte == b'\n') else { return Ok(0) };
            key = data[..end].trim_ascii().to_vec();
            Ok(end + 1)
        };
        if stream.consume_with(take_line).await? == 0 {
            return Ok(());
        }
        if !key.is_empty() {
            let (count, owner) = shards.count(key).await?;
            stream
                .write_all(
                    format!("{count} (read by loop {here}, owned by loop {owner})\n").as_bytes(),
                )
                .await?;
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseport(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

fn run_loop(
    index: usize,
    address: SocketAddr,
    started: mpsc::Sender<(SocketAddr, Remote)>,
    shards: Arc<OnceLock<Shards>>,
) -> io::Result<()> {
    let el = EventLoop::builder().limits(Limits::new().input(LONGEST_LINE)).build()?;
    let listener = listen(address)?;
    started.send((listener.local_addr()?, el.remote())).map_err(io::Error::other)?;
    listener.on_accept(move |el, stream, peer| {
        let shards = Arc::clone(&shards);
        el.spawn(async move {
            if let Err(error) = serve(stream, shards.wait(), index).await {
                eprintln!("{peer}: {error}");
            }
        });
    })?;
    el.run()
}

fn main() -> io::Result<()> {
    let address = env::args().nth(1).unwrap_or_else(|| "127.0.0.1:7000".into());
    let mut address: SocketAddr = address.trim().parse().map_err(io::Error::other)?;
    let (shards, mut loops, mut threads) = (Arc::new(OnceLock::new()), Vec::new(), Vec::new());
    for index in 0..thread::available_parallelism()?.get() {
        let ((sender, started), shards) = (mpsc::channel(), Arc::clone(&shards));
        let thread = thread::spawn(move || run_loop(index, address, sender, shards));
        let Ok((bound, remote)) = started.recv() else {
            return thread.join().expect("a loop panicked");
        };
        // Given port 0, the later loops must join the first on the port it got.
        address = bound;
        loops.push(remote);
        threads.push(thread);
    }
    println!("listening on {address} with {} loops", loops.len());
    shards.get_or_init(|| Shards { loops, hasher: RandomState::new() });
    threads.into_iter().try_for_each(|thread| thread.join().expect("a loop panicked"))
}
