//! `axum::serve` on aeloop's listeners.

use std::net::SocketAddr;
use std::{env, fs, process};

use aeloop::compat::axum::listener;
use aeloop::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use aeloop::time::sleep;
use axum::Router;
use axum::extract::ConnectInfo;
use axum::routing::get;
use futures::channel::{mpsc, oneshot};
use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, FutureExt, StreamExt};

use crate::bridged;
use crate::common::*;

const REQUEST: &str = "GET / HTTP/1.1\r\nhost: x\r\n\r\n";
const LAST_REQUEST: &str = "GET / HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n";

/// Sends `count` requests at once, and reads to the end of the stream.
async fn exchange(mut client: impl AsyncRead + AsyncWrite + Unpin, count: usize) -> String {
    let requests = REQUEST.repeat(count - 1) + LAST_REQUEST;
    client.write_all(requests.as_bytes()).await.unwrap();
    let mut replies = String::new();
    client.read_to_string(&mut replies).await.unwrap();
    replies
}

#[test]
fn both_families_answer_a_pipeline_in_one_send_with_no_setting() {
    bridged(async |el| {
        let app = Router::new().route("/", get(async || "pong"));
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = tcp.local_addr().unwrap();
        tokio::spawn(axum::serve(listener(tcp), app.clone()).into_future());
        let replies = exchange(TcpStream::connect(address).await.unwrap(), 8).await;
        // The client made one of the sends.
        assert_eq!((replies.matches("pong").count(), el.stats().sends), (8, 2));

        let path = env::temp_dir().join(format!("aeloop-axum-{}", process::id()));
        tokio::spawn(axum::serve(listener(UnixListener::bind(&path).unwrap()), app).into_future());
        let client = UnixStream::connect(&path).await.unwrap();
        fs::remove_file(path).unwrap();
        let replies = exchange(client, 8).await;
        assert_eq!((replies.matches("pong").count(), el.stats().sends), (8, 4));
    });
}

#[test]
fn connect_info_is_the_peers_address() {
    bridged(async |_| {
        let name_peer = async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string();
        let app = Router::new().route("/", get(name_peer));
        let tcp: aeloop::compat::axum::Listener =
            listener(TcpListener::bind("127.0.0.1:0").unwrap());
        let server = axum::serve(tcp, app.into_make_service_with_connect_info::<SocketAddr>());
        let client = TcpStream::connect(server.local_addr().unwrap()).await.unwrap();
        tokio::spawn(server.into_future());
        let address = client.local_addr().unwrap().to_string();
        assert!(exchange(client, 1).await.ends_with(&address));
    });
}

#[test]
fn a_graceful_shutdown_closes_the_listener_and_finishes_the_request() {
    bridged(async |el| {
        let (begin, mut begun) = mpsc::unbounded();
        let (release, released) = oneshot::channel::<()>();
        let released = released.shared();
        let slow = async move || {
            begin.unbounded_send(()).unwrap();
            released.await.unwrap();
            "done"
        };
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = tcp.local_addr().unwrap();
        let server = axum::serve(listener(tcp), Router::new().route("/", get(slow)))
            .with_graceful_shutdown(async move { begun.next().await.unwrap() });
        let server = tokio::spawn(server.into_future());
        let reply = el.spawn(exchange(TcpStream::connect(address).await.unwrap(), 1));
        while TcpStream::connect(address).await.is_ok() {
            sleep(ms(1)).await;
        }
        assert!(!server.is_finished());
        release.send(()).unwrap();
        server.await.unwrap().unwrap();
        assert!(reply.await.unwrap().ends_with("done"));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn an_accept_error_is_reported_and_the_listener_rests() {
    each_builder(|builder| {
        let (el, reports) = with_reports(builder);
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        // On Linux this makes the socket stop listening.
        socket2::SockRef::from(&tcp).shutdown(std::net::Shutdown::Read).unwrap();
        let start = std::time::Instant::now();
        aeloop::compat::tokio::block_on(&el, async {
            tokio::spawn(axum::serve(listener(tcp), Router::new()).into_future());
            while reports.len() < 2 {
                sleep(ms(5)).await;
            }
        });
        assert!(start.elapsed() >= ms(100));
        assert!(reports.take().iter().all(|report| report.starts_with("a listener paused")));
    });
}
