//! The soak's clients, in a process of their own. Each checks every byte of its echo.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use aeloop::net::{TcpSocket, TcpStream};
use aeloop::time::sleep;
use aeloop::{EventLoop, spawn};
use fastrand::Rng;
use futures::{AsyncReadExt, AsyncWriteExt, StreamExt, stream};
use rustix::net::sockopt;

/// Enough to fill the kernel's buffers and the server's, so that it must push back.
const FLOOD: usize = 256 << 10;
const STALL: Duration = Duration::from_millis(300);

pub fn shrink_buffers(socket: impl AsFd) {
    sockopt::set_socket_send_buffer_size(&socket, 32 << 10).unwrap();
    sockopt::set_socket_recv_buffer_size(&socket, 32 << 10).unwrap();
}

pub fn run(address: SocketAddr, count: usize) {
    let el = EventLoop::builder().on_report(|_| {}).build().unwrap();
    el.block_on(async {
        let streams: Vec<TcpStream> =
            stream::iter(0..count).then(|_| connect(address)).collect().await;
        // Lets the server see them all open at once.
        sleep(STALL).await;
        let clients: Vec<_> = streams
            .into_iter()
            .zip(0..)
            .map(|(stream, seed)| spawn(client(stream, seed)))
            .collect();
        for client in clients {
            client.await.unwrap();
        }
    });
}

async fn connect(address: SocketAddr) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    shrink_buffers(&socket);
    socket.connect(address).await.unwrap()
}

fn random_bytes(rng: &mut Rng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rng.fill(&mut bytes);
    bytes
}

async fn client(mut stream: TcpStream, seed: u64) {
    let (mut rng, address) = (Rng::with_seed(seed), stream.peer_addr().unwrap());
    match seed % 50 {
        0 | 1 => stall(stream, random_bytes(&mut rng, FLOOD)).await,
        2..7 => {
            stream.write_all(&random_bytes(&mut rng, 20_000)).await.unwrap();
            stream.flush().await.unwrap();
            reset(stream).await;
        }
        7..20 => {
            chat(&mut stream, &mut rng).await;
            finish(stream).await;
            let mut stream = connect(address).await;
            chat(&mut stream, &mut rng).await;
            finish(stream).await;
        }
        _ => {
            chat(&mut stream, &mut rng).await;
            reset(stream).await;
        }
    }
}

async fn chat(stream: &mut TcpStream, rng: &mut Rng) {
    for _ in 0..10 {
        let length = rng.usize(1..1000);
        let (message, mut echo) = (random_bytes(rng, length), vec![0; length]);
        stream.write_all(&message).await.unwrap();
        stream.read_exact(&mut echo).await.unwrap();
        assert!(echo == message, "wrong echo");
    }
}

async fn stall(stream: TcpStream, flood: Vec<u8>) {
    let ((mut read, mut write), mut echo) = (stream.into_split(), Vec::new());
    let sending = async { write.write_all(&flood).await.and(write.close().await) };
    let reading = async {
        sleep(STALL).await;
        read.read_to_end(&mut echo).await
    };
    futures::try_join!(sending, reading).unwrap();
    assert!(echo == flood, "wrong echo after a stall");
}

async fn finish(mut stream: TcpStream) {
    stream.close().await.unwrap();
    assert_eq!(stream.read(&mut [0]).await.unwrap(), 0, "bytes that were never sent");
}

async fn reset(stream: TcpStream) {
    sockopt::set_socket_linger(stream.into_std().await.unwrap(), Some(Duration::ZERO)).unwrap();
}
